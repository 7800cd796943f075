"""Measures every configuration of a kernel in `kernels/` at several shapes, and keeps the table in the user's cache.

`blocked` has six params of a few values each. `filters` has four of many values, and few are powers of two.

It works in pieces that can be interrupted: `--seconds` ends a run early, and the next goes on from there.
Each candidate is checked against NumPy at each shape. It is then timed in several passes, in a new order each time,
and those near the best in many more. A yardstick candidate runs every few milliseconds, and times are taken
relative to it, so the machine's changes of speed cancel.
"""

import hashlib
import os
import pickle
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from benchmarks import harness
from benchmarks.search_spaces import Recording
from benchmarks.workloads import Workload
from shapetune.devices.cpu import cc
from shapetune.devices.cpu.launcher import NativeKernel
from shapetune.spec.problem.resolve import resolve

FULL_PASSES, CLOSE_PASSES = 3, 24
CLOSE = 1.25  # of the best
_BETWEEN_YARDSTICKS = 6
_UNITS_A_LIBRARY = 40


@dataclass
class Table:
    """`arrays` gives the inputs' sizes at a shape, and `expected` the output for those inputs."""

    workload: Workload
    dimensions: str
    shapes: list
    arrays: Callable
    output: str
    expected: Callable
    yardstick: dict

    def problem(self, shape):
        return self.workload.problem(self.arrays(*shape))

    @cached_property
    def candidates(self):
        first = self.problem(self.shapes[0])
        return [c for c in first.kernel_set.candidates.values() if not c.unmet(first.scope)]

    @cached_property
    def folder(self):
        identity = repr((self.workload.document, cc.version("c"), cc.FLAGS)).encode()
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        return home / "shapetune-benchmarks" / f"{self.workload.name}-{hashlib.sha256(identity).hexdigest()[:12]}"

    @cached_property
    def entries(self):
        """{shape: [(params, seconds)]}. Whatever is not in the cache yet is measured first."""
        for _ in self.compile():
            pass
        for _ in self.measure():
            pass
        params = [dict(candidate.params) for candidate in self.candidates]
        return {shape: list(zip(params, _seconds(self.passes(shape)).tolist(), strict=True)) for shape in self.shapes}

    def recordings(self):
        return [Recording(self.workload.name, "x".join(map(str, shape)), e) for shape, e in self.entries.items()]

    def passes(self, shape):
        """[(each candidate's time over the yardstick's, or NaN; the yardstick's seconds)]"""
        return self.load("x".join(map(str, shape)))

    def compile(self):
        binaries, first = self.load("binaries"), self.problem(self.shapes[0])
        while batch := self.candidates[len(binaries) : len(binaries) + _UNITS_A_LIBRARY]:
            binaries += cc.compile_units([resolve(candidate, first)[0] for candidate in batch])
            self._save("binaries", binaries)
            yield

    def measure(self):
        for shape in self.shapes:
            passes = self.passes(shape)
            if len(passes) < FULL_PASSES + CLOSE_PASSES:
                bench = _Bench(self, shape)
            while len(passes) < FULL_PASSES + CLOSE_PASSES:
                chosen = np.arange(len(self.candidates))
                if len(passes) >= FULL_PASSES:
                    seconds = _seconds(passes)
                    chosen = np.flatnonzero(seconds <= CLOSE * seconds.min())
                passes.append(bench.measure(np.random.default_rng(len(passes)).permutation(chosen), check=not passes))
                self._save("x".join(map(str, shape)), passes)
                yield

    def load(self, name):
        path = self.folder / f"{name}.pickle"
        return pickle.loads(path.read_bytes()) if path.exists() else []

    def _save(self, name, value):
        self.folder.mkdir(parents=True, exist_ok=True)
        partial = self.folder / f"{name}.partial"
        partial.write_bytes(pickle.dumps(value))
        partial.replace(self.folder / f"{name}.pickle")


