"""The CPU device."""

import ctypes
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from weakref import WeakKeyDictionary, WeakSet

import numpy as np

from shapetune.devices.cpu import launcher
from shapetune.devices.cpu.memory import HostMemory
from shapetune.devices.cpu.timer import TICK, CallStopwatch, NativeStopwatch, Stopwatch, TimingLoop
from shapetune.devices.protocol import Kernel, Pair
from shapetune.spec.recipe import Arrays, Binary, Call
from shapetune.tuning.outcome import Sample


class CpuDevice(HostMemory):
    def __init__(self, support: Binary) -> None:
        super().__init__()
        self._support = support
        self._library = launcher.load(support)
        self._library.multiply_add.argtypes = [ctypes.c_long]
        self._library.multiply_add.restype = ctypes.c_double
        self._stopwatches: WeakKeyDictionary[Kernel, Stopwatch] = WeakKeyDictionary()
        self._called: WeakSet[Kernel] = WeakSet()

    def bind(self, binary: Binary, call: Call, arrays: Arrays, constants: Sequence[str]) -> Kernel:
        return launcher.NativeKernel(binary, call, arrays)

    def synchronize(self) -> None:
        pass

    def free_memory(self) -> int:
        return os.sysconf("SC_AVPHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")

    def release(self) -> None:
        pass

    def time(self, kernel: Kernel, restores: Sequence[Pair], cold: bool, cutoff: float | None) -> Sample:
        if isinstance(kernel, launcher.NativeKernel):
            if kernel not in self._stopwatches:
                self._stopwatches[kernel] = NativeStopwatch(self._support, kernel, restores)
            return self._stopwatches[kernel].sample(cutoff)

        def prepare() -> AbstractContextManager[Kernel]:
            for target, saved in restores:
                self.copy(target, saved)
            return nullcontext(getattr(kernel, "launch", kernel))

        has_run = kernel in self._called
        self._called.add(kernel)
        return CallStopwatch(prepare, has_run).sample()

    def disturbance(self) -> None:
        """A sample that another process got in the way of is taken again, or corrected."""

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
        nothing = (launcher.function(self._support, "do_nothing"), launcher.pointers([]))
        overhead = TimingLoop(self._support, [], [nothing]).run(10_000) or 0
        return {"peak_bytes": peak_bytes, "peak_ops": peak_ops, "launch_overhead": max(overhead, TICK)}
