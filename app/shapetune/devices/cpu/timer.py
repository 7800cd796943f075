"""The CPU's timer, for compiled kernels and for Python calls, in a worker or in the caller's process."""

import ctypes
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from shapetune.devices.cpu import launcher
from shapetune.devices.cpu.spinning import OtherThreads
from shapetune.devices.protocol import Pair, Prepare
from shapetune.spec.recipe import Binary
from shapetune.tuning.outcome import Sample

try:
    from resource import RUSAGE_THREAD, getrusage
except ImportError:  # only Linux says how often a thread has slept

    def _sleeps() -> int | None:
        return None
else:

    def _sleeps() -> int | None:
        return getrusage(RUSAGE_THREAD).ru_nvcsw


TICK = 1e-9
_BATCH_SECONDS = 80e-6  # with 25 us, loops of about a microsecond were ranked 4% off their steady state
_BRIEF = 60e-6  # below this a sample is the best of three batches
_NEEDS_WARM_UP = 500e-6  # below this, cold caches and branch predictors show in a run's time
# A library's threads take some calls to wake: OpenBLAS on two cores went from 450 us to 280 us over ten.
_RAMP_RUNS, _RAMP_SECONDS = 10, 4e-3
# A thread that wakes on its caller's core costs whole time slices: a product of 1.5 ms took 17 ms the first time.
_LONGEST_WAKE = 0.05
_OTHERS_WORKED = 50e-6  # of other threads' CPU time
_EARLIEST_STOP = 3e-3  # a run that ends by then is worth its time, for the record
_RETAKES = 2
_WORTH_RETAKING = 5e-3
_PREEMPTED_SHARE = 0.02


class Stopwatch(ABC):
    """Times one candidate."""

    _most_runs: int  # in a batch

    def sample(self, cutoff: float | None = None) -> Sample:
        for _ in range(1 + _RETAKES):
            sample, preempted = self._attempt(cutoff)
            if not preempted or (sample.seconds > _WORTH_RETAKING and not sample.stopped):
                break
            if sample.stopped and cutoff:
                cutoff /= max(1 - preempted, 0.25)
        return sample

    def _attempt(self, cutoff: float | None) -> tuple[Sample, float]:
        """A sample, and the share of its time for which another process had the core."""
        cutoff = max(cutoff, _EARLIEST_STOP) if cutoff else 0
        before, busy, started = _sleeps(), time.thread_time(), time.perf_counter()
        seconds = self._warm_run(cutoff)
        if seconds is not None and seconds < _BRIEF:
            runs = min(self._most_runs, 1 + int(_BATCH_SECONDS / max(seconds, TICK)))
            seconds = min(self._mean_of(runs) for _ in range(3))
        elapsed, busy = time.perf_counter() - started, time.thread_time() - busy
        # A thread that never slept, yet ran for less time than passed, was pushed aside.
        lost = 1 - busy / elapsed if before is not None and _sleeps() == before else 0
        preempted = lost if lost > _PREEMPTED_SHARE else 0
        if seconds is None:
            return Sample(cutoff, stopped=True), preempted
        return Sample(max(seconds * (1 - preempted if seconds > _WORTH_RETAKING else 1), TICK)), preempted

    @abstractmethod
    def _warm_run(self, cutoff: float) -> float | None:
        """One run's seconds, after what warming up it needs. None if it was stopped at a nonzero `cutoff`."""

    @abstractmethod
    def _mean_of(self, runs: int) -> float: ...


class CallStopwatch(Stopwatch):
    """A Python call cannot be stopped."""

    _most_runs = 16
    _others = OtherThreads()

    def __init__(self, prepare: Prepare, has_run: bool = True) -> None:
        self._prepare, self._has_run = prepare, has_run

    def sample(self, cutoff: float | None = None) -> Sample:
        others, before = self._others, self._others.cpu_seconds()
        sample = super().sample(cutoff)
        if others.cpu_seconds() - before > _OTHERS_WORKED and others.outnumber_the_cores():
            others.wait()
            sample = super().sample(cutoff)
            if others.outnumber_the_cores():  # they are all its own
                others.ignore()
        return sample

    def _warm_run(self, cutoff: float) -> float:
        if not self._has_run:  # its very first call may import or compile
            self._mean_of(1)
            self._has_run = True
        started, before = time.perf_counter(), self._others.cpu_seconds()
        seconds = self._mean_of(1)
        if seconds < _LONGEST_WAKE and self._others.cpu_seconds() - before > _OTHERS_WORKED:
            started = time.perf_counter()  # the run that woke its threads does not use up the ramp
        for _ in range(_RAMP_RUNS):
            if seconds < _BRIEF or time.perf_counter() - started >= _RAMP_SECONDS:
                break
            seconds = min(seconds, self._mean_of(1))
        return seconds

    def _mean_of(self, runs: int) -> float:
        total, clock = 0.0, time.perf_counter
        for _ in range(runs):
            with self._prepare() as call:
                started = clock()
                call()
                total += clock() - started
        return total / runs


class NativeStopwatch(Stopwatch):
    """It times from C, with the functions in `support.c`, which keeps Python's call cost out."""

    _most_runs = 1000

    def __init__(self, support: Binary, kernel: launcher.NativeKernel, restores: Sequence[Pair]) -> None:
        copy, zero = (launcher.function(support, name) for name in ("copy_bytes", "zero_bytes"))
        copies = [(copy, launcher.pointers([to.ctypes.data, saved.ctypes.data, to.nbytes])) for to, saved in restores]
        clears = [(zero, launcher.pointers([array.ctypes.data, array.nbytes])) for array in kernel.zeroed]
        self._loop = TimingLoop(support, copies, clears + kernel.steps)
        self._stoppable = kernel.stoppable

    def _warm_run(self, cutoff: float) -> float | None:
        first = self._loop.run(1, cutoff if self._stoppable else 0)
        return first if first is None or first >= _NEEDS_WARM_UP else self._mean_of(1)

    def _mean_of(self, runs: int) -> float:
        return self._loop.run(runs) or 0.0


class TimingLoop:
    """`time_runs` in `support.c`. Each step is a function and its argument block, and `setup` is not timed."""

    def __init__(self, support: Binary, setup: Sequence[tuple[Any, Any]], steps: Sequence[tuple[Any, Any]]) -> None:
        pointer, double = ctypes.c_void_p, ctypes.c_double
        self._time_runs = launcher.load(support).time_runs
        self._time_runs.argtypes, self._time_runs.restype = [pointer, pointer, ctypes.c_long, double, pointer], double
        self._kept = setup, steps  # the lists point into these
        self._lists = [launcher.pointers([*(_address(part) for s in each for part in s), 0, 0]) for each in self._kept]
        self._code = _address(steps[-1][0])

    def run(self, runs: int, cutoff: float = 0) -> float | None:
        """Mean seconds, or None if a nonzero `cutoff` passed first."""
        seconds: float = self._time_runs(*self._lists, runs, cutoff, self._code)
        return None if seconds == -1 else max(seconds, 0)


def _address(pointer: Any) -> int:
    return ctypes.cast(pointer, ctypes.c_void_p).value or 0
