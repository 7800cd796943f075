"""All that a search may propose: listed configs and spaces, coded alike."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from shapetune.tuning.search.space import Space
from shapetune.tuning.search.values import Config, Indices, Mask, Rows, hashable, is_number, row_keys

_STEPS = np.array([sign * step for step in (0, 1, 2, 3, 4, 8, 16, 32, 64, 256) for sign in (-1, 1)][1:], np.int32)
_MUTANTS = 160
ABSENT = 0  # the code of a param that a config lacks
TUNABLE = ""  # the key that names a config's tunable
_LISTED_UP_TO = 20_000
_NEAREST = 192
_MISSING = object()


class Grid:
    """The space's own rows are narrower than the domain's, and have other codes."""

    def __init__(self, space: Space, names: list[str], codes: list[list[int]]) -> None:
        self.space = space
        self._width = len(names)
        self._columns = [names.index(name) for name in space.params]
        self._codes = [np.array(column, np.int32) for column in codes]
        self._indices = [np.full(max(column, default=0) + 2, -1, np.int32) for column in codes]
        for indices, column in zip(self._indices, self._codes, strict=True):
            indices[column] = np.arange(len(column))

    def widen(self, rows: Rows) -> Rows:
        wide = np.zeros((len(rows), self._width), np.int32)
        for column, codes, own in zip(self._columns, self._codes, rows.T, strict=True):
            wide[:, column] = codes[own]
        return wide

    def narrow(self, rows: Rows) -> Rows:
        """-1 stands for a value that the space lacks."""
        own = np.zeros((len(rows), len(self._columns)), np.int32)
        for place, (column, indices) in enumerate(zip(self._columns, self._indices, strict=True)):
            own[:, place] = indices.take(rows[:, column], mode="clip")
        return own

    def spans(self, rows: Rows) -> Mask:
        """Whether each row is a combination of the space's values, valid or not."""
        spanned: Mask = np.count_nonzero(rows, axis=1) == len(self._columns)
        return spanned & (self.narrow(rows) >= 0).all(1)

    def contains(self, rows: Rows) -> Mask:
        inside = self.spans(rows)
        if inside.any():
            inside[inside] = self.space.allows(self.narrow(rows[inside]))
        return inside

    def may_overlap(self, other: "Grid") -> bool:
        theirs = dict(zip(other._columns, other._codes, strict=True))
        return set(self._columns) == set(theirs) and all(
            np.isin(codes, theirs[column]).any() for column, codes in zip(self._columns, self._codes, strict=True)
        )

    def neighbours(self, row: Rows, rng: np.random.Generator) -> Rows:
        """Valid rows near `row`, which may itself lack params or be invalid. None if it belongs to another space."""
        (own,) = self.narrow(row[None])
        if not row.any() or np.count_nonzero(own >= 0) < np.count_nonzero(row):
            return row[None][:0]
        sizes = [len(codes) for codes in self._codes]
        own = np.where(own >= 0, own, rng.integers(sizes, dtype=np.int32))
        stepped = own + np.kron(np.eye(len(own), dtype=np.int32), _STEPS[:, None])
        stepped = stepped[((stepped >= 0) & (stepped < sizes)).all(1)]
        mutants = self.space.mutants(np.tile(own, (_MUTANTS, 1)), rng)
        return self.widen(np.concatenate([stepped[self.space.allows(stepped)], mutants]))


