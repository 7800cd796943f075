"""Configs and times, as users write them and as a model takes them: rows of small integers, and standings."""

import math
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Config = Mapping[str, Any]
Rows = NDArray[np.int32]
Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]
Floats = NDArray[np.floating[Any]]

_NUMBERS = (int, float, np.integer, np.floating, np.bool_)
_GAIN = 1.03  # less is within the noise of single samples
_NEARLY_TIED = 0.1  # as the log of a ratio


def hashable(value: Any) -> Hashable:
    """A stand-in that is equal for equal values, lists and dicts too."""
    try:
        hash(value)
    except TypeError:
        if isinstance(value, Mapping):
            return Mapping, frozenset((key, hashable(item)) for key, item in value.items())
        if isinstance(value, set):
            return frozenset(value)
        if isinstance(value, np.ndarray):
            return hashable(value.tolist())
        if isinstance(value, list | tuple):
            return type(value).__name__, *map(hashable, value)
        return type(value).__name__, repr(value)
    stand_in: Hashable = value
    return stand_in


def is_number(value: Any) -> bool:
    """One that has a place on a scale: not NaN or infinite, and not too big for NumPy."""
    return isinstance(value, _NUMBERS) and bool(-(2**62) < value < 2**62)


def row_keys(rows: Rows) -> list[bytes]:
    """What stands for each row in a set or a dict."""
    if not rows.size:
        return [b""] * len(rows)
    keys: list[bytes] = np.ascontiguousarray(rows, np.int32).view(f"V{4 * rows.shape[1]}").ravel().tolist()
    return keys


def checked(seconds: float | None) -> float:
    """A failure is infinitely slow, so regions that fail are shunned like slow ones."""
    if seconds is None:
        return math.inf
    if not 0 <= seconds < math.inf:
        raise ValueError(f"seconds must be finite and not negative, or None for a failure, not {seconds!r}")
    return float(seconds)


def last_gain(seconds: Floats) -> int:
    """The index of the first time that none has clearly beaten."""
    return int(np.argmax(seconds <= _GAIN * seconds.min()))


def most_telling(seconds: Floats, count: int) -> Indices:
    """A fit's cost grows with the cube of its points. These are the fastest, the latest, and an even spread."""
    if len(seconds) <= count:
        return np.arange(len(seconds))
    by_time = np.argsort(seconds, kind="stable")
    fastest, others = np.split(by_time, [count * 2 // 5])
    is_late = others >= len(seconds) - count // 4
    early = others[~is_late]
    spread = np.linspace(0, len(early) - 1, count - len(fastest) - is_late.sum()).astype(np.intp)
    return np.sort(np.concatenate([fastest, others[is_late], early[spread]]))


def standings(seconds: Floats) -> Floats:
    """Ranks with a mean of 0 and a spread of 1, the fastest highest. Outliers and cut-off runs cannot distort them.

    Close times count as nearly tied, or the search would chase the noise among its leaders."""
    logs = np.log(seconds.clip(1e-300, 1e300))
    ranks = np.tanh((logs - logs[:, None]) / _NEARLY_TIED).mean(1)
    standardised: Floats = (ranks - ranks.mean()) / (ranks.std() or 1)
    return standardised
