"""Keys: the few facts about a call that decide which candidate is fastest."""

from collections.abc import Mapping
from contextlib import suppress

EMPTY_KEY = "_"


def anchor(x: float, min: int | None = None, max: int | None = None, base: int = 2) -> int:
    """Round `x` up to a power of `base`, then clamp it, so that nearby sizes share one tune.

    >>> anchor(1000), anchor(3, min=16), anchor(5000, max=4096), anchor(17, base=4)
    (1024, 16, 4096, 64)
    """
    if not isinstance(base, int) or base < 2:
        raise ValueError(f"anchor's base must be an integer of 2 or more, not {base}")
    if min is not None and max is not None and min > max:
        raise ValueError(f"anchor's min ({min}) is above its max ({max})")
    if not 0 <= x < float("inf"):
        raise ValueError(f"anchor needs a size of 0 or more, not {x}")
    power = 1 if x else 0
    while power < x:
        power *= base
    if max is not None and power > max:
        return max
    return min if min is not None and power < min else power


def format_key(fields: Mapping[str, object]) -> str:
    """The one spelling of a key: `K=256,M=512,T=float32`."""
    return ",".join(f"{name}={fields[name]}" for name in sorted(fields)) or EMPTY_KEY


def parse_key(text: str) -> dict[str, str]:
    """Read `name=value` pairs in any order."""
    fields: dict[str, str] = {}
    for pair in [] if text == EMPTY_KEY else text.split(","):
        name, _, value = (part.strip() for part in pair.partition("="))
        if not name.isidentifier() or not value or not value.isprintable():
            raise ValueError(f"expected name=value pairs such as M=512,N=256, not {pair[:40]!r}")
        if name in fields:
            raise ValueError(f"{name[:80]} is given twice")
        fields[name] = value
    return fields


def read_value(text: str) -> float | str:
    """A flag or a number if it is one, or else the text."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return text
