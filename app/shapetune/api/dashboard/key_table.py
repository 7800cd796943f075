"""A set's keys on one device as columns of numbers, which are quick to slice however many there are."""

import threading
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import sqlalchemy as sa
from cachetools import LRUCache
from numpy.typing import NDArray

from shapetune.store import dashboard

MOST_KEYS = 200_000
ABSENT = "(none)"


@dataclass(frozen=True)
class Field:
    """`values` are in order, numbers by size. `ranks` has, for each key, the place of its value among them."""

    name: str
    values: list[str]
    ranks: NDArray[np.int32]
    is_numeric: bool

    def rank_of(self, value: str | None) -> int | None:
        return self.values.index(value) if value in self.values else None


class KeyTable:
    def __init__(self, keys: list[str]) -> None:
        self.keys = keys
        # Keys repeat the same few pairs, so each distinct pair is parsed once, and not each key.
        pairs = ",".join(keys).split(",")
        owners = np.repeat(np.arange(len(keys)), [key.count(",") + 1 for key in keys])
        numbers = {pair: number for number, pair in enumerate(dict.fromkeys(pairs))}
        numbered = np.fromiter(map(numbers.__getitem__, pairs), np.int32, len(pairs))
        by_field: dict[str, dict[str, int]] = defaultdict(dict)
        for pair, number in numbers.items():
            name, _, value = pair.partition("=")
            if value:
                by_field[name][value] = number

        self.fields: dict[str, Field] = {}
        for name, found in by_field.items():
            values, is_numeric = _in_order(list(found))
            rank_of_pair = np.full(len(numbers), -1, np.int32)
            rank_of_pair[[found[value] for value in values]] = np.arange(len(values))
            is_ours = rank_of_pair[numbered] >= 0
            ranks = np.full(len(keys), len(values), np.int32)
            ranks[owners[is_ours]] = rank_of_pair[numbered[is_ours]]
            self.fields[name] = Field(name, values + [ABSENT] * (int(is_ours.sum()) < len(keys)), ranks, is_numeric)


class KeyTables:
    """Each is kept until one of its winners changes."""

    def __init__(self) -> None:
        self._kept = LRUCache[tuple[str, str], tuple[object, KeyTable]](2 * MOST_KEYS, lambda kept: _weight(kept[1]))
        self._lock = threading.Lock()

    def get(self, connection: sa.Connection, version: str, device: str, count: int, changed_at: float) -> KeyTable:
        with self._lock:
            state, table = self._kept.get((version, device), (None, None))
            if table is None or state != (count, changed_at):
                limit = MOST_KEYS if count > MOST_KEYS else None
                table = KeyTable(dashboard.latest_keys(connection, version, device, limit))
                self._kept[version, device] = (count, changed_at), table
            return table


def _weight(table: KeyTable) -> int:
    return len(table.keys) + 100


def _in_order(values: list[str]) -> tuple[list[str], bool]:
    """And whether they are all numbers."""
    try:
        return sorted(values, key=float), True
    except ValueError:
        return sorted(values), False
