"""How far a number may be from the expected one, before any allowance for the reference's own noise."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np


class Precision(NamedTuple):
    rtol: float  # what reordering and fast intrinsics may cost
    epsilon: float  # of the type that sums accumulate in
    last_place: float
    least: float  # the least normal number
    highest: float


# The coarsest first.
PRECISIONS = {
    "float8_e5m2": Precision(2.4e-2, 1.2e-7, 2.0**-2, 2.0**-14, 57344.0),
    "float8_e4m3fn": Precision(2.4e-2, 1.2e-7, 2.0**-3, 2.0**-6, 448.0),
    "bfloat16": Precision(2.4e-2, 1.2e-7, 2.0**-7, 1.2e-38, 3.38e38),
    "float16": Precision(4e-3, 1.2e-7, 2.0**-10, 6.2e-5, 65504.0),
    "float32": Precision(4e-5, 1.2e-7, 2.0**-23, 1.2e-38, 3.4e38),
    "float64": Precision(1e-11, 2.3e-16, 2.0**-52, 2.3e-308, 1.79e308),
}
HALVES = ("bfloat16", "float16")
EIGHT_BITS = ("float8_e5m2", "float8_e4m3fn")
# Hard values are there to expose gross faults, and most functions are worse conditioned on them.
_SLACK_WHEN_HARD = 4


@dataclass(frozen=True)
class Rule:
    """How one output is compared. `dtype` is the type whose rounding to expect; any but a float must be exact."""

    dtype: str
    terms: int = 1  # about how many input elements add up to one of the output's
    rtol: float | None = None
    atol: float | None = None
    compare: Callable[..., Any] | None = None  # the author's own test, in place of all the rest

    @property
    def is_exact(self) -> bool:
        return self.dtype not in PRECISIONS

    @property
    def is_stated(self) -> bool:
        return self.rtol is not None or self.atol is not None


@dataclass(frozen=True)
class Tolerance:
    rtol: float
    atol: float

    def around(self, wanted: np.ndarray) -> np.ndarray:
        """The error allowed for each of these expected values."""
        size = np.abs(wanted.astype(np.float64))
        allowed: np.ndarray = self.atol + self.rtol * np.where(np.isfinite(size), size, 0)
        return allowed


def tolerance_for(rule: Rule, size: float, ordinary_size: float | None = None) -> Tolerance:
    """`size` is typical of the expected values. `ordinary_size` is given when the inputs have hard values."""
    if rule.is_exact:
        return Tolerance(rule.rtol or 0.0, rule.atol or 0.0)
    precision = PRECISIONS[rule.dtype]
    rtol = precision.rtol + precision.epsilon * rule.terms**0.5 if rule.rtol is None else rule.rtol
    growth = 1.0
    if ordinary_size is not None:
        size = max(size, ordinary_size)
        growth = size / ordinary_size if ordinary_size else 1.0
        rtol *= _SLACK_WHEN_HARD if rule.rtol is None else 1
    # A last place of these is so large that only one is allowed, for a value that lay near a tie.
    step = precision.last_place if rule.dtype in EIGHT_BITS and rule.rtol is None else 0
    if rule.atol is not None:
        return Tolerance(max(rtol, step), rule.atol * growth)
    if step:
        return Tolerance(step, rtol * size + step * precision.least)
    flushed = precision.least if rtol and rule.dtype not in HALVES else 0
    return Tolerance(rtol, rtol * (size + precision.least) + flushed)


def typical_size(magnitudes: np.ndarray, robust: bool) -> float:
    """The root mean square. The robust form is not swayed by masks such as -1e9, which would hide every
    other element's error; for normally distributed values the two agree."""
    values = magnitudes[np.isfinite(magnitudes) & (magnitudes > 0)]
    if not values.size:
        return 0.0
    peak = values.max()
    rms = float(peak * np.sqrt(np.mean(np.square(values / peak))))
    if not robust or values.size < 16:
        return rms
    tenth = values.size // 10
    return min(rms, 8 * float(np.partition(values, tenth)[tenth]))


def distance(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Element by element. NaN and the infinities are no distance from themselves, and infinitely far from the rest."""
    with np.errstate(all="ignore"):
        a, b = left.astype(np.float64), right.astype(np.float64)
        gap = np.abs(a - b)
        gap[np.isnan(gap)] = np.inf
        if left.dtype.kind in "iu":  # two large integers may round to one float
            return np.where(left == right, 0, np.maximum(gap, 1))
        return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, gap)
