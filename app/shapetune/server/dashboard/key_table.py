"""A set's keys on one device as columns of numbers, which are quick to slice however many there are."""

import re
import threading
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import sqlalchemy as sa
from cachetools import LRUCache
from numpy.typing import NDArray

from shapetune.server.service.names import Place
from shapetune.server.store import dashboard

MOST_KEYS = 200_000
ABSENT = "(none)"


@dataclass(frozen=True)
class KeyField:
    """`values` are in order, numbers by size. `ranks` has, for each key, the place of its value among them."""

    name: str
    values: list[str]
    ranks: NDArray[np.int32]
    is_numeric: bool

    def rank_of(self, value: str | None) -> int | None:
        return self.values.index(value) if value in self.values else None


class KeyTable:
    """A client's keys may be any text, so they have no `fields`."""

    def __init__(self, keys: list[str], has_fields: bool = True) -> None:
        self.keys = keys
        self.fields = _fields(keys) if has_fields else {}

    @cached_property
    def in_order(self) -> list[str]:
        """Numbers by size, and not as text."""
        if not self.fields:
            return sorted(self.keys, key=_by_its_numbers)
        order = np.lexsort([self.fields[name].ranks for name in sorted(self.fields, reverse=True)])
        return [self.keys[index] for index in order.tolist()]


class KeyTables:
    """Each is kept until one of its winners changes."""

    def __init__(self) -> None:
        self._kept = LRUCache[tuple[str, str], tuple[object, KeyTable]](2 * MOST_KEYS, lambda kept: _weight(kept[1]))
        self._lock = threading.Lock()

    def get(self, connection: sa.Connection, place: Place, served: dashboard.Served) -> KeyTable:
        version, device = place.version, place.device
        with self._lock:
            state, table = self._kept.get((version, device), (None, None))
            if table is None or state != served:
                limit = MOST_KEYS if served.keys > MOST_KEYS else None
                table = KeyTable(dashboard.latest_keys(connection, version, device, limit), place.kind == "registered")
                self._kept[version, device] = served, table
            return table


def _fields(keys: list[str]) -> dict[str, KeyField]:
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

    fields: dict[str, KeyField] = {}
    for name, found in by_field.items():
        values, is_numeric = _in_order(list(found))
        rank_of_pair = np.full(len(numbers), -1, np.int32)
        rank_of_pair[[found[value] for value in values]] = np.arange(len(values))
        is_ours = rank_of_pair[numbered] >= 0
        ranks = np.full(len(keys), len(values), np.int32)
        ranks[owners[is_ours]] = rank_of_pair[numbered[is_ours]]
        fields[name] = KeyField(name, values + [ABSENT] * (int(is_ours.sum()) < len(keys)), ranks, is_numeric)
    return fields


def _by_its_numbers(key: str) -> list[tuple[int, str]]:
    """Text and digits take turns, and of two runs of digits the longer is the larger."""
    return [(len(run) * (place % 2), run) for place, run in enumerate(re.split(r"([0-9]+)", key))]


def _weight(table: KeyTable) -> int:
    return len(table.keys) + 100


def _in_order(values: list[str]) -> tuple[list[str], bool]:
    """And whether they are all numbers."""
    try:
        return sorted(values, key=float), True
    except ValueError:
        return sorted(values), False
