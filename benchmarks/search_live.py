"""The search in a running service, judged by an exhaustive table: see `search_table.py` for the kernels.

`race` is the seconds until a candidate within 5% of the best has been timed, from empty caches, beside Kernel Tuner.
`sweep` is the default tune, cold and then shape after shape. `big` is a million candidates out of a billion.
"""

import contextlib
import random
import sqlite3
import sys
import tempfile
import time
import warnings
from statistics import geometric_mean, mean, median

import numpy as np
import psutil

import shapetune as st
from benchmarks import harness, kernel_tuner_peer
from benchmarks.search_table import TABLES, add_kernel_option
from tests.sets import DOUBLE, dawdle, kernel, make_set, start_job

CAP_SECONDS = 60
ENDLESS = {"seconds": CAP_SECONDS, "stop_early": False}


class _Ended(Exception):
    pass


def losses(table, shape):
    """How far behind the best each candidate is, by name."""
    entries = table.entries[shape]
    best = min(seconds for _, seconds in entries)
    return {c.name: seconds / best - 1 for c, (_, seconds) in zip(table.candidates, entries, strict=True)}


def ours(table, shape, loss):
    """The worker stores measurements four times a second, which counts against it."""
    with (
        harness.fresh_service("cpu") as service,
        contextlib.closing(sqlite3.connect(service.data / "shapetune.db")) as store,
    ):
        service.client.register(table.workload.document)
        inputs = {name: {"shape": sizes} for name, sizes in table.arrays(*shape).items()}
        started = time.perf_counter()
        service.http.post("/v1/tune", json={"set": table.workload.name, "inputs": inputs, "budget": ENDLESS, "wait": 0})
        timed = "SELECT candidate FROM measurements WHERE seconds IS NOT NULL"
        while (seconds := time.perf_counter() - started) < CAP_SECONDS:
            if any(loss[name] <= 0.05 for (name,) in store.execute(timed)):
                break
            time.sleep(0.02)
        return seconds


def peers(table, shape, loss, strategy, seed):
    """It checks each candidate and runs it twice, not its default of seven times, and starts again if it ends."""
    from kernel_tuner.observers import BenchmarkObserver

    class Watcher(BenchmarkObserver):
        def register_configuration(self, params):
            self.name = f"cpu[{','.join(f'{name}={params[name]}' for name in table.candidates[0].params)}]"

        def get_results(self):
            if loss[self.name] <= 0.05 or time.perf_counter() - started > CAP_SECONDS:
                raise _Ended
            return {}

    random.seed(seed)
    np.random.seed(seed)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), warnings.catch_warnings(action="ignore"):
        tune_kernel = kernel_tuner_peer.prepared(table.workload, table.arrays(*shape))
        started = time.perf_counter()
        with contextlib.suppress(_Ended), contextlib.redirect_stdout(None):
            while True:
                tune_kernel(
                    strategy=strategy, strategy_options={"max_fevals": 1000}, iterations=2, observers=[Watcher()]
                )
        return time.perf_counter() - started


def race(table, runs, strategies, shapes):
    harness.heading(f"Seconds to come within 5%, the median of {runs}", table.dimensions, "shapetune", *strategies)
    rows = []
    for shape in shapes:
        loss = losses(table, shape)
        columns = [[ours(table, shape, loss) for _ in range(runs)]]
        columns += [[peers(table, shape, loss, strategy, seed) for seed in range(runs)] for strategy in strategies]
        rows.append(list(map(median, columns)))
        harness.row(shape, *(f"{seconds:.2f}" for seconds in rows[-1]))
    own, *others = (geometric_mean(column) for column in zip(*rows, strict=True))
    harness.row("Geometric mean", f"{own:.2f}", *(f"{other:.2f} ({other / own:.1f}x)" for other in others))


def rematch(table, client, shape, winner):
    """How far the winner is behind the table's three best when a worker races them side by side. The table was
    measured on other memory, which can change a kernel's speed severalfold where its strides are powers of two."""
    best = [params for params, _ in sorted(table.entries[shape], key=lambda entry: entry[1])[:3]]
    (tunable,) = table.workload.document["tunables"]
    rivals = [tunable | {"name": f"c{index}", "params": params} for index, params in enumerate([winner.params, *best])]
    client.register(table.workload.document | {"name": "rematch", "tunables": rivals})
    inputs = {name: st.Shape(sizes) for name, sizes in table.arrays(*shape).items()}
    races = [[c.time_us for c in client.tune("rematch", inputs, force=True).candidates] for _ in range(3)]
    return median(times[0] / min(times) - 1 for times in races)


