"""Params that conditions tie together, and the walk that finds their valid combinations.

The walk binds one param at a time, and checks each condition as soon as its params are bound. While it can afford
to, it keeps every partial row. After that it keeps a random share, which also estimates how many there are.
Its budget counts calls as if none were memoised, so the outcome does not depend on what ran before.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shapetune.tuning.search.condition import FAILS, RAISES, Verdicts
from shapetune.tuning.search.values import Mask, Rows

_CELLS_PER_CALL = 40  # array elements that take about as long to move as a condition takes to call
_ENOUGH = 4096  # partial rows that a sampling walk carries on with


@dataclass(frozen=True)
class Findings:
    """Valid rows over a cluster's columns: all of them if `exact`. A condition raised on those in `doubtful`."""

    rows: Rows
    doubtful: Mask
    count: float
    exact: bool


class Cluster:
    def __init__(self, columns: Sequence[int], sizes: Sequence[int], conditions: Sequence[Verdicts]) -> None:
        self.conditions = conditions
        self.columns = _binding_order(columns, sizes, conditions)
        self._sizes = [sizes[column] for column in self.columns]
        self._checks: list[list[tuple[Verdicts, list[int]]]] = [[] for _ in self.columns]
        for condition in conditions:
            positions = [self.columns.index(column) for column in condition.columns]
            self._checks[max(positions)].append((condition, positions))

    def walk(self, calls: int, rng: np.random.Generator) -> Findings:
        found = Findings(np.zeros((1, 0), np.int32), np.zeros(1, bool), 1, exact=True)
        most_rows = max(_ENOUGH, calls * _CELLS_PER_CALL // len(self.columns))
        for level, size in enumerate(self._sizes):
            if not len(found.rows):
                return Findings(np.zeros((0, len(self.columns)), np.int32), found.doubtful, 0, found.exact)
            options = len(found.rows) * size
            costs = [self._cost(found.rows, size, *check) for check in self._checks[level]]
            dear_levels = sum(any(c.combinations > _ENOUGH for c, _ in later) for later in self._checks[level + 1 :])
            # Staying exact is worth more than an even share of the budget.
            share = calls // (1 + (min(1, dear_levels) if found.exact else dear_levels))
            if level == 0 or (sum(costs) <= share and options <= (most_rows if found.exact else _ENOUGH)):
                rows, doubtful = self._extend(found, level, np.arange(options))
                tried = options
            else:
                dear = sum(cost > _ENOUGH for cost in costs)
                affordable = max(256, calls // (1 + dear_levels) // dear) if dear else most_rows
                picks = rng.choice(options, min(options, affordable, most_rows), replace=False)
                rows, doubtful, tried = self._extend_until_enough(found, level, picks)
            calls = max(0, calls - sum(min(cost, tried) for cost in costs))
            count = found.count * size * len(rows) / tried
            found = Findings(rows, doubtful, count, found.exact and tried == options)
        return found

    @staticmethod
    def _cost(rows: Rows, size: int, condition: Verdicts, positions: list[int]) -> int:
        """The most calls that a condition can need, to try `size` values after each row."""
        if condition.combinations <= _ENOUGH:
            return min(condition.combinations, len(rows) * size)
        codes = np.column_stack([rows, np.zeros(len(rows), np.int32)])[:, positions]
        return len(np.unique(condition.places(codes))) * size

    def _extend(self, found: Findings, level: int, picks: np.ndarray) -> tuple[Rows, Mask]:
        """Each pick numbers a partial row and a value for the next param."""
        parents, codes = np.divmod(picks, self._sizes[level])
        rows, doubtful = np.column_stack([found.rows[parents], codes.astype(np.int32)]), found.doubtful[parents]
        for condition, positions in self._checks[level]:
            verdicts = condition(rows[:, positions])
            rows, doubtful = rows[verdicts != FAILS], (doubtful | (verdicts == RAISES))[verdicts != FAILS]
        return rows, doubtful

    def _extend_until_enough(self, found: Findings, level: int, picks: np.ndarray) -> tuple[Rows, Mask, int]:
        pieces: list[tuple[Rows, Mask]] = []
        tried = 0
        while tried < len(picks) and sum(len(rows) for rows, _ in pieces) < _ENOUGH:
            piece = picks[tried : 2 * tried + _ENOUGH]
            pieces.append(self._extend(found, level, piece))
            tried += len(piece)
        return np.concatenate([p[0] for p in pieces]), np.concatenate([p[1] for p in pieces]), tried


def clusters(sizes: Sequence[int], conditions: Sequence[Verdicts]) -> list[Cluster]:
    """No condition reads two clusters, so any valid row of each makes a valid config."""
    groups = [{column} for column in range(len(sizes))]
    for condition in conditions:
        tied = [group for group in groups if not group.isdisjoint(condition.columns)]
        if tied:
            groups = [group for group in groups if group not in tied] + [set().union(*tied)]
    return [
        Cluster(sorted(group), sizes, [c for c in conditions if not group.isdisjoint(c.columns)]) for group in groups
    ]


def _binding_order(columns: Sequence[int], sizes: Sequence[int], conditions: Sequence[Verdicts]) -> list[int]:
    """Next come the params of the condition that has the fewest combinations left to bind."""
    order: list[int] = []
    unbound = [sorted(condition.columns, key=sizes.__getitem__) for condition in conditions] + [list(columns)]
    while unbound:
        order += min(unbound, key=lambda left: math.prod(sizes[column] for column in left))
        unbound = [left for old in unbound if (left := [column for column in old if column not in order])]
    return order
