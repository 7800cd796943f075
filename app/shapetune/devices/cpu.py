"""The CPU device."""

import ctypes
import os
import resource
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from shapetune.devices import native
from shapetune.devices.host_memory import HostMemory
from shapetune.devices.protocol import Kernel, Pair
from shapetune.spec.recipe import Arrays, Binary, Call
from shapetune.tuning.outcome import Sample

_TICK = 1e-9
_BATCH_SECONDS = 80e-6  # with 25 us, loops of about a microsecond were ranked 4% off their steady state
_MAX_BATCH = 1000
_BRIEF = 60e-6  # below this a sample is the best of three batches
_NEEDS_WARM_UP = 500e-6  # below this, cold caches and branch predictors show in a run's time
# A library's threads take some calls to wake: OpenBLAS on two cores went from 450 us to 280 us over ten.
_RAMP_RUNS, _RAMP_SECONDS = 10, 4e-3
_EARLIEST_STOP = 3e-3  # a run that ends by then is worth its time, for the record
_RETAKES = 2
_WORTH_RETAKING = 5e-3
_PREEMPTED_SHARE = 0.02


class CpuDevice(HostMemory):
    def __init__(self, support: Binary) -> None:
        super().__init__()
        self._support = support
        self._library = native.load(support)
        pointer, double = ctypes.c_void_p, ctypes.c_double
        self._library.time_runs.argtypes = [pointer, pointer, ctypes.c_long, double, pointer]
        self._library.multiply_add.argtypes = [ctypes.c_long]
        self._library.time_runs.restype = self._library.multiply_add.restype = double
        self._stopwatches: WeakKeyDictionary[Kernel, _Stopwatch] = WeakKeyDictionary()

    def bind(self, binary: Binary, call: Call, arrays: Arrays, constants: Sequence[str]) -> Kernel:
        return native.NativeKernel(binary, call, arrays)

    def synchronize(self) -> None:
        pass

    def release(self) -> None:
        pass

    def time(self, kernel: Kernel, restores: Sequence[Pair], cold: bool, cutoff: float | None) -> Sample:
        if kernel not in self._stopwatches:
            self._stopwatches[kernel] = _Stopwatch(self._support, kernel, restores)
        return self._stopwatches[kernel].sample(kernel, cutoff)

    def peaks(self) -> dict[str, float]:
        """On all cores, since a candidate may use them all."""
        cores = len(os.sched_getaffinity(0))
        halves = np.ones((cores, 2, max(2**26 // cores, 2**23)), np.uint8)

        def copy(core: int) -> float:
            np.copyto(halves[core, 0], halves[core, 1])
            return float(halves[core].nbytes)

        with ThreadPoolExecutor(cores) as pool:

            def rate(work: Callable[[int], float]) -> float:
                started = time.perf_counter()
                return sum(pool.map(work, range(cores))) / (time.perf_counter() - started)

            peak_bytes = max(rate(copy) for _ in range(5))
            peak_ops = max(rate(lambda core: self._library.multiply_add(4_000_000)) for _ in range(5))
        nothing = _StepList([(native.function(self._support, "do_nothing"), native.pointers([]))])
        overhead = self._library.time_runs(_StepList([]).block, nothing.block, 10_000, 0, None)
        return {"peak_bytes": peak_bytes, "peak_ops": peak_ops, "launch_overhead": max(overhead, _TICK)}


def _address(pointer: Any) -> int:
    return ctypes.cast(pointer, ctypes.c_void_p).value or 0


class _StepList:
    """`struct step[]`, and the objects that it points into."""

    def __init__(self, steps: Sequence[tuple[Any, Any]]) -> None:
        self._steps = steps
        self.block = native.pointers([*(_address(part) for step in steps for part in step), 0, 0])


class _Stopwatch:
    def __init__(self, support: Binary, kernel: Kernel, restores: Sequence[Pair]) -> None:
        self._time_runs = native.load(support).time_runs
        copy, zero = (native.function(support, name) for name in ("copy_bytes", "zero_bytes"))
        self._setup = _StepList(
            [(copy, native.pointers([to.ctypes.data, saved.ctypes.data, to.nbytes])) for to, saved in restores]
        )
        self._code = None
        self._is_native = isinstance(kernel, native.NativeKernel)
        self._pending: list[Kernel] = []
        self._errors: list[BaseException] = []
        if isinstance(kernel, native.NativeKernel):
            clears = [(zero, native.pointers([array.ctypes.data, array.nbytes])) for array in kernel.zeroed]
            self._steps = _StepList(clears + kernel.steps)
            self._code = _address(kernel.steps[0][0]) if kernel.stoppable else None
        else:
            self._steps = _StepList([(native.Function(self._call_back), native.pointers([]))])
        self._estimate: float | None = None

    def sample(self, kernel: Kernel, cutoff: float | None) -> Sample:
        self._pending = [getattr(kernel, "launch", kernel)]
        try:
            for _ in range(1 + _RETAKES):
                sample, preempted = self._attempt(cutoff if self._code else None)
                if not preempted or (sample.seconds > _WORTH_RETAKING and not sample.stopped):
                    break
                if sample.stopped and cutoff:
                    cutoff /= max(1 - preempted, 0.25)
            return sample
        finally:
            self._pending = []

    def _attempt(self, cutoff: float | None) -> tuple[Sample, float]:
        """A sample, and the share of its time for which another process had the core."""
        cutoff = max(cutoff, _EARLIEST_STOP) if cutoff else 0
        before, busy, started = (resource.getrusage(resource.RUSAGE_THREAD), time.thread_time(), time.perf_counter())
        seconds = self._measure(cutoff)
        elapsed, busy = time.perf_counter() - started, time.thread_time() - busy
        after = resource.getrusage(resource.RUSAGE_THREAD)
        # A thread that never slept, yet ran for less time than passed, was pushed aside.
        lost = 1 - busy / elapsed if after.ru_nvcsw == before.ru_nvcsw else 0
        preempted = lost if lost > _PREEMPTED_SHARE else 0
        if seconds < 0:
            return Sample(cutoff, stopped=True), preempted
        if seconds > _WORTH_RETAKING:
            seconds *= 1 - preempted
        self._estimate = max(seconds, _TICK)
        return Sample(self._estimate), preempted

    def _measure(self, cutoff: float) -> float:
        first = self._run(1, cutoff)
        if self._is_native and (first < 0 or first >= _NEEDS_WARM_UP):
            return first
        second = self._run(1) if self._is_native else self._up_to_speed(first)
        if second >= _BRIEF:
            return second
        runs = min(_MAX_BATCH, 1 + int(_BATCH_SECONDS / max(second, _TICK)))
        return min(self._run(runs) for _ in range(3))

    def _up_to_speed(self, seconds: float) -> float:
        """The last of a few more runs of a Python kernel. Its very first call may import or compile."""
        spent = 0.0 if self._estimate is None else seconds
        for _ in range(_RAMP_RUNS):
            if spent >= _RAMP_SECONDS:
                break
            seconds = self._run(1)
            spent += seconds
            if seconds < _BRIEF:
                break
        return seconds

    def _run(self, runs: int, cutoff: float = 0) -> float:
        seconds: float = self._time_runs(self._setup.block, self._steps.block, runs, cutoff, self._code)
        if self._errors:
            raise self._errors.pop()
        return seconds if seconds == -1 else max(seconds, 0)

    def _call_back(self, _: int) -> None:
        try:
            if not self._errors:
                self._pending[0]()
        except BaseException as error:  # ctypes would print it and carry on
            self._errors.append(error)
