"""Array operations in NumPy. They work in chunks that stay in the cache, and so need no large temporaries."""

from collections.abc import Iterator, Sequence
from itertools import count
from types import ModuleType
from typing import Any

import numpy as np

from shapetune.devices.protocol import ALIGNMENTS, Pair

_CHUNK = 1 << 15
_PAGE = 4096


def _chunks(size: int, chunk: int = _CHUNK) -> Iterator[slice]:
    return (slice(start, start + chunk) for start in range(0, size, chunk))


def unequal(got: Any, wanted: Any, rtol: float, atol: float) -> Any:
    """A mask of the wrong elements, or None if there are none. It takes any library's arrays."""
    # An infinity in `wanted` makes this NaN, which is not close.
    close = abs(got - wanted) - rtol * abs(wanted) <= atol
    if close.all():
        return None
    close |= (got == wanted) | ((got != got) & (wanted != wanted))
    return None if close.all() else ~close


class HostMemory:
    xp: ModuleType = np

    def __init__(self) -> None:
        self._allocations = count()

    def allocate(self, nbytes: int) -> np.ndarray:
        # Arrays that all start at one offset in a page would fight over the same cache sets.
        stagger = next(self._allocations) * 9 * ALIGNMENTS["cpu"]
        block = np.empty(nbytes + _PAGE, np.uint8)
        start = (stagger - block.ctypes.data) % _PAGE
        return block[start : start + nbytes]

    def fill(self, array: np.ndarray, byte: int) -> None:
        array.reshape(-1).view(np.uint8).fill(byte)

    def copy(self, target: np.ndarray, source: np.ndarray) -> None:
        np.copyto(target, source)

    upload = copy

    def download(self, flat: np.ndarray, step: int = 1) -> np.ndarray:
        return flat[::step].copy()

    def randomize(self, flat: np.ndarray, low: float, high: float, seed: int) -> None:
        generator = np.random.Generator(np.random.SFC64(seed))
        for part in _chunks(flat.size):
            values = generator.random(flat[part].size, np.float64 if flat.itemsize == 8 else np.float32)
            values *= high - low
            np.add(values, low, out=flat[part], casting="unsafe")

    def first_differences(self, pairs: Sequence[Pair]) -> list[int | None]:
        return [_first_difference(*pair) for pair in pairs]

    def checksums(self, buffers: Sequence[np.ndarray]) -> list[int]:
        return [int(buffer.view(np.uint64).sum()) for buffer in buffers]

    def first_mismatch(self, actual: np.ndarray, expected: np.ndarray, rtol: float, atol: float) -> int | None:
        wide: Any = np.float32 if actual.itemsize <= 2 or actual.dtype == np.float32 else np.float64
        with np.errstate(all="ignore"):
            for part in _chunks(actual.size):
                if actual[part].tobytes() == expected[part].tobytes():
                    continue
                got, wanted = actual[part].astype(wide, copy=False), expected[part].astype(wide, copy=False)
                if (wrong := unequal(got, wanted, rtol, atol)) is not None:
                    return int(part.start + wrong.argmax())
        return None


def _first_difference(left: np.ndarray, right: np.ndarray) -> int | None:
    for part in _chunks(left.size, 2 * _CHUNK):
        if left[part].tobytes() != right[part].tobytes():
            return int(part.start + (left[part] != right[part]).argmax())
    return None
