"""Conditions on params, and their verdicts on many rows at once."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from shapetune.tuning.search.values import Config, Mask, Rows

UNKNOWN, FAILS, HOLDS, RAISES = range(4)
_LARGEST_TABLE = 2**22


@dataclass(frozen=True)
class Condition:
    """`holds` is pure, and reads only `names` from the config that it is given."""

    names: Sequence[str]
    holds: Callable[[Config], object]

    @classmethod
    def of(cls, function: Callable[..., object], params: Mapping[str, object]) -> Self:
        """The function's parameters name the params that it reads. Others may have defaults."""
        if not callable(function):
            raise TypeError(f"a condition is a function of params, such as `lambda A, B: A <= B`, not {function!r}")
        parameters = inspect.signature(function).parameters.values()
        read = [p for p in parameters if p.name in params or p.default is p.empty]
        if any(p.kind not in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY) for p in read):
            raise TypeError("a condition must take the params that it reads by name, without *, ** or /")
        return cls([p.name for p in read], lambda config: function(**config))


class Verdicts:
    """A condition over a grid. Each combination of the values that it reads is tried once, if they fit a table."""

    def __init__(self, condition: Condition, params: Mapping[str, Sequence[Any]]) -> None:
        self._names = list(dict.fromkeys(condition.names))
        for name in self._names:
            if name not in params:
                raise ValueError(f"a condition reads {name!r}, which is not among the params {list(params)}")
        self._holds = condition.holds
        self._values = [params[name] for name in self._names]
        self.columns = [list(params).index(name) for name in self._names]
        self.combinations = math.prod(map(len, self._values))
        self._strides = np.cumprod([1, *map(len, self._values)], dtype=np.int64)[:-1]
        self._table = np.zeros(self.combinations, np.int8) if self.combinations <= _LARGEST_TABLE else None

    def __call__(self, codes: Rows) -> NDArray[np.int8]:
        """`codes` has a column for each of `columns`."""
        if self.combinations >= 2**63:
            return self._evaluate(codes)
        places = self.places(codes)
        if self._table is None:
            _, first, inverse = np.unique(places, return_index=True, return_inverse=True)
            return self._evaluate(codes[first])[inverse]
        (unknown,) = (self._table[places] == UNKNOWN).nonzero()
        if len(unknown):
            new, first = np.unique(places[unknown], return_index=True)
            self._table[new] = self._evaluate(codes[unknown[first]])
        return self._table[places]

    def places(self, codes: Rows) -> NDArray[np.int64]:
        """A number for each combination; beyond 64 bits they wrap around."""
        return codes @ self._strides

    def holds(self, codes: Sequence[int]) -> bool:
        config = {name: values[code] for name, values, code in zip(self._names, self._values, codes, strict=True)}
        return bool(self._holds(config))

    def _evaluate(self, codes: Rows) -> NDArray[np.int8]:
        verdicts = []
        for row in codes.tolist():
            try:
                verdicts.append(HOLDS if self.holds(row) else FAILS)
            except Exception:
                # Conditions are tried out of order, so an earlier one may yet rule this row out.
                verdicts.append(RAISES)
        return np.array(verdicts, np.int8)


def all_hold(conditions: Sequence[Verdicts], rows: Rows) -> Mask:
    """As `and` would have it: a condition raises only for a row that those before it allow."""
    alive = np.ones(len(rows), bool)
    for condition in conditions:
        codes = rows[:, condition.columns][alive]
        verdicts = condition(codes)
        if RAISES in verdicts:
            condition.holds(codes[verdicts.argmax()].tolist())
        alive[alive] = verdicts == HOLDS
    return alive
