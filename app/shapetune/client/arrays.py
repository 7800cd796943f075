"""NumPy, CuPy and PyTorch arrays behind one face. A library is used only once the caller has imported it."""

import ctypes
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import cache, partial
from operator import attrgetter
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from shapetune.client import errors
from shapetune.devices import driver, native
from shapetune.devices.protocol import ALIGNMENTS, numpy_dtype

ThreadModes = Callable[[], AbstractContextManager[object]]
_memcmp = ctypes.CDLL(None).memcmp
_memcmp.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t]
_captured_memory: list[Any] = []  # what CuPy graphs use. Nothing tells us when such a graph is destroyed.


class NumPyArrays:
    xp: Any = np
    signature: Any = attrgetter("__class__", "shape", "dtype")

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

    def backup(self, array: Any) -> Any:
        """A copy, which may be on the host if the device has no room. `beside` brings a part of it back."""
        return self.copy(array)

    def beside(self, part: Any, other: Any) -> Any:
        return part

    def zeros(self, nbytes: int, ordinal: int | None) -> Any:
        """On the CPU they take no memory until they are written."""
        return np.zeros(nbytes, np.uint8)

    def fill(self, raw: Any, byte: int) -> None:
        raw.fill(byte)

    def upload(self, target: Any, values: np.ndarray) -> None:
        with np.errstate(all="ignore"):
            self.assign(target, self.xp.asarray(values.astype(target.dtype, copy=False)))

    def same_bytes(self, left: Any, right: Any) -> bool:
        """Of flat, contiguous arrays of one size."""
        if self.ordinal(left) is None:
            return not _memcmp(self.address(left), self.address(right), left.nbytes)
        return bool((left.view(self.xp.uint8) == right.view(self.xp.uint8)).all())

    def strides(self, array: Any) -> tuple[int, ...]:
        """In bytes."""
        return tuple(array.strides)

    def components(self, array: Any) -> Any:
        """Flat and contiguous, with each complex number as two real ones."""
        flat = self.xp.ascontiguousarray(array).reshape(-1)
        return flat.view(f"f{flat.itemsize // 2}") if flat.dtype.kind == "c" else flat

    def in_float64(self, array: Any) -> Any:
        return array.astype(np.float64)

    def read_only(self, array: Any) -> Any:
        """The same memory, as well guarded against writes as the library can."""
        view = array.view()
        if self is NUMPY:
            view.flags.writeable = False
        return view

    def write_count(self, array: Any) -> int:
        """How often it has been written in place, where the library counts that."""
        return 0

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

    def extent(self, array: Any) -> tuple[int, int]:
        """The addresses of its first byte and past its last."""
        reaches = [(size - 1) * stride for size, stride in zip(array.shape, self.strides(array), strict=True)]
        start = self.address(array)
        return start + sum(r for r in reaches if r < 0), start + sum(r for r in reaches if r > 0) + array.itemsize

    def storage(self, array: Any) -> tuple[int, int]:
        """The extent of all that a function may reach from it."""
        return self.extent(array)

    def raw(self, array: Any, start: int, stop: int) -> Any:
        """Those addresses as an array of bytes, for as long as `array` lives."""
        return np.frombuffer(memoryview((ctypes.c_char * (stop - start)).from_address(start)), np.uint8)

    def relocated(self, array: Any, block: Any, offset: int) -> Any:
        """An array of the same layout, whose first element is at `offset` in `block`."""
        return np.ndarray(array.shape, array.dtype, block, offset, array.strides)


