"""Mistakes in a set or a request, told by the field that holds them."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from itertools import islice
from typing import Any

from shapetune.error_codes import Code, RequestError

MOST_REPORTED = 5


class SpecError(RequestError, ValueError):
    def __init__(self, field: str, problem: str) -> None:
        super().__init__(Code.INVALID, field, problem)


def unknown(what: str, name: str, known: Iterable[str]) -> str:
    """Words for a name that does not exist, with the nearest ones that do."""
    names = sorted(known)
    if near := get_close_matches(name[:80], names, n=1, cutoff=0.75):
        return f"unknown {what} {name[:80]!r}; did you mean {near[0]!r}?"
    return f"unknown {what} {name[:80]!r}; known: {', '.join(names[:30]) or 'none'}"


def invalid(errors: Iterable[Mapping[str, Any]]) -> SpecError:
    """Pydantic's errors as one, at the first one's field: `tunables[0].grid: ...`."""
    first, *more = map(_mistake, islice(errors, MOST_REPORTED))
    return SpecError(first.field, "; ".join([first.problem, *map(str, more)]))


def _mistake(error: Mapping[str, Any]) -> SpecError:
    path = "".join(f"[{part}]" if isinstance(part, int) else f".{part[:80]}" for part in error["loc"])
    if isinstance(cause := error.get("ctx", {}).get("error"), SpecError) and cause.field:
        return SpecError(f"{path}.{cause.field}".removeprefix("."), cause.problem)  # a validator named the part
    message = "unknown field" if error["type"] == "extra_forbidden" else error["msg"]
    return SpecError(path.removeprefix("."), message.removeprefix("Value error, "))