TABLES = {
    "blocked": Table(
        Workload("blocked", "cpu"),
        "M, K, N",
        [
            *((256, 256, 256), (200, 300, 168), (16, 1024, 1024), (1024, 512, 24)),
            *((512, 32, 512), (60, 2048, 96), (5, 1500, 1000), (96, 128, 1024)),
        ],
        lambda m, k, n: {"a": (m, k), "b": (k, n)},
        "c",
        lambda a, b: np.einsum("ik,kj", a, b, dtype=np.float64),
        {"ROWS": 4, "VECTORS": 2, "LANES": 8, "DEPTH": 64, "TILES": 16, "PACK": 1},
    ),
    "filters": Table(
        Workload("filters", "cpu"),
        "Filters, taps, outputs",
        [(15, 60, 2000), (22, 100, 280), (48, 20, 1100), (14, 200, 432), (35, 9, 6000), (100, 31, 168)],
        lambda filters, taps, outputs: {"x": (outputs + taps - 1,), "w": (filters, taps)},
        "y",
        lambda x, w: np.array([np.correlate(x.astype(np.float64), taps) for taps in w]),
        {"OUTPUTS": 32, "FILTERS": 4, "DEPTH": 100, "STRIP": 6},
    ),
}


def _seconds(passes):
    return np.nanmedian([ratios for ratios, _ in passes], 0) * np.median([seconds for _, seconds in passes])


class _Bench:
    def __init__(self, table, shape):
        at, rng, self._candidates = table.problem(shape), np.random.default_rng(0), table.candidates
        arrays = {array.name: _page_aligned(rng.uniform(-1, 1, array.shape)) for array in at.layout.arrays}
        self._output, self._expected = arrays[table.output], table.expected(*map(arrays.get, table.arrays(*shape)))
        pairs = zip(table.load("binaries"), table.candidates, strict=True)
        self._kernels = [NativeKernel(binary, resolve(c, at)[1], arrays) for binary, c in pairs]
        self._yardstick = self._kernels[[c.params for c in table.candidates].index(table.yardstick)]
        self._arrays = arrays  # the kernels point into them

    def measure(self, order, check):
        ratios, yardsticks = np.full(len(self._kernels), np.nan), [self._time(self._yardstick)]
        for start in range(0, len(order), _BETWEEN_YARDSTICKS):
            group = order[start : start + _BETWEEN_YARDSTICKS]
            ratios[group] = [self._check(index) if check else self._time(self._kernels[index]) for index in group]
            yardsticks.append(self._time(self._yardstick))
            ratios[group] /= min(yardsticks[-2:])
        return ratios, np.median(yardsticks)

    def _check(self, index):
        self._output.fill(np.nan)
        seconds = self._time(self._kernels[index])
        if not np.abs(self._output - self._expected).max() < 1e-3:
            raise AssertionError(f"{self._candidates[index].name} is wrong")
        return seconds

    @staticmethod
    def _time(kernel):
        """The first run also warms the caches, which matters little to a long one."""
        first = harness.timed(kernel)[0]
        return min(first, harness.timed(kernel)[0]) if first < 2e-3 else first


def _page_aligned(values):
    memory = np.empty(values.size + 1024, np.float32)
    array = memory[-memory.ctypes.data % 4096 // 4 :][: values.size].reshape(values.shape)
    array[:] = values
    return array


def add_kernel_option(parser):
    parser.add_argument("--kernel", choices=TABLES, default="blocked")


def main(stage, seconds, kernel):
    table, deadline = TABLES[kernel], time.monotonic() + seconds
    for work in [table.compile] if stage == "compile" else [table.compile, table.measure]:
        if any(time.monotonic() > deadline for _ in work()):
            raise SystemExit("Out of time: run it again to go on.")
    if stage == "compile":
        return
    columns = table.dimensions, "Best", "Median", "Within 5%", "Halves differ by", "The best configuration"
    harness.heading(f"{len(table.candidates)} configurations, in {table.folder}", *columns)
    for shape in table.shapes:
        passes = table.passes(shape)
        times = _seconds(passes)
        halves = (_seconds(passes[::2]) / _seconds(passes[1::2]))[times <= 1.1 * times.min()]
        harness.row(
            shape,
            *(f"{1e6 * t:.0f} µs" for t in (times.min(), np.median(times))),
            (times <= 1.05 * times.min()).sum(),
            f"{np.log(halves).std():.1%}",
            table.candidates[times.argmin()].name,
        )


if __name__ == "__main__":
    parser = harness.parser(__doc__, device=False)
    parser.add_argument("stage", nargs="?", choices=["compile", "measure"], default="measure")
    parser.add_argument("--seconds", type=float, default=float("inf"))
    add_kernel_option(parser)
    main(**vars(parser.parse_args()))