def sweep(table, runs, shapes):
    tunes, loss = {"Cold": [], "After other shapes": []}, {shape: losses(table, shape) for shape in table.shapes}
    for start in range(runs * len(shapes)):
        order = random.Random(start).sample(table.shapes, len(table.shapes)) if start < runs else []
        first = shapes[start % len(shapes)]
        with harness.fresh_service("cpu") as service:
            service.client.register(table.workload.document)
            for shape in [first, *(other for other in order if other != first)]:
                seconds, job = harness.timed(table.workload.tune, service.client, table.arrays(*shape))
                behind = loss[shape][job.winner.name], rematch(table, service.client, shape, job.winner)
                tunes["Cold" if shape == first else "After other shapes"].append(
                    (seconds, job.search.evaluated, *behind)
                )
                print(
                    shape, job.search.evaluated, job.winner.name, *(f"{value:.1%}" for value in behind), file=sys.stderr
                )
    judges = [f"{judge}: within 5%, mean loss, worst" for judge in ("By the table", "In a rematch")]
    harness.heading(f"Default tunes, {runs} of each shape", "", "Seconds to the answer", "Evaluations", *judges)
    for label, rows in tunes.items():
        seconds, evaluated, *verdicts = zip(*rows, strict=True)
        cells = (
            f"{sum(v <= 0.05 for v in values)} of {len(rows)}, {mean(values):.1%}, {max(values):.1%}"
            for values in verdicts
        )
        harness.row(label, f"{median(seconds):.2f}", median(evaluated), *cells)


def big():
    params = {name: list(range(1, 11)) for name in "ABCDEFGHI"}
    body = dawdle("40 * ((A - 3) * (A - 3) + (C - 7) * (C - 7) + E + G * H % 7 + I)") + DOUBLE
    document = make_set(kernel("k", body, params=params, requires=["A == B", "C + D == 11", "(E * 3 + F) % 10 == 0"]))
    with harness.fresh_service("cpu") as service:
        registering, registration = harness.timed(service.client.register, document)
        started, first, peak = time.perf_counter(), None, 0
        name = start_job(service, document, budget={"evaluations": 1000, "stop_early": False})
        while (job := service.client.job(name, wait=0.1)).status in ("queued", "running"):
            first = first or (time.perf_counter() - started if job.progress and job.progress.entered else None)
            with contextlib.suppress(psutil.Error):
                (worker,) = service.descendants("shapetune.server.worker")
                peak = max(peak, sum(p.memory_full_info().pss for p in [worker, *worker.children(recursive=True)]))
        rest = job.timings.total - job.timings.compiling - job.timings.running
        print(f"\n{job.search.candidates:,} of {registration.candidates:,} candidates:")
        print(f"- registered in {registering * 1e3:.0f} ms, and measuring after {first:.2f} s")
        print(f"- {peak / 1e6:.0f} MB at most in the worker and its children")
        print(f"- {job.search.evaluated:,} evaluations in {job.timings.total:.1f} s")
        print(f"- {rest / job.search.evaluated * 1e3:.1f} ms for each, besides compiling and running")


if __name__ == "__main__":
    parser = harness.parser(__doc__, device=False)
    parser.add_argument("parts", nargs="*", default=["race", "sweep", "big"], help="race, sweep or big")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--shapes", type=int, help="only the first few")
    parser.add_argument("--strategies", nargs="*", default=["dual_annealing", "hybrid_vndx"], help="Kernel Tuner's")
    add_kernel_option(parser)
    options = parser.parse_args()
    chosen_table = TABLES[options.kernel]
    chosen = chosen_table.shapes[: options.shapes]
    parts = {
        "race": lambda: race(chosen_table, options.runs, options.strategies, chosen),
        "sweep": lambda: sweep(chosen_table, options.runs, chosen),
        "big": big,
    }
    for part in options.parts:
        parts[part]()
