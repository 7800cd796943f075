"""Configs as users write them, and as rows of small integers, one code for each param's value."""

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
