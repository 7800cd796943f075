"""Ranges of sizes, by which the many lengths of an exact key share a few tunes.

A size's range depends on nothing but the call, so every process looks for the same result. Only the choice to tune a
range, and not the key itself, depends on the keys that came before.
"""

import math
from collections import Counter
from collections.abc import Container, Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from shapetune.tuning.key import anchor

SMALL = 16  # an integer up to this may well be a mode or a flag
_FEW = 4  # keys, which each get a tune of their own


def range_of(number: int, extents: Container[int]) -> tuple[int, int] | None:
    """The first and last sizes that share its tune, or None if it is no size. `extents` are `small_extents`."""
    if number <= SMALL:
        return (1, SMALL) if number > 0 and number in extents else None
    last = anchor(number)
    return last // 2 + 1, last


def small_extents(shapes: Iterable[Sequence[int]]) -> set[int]:
    """The small numbers that are sizes in a call: its arrays' dimensions, and the products of adjacent ones."""
    products = (math.prod(shape[i:j]) for shape in shapes for j in range(len(shape) + 1) for i in range(j))
    return {product for product in products if product <= SMALL}


@dataclass(frozen=True)
class Ranged:
    """A key with a range in place of each size. Keys of one `family` differ only in their sizes. A key `is_round` if
    its sizes are all powers of two, as they are when its author has rounded them."""

    key: str
    family: Hashable
    is_round: bool = field(compare=False)


class Lengths:
    """The keys of one family that a process has met."""

    def __init__(self) -> None:
        self.are_many = False
        self._ranges: dict[str, str] = {}

    def meet(self, key: str, ranged: Ranged) -> None:
        """They are many from the time that a key comes after a few others, and one of those is in its range."""
        if not self.are_many and key not in self._ranges:
            self.are_many = len(self._ranges) >= _FEW and not ranged.is_round and ranged.key in self._ranges.values()
            self._ranges[key] = ranged.key


class RecordedLengths:
    """Says what to record for each key that has no result. The first of a range stands for the range, so that lengths
    which were not recorded get an answer too. A few more are recorded as themselves."""

    def __init__(self) -> None:
        self._ranges: set[Ranged] = set()
        self._exact: Counter[Hashable] = Counter()

    def wants_its_own(self, ranged: Ranged) -> bool:
        """Ask once for each key."""
        if ranged not in self._ranges:
            self._ranges.add(ranged)
            return False
        self._exact[ranged.family] += 1
        return self._exact[ranged.family] < _FEW
