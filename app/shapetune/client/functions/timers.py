"""Timing a Python call, on the host's clock or on a GPU's."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager

from shapetune.client.arrays import GpuArrays
from shapetune.client.functions.arguments import Arguments
from shapetune.devices.identity import cuda_hardware

# Sets the arguments back, and gives the call to time.
Prepare = Callable[[], AbstractContextManager[Callable[[], object]]]
Timer = Callable[[Prepare], float]  # seconds for one run
_TICK = 1e-9
_BATCH_SECONDS = 50e-6
_MAX_BATCH = 16
_MOST_COVER = 32


def host_timer(prepare: Prepare) -> float:
    def mean(runs: int) -> float:
        total = 0.0
        for _ in range(runs):
            with prepare() as call:
                started = time.perf_counter()
                call()
                total += time.perf_counter() - started
        return max(total / runs, _TICK)

    first = mean(1)
    return (
        first
        if first > 10 * _BATCH_SECONDS
        else sorted(mean(min(_MAX_BATCH, 1 + int(_BATCH_SECONDS / first))) for _ in range(3))[1]
    )


class GpuTimer:
    """Times on the current stream, with L2 cold.

    Clearing a buffer empties the cache and keeps the GPU busy while the host queues the call. If the GPU got
    to the start first, the host's cost would be in the timing, so the sample is taken again behind more cover.
    """

    def __init__(self, library: GpuArrays, ordinal: int) -> None:
        self._library = library
        self._buffer = library.empty((2 * cuda_hardware(ordinal).properties.cache_bytes,), "uint8", ordinal)
        self._start, self._stop = library.event(), library.event()
        self._cover = 4

    def __call__(self, prepare: Prepare) -> float:
        library, cover = self._library, self._cover
        while True:
            with prepare() as call:
                for _ in range(cover):
                    library.clear(self._buffer)
                self._start.record()
                call()
                self._stop.record()
                host_was_late = library.has_happened(self._start)
            self._stop.synchronize()
            seconds = max(library.elapsed(self._start, self._stop), _TICK)
            # A call that waits for the GPU itself is always late, and for a long one it does not matter.
            if not host_was_late:
                self._cover = cover
            if not host_was_late or cover >= _MOST_COVER or seconds > 5e-3:
                return seconds
            cover *= 2


def timer_for(arguments: Arguments) -> Timer:
    gpu = arguments.gpu()
    return GpuTimer(*gpu) if gpu else host_timer
