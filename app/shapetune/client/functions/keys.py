"""A key as text that means the same in every process."""

import dataclasses
from collections.abc import Mapping, Set
from enum import Enum
from typing import Any

import numpy as np

from shapetune.client import errors

_MAX_LENGTH = 3000
# Types whose instances print as their meaning.
_NAMED_BY_THEIR_TEXT = ("dtype", "device", "Device", "constexpr", "PosixPath", "Fraction", "Decimal", "range")


def key_text(key: Any) -> str:
    """Keys that are equal have the same text: `1`, `1.0`, `True` and `np.int64(1)` alike."""
    try:
        text = _text(key)
    except RecursionError:
        raise errors.InvalidRequest("the key contains itself, or nests too deeply") from None
    if len(text) > _MAX_LENGTH:
        raise errors.InvalidRequest(f"a key may take {_MAX_LENGTH} characters, and this one takes {len(text)}")
    return text


def _text(key: Any) -> str:
    kind = type(key)
    if isinstance(key, Enum):
        return f"{kind.__name__}.{key.name or key.value}"
    if isinstance(key, np.generic):
        return _text(key.item())
    if isinstance(key, int | float):
        return str(int(key)) if isinstance(key, int) or key.is_integer() else repr(key)
    if key is None or isinstance(key, str | bytes | complex):
        return repr(key)
    if isinstance(key, type):
        return key.__name__
    if dataclasses.is_dataclass(key):
        fields = (field.name for field in dataclasses.fields(key) if field.compare)
        return f"{kind.__name__}({', '.join(f'{name}={_text(getattr(key, name))}' for name in fields)})"
    if isinstance(key, tuple | list):
        return f"({', '.join(map(_text, key))})"
    if isinstance(key, Mapping):
        return f"{{{', '.join(sorted(f'{_text(name)}: {_text(value)}' for name, value in key.items()))}}}"
    if isinstance(key, Set):
        return f"{{{', '.join(sorted(map(_text, key)))}}}"
    if isinstance(key, np.dtype) or kind.__name__ in _NAMED_BY_THEIR_TEXT:
        return str(key)
    raise errors.InvalidRequest(
        f"a key cannot hold a {kind.__name__}, which would not mean the same in another process; "
        "use numbers, strings, dtypes, enums, tuples and dataclasses"
    )
