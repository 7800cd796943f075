"""Measures every configuration of `kernels/blocked.toml` at eight shapes, and keeps the table in the user's cache.

It works in pieces that can be interrupted: `--seconds` ends a run early, and the next goes on from there.
Each candidate is checked against NumPy at each shape. It is then timed in several passes, in a new order each time,
and those near the best in many more. A yardstick candidate runs every few milliseconds, and times are taken
relative to it, so the machine's changes of speed cancel.
"""

import hashlib
import os
import pickle
import time
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks import harness
from benchmarks.workloads import Workload
from shapetune.devices.cpu import cc
from shapetune.devices.cpu.launcher import NativeKernel
from shapetune.spec.problem.resolve import resolve

WORKLOAD = Workload("blocked", "cpu")
# (M, K, N)
SHAPES = [
    (256, 256, 256),
    (200, 300, 168),
    (16, 1024, 1024),
    (1024, 512, 24),
    (512, 32, 512),
    (60, 2048, 96),
    (5, 1500, 1000),
    (96, 128, 1024),
]
FULL_PASSES, CLOSE_PASSES = 3, 24
CLOSE = 1.25  # of the best
_BETWEEN_YARDSTICKS = 6
_UNITS_A_LIBRARY = 40


def problem(shape):
    m, k, n = shape
    return WORKLOAD.problem({"a": (m, k), "b": (k, n)})


@cache
def candidates():
    first = problem(SHAPES[0])
    return [c for c in first.kernel_set.candidates.values() if not c.unmet(first.scope)]


def folder():
    identity = repr((WORKLOAD.document, cc.version("c"), cc.FLAGS)).encode()
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return home / "shapetune-benchmarks" / f"blocked-{hashlib.sha256(identity).hexdigest()[:12]}"


def table():
    """{(M, K, N): [(params, seconds)]}. Whatever is not in the cache yet is measured first."""
    for _ in _compile():
        pass
    for _ in _measure():
        pass
    return {
        shape: [(dict(c.params), float(t)) for c, t in zip(candidates(), _seconds(_passes(shape)), strict=True)]
        for shape in SHAPES
    }


def _load(name, default):
    path = folder() / f"{name}.pickle"
    return pickle.loads(path.read_bytes()) if path.exists() else default


def _save(name, value):
    folder().mkdir(parents=True, exist_ok=True)
    partial = folder() / f"{name}.partial"
    partial.write_bytes(pickle.dumps(value))
    partial.replace(folder() / f"{name}.pickle")


def _passes(shape):
    """[(each candidate's time over the yardstick's, or NaN; the yardstick's seconds)]"""
    return _load("x".join(map(str, shape)), [])


def _seconds(passes):
    return np.nanmedian([ratios for ratios, _ in passes], 0) * np.median([seconds for _, seconds in passes])


def _compile():
    binaries, first = _load("binaries", []), problem(SHAPES[0])
    while batch := candidates()[len(binaries) : len(binaries) + _UNITS_A_LIBRARY]:
        binaries += cc.compile_units([resolve(candidate, first)[0] for candidate in batch])
        _save("binaries", binaries)
        yield


def _measure():
    for shape in SHAPES:
        passes = _passes(shape)
        if len(passes) < FULL_PASSES + CLOSE_PASSES:
            bench = _Bench(shape)
        while len(passes) < FULL_PASSES + CLOSE_PASSES:
            chosen = np.arange(len(candidates()))
            if len(passes) >= FULL_PASSES:
                seconds = _seconds(passes)
                chosen = np.flatnonzero(seconds <= CLOSE * seconds.min())
            passes.append(bench.measure(np.random.default_rng(len(passes)).permutation(chosen), check=not passes))
            _save("x".join(map(str, shape)), passes)
            yield


class _Bench:
    def __init__(self, shape):
        at, rng = problem(shape), np.random.default_rng(0)
        self._arrays = {array.name: _page_aligned(rng.uniform(-1, 1, array.shape)) for array in at.layout.arrays}
        self._expected = np.einsum("ik,kj", self._arrays["a"], self._arrays["b"], dtype=np.float64)
        pairs = zip(_load("binaries", []), candidates(), strict=True)
        self._kernels = [NativeKernel(binary, resolve(c, at)[1], self._arrays) for binary, c in pairs]
        plain = {"ROWS": 4, "VECTORS": 2, "LANES": 8, "DEPTH": 64, "TILES": 16, "PACK": 1}
        self._yardstick = self._kernels[[c.params for c in candidates()].index(plain)]

    def measure(self, order, check):
        ratios, yardsticks = np.full(len(self._kernels), np.nan), [self._time(self._yardstick)]
        for start in range(0, len(order), _BETWEEN_YARDSTICKS):
            group = order[start : start + _BETWEEN_YARDSTICKS]
            ratios[group] = [self._check(index) if check else self._time(self._kernels[index]) for index in group]
            yardsticks.append(self._time(self._yardstick))
            ratios[group] /= min(yardsticks[-2:])
        return ratios, np.median(yardsticks)

    def _check(self, index):
        self._arrays["c"].fill(np.nan)
        seconds = self._time(self._kernels[index])
        if not np.abs(self._arrays["c"] - self._expected).max() < 1e-3:
            raise AssertionError(f"{candidates()[index].name} is wrong")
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


def main(stage, seconds):
    deadline = time.monotonic() + seconds
    for work in [_compile] if stage == "compile" else [_compile, _measure]:
        if any(time.monotonic() > deadline for _ in work()):
            raise SystemExit("Out of time: run it again to go on.")
    if stage == "compile":
        return
    columns = "M, K, N", "Best", "Median", "Within 5%", "Halves differ by", "The best configuration"
    harness.heading(f"{len(candidates())} configurations, in {folder()}", *columns)
    for shape in SHAPES:
        passes = _passes(shape)
        times = _seconds(passes)
        halves = (_seconds(passes[::2]) / _seconds(passes[1::2]))[times <= 1.1 * times.min()]
        harness.row(
            shape,
            *(f"{1e3 * t:.2f} ms" for t in (times.min(), np.median(times))),
            (times <= 1.05 * times.min()).sum(),
            f"{np.log(halves).std():.1%}",
            candidates()[times.argmin()].name,
        )


if __name__ == "__main__":
    parser = harness.parser(__doc__, device=False)
    parser.add_argument("stage", nargs="?", choices=["compile", "measure"], default="measure")
    parser.add_argument("--seconds", type=float, default=float("inf"))
    main(**vars(parser.parse_args()))
