"""The device's own timer, for calls on a caller's arguments."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from shapetune.client.calls.arguments import Arguments
from shapetune.devices.cpu.timer import CallStopwatch
from shapetune.devices.cuda.timer import CudaTimer
from shapetune.devices.protocol import Prepare


@dataclass(frozen=True)
class Timer:
    seconds: Callable[[Prepare], float]  # for one run
    disturbance: Callable[[], str | None] = lambda: None
    buffer: Any = None  # which a GPU's timer empties the cache with


def timer_for(call: Arguments) -> Timer:
    """On a GPU it times on the current stream of the arguments' library."""
    if not (gpu := call.gpu()):
        return Timer(lambda prepare: CallStopwatch(prepare).sample().seconds)
    library, ordinal = gpu
    buffer = library.empty((CudaTimer.buffer_bytes(ordinal),), "uint8", ordinal)
    timer = CudaTimer(ordinal, library.current_stream(ordinal), library.address(buffer))
    return Timer(timer.time, timer.disturbance, buffer)
