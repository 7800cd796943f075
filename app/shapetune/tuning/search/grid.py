"""A space as one part of a search's domain."""

import numpy as np

from shapetune.tuning.search.space import Space
from shapetune.tuning.search.values import Mask, Rows

_STEPS = np.array([sign * step for step in (0, 1, 2, 3, 4, 8, 16, 32, 64, 256) for sign in (-1, 1)][1:], np.int32)
_MUTANTS = 160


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
