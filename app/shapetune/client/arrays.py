"""NumPy, CuPy and PyTorch arrays behind one face. A library is used only once the caller has imported it."""

import ctypes
import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from shapetune.client import errors
from shapetune.devices import native
from shapetune.devices.protocol import ALIGNMENTS, numpy_dtype

_WHOLE_STORAGE_BYTES = 2**30


class NumPyArrays:
    xp: Any = np

    def ordinal(self, array: Any) -> int | None:
        """The number of the GPU that holds it."""
        return None

    def address(self, array: Any) -> int:
        return native.address(array)

    def is_contiguous(self, array: Any) -> bool:
        return bool(array.flags.c_contiguous)

    def contiguous_address(self, array: Any) -> int | None:
        return self.address(array) if self.is_contiguous(array) else None

    def dtype_name(self, array: Any) -> str:
        return str(array.dtype)

    def empty(self, shape: tuple[int, ...], dtype: str, ordinal: int | None) -> Any:
        return self.xp.empty(shape, numpy_dtype(dtype))

    def aligned(self, shape: tuple[int, ...], dtype: str, ordinal: int | None, alignment: int) -> tuple[Any, int]:
        """An empty array, and its address. CuPy's and PyTorch's own are aligned as well as any kernel asks."""
        array = self.empty(shape, dtype, ordinal)
        address = self.address(array)
        if address % alignment:
            block = self.empty((array.nbytes + alignment,), "uint8", ordinal)
            start = -self.address(block) % alignment
            array = block[start : start + array.nbytes].view(array.dtype).reshape(shape)
            address = self.address(array)
        return array, address

    def before_writing(self, array: Any, name: str) -> None:
        if not getattr(array.flags, "writeable", True):
            raise errors.InvalidRequest(f"{name} is an output, but the array is read-only")

    def ensure_no_gradient(self, values: Sequence[Any]) -> None:
        pass

    def assign(self, target: Any, source: Any) -> None:
        target[...] = source

    def copy(self, array: Any) -> Any:
        return array.copy()

    def equal(self, left: Any, right: Any) -> bool:
        return bool(self.xp.array_equal(left, right))

    def for_kernels(self, array: Any) -> Any:
        """The same contiguous memory as a NumPy or CuPy array."""
        return array

    def to_host(self, array: Any) -> np.ndarray:
        return np.asarray(array)

    def widened(self, array: Any) -> Any:
        """Flat, and in a type that holds the difference of two elements."""
        narrow = array.dtype.kind != "f" or array.itemsize < 4
        wide = np.float32 if "float" in self.dtype_name(array) else np.result_type(array.dtype, np.float64)
        return (array.astype(wide) if narrow else array).reshape(-1)

    def uniform(self, like: Any, low: float, high: float) -> Any:
        return self.xp.random.default_rng().random(like.shape) * (high - low) + low

    def extent(self, array: Any) -> tuple[int, int]:
        """The addresses of the memory that belongs with it."""
        reaches = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
        start = self.address(array)
        return start + sum(r for r in reaches if r < 0), start + sum(r for r in reaches if r > 0) + array.itemsize

    def raw(self, array: Any, start: int, stop: int) -> Any:
        """Those addresses as an array of bytes, for as long as `array` lives."""
        return np.frombuffer(memoryview((ctypes.c_char * (stop - start)).from_address(start)), np.uint8)

    def relocated(self, array: Any, block: Any, offset: int) -> Any:
        """An array of the same layout, whose first element is at `offset` in `block`."""
        return np.ndarray(array.shape, array.dtype, block, offset, array.strides)

    def on_callers_stream(self, ordinal: int | None) -> AbstractContextManager[object]:
        """Points CuPy at the device and stream on which the caller's library would run."""
        return nullcontext()