class CuPyArrays(NumPyArrays):
    signature = attrgetter("__class__", "shape", "dtype", "data.device_id")

    def __init__(self) -> None:
        self.xp = sys.modules["cupy"]

    def ordinal(self, array: Any) -> int | None:
        return int(array.device.id)

    def address(self, array: Any) -> int:
        return int(array.data.ptr)

    def empty(self, shape: tuple[int, ...], dtype: str, ordinal: int | None) -> Any:
        with nullcontext() if ordinal is None else driver.using(ordinal):
            return self.xp.empty(shape, numpy_dtype(dtype))

    def zeros(self, nbytes: int, ordinal: int | None) -> Any:
        self.fill(raw := self.empty((nbytes,), "uint8", ordinal), 0)
        return raw

    def to_host(self, array: Any) -> np.ndarray:
        return np.asarray(array.get())

    def raw(self, array: Any, start: int, stop: int) -> Any:
        return self.xp.ndarray((stop - start,), np.uint8, array.data + (start - array.data.ptr))

    def relocated(self, array: Any, block: Any, offset: int) -> Any:
        return self.xp.ndarray(array.shape, array.dtype, block.data + offset, array.strides)

    def accessors(self, ordinal: int) -> "Accessors":
        get_stream, get_device, ndarray = (
            self.xp.cuda.get_current_stream,
            self.xp.cuda.runtime.getDevice,
            self.xp.ndarray,
        )

        def describe(values: Sequence[Any], positions: Sequence[int], alignment: int) -> list[Any] | None:
            if get_device() != ordinal:
                return None
            found = [get_stream(ordinal).ptr]
            for position in positions:
                array = values[position]
                if (address := array.data.ptr) % alignment or not array.flags.c_contiguous:
                    return None
                found.append(address)
            return found

        return Accessors(
            describe, attrgetter("data.ptr"), lambda shape, dtype: partial(ndarray, shape, numpy_dtype(dtype))
        )

    def current_stream(self, ordinal: int) -> int:
        return int(self.xp.cuda.get_current_stream(ordinal).ptr)

    def for_a_call(self, ordinal: int, runs_cupy: bool) -> AbstractContextManager[object]:
        """Around a kernel's call, with its GPU current. Memory that a graph will use must not go back to the pool."""
        if not driver.is_capturing(self.current_stream(ordinal)):
            return nullcontext()
        allocate = self.xp.cuda.get_allocator()

        def allocate_for_good(nbytes: int) -> Any:
            _captured_memory.append(memory := allocate(nbytes))
            return memory

        keeping: AbstractContextManager[object] = self.xp.cuda.using_allocator(allocate_for_good)
        return keeping

    def current_ordinal(self) -> int:
        return int(self.xp.cuda.runtime.getDevice())

    def is_capturing(self) -> bool:
        with suppress(RuntimeError):  # CuPy is imported, but there is no GPU
            stream = self.xp.cuda.get_current_stream()
            return bool(stream.ptr and stream.is_capturing())
        return False

    def event(self) -> Any:
        return self.xp.cuda.Event()

    @contextmanager
    def using(self, ordinal: int, own_stream: bool) -> Iterator[None]:
        with driver.using(ordinal), self.xp.cuda.Stream(non_blocking=True) if own_stream else nullcontext():
            yield


