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


def row_keys(rows: Rows) -> list[bytes]:
    """What stands for each row in a set or a dict."""
    data, width = np.ascontiguousarray(rows, np.int32).tobytes(), 4 * rows.shape[1]
    return [data[index * width : (index + 1) * width] for index in range(len(rows))]
