"""A key as text that means the same in every process."""

import dataclasses
from collections.abc import Callable, Container, Hashable, Mapping, Set
from enum import Enum
from functools import partial
from typing import Any

import numpy as np

from shapetune.client import errors
from shapetune.tuning.ranges import Ranged, range_of

_MAX_LENGTH = 3000
# Types whose instances print as their meaning.
_NAMED_BY_THEIR_TEXT = ("dtype", "device", "Device", "constexpr", "PosixPath", "Fraction", "Decimal", "range")


class Exact(str):
    """A part of a key that is text already, and is written as it is."""


def key_text(key: Any) -> str:
    """Keys that are equal have the same text: `1`, `1.0`, `True` and `np.int64(1)` alike."""
    try:
        text = _text(key)
    except RecursionError:
        raise errors.InvalidRequest("the key contains itself, or nests too deeply") from None
    if len(text) > _MAX_LENGTH:
        raise errors.InvalidRequest(f"a key may take {_MAX_LENGTH} characters, and this one takes {len(text)}")
    return text


def ranged_key(key: Any, extents: Container[int], family: Hashable) -> Ranged | None:
    """As in `(513..1024, 'float32')`, or None if it has no size."""
    sizes: list[int] = []

    def as_range(number: int) -> str:
        if not (ends := range_of(number, extents)):
            return str(number)
        sizes.append(number)
        return f"{ends[0]}..{ends[1]}"

    ranged = _text(key, as_range)
    if not sizes or len(ranged) > _MAX_LENGTH:
        return None
    blank = _text(key, lambda number: "" if range_of(number, extents) else str(number))
    return Ranged(ranged, (family, blank), all(size.bit_count() == 1 for size in sizes))


def _text(key: Any, integer: Callable[[int], str] = str) -> str:
    kind, inner = type(key), partial(_text, integer=integer)
    if isinstance(key, Exact):
        return key
    if isinstance(key, Enum):
        return f"{kind.__name__}.{key.name or key.value}"
    if isinstance(key, np.generic):
        return inner(key.item())
    if isinstance(key, int) and not isinstance(key, bool):
        return integer(int(key))
    if isinstance(key, int | float):
        return str(int(key)) if isinstance(key, int) or key.is_integer() else repr(key)
    if key is None or isinstance(key, str | bytes | complex):
        return repr(key)
    if isinstance(key, type):
        return key.__name__
    if dataclasses.is_dataclass(key):
        fields = (field.name for field in dataclasses.fields(key) if field.compare)
        return f"{kind.__name__}({', '.join(f'{name}={inner(getattr(key, name))}' for name in fields)})"
    if isinstance(key, tuple | list):
        return f"({', '.join(map(inner, key))})"
    if isinstance(key, Mapping):
        return f"{{{', '.join(sorted(f'{_text(name)}: {inner(value)}' for name, value in key.items()))}}}"
    if isinstance(key, Set):
        return f"{{{', '.join(sorted(map(inner, key)))}}}"
    if isinstance(key, np.dtype) or kind.__name__ in _NAMED_BY_THEIR_TEXT:
        return str(key)
    raise errors.InvalidRequest(
        f"a key cannot hold a {kind.__name__}, which would not mean the same in another process; "
        "use numbers, strings, dtypes, enums, tuples and dataclasses"
    )