class Domain:
    """A row has a column for each of `names`. A code counts from 1 in that param's `values`."""

    def __init__(self, configs: Space | Iterable[Config | Space]) -> None:
        items = [configs] if isinstance(configs, Space) else list(configs)
        spaces = [item for item in items if isinstance(item, Space)]
        dicts = [item for item in items if not isinstance(item, Space)]
        for config in dicts:
            if not isinstance(config, dict | Mapping):
                raise TypeError(f"a config is a dict of params, not {config!r}; a grid of values is a Space")
        self.names = list(dict.fromkeys(name for params in (*dicts, *(s.params for s in spaces)) for name in params))
        self._codes: dict[str, dict[Hashable, int]] = {name: {} for name in self.names}
        columns = [self._learn(name, [config.get(name, _MISSING) for config in dicts]) for name in self.names]
        given = np.array(columns, np.int32).reshape(len(self.names), len(dicts)).T
        self._given = dict(zip(row_keys(given), map(dict, dicts), strict=True))
        self._grids = [
            Grid(space, self.names, [self._learn(name, values) for name, values in space.params.items()])
            for space in spaces
        ]
        self.values: list[list[Any]] = [list(codes) for codes in self._codes.values()]
        self.is_optional = [
            ABSENT in column or any(name not in space.params for space in spaces)
            for name, column in zip(self.names, columns, strict=True)
        ]

        listings = [grid.space.rows(_LISTED_UP_TO) for grid in self._grids]
        self._unlisted = [grid for grid, rows in zip(self._grids, listings, strict=True) if rows is None]
        small = [grid.widen(rows) for grid, rows in zip(self._grids, listings, strict=True) if rows is not None]
        listed = np.concatenate([given, *small])
        listed = listed[list({key: index for index, key in enumerate(row_keys(listed))}.values())]
        for grid in self._unlisted:
            listed = listed[~grid.contains(listed)]
        self.listed: Rows = np.asfortranarray(listed)

    @cached_property
    def size(self) -> tuple[int, bool]:
        counts = [grid.space.count() for grid in self._unlisted]
        pairs = ((a, b) for index, a in enumerate(self._unlisted) for b in self._unlisted[:index])
        exact = all(exact for _, exact in counts) and not any(a.may_overlap(b) for a, b in pairs)
        return len(self.listed) + sum(count for count, _ in counts), exact

    def row(self, config: Config) -> Rows | None:
        """None if it has a key or a value that no config here has. It may still break a condition."""
        row = np.zeros(len(self.names), np.int32)
        for column, (name, codes) in enumerate(self._codes.items()):
            if name in config:
                row[column] = codes.get(hashable(config[name]), ABSENT)
        return row if np.count_nonzero(row) == len(config) else None

    def likeness(self, config: Config) -> tuple[Rows, int] | None:
        """The row most like a config from elsewhere, and how many params changed. None if nothing carries over."""
        codes, changes = [], len(config)
        for name, known in self._codes.items():
            value = config.get(name, _MISSING)
            code = known.get(hashable(value), ABSENT)
            changes -= code != ABSENT
            codes.append(self._nearest(name, value) if code == ABSENT and is_number(value) else code)
        return (np.array(codes, np.int32), changes) if any(codes) else None

    def contains(self, rows: Rows) -> Mask:
        inside = np.array([key in self._given for key in row_keys(rows)], bool)
        for grid in self._grids:
            inside |= grid.contains(rows)
        return inside

    def config(self, row: Rows) -> dict[str, Any]:
        """With the very values that were given: 1 and True share a code."""
        if row.tobytes() in self._given:
            return dict(self._given[row.tobytes()])
        *others, last = (grid for grid in self._grids if grid.spans(row[None])[0])
        grid = next((grid for grid in others if grid.contains(row[None])[0]), last)
        return grid.space.config(grid.narrow(row[None])[0].tolist())

    def families(self, rows: Rows) -> list[bytes]:
        """Configs are of one family if they have the same keys and the same tunable."""
        return row_keys(np.where([name == TUNABLE for name in self.names], rows, rows != ABSENT))

    def families_sampled(self, count: int, rng: np.random.Generator) -> dict[bytes, Rows]:
        """Up to `count` members of each family."""
        samples = {family: self.listed[rng.permutation(members)[:count]] for family, members in self._listed_families}
        for grid in self._unlisted:
            rows = grid.widen(grid.space.sample(8 * count, rng))
            samples |= {family: rows[members[:count]] for family, members in self._by_family(rows)}
        return samples

    def sample(self, count: int, rng: np.random.Generator, afresh: bool = False) -> Rows:
        """About `count` valid rows, with repeats. Small families get more than their share."""
        share = max(16, count // (len(self._unlisted) + 1 if len(self.listed) > count else len(self._unlisted) or 1))
        samples = [grid.widen(grid.space.sample(share, rng, afresh)) for grid in self._unlisted]
        if self._unlisted:
            grid = self._unlisted[rng.integers(len(self._unlisted))]
            samples.append(grid.widen(grid.space.scout(share // 8, rng)))
        listed = self.listed
        if len(listed) > share:
            listed = listed[np.searchsorted(self._cumulative_chances, rng.random(share) * self._cumulative_chances[-1])]
        return np.concatenate([listed, *samples])

    def neighbours(self, row: Rows, rng: np.random.Generator) -> Rows:
        """Valid rows that differ from `row` in few params."""
        listed = self.listed
        if len(listed) > _NEAREST:
            distances = (listed != row).sum(1, np.int16)
            close = np.flatnonzero(distances <= np.partition(distances, _NEAREST)[_NEAREST])
            listed = listed[close[np.argsort(distances[close] + rng.random(len(close)))[:_NEAREST]]]
        return np.concatenate([listed, *(grid.neighbours(row, rng) for grid in self._unlisted)])

    def _learn(self, name: str, values: Sequence[Any]) -> list[int]:
        codes = self._codes[name]
        return [ABSENT if value is _MISSING else codes.setdefault(hashable(value), len(codes) + 1) for value in values]

    def _nearest(self, name: str, number: float) -> int:
        scale = self._scales[name]
        place = bisect_left(scale, number)
        around = scale[max(0, place - 1) : place + 1]
        return self._codes[name][min(around, key=lambda value: abs(value - number))] if around else ABSENT

    @cached_property
    def _scales(self) -> dict[str, list[Any]]:
        return {name: sorted(filter(is_number, values)) for name, values in zip(self.names, self.values, strict=True)}

    @cached_property
    def _listed_families(self) -> list[tuple[bytes, Indices]]:
        return self._by_family(self.listed)

    @cached_property
    def _cumulative_chances(self) -> np.ndarray:
        chances = np.zeros(len(self.listed))
        for _, members in self._listed_families:
            chances[members] = len(members) ** -0.5
        return chances.cumsum()

    def _by_family(self, rows: Rows) -> list[tuple[bytes, Indices]]:
        members = defaultdict(list)
        for index, family in enumerate(self.families(rows)):
            members[family].append(index)
        return [(family, np.array(indices)) for family, indices in members.items()]
