"""The map of a set's winners: two fields of the key are its axes, and each of the others is held at one value.

Its query has `x` and `y`, `at.FIELD` for a held value, and `from.FIELD` and `to.FIELD` for a part of an axis.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shapetune.server.dashboard.key_table import KeyField, KeyTable

ANY = "*"
_MOST_BANDS = 16
_MOST_BANDS_ALONE = 96
_MOST_OPTIONS = 200


@dataclass(frozen=True)
class Band:
    """A row or a column: one value, or a range where there are too many to show each."""

    first: str
    last: str


@dataclass(frozen=True)
class Axis:
    name: str
    bands: list[Band]
    is_narrowed: bool


@dataclass(frozen=True)
class MapChoice:
    name: str
    options: list[str]
    chosen: str


@dataclass(frozen=True)
class Cell:
    """`key` is the middle one of the `count` that fall in it."""

    key: str
    count: int


@dataclass(frozen=True)
class WinnerMap:
    """`cells` are by row and column."""

    fields: list[str]
    x: Axis | None
    y: Axis | None
    choices: list[MapChoice]
    cells: dict[tuple[int, int], Cell]


def lay_out(table: KeyTable, query: Mapping[str, str]) -> WinnerMap:
    x, y = _axes(table, query)
    shown = np.ones(len(table.keys), bool)
    narrowed = set()
    for field in filter(None, (x, y)):
        low, high = (field.rank_of(query.get(f"{end}.{field.name}")) for end in ("from", "to"))
        if low is not None and high is not None:
            shown &= (field.ranks >= low) & (field.ranks <= high)
            narrowed.add(field.name)

    held = [field for field in table.fields.values() if field is not x and field is not y]
    choices = {}
    # Those that were asked for go first, so that the others' defaults suit them.
    for field in sorted(held, key=lambda field: f"at.{field.name}" not in query):
        choices[field.name] = choice = _choose(field, shown, query.get(f"at.{field.name}"))
        if choice.chosen != ANY:
            shown &= field.ranks == field.rank_of(choice.chosen)

    members = np.flatnonzero(shown)
    most = _MOST_BANDS if y else _MOST_BANDS_ALONE
    (across, columns), (down, rows) = (_banded(field, members, most) for field in (x, y))
    spots = rows * most + columns
    order = np.lexsort(np.vstack([*(field.ranks[members] for field in (*held, x, y) if field), spots]))
    places, starts, counts = np.unique(spots[order], return_index=True, return_counts=True)
    cells = {
        divmod(int(place), most): Cell(table.keys[members[order[start + count // 2]]], int(count))
        for place, start, count in zip(places, starts, counts, strict=True)
    }
    return WinnerMap(
        fields=list(table.fields),
        x=Axis(x.name, across, x.name in narrowed) if x else None,
        y=Axis(y.name, down, y.name in narrowed) if y else None,
        choices=[choices[field.name] for field in held],
        cells=cells,
    )


def _axes(table: KeyTable, query: Mapping[str, str]) -> tuple[KeyField | None, KeyField | None]:
    """Unless the query names them: the sizes that vary most."""
    ranked = sorted(
        table.fields.values(), key=lambda field: (len(field.values) < 2, not field.is_numeric, -len(field.values))
    )
    x = table.fields.get(query.get("x", "")) or next(iter(ranked), None)
    if query.get("y") == "":
        return x, None
    y = table.fields.get(query.get("y", ""))
    sizes = (field for field in ranked if field is not x and field.is_numeric and len(field.values) > 1)
    return x, y if y and y is not x else next(sizes, None)


def _choose(field: KeyField, shown: NDArray[np.bool_], wanted: str | None) -> MapChoice:
    """Unless one is `wanted`: the value with the most keys."""
    counts = np.bincount(field.ranks[shown], minlength=len(field.values))
    commonest = np.argsort(-counts, kind="stable")[:_MOST_OPTIONS].tolist()
    rank = commonest[0] if (known := field.rank_of(wanted)) is None else known
    options = [field.values[rank] for rank in sorted({*commonest, rank})]
    return MapChoice(field.name, options, ANY if wanted == ANY else field.values[rank])


def _banded(field: KeyField | None, members: NDArray[np.intp], most: int) -> tuple[list[Band], NDArray[np.intp]]:
    """The bands, and each member's."""
    if field is None or not len(members):
        return [], np.zeros(len(members), np.intp)
    present = np.unique(field.ranks[members])
    parts = np.array_split(present, min(most, len(present)))
    bands = [Band(field.values[part[0]], field.values[part[-1]]) for part in parts]
    return bands, np.searchsorted([part[-1] for part in parts], field.ranks[members])