class TorchArrays(NumPyArrays):
    signature = attrgetter("__class__", "shape", "dtype", "device")

    def __init__(self) -> None:
        self.xp = sys.modules["torch"]
        self._increment_version = self.xp.autograd.graph.increment_version

    def ordinal(self, array: Any) -> int | None:
        return int(array.get_device()) if array.is_cuda else None

    def address(self, array: Any) -> int:
        return int(array.data_ptr())

    def is_contiguous(self, array: Any) -> bool:
        return bool(array.is_contiguous() and not array.is_conj() and not array.is_neg())

    def dtype_name(self, array: Any) -> str:
        return str(array.dtype).removeprefix("torch.")

    def empty(self, shape: tuple[int, ...], dtype: str, ordinal: int | None) -> Any:
        return self.xp.empty(shape, dtype=getattr(self.xp, dtype), device=self._device(ordinal))

    def before_writing(self, array: Any, name: str) -> None:
        try:
            self._increment_version(array)  # so that autograd notices the write
        except RuntimeError:  # older releases refuse a tensor of inference mode, which has no version
            if not array.is_inference():
                raise

    def ensure_no_gradient(self, values: Sequence[Any]) -> None:
        if self.xp.is_grad_enabled() and any(getattr(value, "requires_grad", False) for value in values):
            raise errors.InvalidRequest("a kernel has no gradient: detach its arguments, or call it under no_grad()")

    def assign(self, target: Any, source: Any) -> None:
        target.detach().copy_(source.detach())

    def copy(self, array: Any) -> Any:
        return array.detach().clone()

    def backup(self, array: Any) -> Any:
        try:
            return self.copy(array)
        except self.xp.OutOfMemoryError:
            return array.detach().cpu()

    def beside(self, part: Any, other: Any) -> Any:
        return part.to(other.device)

    def zeros(self, nbytes: int, ordinal: int | None) -> Any:
        if ordinal is None:
            return self.xp.from_numpy(np.zeros(nbytes, np.uint8))
        return self.empty((nbytes,), "uint8", ordinal).zero_()

    def fill(self, raw: Any, byte: int) -> None:
        raw.fill_(byte)

    def upload(self, target: Any, values: np.ndarray) -> None:
        self.assign(target, self.xp.from_numpy(np.asarray(values)))

    def strides(self, array: Any) -> tuple[int, ...]:
        return tuple(stride * array.itemsize for stride in array.stride())

    def components(self, array: Any) -> Any:
        plain = array.detach().resolve_conj().resolve_neg().contiguous()
        return (self.xp.view_as_real(plain) if plain.is_complex() else plain).reshape(-1)

    def in_float64(self, array: Any) -> Any:
        return array.detach().double()

    def read_only(self, array: Any) -> Any:
        return array.detach()

    def write_count(self, array: Any) -> int:
        return 0 if array.is_inference() else int(array._version)

    def for_kernels(self, array: Any) -> Any:
        dtype = numpy_dtype(self.dtype_name(array))
        if self.ordinal(array) is None:
            bits = array.detach().view(self.xp.int16) if array.dtype is self.xp.bfloat16 else array.detach()
            return bits.numpy().view(dtype)
        import cupy

        return cupy.ndarray(tuple(array.shape), dtype, self._cupy_pointer(array))

    def to_host(self, array: Any) -> np.ndarray:
        known_to_numpy = not array.is_floating_point() or array.itemsize > 2
        return np.asarray((array if known_to_numpy else array.float()).numpy(force=True))

    def widened(self, array: Any) -> Any:
        flat = array.detach().reshape(-1)
        if flat.is_floating_point():
            return flat if flat.itemsize > 2 else flat.float()
        return flat if flat.is_complex() else flat.double()

    def storage(self, array: Any) -> tuple[int, int]:
        # A kernel may be given one element's address and index from there, so all the storage comes along.
        storage = array.untyped_storage()
        return storage.data_ptr(), storage.data_ptr() + storage.nbytes()

    def raw(self, array: Any, start: int, stop: int) -> Any:
        storage = array.untyped_storage()
        block = self.xp.empty(0, dtype=self.xp.uint8, device=array.device).set_(storage)
        return block[start - storage.data_ptr() : stop - storage.data_ptr()]

    def relocated(self, array: Any, block: Any, offset: int) -> Any:
        first = (block.storage_offset() + offset) // array.itemsize
        moved = self.xp.empty(0, dtype=array.dtype, device=array.device)
        moved.set_(block.untyped_storage(), first, array.shape, array.stride())
        return moved.conj() if array.is_conj() else moved

    def accessors(self, ordinal: int) -> "Accessors":
        torch, device = self.xp, self._device(ordinal)
        get_stream, is_grad_enabled = self._stream_getter(), torch.is_grad_enabled

        # PyTorch allocates on any GPU, so which one is current matters only to the launch, which sees to it.
        def describe(values: Sequence[Any], positions: Sequence[int], alignment: int) -> list[Any] | None:
            found = [get_stream(ordinal)]
            for position in positions:
                array = values[position]
                if not array.is_contiguous() or array.is_neg() or (address := array.data_ptr()) % alignment:
                    return None
                if array.requires_grad and is_grad_enabled():
                    return None
                found.append(address)
            return found

        return Accessors(
            describe,
            torch.Tensor.data_ptr,
            lambda shape, dtype: partial(torch.empty, shape, dtype=getattr(torch, dtype), device=device),
        )

    def current_stream(self, ordinal: int) -> int:
        return self._stream_getter()(ordinal)

    @contextmanager
    def for_a_call(self, ordinal: int, runs_cupy: bool) -> Iterator[None]:
        """Around a kernel's call, with its GPU current. CuPy is put on PyTorch's stream, and in a capture on PyTorch's
        allocator too, which keeps a graph's memory for as long as the graph lives."""
        if not runs_cupy:
            yield
            return
        import cupy

        def allocate(nbytes: int) -> Any:
            return self._cupy_pointer(self.empty((max(nbytes, 1),), "uint8", ordinal))

        stream = self.current_stream(ordinal)
        with (
            _cupy_stream(stream),
            cupy.cuda.using_allocator(allocate) if driver.is_capturing(stream) else nullcontext(),
        ):
            yield

    def _device(self, ordinal: int | None) -> Any:
        return self.xp.device("cpu") if ordinal is None else self.xp.device("cuda", ordinal)

    def _stream_getter(self) -> Callable[[int], int]:
        """Triton and Inductor ask this way too: `torch.cuda.current_stream` builds an object each time."""
        getter: Callable[[int], int] = self.xp._C._cuda_getCurrentRawStream
        return getter

    def _cupy_pointer(self, array: Any) -> Any:
        import cupy

        return cupy.cuda.MemoryPointer(
            cupy.cuda.UnownedMemory(array.data_ptr(), array.nbytes, array, self.ordinal(array)), 0
        )

    def current_ordinal(self) -> int | None:
        return int(self.xp.cuda.current_device()) if self.xp.cuda.is_initialized() else None

    def is_capturing(self) -> bool:
        return bool(self.xp.cuda.is_initialized() and self.xp.cuda.is_current_stream_capturing())

    def event(self) -> Any:
        return self.xp.cuda.Event()

    @contextmanager
    def using(self, ordinal: int, own_stream: bool) -> Iterator[None]:
        cuda = self.xp.cuda
        with cuda.device(ordinal), cuda.stream(cuda.Stream()) if own_stream else nullcontext():
            yield


class Accessors(NamedTuple):
    """The quickest ways into one library's arrays on one GPU, looked up once."""

    # Takes a call's values, the positions of its arrays, and an alignment. Gives the current stream and then the
    # arrays' addresses, or None if the call cannot use them as they are.
    describe: Callable[[Sequence[Any], Sequence[int], int], list[Any] | None]
    address: Callable[[Any], int]
    allocator: Callable[[tuple[int, ...], str], Callable[[], Any]]  # for a shape and a dtype


GpuArrays = CuPyArrays | TorchArrays
NUMPY = NumPyArrays()
# For each array type met so far, what tells apart the arrays that one bound call cannot serve.
SIGNATURES: dict[type, Callable[[Any], tuple[Any, ...]]] = {np.ndarray: NUMPY.signature}


def _cupy_stream(stream: int) -> Any:
    import cupy

    described = SimpleNamespace(__cuda_stream__=lambda: (0, stream))
    return cupy.cuda.Stream.from_external(described) if stream else cupy.cuda.Stream.null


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
