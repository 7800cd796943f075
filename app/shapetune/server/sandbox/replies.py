"""Reading a child's reply. A set's code can write any bytes in its place, so nothing in it is taken on trust."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter

from shapetune.server.sandbox.channel import DETAIL_CHARACTERS
from shapetune.spec.recipe import Resources
from shapetune.tuning.outcome import Status

_MAX_BYTES = 2**18
_MAX_COMPILED_BYTES = 2**28
_BASE64 = re.compile(r"[A-Za-z0-9+/]*={0,2}")
_RESOURCES = TypeAdapter(list[Resources])
_SECONDS = (1e-12, 1e7)  # no ratio or sum of such times overflows


class Malformed(Exception):
    pass


@dataclass(frozen=True)
class Complaint:
    """What the child's method raised."""

    status: Status
    detail: str
    fatal: bool
    no_space: bool


def most_bytes(method: str) -> int:
    return _MAX_COMPILED_BYTES if method == "compile" else _MAX_BYTES


def read(payload: bytes, serial: int, method: str, args: Sequence[Any]) -> Any:
    """The value of `method(*args)`, or a `Complaint`."""
    try:
        match reply := json.loads(payload):
            case {"serial": number, "value": value} if number == serial:
                if method not in _VALUES or _VALUES[method](value, args):
                    return value
            case {"serial": number, "status": status, "detail": str(detail), "fatal": bool(fatal)} if number == serial:
                if Status(status).failed:
                    no_space = reply.get("no_space") is True
                    return Complaint(Status(status), storable(detail[:DETAIL_CHARACTERS]), fatal, no_space)
    except (ValueError, RecursionError):
        pass
    raise Malformed


def storable(text: str) -> str:
    """PostgreSQL refuses NUL, and UTF-8 a lone surrogate."""
    return text.replace("\0", "?").encode(errors="replace").decode()


def _is_sample(value: object, args: Sequence[Any]) -> bool:
    match value:
        case [float(seconds), bool(stopped)]:
            had_cutoff = args[3] is not None
            return _SECONDS[0] <= seconds <= _SECONDS[1] and (had_cutoff or not stopped)
    return False


def _is_library(value: object, args: Sequence[Any]) -> bool:
    match value:
        case {"code": str(code), "symbols": list(symbols), "resources": resources}:
            counts = [len(names) if isinstance(names, list) else None for names in symbols]
            return (
                len(code) % 4 == 0
                and _BASE64.fullmatch(code) is not None
                and counts == [len(unit.entries) for unit in args[0]]
                and all(isinstance(name, str) and name.isprintable() for names in symbols for name in names)
                and list(map(vars, _RESOURCES.validate_python(resources))) == resources
            )
    return False


# The worker uses no other value from a child that has seen a set.
_VALUES: dict[str, Callable[[object, Sequence[Any]], bool]] = {
    "sample": _is_sample,
    "compile": _is_library,
    "make_trial": lambda value, args: isinstance(value, bool),
    "ran_out_of_memory": lambda value, args: isinstance(value, bool),
    "disturbance": lambda value, args: value is None or (isinstance(value, str) and value.isprintable()),
    "free_memory": lambda value, args: isinstance(value, int),
}
