"""What the search itself costs, in time and memory. Each case runs in a process of its own."""

import itertools
import math
import multiprocessing
import random
import resource
from statistics import fmean

from benchmarks import harness
from shapetune.tuning.search import Condition, Search, Space

TELLS = 2000


def grid(params, values):
    return {f"p{index}": list(values) for index in range(params)}


def million_of_a_billion():
    triples = [(f"p{i}", f"p{i + 1}", f"p{i + 2}") for i in (0, 2, 4)]
    conditions = [Condition(names, lambda c, names=names: sum(c[n] for n in names) % 10 == 0) for names in triples]
    return Space(grid(9, range(1, 11)), conditions)


def one_dear_condition():
    params = grid(9, range(1, 11))
    return Space(params, [Condition(list(params), lambda c: hash(tuple(c.values())) % 1000 == 0)])


def sparse():
    return Space(
        grid(5, range(1, 1001)), [lambda p0, p1: p0 == p1, lambda p1, p2: p2 % p1 == 0, lambda p3, p2: p3 == p2]
    )


def wide():
    params = grid(49, [0, 1]) | {f"q{index}": [1] for index in range(15)}
    pairs = itertools.pairwise(params)
    return Space(params, [Condition((a, b), lambda c, a=a, b=b: c[a] + c[b] < 2 or "q" in b) for a, b in pairs])


def listed():
    return Space(grid(5, range(1, 11))).listing(10**5)


CASES = {
    "A million of a billion": (million_of_a_billion, 0),
    "The same, with 12 histories of 10,000": (million_of_a_billion, 12),
    "The same size, by one condition on all 9 params": (one_dear_condition, 0),
    "Very sparse in 10¹⁵, by equality and divisibility": (sparse, 0),
    "64 params in a chain of conditions": (wide, 0),
    "100,000 listed": (listed, 0),
    "100,000 listed, with 12 histories of 10,000": (listed, 12),
}


def made_up_seconds(config, shift=0):
    return 1 + sum(math.sin(0.4 * value + index + shift) ** 2 for index, value in enumerate(config.values()))


def made_up_history(configs, tunes):
    rng = random.Random(0)
    values = configs.params if isinstance(configs, Space) else {name: range(1, 11) for name in configs[0]}
    seen = [{name: rng.choice(values[name]) for name in values} for _ in range(10_000 if tunes else 0)]
    return [[(config, made_up_seconds(config, tune / 20)) for config in seen] for tune in range(tunes)]


def per_candidate(search, batch, batches):
    def step():
        for config in search.ask(batch):
            search.tell(config, made_up_seconds(config))
        return search.settled

    return fmean(harness.timed(step)[0] for _ in range(batches)) / batch


def measure(case):
    make, tunes = CASES[case]
    configs = make()
    history = made_up_history(configs, tunes)
    built, search = harness.timed(Search, configs, history)
    start = built + 4 * per_candidate(search, 4, 1)
    costs = [per_candidate(search, 4, 25)]
    per_candidate(search, TELLS - search.told, 1)
    costs += [per_candidate(search, 4, 10), per_candidate(search, 1, 10)]
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return f"{start:.2f} s", *(f"{1e3 * cost:.1f} ms" for cost in costs), f"{megabytes:.0f} MB"


if __name__ == "__main__":
    harness.parser(__doc__, device=False).parse_args()
    columns = "To the first batch", "First 100, in fours", f"After {TELLS:,}, in fours", "One at a time", "Peak memory"
    harness.heading("Time for each candidate", "Space", *columns)
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for case in CASES:
            harness.row(case, *pool.apply(measure, [case]))