class CuPyArrays(NumPyArrays):
    def __init__(self) -> None:
        self.xp = sys.modules["cupy"]

    def ordinal(self, array: Any) -> int | None:
        return int(array.device.id)

    def address(self, array: Any) -> int:
        return int(array.data.ptr)

    def to_host(self, array: Any) -> np.ndarray:
        return np.asarray(array.get())

    def raw(self, array: Any, start: int, stop: int) -> Any:
        return self.xp.ndarray((stop - start,), np.uint8, array.data + (start - array.data.ptr))

    def relocated(self, array: Any, block: Any, offset: int) -> Any:
        return self.xp.ndarray(array.shape, array.dtype, block.data + offset, array.strides)

    def on_callers_stream(self, ordinal: int | None) -> AbstractContextManager[object]:
        device: AbstractContextManager[object] = self.xp.cuda.Device(ordinal)
        return device

    def current_ordinal(self) -> int:
        return int(self.xp.cuda.runtime.getDevice())

    def is_capturing(self) -> bool:
        with suppress(RuntimeError):  # CuPy is imported, but there is no GPU
            stream = self.xp.cuda.get_current_stream()
            return bool(stream.ptr and stream.is_capturing())
        return False

    def event(self) -> Any:
        return self.xp.cuda.Event()

    def elapsed(self, start: Any, stop: Any) -> float:
        return float(self.xp.cuda.get_elapsed_time(start, stop)) / 1e3

    def has_happened(self, event: Any) -> bool:
        return bool(event.done)

    def clear(self, block: Any) -> None:
        block.data.memset_async(0, block.nbytes)

    @contextmanager
    def using(self, ordinal: int, own_stream: bool) -> Iterator[None]:
        with self.xp.cuda.Device(ordinal), self.xp.cuda.Stream(non_blocking=True) if own_stream else nullcontext():
            yield


