"""A grid of params under conditions, which is never listed out unless it is small."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from shapetune.tuning.search.cluster import Findings, clusters
from shapetune.tuning.search.condition import FAILS, Condition, Verdicts, all_hold
from shapetune.tuning.search.values import Mask, Rows, hashable

# Calls of conditions that a walk over the space may make.
_BRIEF, _QUICK, _THOROUGH = 4_000, 40_000, 400_000
_THIN = 256  # so few rows of a cluster are a poor picture of it

__all__ = ["Condition", "Space"]


class Space:
    """Every combination of `params` for which all of `requires` hold.

    A condition is a function of the params that it names, such as `lambda BM, BN: BM * BN <= 1024`, or a
    `Condition`. Conditions that each read few params are far cheaper than one that reads them all.
    """

    def __init__(
        self, params: Mapping[str, Iterable[Any]], requires: Sequence[Condition | Callable[..., object]] = ()
    ) -> None:
        self.params = {name: _distinct(name, values) for name, values in params.items()}
        self._conditions = [
            Verdicts(c if isinstance(c, Condition) else Condition.of(c, self.params), self.params) for c in requires
        ]
        self._clusters = clusters([len(values) for values in self.params.values()], self._conditions)

    def count(self) -> tuple[int, bool]:
        """The number of valid configs, and whether that is exact or an estimate."""
        return _count(self._quick)

    def listing(self, limit: int) -> list[dict[str, Any]] | None:
        """Every valid config in product order. None if there are more than `limit`, or it takes too long to tell."""
        rows = self.rows(limit)
        return None if rows is None else [self.config(row) for row in rows.tolist()]

    def config(self, row: Sequence[int]) -> dict[str, Any]:
        return {name: values[code] for (name, values), code in zip(self.params.items(), row, strict=True)}

    def allows(self, rows: Rows) -> Mask:
        return all_hold(self._conditions, rows)

    def rows(self, limit: int) -> Rows | None:
        """`listing`, as indices into each param's values."""
        found = self._quick
        count, exact = _count(found)
        if not exact and count <= 2 * limit + 100 and math.prod(len(f.rows) for f in found) <= limit:
            found = self._thorough
            count, exact = _count(found)
        if not exact or count > limit:
            return None
        if not count:
            return np.zeros((0, len(self.params)), np.int32)
        rows, places = np.zeros((count, len(self.params)), np.int32), np.arange(count)
        for cluster, findings in zip(self._clusters, found, strict=True):
            places, picks = np.divmod(places, len(findings.rows))
            rows[:, cluster.columns] = findings.rows[picks]
        return rows[np.lexsort(rows.T[::-1])] if self.params else rows

    def sample(self, count: int, rng: np.random.Generator, afresh: bool = False) -> Rows:
        """Valid rows, with repeats; none if none can be found. They are put together from what one walk found, which
        costs no calls. `afresh` walks again, for when those have run out."""
        found = self._quick
        if afresh and (everything := self.rows(4 * count)) is not None:
            return everything
        if afresh and not _count(found)[1]:
            found = self._walk(_QUICK, rng)
            found = found if _count(found)[0] else self._walk(_THOROUGH, rng)
        elif _count(found) == (0, False):
            found = self._thorough
        return self._assemble(found, count, rng)

    def scout(self, count: int, rng: np.random.Generator) -> Rows:
        """Where valid rows are so rare that `sample` knows few, those that a brief new walk comes across."""
        is_thin = any(not findings.exact and len(findings.rows) < _THIN for findings in self._quick)
        return self._assemble(self._walk(_BRIEF, rng) if is_thin else self._quick, count if is_thin else 0, rng)

    def mutants(self, rows: Rows, rng: np.random.Generator) -> Rows:
        """Valid rows that each take a few values from a random config, and the others from one of `rows`."""
        donors = self.sample(len(rows), rng)
        if not len(donors):
            return donors
        taken = rng.random(rows.shape) < 2 / len(self.params)
        mutants = np.where(taken, donors, rows)
        # Under a tight condition, such as an equality, params can only move together.
        for cluster in self._clusters:
            broken = np.ix_(~all_hold(cluster.conditions, mutants), np.array(cluster.columns))
            mutants[broken] = donors[broken]
        return mutants

    @cached_property
    def _quick(self) -> list[Findings]:
        return self._walk(_QUICK, np.random.default_rng(0))

    @cached_property
    def _thorough(self) -> list[Findings]:
        return self._walk(_THOROUGH, np.random.default_rng(0))

    def _walk(self, calls: int, rng: np.random.Generator) -> list[Findings]:
        constants = [condition for condition in self._conditions if not condition.columns]
        nothing = np.zeros((1, 0), np.int32)
        if any(condition(nothing)[0] == FAILS for condition in constants) or not all(self.params.values()):
            return [Findings(nothing[:0], np.zeros(0, bool), 0, exact=True)]
        tied = sum(len(cluster.columns) > 1 for cluster in self._clusters)
        found = [cluster.walk(calls // max(1, tied), rng) for cluster in self._clusters]
        self._raise_doubts(found, rng)
        return found

    def _raise_doubts(self, found: list[Findings], rng: np.random.Generator) -> None:
        """Raises what a condition raised on the walk, if it belongs to a config that no other rules out."""
        for config in self._assemble(found, 1, rng):
            self.allows(config[None])
            for cluster, findings in zip(self._clusters, found, strict=True):
                for row in findings.rows[findings.doubtful][:1]:
                    config[cluster.columns] = row
                    self.allows(config[None])

    def _assemble(self, found: list[Findings], count: int, rng: np.random.Generator) -> Rows:
        if not all(len(findings.rows) for findings in found):
            return np.zeros((0, len(self.params)), np.int32)
        rows = np.zeros((count, len(self.params)), np.int32)
        for cluster, findings in zip(self._clusters, found, strict=True):
            rows[:, cluster.columns] = findings.rows[rng.integers(len(findings.rows), size=count)]
        return rows


def _count(found: list[Findings]) -> tuple[int, bool]:
    if any(findings.exact and not len(findings.rows) for findings in found):
        return 0, True
    return math.prod(round(findings.count) for findings in found), all(findings.exact for findings in found)


def _distinct(name: str, values: Iterable[Any]) -> list[Any]:
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise TypeError(f"the param {name!r} needs a list of values, not {values!r}")
    distinct: dict[object, Any] = {}
    for value in values:
        distinct.setdefault(hashable(value), value)
    return list(distinct.values())
