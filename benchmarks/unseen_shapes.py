"""Shapes that a lock lacks: a call by the lock's rule, against the same call by that shape's own tuned winner.

Each set is tuned on a sparse grid, and locked. Random shapes within the grid's bounds, at keys that the lock lacks, are
then tuned too. The two warm calls are timed in turn, and each keeps its best batch. The reference is what a lock with
no rule runs. "To choose" is the rule's first answer for a shape whose key is known.
"""

import logging
import random
import tempfile
import time
from itertools import product
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np

import shapetune as st
from benchmarks import harness
from shapetune.client.kernels.guesses import RuleGuesser
from shapetune.client.operations import locks
from shapetune.formats.lock_file import Lock, write_lock
from shapetune.protocol.lock_records import LockedRule, kind_of
from shapetune.spec.kernel_set import KernelSet
from shapetune.spec.problem.shapes import bind_named
from shapetune.spec.properties import Properties

NOWHERE = "http://127.0.0.1:1"
ROWS = {"M": [1, 16, 128, 1024], "N": [8, 64, 512, 4096]}
GRIDS = {
    "rmsnorm": ROWS,
    "softmax": ROWS,
    "sum": ROWS,
    "matmul": {"M": [1, 16, 256], "N": [4, 32, 256], "K": [16, 256]},
}


def unseen(bind, grid, count, rng):
    keys, found = {bind(dict(zip(grid, point, strict=True))).key for point in product(*grid.values())}, []
    while len(found) < count:
        problem = bind({name: round(min(v) * (max(v) / min(v)) ** rng.random()) for name, v in grid.items()})
        if problem.key not in keys:
            keys.add(problem.key)
            found.append(problem)
    return found


def best_times(kernels, inputs, passes=40):
    def batch(kernel, calls):
        kernel(*inputs)  # or it pays for what the one before it did to the caches and the heap
        return harness.timed(lambda: [kernel(*inputs) is None for _ in range(calls)])[0] / calls

    calls = [max(1, int(5e-4 / min(batch(kernel, 1) for _ in range(3)))) for kernel in kernels]
    times = [[batch(*pair) for pair in zip(kernels, calls, strict=True)] for _ in range(passes)]
    return [min(column) for column in zip(*times, strict=True)]


def choosing_seconds(guesser, problem):
    assert problem.key
    return median(harness.timed(next, guesser.guesses(problem), None)[0] for _ in range(51))


def measure(client, name, count, folder, verbose):
    client.sweep(name, grid=GRIDS[name], device="cpu")
    seconds, lock = harness.timed(client.perform, locks.gather([name]))
    write_lock(folder / "whole", lock)
    write_lock(folder / "bare", Lock({n: record for n, record in lock.records.items() if kind_of(n) == "set"}))
    (rule,) = (LockedRule(**record) for n, record in lock.records.items() if kind_of(n) == "rule")
    kernel_set, properties = (
        KernelSet.stored(client.get_set(name).document),
        Properties(**client.devices()[0].properties),
    )
    kernels = [client.kernel(name), *(st.Client(NOWHERE, lock=folder / f).kernel(name) for f in ("whole", "bare"))]
    guesser, by_the_rule, by_the_reference, choosing = RuleGuesser(kernel_set, rule), [], [], []
    for problem in unseen(
        lambda named: bind_named(kernel_set, properties, named), GRIDS[name], count, random.Random(0)
    ):
        rng = np.random.default_rng(0)
        inputs = [rng.random(array.shape, array.dtype) for array in problem.layout.arrays if array.is_input]
        tuned, guessed, reference = best_times(kernels, inputs)
        if verbose:
            guess, winner = next(guesser.guesses(problem)), client.winner(name, problem.key, dims=problem.dims)
            print(problem.dims, f"{guess.name} {guessed * 1e6:.1f} us, {winner.name} {tuned * 1e6:.1f} us")
        by_the_rule.append(guessed / tuned)
        by_the_reference.append(reference / tuned)
        choosing.append(choosing_seconds(guesser, problem))
    harness.row(
        name,
        f"{rule.shapes}, {count}",
        *(f"{value - 1:+.1%}" for value in (geometric_mean(by_the_rule), median(by_the_rule), max(by_the_rule))),
        f"{geometric_mean(by_the_reference):.1f}x",
        f"{median(choosing) * 1e6:.1f}, {max(choosing) * 1e6:.1f}",
        f"{seconds:.1f}",
    )
    return by_the_rule


def main(names, shapes, verbose):
    started = time.perf_counter()
    logging.getLogger("shapetune").setLevel(logging.ERROR)  # a lock with no winners warns
    with harness.fresh_service("cpu") as service, tempfile.TemporaryDirectory() as folder:
        columns = ["Set", "Shapes locked, unseen", "Rule: mean", "Median", "Worst", "Reference"]
        harness.heading(harness.describe(service.client), *columns, "To choose: median, worst (us)", "To lock (s)")
        ratios = [
            ratio for name in names or GRIDS for ratio in measure(service.client, name, shapes, Path(folder), verbose)
        ]
    harness.row("All", "", *(f"{value - 1:+.1%}" for value in (geometric_mean(ratios), median(ratios), max(ratios))))
    print(f"\nThis took {time.perf_counter() - started:.0f} s.")


if __name__ == "__main__":
    parser = harness.parser(__doc__, device=False)
    parser.add_argument("names", nargs="*", help=f"default: {', '.join(GRIDS)}")
    parser.add_argument("--shapes", type=int, default=12, help="unseen ones, for each set")
    parser.add_argument("--verbose", action="store_true", help="show each shape")
    main(**vars(parser.parse_args()))
