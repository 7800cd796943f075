"""How an array lies in memory, in a word that gives its strides at any shape.

The word has a letter for each axis (`i` is the first, `j` the second, and so on), from the one with the longest stride
to the one with the shortest:

    ij      row-major
    ji      a transposed matrix
    i+24j   24 elements lie unused between one row and the next
    i0j     every row is the same memory

A key holds the word without the sizes of its gaps, as in `i+j`. Strides are in elements.
"""

import math
import re
from collections.abc import Sequence
from functools import lru_cache

AXES = "ijklmnopqrstuvwx"
_PART = re.compile(r"([i-x])(0|\+(?:[1-9]\d{0,14})?)?", re.ASCII)
_USUAL_GAP = 16  # where a word does not say


def row_major(rank: int) -> str:
    return AXES[:rank]


def without_gap_sizes(word: str) -> str:
    return re.sub(r"\+\d+", "+", word)


def with_wider_gaps(word: str, more: int) -> str:
    return re.sub(r"\+(\d+)", lambda gap: f"+{int(gap[1]) + more}", word)


@lru_cache(maxsize=1024)
def parts(word: str, rank: int) -> tuple[tuple[int, int | None], ...]:
    """Each axis and its gap, from the innermost. A broadcast axis has None. Raises `ValueError` for a bad word."""
    found = _PART.findall(word)
    if "".join(map("".join, found)) != word or sorted(letter for letter, _ in found) != list(row_major(rank)):
        letters = row_major(rank)
        raise ValueError(
            f"expected a layout with each of the letters {letters} once, such as {letters[::-1]} or "
            f"{letters[:1]}+{letters[1:]}, not {word[:60]!r}"
        )
    gaps = {"": 0, "0": None, "+": _USUAL_GAP}
    return tuple((AXES.index(letter), gaps[gap] if gap in gaps else int(gap)) for letter, gap in reversed(found))


def strides_of(word: str, shape: Sequence[int]) -> tuple[int, ...]:
    strides, extent = [0] * len(shape), 1
    for axis, gap in parts(word, len(shape)):
        strides[axis] = 0 if gap is None else extent + gap
        extent += max(shape[axis] - 1, 0) * strides[axis]
    return tuple(strides)


def word_of(shape: Sequence[int], strides: Sequence[int]) -> str | None:
    """None if the array runs backwards, or its axes overlap or interleave."""
    if 0 in shape:
        return row_major(len(shape))
    marks = {axis: "0" if size > 1 else "" for axis, size in enumerate(shape) if size == 1 or not strides[axis]}
    order, extent = list[int](), 1
    for axis in sorted(set(range(len(shape))) - marks.keys(), key=strides.__getitem__):
        if (gap := strides[axis] - extent) < 0:
            return None
        marks[axis] = f"+{gap}" if gap else ""
        order.insert(0, axis)
        extent += (shape[axis] - 1) * strides[axis]
    # The strides do not say where the other axes go, so each follows the axis before it, as in a row-major array.
    for axis in sorted(marks.keys() - set(order)):
        order.insert(order.index(axis - 1) + 1 if axis else 0, axis)
    return "".join(AXES[axis] + marks[axis] for axis in order)


def extent_of(shape: Sequence[int], strides: Sequence[int]) -> int:
    """The elements from the first to the last, with the gaps between them."""
    return 0 if 0 in shape else 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


def folded(shape: Sequence[int], strides: Sequence[int], count: int) -> tuple[int, ...] | None:
    """The strides of a view in which the first `count` axes are one. None if no view does that."""
    steps = [(size, stride) for size, stride in zip(shape[:count], strides, strict=False) if size != 1]
    inner = steps[-1][1] if steps else 0
    for place, (_, stride) in enumerate(steps):
        if stride != inner * math.prod(size for size, _ in steps[place + 1 :]):
            return None
    return (inner, *strides[count:])
