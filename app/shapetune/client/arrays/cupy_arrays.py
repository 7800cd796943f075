"""CuPy's arrays, streams and graph captures."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from shapetune.client.arrays.base import Accessors, NumPyArrays
from shapetune.devices.cuda import driver
from shapetune.devices.protocol import numpy_dtype

_captured_memory: list[Any] = []  # what CuPy graphs use. Nothing tells us when such a graph is destroyed.


class CuPyArrays(NumPyArrays):
    signature = attrgetter("__class__", "shape", "dtype", "strides", "data.device_id")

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

    def accessors(self, ordinal: int | None) -> Accessors:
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
                if (address := values[position].data.ptr) % alignment:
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
