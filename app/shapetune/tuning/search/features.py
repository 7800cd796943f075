"""Rows as points, placed so that configs which tend to run alike are close.

A param has several aspects, such as its size and whether it is a power of two. Each has a prior weight, from which
the model learns how much it matters here. Nothing depends on a param's name.
"""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from shapetune.tuning.search.domain import TUNABLE, Domain
from shapetune.tuning.search.values import Floats, Rows, is_number

# Prior weights: the squared distance between an aspect's extremes.
_TUNABLE = 1.0
_ORDER = 0.7
_CHOICE = _POWER_OF_TWO = _PRODUCT = 0.3
_MODE = 0.4
_DETAIL = 0.1
_USUAL_PARAMS = 6  # for which those weights hold; more params each matter less
_MOST_FACTORS = 8
_FEW_VALUES = 32
_WIDEST_IDENTITY, _IDENTITY_FEATURES = 16, 256  # features that tell numbers apart: for one param, and for all
_LARGEST_COUNT = 8  # up to here a value is likely a count, such as of unrolled steps, and any is as good as another
_LARGEST_OF_COUNTS = 32  # a param that goes no higher is a count throughout
_MOST_MODES = 8
_FEW_STEPS = 6  # among so few values, the order says all that the logarithm would
_SAMPLED = 256

Aspect = tuple[float, Floats]  # a weight, and a row of features for each value


class Features:
    """`aspects` says which aspect each feature belongs to, and `weights` has each aspect's prior weight."""

    def __init__(self, domain: Domain) -> None:
        self._tables: list[tuple[int, Floats]] = []
        self._logs: dict[int, Floats] = {}
        self._unround: dict[int, Floats] = {}
        aspects: list[Aspect] = []
        widest = max(2, min(_WIDEST_IDENTITY, _IDENTITY_FEATURES // max(1, len(domain.names))))
        for column, (name, values) in enumerate(zip(domain.names, domain.values, strict=True)):
            own = _aspects(values, _TUNABLE if name == TUNABLE else _CHOICE, widest)
            own = [(weight, _by_code(features)) for weight, features in own]
            if domain.is_optional[column]:
                own.append((_DETAIL, np.array([[-0.5]] + [[0.5]] * len(values))))
            if own:
                self._tables.append((column, np.hstack([features for _, features in own], dtype=np.float32)))
                aspects += own
            if len(values) > 2 and all(is_number(value) and value > 0 for value in values):
                self._logs[column] = _by_code(np.log(np.array(values, float))[:, None]).astype(np.float32)
            unround = [_is_unround(value) for value in values]
            if any(unround) and max(filter(is_number, values)) > _LARGEST_OF_COUNTS:
                self._unround[column] = _quirkiness(values) * np.array([False, *unround])

        # Products of sizes are what fills registers, caches and blocks of threads.
        self._pairs = list(combinations(list(self._logs)[:_MOST_FACTORS], 2))
        weights = [weight for weight, _ in aspects] + [_PRODUCT * 4 / max(4, len(self._logs))] * len(self._pairs)
        widths = [features.shape[1] for _, features in aspects] + [1] * len(self._pairs)
        self.params = len(self._tables)
        self.weights = np.array(weights) * math.sqrt(_USUAL_PARAMS / max(1, self.params))
        self.aspects = np.repeat(np.arange(len(widths)), widths)
        volumes = self._volumes(domain.sample(_SAMPLED, np.random.default_rng(0)))
        self._usual_volume = (volumes.mean(), volumes.std()) if len(volumes) else (0, 0)

    def __call__(self, rows: Rows) -> Floats:
        features = [table[rows[:, column]] for column, table in self._tables]
        logs = {column: (table[rows[:, column]], float(np.ptp(table))) for column, table in self._logs.items()}
        features += [(logs[a][0] + logs[b][0]) / max(logs[a][1], logs[b][1], 1e-6) for a, b in self._pairs]
        return np.hstack([np.zeros((len(rows), 0), np.float32), *features])

    def weighted(self, rows: Rows) -> Floats:
        """Points whose distances are those of the prior."""
        points: Floats = self(rows) * np.sqrt(self.weights[self.aspects])
        return points

    def unround(self, rows: Rows) -> Floats:
        """The share of each row's sizes that are not powers of two."""
        count = sum((table[rows[:, column]] for column, table in self._unround.items()), np.zeros(len(rows)))
        return count / max(1, len(self._unround))

    def extreme(self, rows: Rows) -> Floats:
        """From 0 to 4: how far each row's numbers are all small or all large together. Most rows have 0."""
        mean, deviation = self._usual_volume
        extreme: Floats = (np.abs(self._volumes(rows) - mean) / (deviation + 1e-3) - 1).clip(0, 2) ** 2
        return extreme

    def _volumes(self, rows: Rows) -> Floats:
        """The log of the product of each row's numbers."""
        return sum((table[rows[:, column], 0] for column, table in self._logs.items()), np.zeros(len(rows)))


def _aspects(values: Sequence[Any], choice: float, widest: int) -> list[Aspect]:
    if len(values) < 2:
        return []
    if len(values) == 2:
        return [(choice, _unit([0, 1]))]
    if not all(map(is_number, values)):
        return [(choice, _identity(len(values), _WIDEST_IDENTITY))]
    numbers = np.array(values, float)
    if len(values) <= _MOST_MODES and sorted(values) == list(range(len(values))):
        # 0, 1, 2 and so on is how macros name alternatives, which have no order to speak of.
        return [(_MODE, _identity(len(values), _WIDEST_IDENTITY)), (_DETAIL, _unit(numbers))]
    quirk = _quirkiness(values)
    scales = [numbers.argsort().argsort()]
    if len(values) > _FEW_STEPS and numbers.min() > 0:
        scales.append(np.log(numbers))  # from 32 to 64 is a far longer step than from 992 to 1024
    aspects = [
        *((_ORDER / len(scales), _unit(scale)) for scale in scales),
        (quirk * _DETAIL, _identity(len(values), widest)),
        (quirk * _DETAIL, _unit(numbers == numbers.min())),  # the least often turns something off
    ]
    if (numbers % 1 == 0).all():
        whole = numbers.astype(np.int64)
        alignments = whole & -whole
        if (alignments != whole).any():
            aspects += [
                (quirk * _POWER_OF_TWO, _unit(alignments == whole)),
                (quirk * _DETAIL, _unit(np.log2(alignments.clip(1)))),
            ]
    return aspects


def _quirkiness(values: Sequence[Any]) -> float:
    """Among very many values, the quirks of single ones could never be learned, and would only distract."""
    return min(1, _FEW_VALUES / len(values))


def _unit(numbers: Any) -> Floats:
    column = np.array(numbers, float)[:, None]
    scaled: Floats = column / (np.ptp(column) or 1)
    return scaled


def _identity(count: int, widest: int) -> Floats:
    """Points that are all 1 apart; only roughly so if there are many."""
    if count <= widest:
        return np.eye(count) / math.sqrt(2)
    return np.random.default_rng(0).normal(size=(count, widest)) / math.sqrt(2 * widest)


def _by_code(features: Floats) -> Floats:
    """An absent param lies amid its values."""
    return np.vstack([np.zeros(features.shape[1]), features - features.mean(0)])


def _is_unround(value: Any) -> bool:
    return is_number(value) and value > _LARGEST_COUNT and value % 1 == 0 and int(value).bit_count() > 1
