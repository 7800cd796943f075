"""Memory that a function may write, beside what it held before, so that it can be put back."""

from typing import Any

from shapetune.client import arrays
from shapetune.client.calls.arguments import Block

_GUARD_BYTES = 4096
_GUARD_BYTE = 0xB8
_CHUNKS = {True: 2**20, False: 2**26}  # on the CPU, and on a GPU, where each comparison waits for the device


class Copy:
    """Runs use `working`. Only the chunks that some run has been seen to change are put back before the next."""

    def __init__(self, block: Block, original: Any, working: Any, fill: int | None = None) -> None:
        """With `fill` there is no `original`, and every byte starts as that."""
        self.block, self.original, self.working = block, original, working
        self._library, self._chunk = block.library, _CHUNKS[block.ordinal is None]
        self._filled = None if fill is None else self._bytes_of(fill, min(self._chunk, block.nbytes))
        self._written: set[int] = set()
        self._guards: list[tuple[str, Any]] = []
        self._intact: Any = None

    @classmethod
    def private(cls, block: Block, fill: int | None = None) -> "Copy":
        """The caller's own memory is only ever read."""
        library, nbytes = block.library, block.nbytes
        whole = arrays.aligned_block(library, nbytes + 2 * _GUARD_BYTES, block.ordinal, like=block.start)
        copy = cls(block, block.raw if fill is None else None, whole[_GUARD_BYTES:-_GUARD_BYTES], fill)
        copy._guards = [("before the start", whole[:_GUARD_BYTES]), ("past the end", whole[-_GUARD_BYTES:])]
        copy._intact = copy._bytes_of(_GUARD_BYTE, _GUARD_BYTES)
        for _, zone in copy._guards:
            library.fill(zone, _GUARD_BYTE)
        for start in range(0, nbytes, copy._chunk):
            library.assign(*copy._pair(start))
        return copy

    @classmethod
    def in_place(cls, block: Block) -> "Copy":
        """For a kernel that reaches the caller's memory by its address, or where the GPU has no room for a copy."""
        return cls(block, block.library.backup(block.raw), block.raw)

    def view(self, array: Any, memory: Any) -> Any:
        """One of the block's arrays, in `working` or in `original`."""
        return self._library.relocated(array, memory, self._library.address(array) - self.block.start)

    def restore(self) -> None:
        for start in self._written:
            self._library.assign(*self._pair(start))

    def scan(self) -> bool:
        """Is it changed?"""
        library, starts = self._library, range(0, self.block.nbytes, self._chunk)
        pairs = ((start, *self._pair(start)) for start in starts)
        changed = {start for start, now, was in pairs if not library.same_bytes(now, library.beside(was, now))}
        self._written |= changed
        return bool(changed)

    def overrun(self) -> str | None:
        """On which side something has written outside it, if any has."""
        sides = [side for side, zone in self._guards if not self._library.same_bytes(zone, self._intact)]
        for _, zone in self._guards if sides else ():
            self._library.fill(zone, _GUARD_BYTE)
        return next(iter(sides), None)

    def _pair(self, start: int) -> tuple[Any, Any]:
        now = self.working[start : start + self._chunk]
        return now, self.original[start : start + self._chunk] if self._filled is None else self._filled[: len(now)]

    def _bytes_of(self, byte: int, nbytes: int) -> Any:
        self._library.fill(raw := self._library.empty((nbytes,), "uint8", self.block.ordinal), byte)
        return raw
