"""PyTorch's tensors, streams and graph captures."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from shapetune.client import errors
from shapetune.client.arrays.base import Accessors, NumPyArrays
from shapetune.devices.cuda import driver
from shapetune.devices.protocol import numpy_dtype
from shapetune.spec.recipe import Array

NO_GRADIENT = "a kernel has no gradient: detach its arguments, or call it under no_grad()"


class TorchArrays(NumPyArrays):
    @staticmethod
    def signature(array: Any) -> tuple[Any, ...]:
        try:
            return array.shape, array.stride(), array.dtype, array.device
        except RuntimeError:  # a sparse or nested tensor, which the call goes on to refuse
            return (object(),)

    def __init__(self) -> None:
        self.xp = sys.modules["torch"]
        self._increment_version = self.xp.autograd.graph.increment_version

    def ordinal(self, array: Any) -> int | None:
        return int(array.get_device()) if array.is_cuda else None

    def address(self, array: Any) -> int:
        return int(array.data_ptr())

    def is_contiguous(self, array: Any) -> bool:
        return bool(array.is_contiguous() and not array.is_conj() and not array.is_neg())

    def element_strides(self, array: Any) -> tuple[int, ...] | None:
        return None if array.is_conj() or array.is_neg() else array.stride()

    def typed(self, raw: Any, wanted: Array) -> Any:
        flat = raw.view(getattr(self.xp, wanted.dtype))
        return flat.as_strided(wanted.shape, wanted.strides) if wanted.strides else flat.view(wanted.shape)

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
            raise errors.InvalidRequest(NO_GRADIENT)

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
            bits = {1: self.xp.uint8, 2: self.xp.int16}.get(array.itemsize, array.dtype)  # NumPy lacks some floats
            return array.detach().view(bits).numpy().view(dtype)
        import cupy

        return cupy.ndarray(tuple(array.shape), dtype, self._cupy_pointer(array), self.strides(array))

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

    def accessors(self, ordinal: int | None) -> Accessors:
        torch, device = self.xp, self._device(ordinal)
        get_stream: Callable[[Any], Any] = bool if ordinal is None else self._stream_getter()  # the CPU has none
        is_grad_enabled = torch.is_grad_enabled

        # PyTorch allocates on any GPU, so which one is current matters only to the launch, which sees to it.
        def describe(values: Sequence[Any], positions: Sequence[int], alignment: int) -> list[Any] | None:
            found = [get_stream(ordinal)]
            for position in positions:
                array = values[position]
                if array.is_neg() or (address := array.data_ptr()) % alignment:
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

        start, stop = self.extent(array) if array.numel() else (array.data_ptr(),) * 2
        return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(start, stop - start, array, self.ordinal(array)), 0)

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


def _cupy_stream(stream: int) -> Any:
    import cupy

    described = SimpleNamespace(__cuda_stream__=lambda: (0, stream))
    return cupy.cuda.Stream.from_external(described) if stream else cupy.cuda.Stream.null
