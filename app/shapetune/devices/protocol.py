"""What a device must do. `tests/devices/test_contract.py` holds every device to it."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache
from types import ModuleType
from typing import Any, Protocol

import numpy as np

from shapetune.spec.recipe import Arrays, Binary, Call
from shapetune.tuning.outcome import Sample

DeviceArray = Any  # NumPy's or CuPy's; contiguous, but for a strided argument that is bound to a kernel
Pair = tuple[DeviceArray, DeviceArray]
Kernel = Callable[[], None]
# Sets the arguments back, and gives the call to time.
Prepare = Callable[[], AbstractContextManager[Callable[[], object]]]
SAMPLE_SIZE = 4096
ALIGNMENTS = {"cpu": 64, "cuda": 256}  # of the arrays that kernels are checked on
SHIFT_BYTES = 16


class Memory(Protocol):
    """The array operations that checking is made of. Those on lists wait for the device once."""

    xp: ModuleType

    def allocate(self, nbytes: int) -> DeviceArray: ...

    def fill(self, array: DeviceArray, byte: int) -> None: ...

    def copy(self, target: DeviceArray, source: DeviceArray) -> None: ...

    def upload(self, target: DeviceArray, source: np.ndarray) -> None: ...

    def download(self, flat: DeviceArray, step: int = 1) -> np.ndarray:
        """Every `step`th element, on the host."""

    def randomize(self, flat: DeviceArray, low: float, high: float, seed: int) -> None:
        """Uniform floats."""

    def first_differences(self, pairs: Sequence[Pair]) -> list[int | None]:
        """For each pair of byte arrays, the offset at which they first differ."""

    def checksums(self, buffers: Sequence[DeviceArray]) -> list[int]:
        """Of byte arrays whose lengths are multiples of 8."""

    def first_mismatch(self, actual: DeviceArray, expected: DeviceArray, rtol: float, atol: float) -> int | None:
        """The first index off by more than `atol + rtol * |expected|`. NaN and infinities match only
        themselves."""


class KernelDevice(Memory, Protocol):
    def bind(self, binary: Binary, call: Call, arrays: Arrays, constants: Sequence[str]) -> Kernel:
        """A compiled kernel, ready to run on these arrays. Running it first clears the zeroed scratch."""

    def synchronize(self) -> None:
        """Wait for all work. Raises for as long as the device is unusable."""

    def time(self, kernel: Kernel, restores: Sequence[Pair], cold: bool, cutoff: float | None) -> Sample:
        """One sample. Before each run, and outside the timing, each pair's first is set to its second."""

    def disturbance(self) -> str | None:
        """Why the timings since this was last asked should not be kept, if they should not."""

    def peaks(self) -> dict[str, float]:
        """`peak_bytes`, `peak_ops` and `launch_overhead`, measured now."""

    def free_memory(self) -> int:
        """Bytes that could be allocated now."""

    def release(self) -> None:
        """Give back the memory of arrays that are no longer held."""


@cache
def needs_ml_dtypes(name: str) -> bool:
    """Is it one of the floats that NumPy itself lacks?"""
    return name.startswith(("bfloat", "float8"))


def numpy_dtype(name: str) -> np.dtype[Any]:
    if needs_ml_dtypes(name):
        import ml_dtypes  # noqa: F401  (it teaches NumPy the name)
    return np.dtype(name)
