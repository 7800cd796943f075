"""What the SDK does with an array, as NumPy does it. The other libraries override what differs."""

import ctypes
import os
from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from shapetune.client import errors
from shapetune.devices.cpu import launcher
from shapetune.devices.protocol import numpy_dtype
from shapetune.spec.recipe import Array
from shapetune.spec.strides import folded
from shapetune.verify.guards import typed

_memcmp = ctypes.CDLL("msvcrt" if os.name == "nt" else None).memcmp
_memcmp.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t]


class NumPyArrays:
    xp: Any = np
    signature: Any = attrgetter("shape", "dtype", "strides")

    def ordinal(self, array: Any) -> int | None:
        """The number of the GPU that holds it."""
        return None

    def address(self, array: Any) -> int:
        return launcher.address(array)

    def is_contiguous(self, array: Any) -> bool:
        return bool(array.flags.c_contiguous)

    def element_strides(self, array: Any) -> tuple[int, ...] | None:
        """None if its elements cannot be read where they lie, as when a stride is not a whole number of them."""
        strides, size = self.strides(array), array.itemsize
        return None if any(stride % size for stride in strides) else tuple(stride // size for stride in strides)

    def lies_as(self, array: Any, wanted: Array) -> bool:
        """Is it in that layout, once its leading dimensions are one?"""
        if wanted.strides is None:
            return self.is_contiguous(array)
        own = self.element_strides(array)
        own = own and folded(array.shape, own, array.ndim - len(wanted.shape) + 1)
        return bool(own and all(a == b or n == 1 for a, b, n in zip(own, wanted.strides, wanted.shape, strict=True)))

    def dtype_name(self, array: Any) -> str:
        return str(array.dtype)

    def empty(self, shape: tuple[int, ...], dtype: str, ordinal: int | None) -> Any:
        return self.xp.empty(shape, numpy_dtype(dtype))

    def aligned(self, wanted: Array, ordinal: int | None, alignment: int) -> tuple[Any, int]:
        """An empty array, and its address. CuPy's and PyTorch's own are aligned as well as any kernel asks."""
        array = None if wanted.strides else self.empty(wanted.shape, wanted.dtype, ordinal)
        if array is None or (address := self.address(array)) % alignment:
            block = self.empty((wanted.extent + alignment,), "uint8", ordinal)
            start = -self.address(block) % alignment
            array = self.typed(block[start : start + wanted.extent], wanted)
            address = self.address(array)
        return array, address

    def typed(self, raw: Any, wanted: Array) -> Any:
        return typed(raw, wanted)

    def accessors(self, ordinal: int | None) -> "Accessors":
        address = launcher.address

        def describe(values: Sequence[Any], positions: Sequence[int], alignment: int) -> list[Any] | None:
            found = [0]
            for position in positions:
                if (start := address(values[position])) % alignment:
                    return None
                found.append(start)
            return found

        return Accessors(describe, address, lambda shape, dtype: partial(np.empty, shape, numpy_dtype(dtype)))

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
        """The same memory as a NumPy or CuPy array."""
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


class Accessors(NamedTuple):
    """The quickest ways into one library's arrays on one device, looked up once."""

    # Takes a call's values, the positions of its arrays, and an alignment. Gives the current stream and then the
    # arrays' addresses, or None if the call cannot use them as they are. Their strides are known to be right.
    describe: Callable[[Sequence[Any], Sequence[int], int], list[Any] | None]
    address: Callable[[Any], int]
    allocator: Callable[[tuple[int, ...], str], Callable[[], Any]]  # for a shape and a dtype


NUMPY = NumPyArrays()
