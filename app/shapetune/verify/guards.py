"""A set's arrays on a device, each between two guard zones, or against a page that cannot be read."""

import ctypes
import mmap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import Enum, auto
from functools import cached_property

import numpy as np

from shapetune.devices.protocol import ALIGNMENTS, SHIFT_BYTES, DeviceArray, Memory, Pair, numpy_dtype
from shapetune.spec.dtypes import DTYPES
from shapetune.spec.recipe import Array

GUARD_BYTES = 4096
NAN_BYTE = 0xFF
_HOLE_BYTES = 2**26  # a wrong row's index would jump a single page, and address space costs nothing


class Placement(Enum):
    """All but the first are for the CPU."""

    GUARDED = auto()
    SHIFTED = auto()  # aligned no better than NumPy promises
    AFTER_A_HOLE = auto()
    BEFORE_A_HOLE = auto()  # as near as its alignment allows
    SHIFTED_BEFORE_A_HOLE = auto()


def typed(raw: DeviceArray, array: Array) -> DeviceArray:
    """Bytes as that array."""
    dtype = numpy_dtype(array.dtype)
    if array.strides is None:
        return raw[: array.nbytes].view(dtype).reshape(array.shape)
    if isinstance(raw, np.ndarray):
        return np.ndarray(array.shape, dtype, raw, 0, array.byte_strides)
    return type(raw)(array.shape, dtype, raw.data, array.byte_strides)


class Region:
    """`raw` is all of an array's memory, and `values` is the array as a kernel gets it. The gaps of a strided one hold
    the same `byte` as its guard zones. Devices work only on contiguous arrays, so the host rearranges it."""

    def __init__(self, memory: Memory, array: Array, block: DeviceArray, guard: DeviceArray, byte: int) -> None:
        self.array = array
        self._memory, self._block, self._guard, self._byte = memory, block, guard, byte
        self.place(Placement.GUARDED)

    def place(self, placement: Placement) -> None:
        nbytes = self.array.extent
        if placement in (Placement.GUARDED, Placement.SHIFTED):
            block, start = self._block, GUARD_BYTES + SHIFT_BYTES * (placement is Placement.SHIFTED)
        else:
            block = self._between_holes
            alignment = SHIFT_BYTES if placement is Placement.SHIFTED_BEFORE_A_HOLE else ALIGNMENTS["cpu"]
            start = 0 if placement is Placement.AFTER_A_HOLE else (len(block) - nbytes) // alignment * alignment
        self.raw = block[start : start + nbytes]
        self.values = typed(self.raw, self.array)
        zones = (block[max(start - GUARD_BYTES, 0) : start], block[start + nbytes : start + nbytes + GUARD_BYTES])
        self.guards: list[Pair] = [(zone, self._guard[: len(zone)]) for zone in zones]

    def arm(self) -> None:
        for zone, pattern in self.guards:
            self._memory.copy(zone, pattern)

    def read(self) -> DeviceArray:
        """Its elements in row-major order. They are valid until the next run."""
        if self.array.strides is None:
            return self.values
        self._memory.upload(self._row_major, typed(self._memory.download(self.raw), self.array))
        return self._row_major

    @contextmanager
    def writing(self) -> Iterator[DeviceArray]:
        """Gives its elements in row-major order, to be changed."""
        yield (elements := self.read())
        if self.array.strides is not None:
            host = np.full(self.array.extent, self._byte, np.uint8)
            typed(host, self.array)[...] = self._memory.download(elements.reshape(-1)).reshape(elements.shape)
            self._memory.upload(self.raw, host)

    def first_write_in_a_gap(self) -> int | None:
        """In elements from its start."""
        if self.array.extent <= self.array.nbytes:
            return None
        host = self._memory.download(self.raw)
        elements = typed(host, self.array)
        elements[...] = np.full(elements.itemsize, self._byte, np.uint8).view(elements.dtype)
        is_changed = host != self._byte
        return int(is_changed.argmax()) // elements.itemsize if is_changed.any() else None

    @cached_property
    def _row_major(self) -> DeviceArray:
        return self._memory.allocate(self.array.nbytes).view(numpy_dtype(self.array.dtype)).reshape(self.array.shape)

    @cached_property
    def _between_holes(self) -> np.ndarray:
        """Host memory with pages on each side that cannot be read."""
        page, size = mmap.PAGESIZE, _HOLE_BYTES
        mapping = mmap.mmap(-1, (self.array.extent // page + 2) * page + 2 * size, flags=mmap.MAP_PRIVATE)
        whole = np.frombuffer(mapping, np.uint8)
        for hole in (whole[:size], whole[-size:]):
            if ctypes.CDLL(None, use_errno=True).mprotect(ctypes.c_void_p(hole.ctypes.data), ctypes.c_size_t(size), 0):
                raise OSError(ctypes.get_errno(), "mprotect failed")
        return whole[size:-size]


class Regions:
    """One copy of each argument, whatever the number of candidates and trials. They all share the scratch too."""

    def __init__(self, memory: Memory, arrays: Sequence[Array]) -> None:
        self._memory = memory
        self._patterns: dict[int, DeviceArray] = {}
        self._scratch_blocks: dict[int, DeviceArray] = {}
        self.generation = 0  # changes when scratch moves, which outdates the kernels bound to it
        self.arguments = [
            self._region(array, position, memory.allocate(array.extent + 2 * GUARD_BYTES + SHIFT_BYTES))
            for position, array in enumerate(arrays)
        ]

    @contextmanager
    def placed(self, placement: Placement) -> Iterator[None]:
        moved = [] if placement is Placement.GUARDED else self.arguments
        for region in moved:
            region.place(placement)
        try:
            yield
        finally:
            for region in moved:
                region.place(Placement.GUARDED)

    def scratch(self, arrays: Sequence[Array]) -> list[Region]:
        regions = []
        for position, array in enumerate(arrays):
            needed = array.nbytes + 2 * GUARD_BYTES
            if len(self._scratch_blocks.get(position, ())) < needed:
                self._scratch_blocks.pop(position, None)
                self._scratch_blocks[position] = self._memory.allocate(needed)
                self.generation += 1
            regions.append(self._region(array, len(self.arguments) + position, self._scratch_blocks[position]))
        return regions

    def _region(self, array: Array, position: int, block: DeviceArray) -> Region:
        # Reading past a float input gives NaN. What is written has ordinary numbers around it, different for
        # each array, so that adding to them or copying from another's guard shows.
        byte = NAN_BYTE if array.role == "in" and not DTYPES[array.dtype].exact else 0xB8 + position % 8
        if byte not in self._patterns:
            self._patterns[byte] = self._memory.allocate(GUARD_BYTES)
            self._memory.fill(self._patterns[byte], byte)
        return Region(self._memory, array, block, self._patterns[byte], byte)
