"""NumPy, CuPy and PyTorch arrays behind one face. A library is used only once the caller has imported it."""

import math
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import cache
from typing import Any

import numpy as np

from shapetune.client.arrays.base import NUMPY as NUMPY
from shapetune.client.arrays.base import NumPyArrays as NumPyArrays
from shapetune.client.arrays.cupy_arrays import CuPyArrays as CuPyArrays
from shapetune.client.arrays.torch_arrays import TorchArrays as TorchArrays
from shapetune.devices.protocol import ALIGNMENTS

ThreadModes = Callable[[], AbstractContextManager[object]]
GpuArrays = CuPyArrays | TorchArrays
# For each array type met so far, what tells apart the arrays that one bound call cannot serve.
SIGNATURES: dict[type, Callable[[Any], tuple[Any, ...]]] = {np.ndarray: NUMPY.signature}


@cache
def _library_for(kind: type) -> NumPyArrays | None:
    cupy, torch = sys.modules.get("cupy"), sys.modules.get("torch")
    if kind in (np.ndarray, np.memmap):
        library = NUMPY
    elif cupy and kind is cupy.ndarray:
        library = _imported("cupy")
    elif torch and kind in (torch.Tensor, torch.nn.Parameter):
        library = _imported("torch")
    else:
        return None
    SIGNATURES[kind] = library.signature
    return library


@cache
def _imported(name: str) -> GpuArrays:
    return TorchArrays() if name == "torch" else CuPyArrays()


def library_of(value: Any) -> NumPyArrays | None:
    """None for all but plain, dense arrays of numbers on the CPU or a CUDA device."""
    library = _library_for(type(value))  # type: ignore[arg-type]
    if isinstance(library, TorchArrays):
        dense = value.layout is library.xp.strided and not value.is_quantized and not value.is_nested
        return library if dense and (value.is_cuda or value.is_cpu) else None
    return library if library and not value.dtype.hasobject else None


def element_strides(value: Any) -> tuple[int, ...] | None:
    """Of a plain array that is not row-major."""
    library = library_of(value)
    return library.element_strides(value) if library and not library.is_contiguous(value) else None


def gpu_libraries() -> list[GpuArrays]:
    return [_imported(name) for name in ("torch", "cupy") if name in sys.modules]


def is_capturing() -> bool:
    """Is this thread recording a CUDA graph?"""
    return any(library.is_capturing() for library in gpu_libraries())


def thread_modes() -> ThreadModes:
    """PyTorch's settings for this thread, for another to take on."""
    if not (torch := sys.modules.get("torch")):
        return nullcontext
    has_gradients = torch.is_grad_enabled()
    casts = [(kind, torch.get_autocast_dtype(kind)) for kind in ("cpu", "cuda") if torch.is_autocast_enabled(kind)]

    def modes() -> ExitStack:
        stack = ExitStack()
        for mode in (torch.set_grad_enabled(has_gradients), *(torch.autocast(*cast) for cast in casts)):
            stack.enter_context(mode)
        return stack

    return modes


def size_of(array: Any) -> int:
    return math.prod(array.shape)


def aligned_block(library: NumPyArrays, nbytes: int, ordinal: int | None, like: int, zeros: bool = False) -> Any:
    """Bytes whose address is aligned just as the address `like` is."""
    alignment = ALIGNMENTS["cuda"]
    size = nbytes + alignment
    block = library.zeros(size, ordinal) if zeros else library.empty((size,), "uint8", ordinal)
    start = (like - library.address(block)) % alignment
    return block[start : start + nbytes]
