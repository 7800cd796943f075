"""The arrays that kernels run on, each between two guard zones."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from shapetune.devices.protocol import SHIFT_BYTES, DeviceArray, Memory, Pair, numpy_dtype
from shapetune.spec.dtypes import DTYPES
from shapetune.spec.recipe import Array, Layout

GUARD_BYTES = 4096
NAN_BYTE = 0xFF


def typed(raw: DeviceArray, array: Array) -> DeviceArray:
    return raw[: array.nbytes].view(numpy_dtype(array.dtype)).reshape(array.shape)


class Region:
    def __init__(self, memory: Memory, array: Array, block: DeviceArray, guard: DeviceArray) -> None:
        self.array = array
        self._memory, self._block, self._guard = memory, block, guard
        self.place(0)

    def place(self, shift: int) -> None:
        block, end = self._block[shift:], GUARD_BYTES + self.array.nbytes
        self.raw = block[GUARD_BYTES:end]
        self.values = typed(self.raw, self.array)
        self.guards: list[Pair] = [(block[:GUARD_BYTES], self._guard), (block[end : end + GUARD_BYTES], self._guard)]

    def arm(self) -> None:
        for zone, pattern in self.guards:
            self._memory.copy(zone, pattern)


class Workspace:
    """One copy of each argument, whatever the number of candidates. They all share the scratch too."""

    def __init__(self, memory: Memory, layout: Layout) -> None:
        self._memory = memory
        self._patterns: dict[int, DeviceArray] = {}
        self._scratch_blocks: dict[int, DeviceArray] = {}
        self.generation = 0  # changes when scratch moves, which outdates the kernels bound to it
        self.regions = [
            self._region(array, position, memory.allocate(array.nbytes + 2 * GUARD_BYTES + SHIFT_BYTES))
            for position, array in enumerate(layout.arrays)
        ]

    @contextmanager
    def shifted(self) -> Iterator[None]:
        """With the arguments aligned no better than NumPy promises."""
        for region in self.regions:
            region.place(SHIFT_BYTES)
        try:
            yield
        finally:
            for region in self.regions:
                region.place(0)

    def scratch(self, arrays: Sequence[Array]) -> list[Region]:
        regions = []
        for position, array in enumerate(arrays):
            needed = array.nbytes + 2 * GUARD_BYTES
            if len(self._scratch_blocks.get(position, ())) < needed:
                self._scratch_blocks.pop(position, None)
                self._scratch_blocks[position] = self._memory.allocate(needed)
                self.generation += 1
            regions.append(self._region(array, len(self.regions) + position, self._scratch_blocks[position]))
        return regions

    def _region(self, array: Array, position: int, block: DeviceArray) -> Region:
        # Reading past a float input gives NaN. What is written has ordinary numbers around it, different for
        # each array, so that adding to them or copying from another's guard shows.
        byte = NAN_BYTE if array.role == "in" and not DTYPES[array.dtype].exact else 0xB8 + position % 8
        if byte not in self._patterns:
            self._patterns[byte] = self._memory.allocate(GUARD_BYTES)
            self._memory.fill(self._patterns[byte], byte)
        return Region(self._memory, array, block, self._patterns[byte])
