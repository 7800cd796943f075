"""All that a search may propose: listed configs and spaces, coded alike."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from shapetune.tuning.search.space import Space
from shapetune.tuning.search.values import Config, Mask, Rows, hashable, row_keys

ABSENT = 0  # the code of a param that a config lacks
TUNABLE = ""  # the key that names a config's tunable
_LISTED_UP_TO = 20_000
_NEAR = 192  # neighbours of one row, from one part
_STEPS = np.array([-2, -1, 1, 2], np.int32)


class Domain:
    """A row has a column for each of `names`. A code counts from 1 in that param's `values`."""

    def __init__(self, configs: Space | Iterable[Config | Space]) -> None:
        items = [configs] if isinstance(configs, Space) else list(configs)
        spaces = [item for item in items if isinstance(item, Space)]
        dicts = [item for item in items if not isinstance(item, Space)]
        for config in dicts:
            if not isinstance(config, Mapping):
                raise TypeError(f"a config is a dict of params, not {config!r}; a grid of values is a Space")
        self.names = list(dict.fromkeys(name for params in (*dicts, *(s.params for s in spaces)) for name in params))
        self._codes: dict[str, dict[Hashable, int]] = {name: {} for name in self.names}
        columns = [self._learn(name, [config.get(name, _MISSING) for config in dicts]) for name in self.names]
        given = np.array(columns, np.int32).reshape(len(self.names), len(dicts)).T
        self._given = dict(zip(row_keys(given), map(dict, dicts), strict=True))
        self._grids = [
            _Grid(space, self.names, [self._learn(name, values) for name, values in space.params.items()])
            for space in spaces
        ]
        self.values = [list(codes) for codes in self._codes.values()]

        listings = [grid.space.rows(_LISTED_UP_TO) for grid in self._grids]
        self._unlisted = [grid for grid, rows in zip(self._grids, listings, strict=True) if rows is None]
        small = [grid.widen(rows) for grid, rows in zip(self._grids, listings, strict=True) if rows is not None]
        listed = distinct(np.concatenate([given, *small]))
        for grid in self._unlisted:
            listed = listed[~grid.contains(listed)]
        self.listed: Rows = np.asfortranarray(listed)
        self.is_listed = not self._unlisted

    @property
    def size(self) -> tuple[int, bool]:
        counts = [grid.space.count() for grid in self._unlisted]
        pairs = [(a, b) for index, a in enumerate(self._unlisted) for b in self._unlisted[:index]]
        exact = all(exact for _, exact in counts) and not any(a.may_overlap(b) for a, b in pairs)
        return len(self.listed) + sum(count for count, _ in counts), exact

    def row(self, config: Config) -> Rows | None:
        """None if it has a key or a value that no config here has. It may still break a condition."""
        row = np.zeros(len(self.names), np.int32)
        for column, (name, codes) in enumerate(self._codes.items()):
            if name in config:
                row[column] = codes.get(hashable(config[name]), ABSENT)
        return row if np.count_nonzero(row) == len(config) else None

    def contains(self, rows: Rows) -> Mask:
        inside = np.array([key in self._given for key in row_keys(rows)], bool)
        for grid in self._grids:
            inside |= grid.contains(rows)
        return inside

    def config(self, row: Rows) -> dict[str, Any]:
        """With the very values that were given: 1 and True share a code."""
        (key,) = row_keys(row[None])
        if key in self._given:
            return dict(self._given[key])
        grid = next(grid for grid in self._grids if grid.contains(row[None])[0])
        return grid.space.config(grid.narrow(row[None])[0].tolist())

    def families(self, rows: Rows) -> list[bytes]:
        """Configs are of one family if they have the same keys and the same tunable."""
        return row_keys(np.where([name == TUNABLE for name in self.names], rows, rows != ABSENT))

    def sample_unlisted(self, count: int, rng: np.random.Generator, afresh: bool = False) -> Rows:
        share = max(16, count // max(1, len(self._unlisted)))
        samples = [grid.widen(grid.space.sample(share, rng, afresh)) for grid in self._unlisted]
        return np.concatenate([self.listed[:0], *samples])

    def neighbours(self, row: Rows, rng: np.random.Generator) -> Rows:
        """Valid rows that differ from `row` in few params."""
        distances = (self.listed != row).sum(1, np.float32) + rng.random(len(self.listed), np.float32)
        nearest = np.argpartition(distances, _NEAR)[:_NEAR] if len(distances) > _NEAR else slice(None)
        homes = [grid for grid in self._unlisted if grid.contains(row[None])[0]]
        return np.concatenate([self.listed[nearest], *(grid.neighbours(row, rng) for grid in homes)])

    def _learn(self, name: str, values: Sequence[Any]) -> list[int]:
        codes = self._codes[name]
        return [ABSENT if value is _MISSING else codes.setdefault(hashable(value), len(codes) + 1) for value in values]


_MISSING = object()


class _Grid:
    """A space, whose own rows are narrower than the domain's and have other codes."""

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

    def contains(self, rows: Rows) -> Mask:
        own = self.narrow(rows)
        inside: Mask = (own >= 0).all(1) & (np.count_nonzero(rows, axis=1) == len(self._columns))
        if inside.any():
            inside[inside] = self.space.allows(own[inside])
        return inside

    def may_overlap(self, other: "_Grid") -> bool:
        theirs = dict(zip(other._columns, other._codes, strict=True))
        return set(self._columns) == set(theirs) and all(
            np.isin(codes, theirs[column]).any() for column, codes in zip(self._columns, self._codes, strict=True)
        )

    def neighbours(self, row: Rows, rng: np.random.Generator) -> Rows:
        (own,) = self.narrow(row[None])
        stepped = own + np.kron(np.eye(len(own), dtype=np.int32), _STEPS[:, None])
        stepped = stepped[((stepped >= 0) & (stepped < [len(codes) for codes in self._codes])).all(1)]
        mutants = self.space.mutants(np.tile(own, (_NEAR, 1)), rng)
        return self.widen(np.concatenate([stepped[self.space.allows(stepped)], mutants]))


def distinct(rows: Rows) -> Rows:
    """In the order of first appearance."""
    return rows[list({key: index for index, key in enumerate(row_keys(rows))}.values())]
