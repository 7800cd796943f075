"""Timing a Python call, on the host's clock or on a GPU's."""

import time
from collections.abc import Callable

from shapetune.client.arrays import GpuArrays
from shapetune.client.functions.arguments import Arguments
from shapetune.devices.cuda_timer import CudaTimer
from shapetune.devices.cuda_timer import Prepare as Prepare

Timer = Callable[[Prepare], float]  # seconds for one run
_TICK = 1e-9
_BATCH_SECONDS = 50e-6
_MAX_BATCH = 16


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


class ArraysTimer:
    """The CUDA timer, on the current stream of the arguments' library and with a buffer from its allocator."""

    def __init__(self, library: GpuArrays, ordinal: int) -> None:
        self._buffer = library.empty((CudaTimer.buffer_bytes(ordinal),), "uint8", ordinal)
        self._timer = CudaTimer(ordinal, library.current_stream(ordinal), library.address(self._buffer))
        self.disturbance = self._timer.disturbance

    def __call__(self, prepare: Prepare) -> float:
        return self._timer.time(prepare)


def timer_for(arguments: Arguments) -> Timer:
    gpu = arguments.gpu()
    return ArraysTimer(*gpu) if gpu else host_timer


def disturbance(timer: Timer) -> str | None:
    """Why the tune that used this timer should not be kept, if it should not."""
    return timer.disturbance() if isinstance(timer, ArraysTimer) else None