class TorchArrays(NumPyArrays):
    def __init__(self) -> None:
        self.xp = sys.modules["torch"]

    def ordinal(self, array: Any) -> int | None:
        return int(array.get_device()) if array.is_cuda else None

    def address(self, array: Any) -> int:
        return int(array.data_ptr())

    def is_contiguous(self, array: Any) -> bool:
        return bool(array.is_contiguous() and not array.is_conj() and not array.is_neg())

    def dtype_name(self, array: Any) -> str:
        return str(array.dtype).removeprefix("torch.")

    def empty(self, shape: tuple[int, ...], dtype: str, ordinal: int | None) -> Any:
        return self.xp.empty(shape, dtype=getattr(self.xp, dtype), device="cpu" if ordinal is None else ordinal)

    def before_writing(self, array: Any, name: str) -> None:
        if not array.is_inference():
            self.xp.autograd.graph.increment_version(array)  # so that autograd notices the write

    def ensure_no_gradient(self, values: Sequence[Any]) -> None:
        if self.xp.is_grad_enabled() and any(getattr(value, "requires_grad", False) for value in values):
            raise errors.InvalidRequest("a kernel has no gradient: detach its arguments, or call it under no_grad()")

    def assign(self, target: Any, source: Any) -> None:
        target.detach().copy_(source.detach())

    def copy(self, array: Any) -> Any:
        return array.detach().clone()

    def equal(self, left: Any, right: Any) -> bool:
        return bool(self.xp.equal(left, right))

    def for_kernels(self, array: Any) -> Any:
        dtype = numpy_dtype(self.dtype_name(array))
        if not array.is_cuda:
            bits = array.detach().view(self.xp.int16) if array.dtype is self.xp.bfloat16 else array.detach()
            return bits.numpy().view(dtype)
        import cupy

        memory = cupy.cuda.UnownedMemory(array.data_ptr(), array.nbytes, array, array.get_device())
        return cupy.ndarray(tuple(array.shape), dtype, cupy.cuda.MemoryPointer(memory, 0))

    def to_host(self, array: Any) -> np.ndarray:
        known_to_numpy = not array.is_floating_point() or array.itemsize > 2
        return np.asarray((array if known_to_numpy else array.float()).numpy(force=True))

    def widened(self, array: Any) -> Any:
        flat = array.detach().reshape(-1)
        if flat.is_floating_point():
            return flat if flat.itemsize > 2 else flat.float()
        return flat if flat.is_complex() else flat.double()

    def uniform(self, like: Any, low: float, high: float) -> Any:
        generator = self.xp.Generator(like.device)  # the caller's own sequence must not move
        generator.seed()
        return self.xp.rand(like.shape, generator=generator, device=like.device).mul_(high - low).add_(low)

    def extent(self, array: Any) -> tuple[int, int]:
        # A kernel may be given one element's address and index from there, so all the storage comes along.
        storage, start = array.untyped_storage(), array.data_ptr()
        if storage.nbytes() <= max(_WHOLE_STORAGE_BYTES, 2 * array.nbytes):
            return storage.data_ptr(), storage.data_ptr() + storage.nbytes()
        reach = sum((size - 1) * stride for size, stride in zip(array.shape, array.stride(), strict=True))
        return start, start + (reach + 1) * array.itemsize

    def raw(self, array: Any, start: int, stop: int) -> Any:
        storage = array.untyped_storage()
        block = self.xp.empty(0, dtype=self.xp.uint8, device=array.device).set_(storage)
        return block[start - storage.data_ptr() : stop - storage.data_ptr()]

    def relocated(self, array: Any, block: Any, offset: int) -> Any:
        first = (block.storage_offset() + offset) // array.itemsize
        moved = self.xp.empty(0, dtype=array.dtype, device=array.device)
        moved.set_(block.untyped_storage(), first, array.shape, array.stride())
        return moved.conj() if array.is_conj() else moved

    @contextmanager
    def on_callers_stream(self, ordinal: int | None) -> Iterator[None]:
        if ordinal is None:
            yield
            return
        import cupy

        with cupy.cuda.Device(ordinal), _cupy_stream(self.xp.cuda.current_stream(ordinal)):
            yield

    def current_ordinal(self) -> int | None:
        return int(self.xp.cuda.current_device()) if self.xp.cuda.is_initialized() else None

    def is_capturing(self) -> bool:
        return bool(self.xp.cuda.is_initialized() and self.xp.cuda.is_current_stream_capturing())

    def event(self) -> Any:
        return self.xp.cuda.Event(enable_timing=True)

    def elapsed(self, start: Any, stop: Any) -> float:
        return float(start.elapsed_time(stop)) / 1e3

    def has_happened(self, event: Any) -> bool:
        return bool(event.query())

    def clear(self, block: Any) -> None:
        block.zero_()

    @contextmanager
    def using(self, ordinal: int, own_stream: bool) -> Iterator[None]:
        cuda = self.xp.cuda
        with cuda.device(ordinal), cuda.stream(cuda.Stream()) if own_stream else nullcontext():
            yield


GpuArrays = CuPyArrays | TorchArrays
NUMPY = NumPyArrays()
KNOWN_TYPES: set[type] = {np.ndarray}  # the array types met so far


def _cupy_stream(stream: Any) -> Any:
    import cupy

    described = SimpleNamespace(__cuda_stream__=lambda: (0, stream.cuda_stream))  # older PyTorch lacks this
    return cupy.cuda.Stream.from_external(described) if stream.cuda_stream else cupy.cuda.Stream.null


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
    KNOWN_TYPES.add(kind)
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


def gpu_libraries() -> list[GpuArrays]:
    return [_imported(name) for name in ("torch", "cupy") if name in sys.modules]


def is_capturing() -> bool:
    """Is this thread recording a CUDA graph?"""
    return any(library.is_capturing() for library in gpu_libraries())


def size_of(array: Any) -> int:
    return math.prod(array.shape)


def aligned_block(library: NumPyArrays, nbytes: int, ordinal: int | None, like: int) -> Any:
    """Bytes whose address is aligned just as the address `like` is."""
    alignment = ALIGNMENTS["cuda"]
    block = library.empty((nbytes + alignment,), "uint8", ordinal)
    start = (like - library.address(block)) % alignment
    return block[start : start + nbytes]
