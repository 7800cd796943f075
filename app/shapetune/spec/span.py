"""Interval arithmetic, to tell whether an expression holds for every shape of a key.

A `Span` goes through an expression in place of a number. What comes out is true of all its values; where
that cannot be told, `Undecided` is raised.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import Any


class Undecided(Exception):
    pass


@dataclass(frozen=True, eq=False)
class Span:
    low: float
    high: float

    def __bool__(self) -> bool:
        if self.low <= 0 <= self.high:
            raise Undecided
        return True


def span(low: float, high: float) -> Span | float:
    return low if low == high else Span(low, high)


def ends(value: Any) -> tuple[Any, Any]:
    return (value.low, value.high) if isinstance(value, Span) else (value, value)


def monotonic(function: Callable[..., Any], *args: Any) -> Span | float:
    """Apply a function whose extremes lie at the corners of its arguments."""
    corners = [function(*corner) for corner in product(*(set(ends(arg)) for arg in args))]
    return span(min(corners), max(corners))


def quotient(function: Callable[..., Any], top: Any, bottom: Any) -> Span | float:
    if ends(bottom)[0] <= 0:
        raise Undecided
    return monotonic(function, top, bottom)


def remainder(function: Callable[..., Any], top: Any, bottom: Any) -> Span | float:
    low, high = ends(top)
    if not all(isinstance(value, int) for value in (low, high, bottom)) or bottom <= 0:
        raise Undecided
    return monotonic(function, top, bottom) if low // bottom == high // bottom else span(0, bottom - 1)


def ordering(function: Callable[..., Any], left: Any, right: Any) -> bool:
    verdict = monotonic(function, left, right)
    if isinstance(verdict, Span):
        raise Undecided
    return bool(verdict)


def equality(function: Callable[..., Any], left: Any, right: Any) -> bool:
    (left_low, left_high), (right_low, right_high) = ends(left), ends(right)
    if left_high < right_low or right_high < left_low:
        return function is operator.ne
    raise Undecided


def undecidable(function: Callable[..., Any], *args: Any) -> Any:
    raise Undecided
