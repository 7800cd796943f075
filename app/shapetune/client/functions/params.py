"""What a search can see of a function: which code it is, and the plain values that make it one variant of that."""

import dataclasses
import functools
from collections.abc import Mapping
from contextlib import suppress
from types import FunctionType
from typing import Any

from shapetune.client import errors
from shapetune.client.functions.fingerprint import origin_of
from shapetune.client.functions.keys import key_text
from shapetune.tuning.plan import Tunable


def params_of(tunable: Tunable[Any]) -> dict[str, Any]:
    """From its identity if it has one, or else from what a partial, a closure or an object holds."""
    function = tunable.function
    held = _held_by(function) if tunable.identity is None else {"identity": tunable.identity}
    return {"": str(origin_of(function).family), **plain_params(held)}


def plain_params(values: Mapping[Any, Any], depth: int = 2) -> dict[str, Any]:
    """Tables, tuples and dataclasses give a param for each member. Numbers stay numbers, and the rest become text."""
    params: dict[str, Any] = {}
    for name, value in values.items():
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        if isinstance(value, Mapping | tuple) and depth:
            members = plain_params(value if isinstance(value, Mapping) else dict(enumerate(value)), depth - 1)
            params |= {f"{name}.{member}": each for member, each in members.items()}
        elif isinstance(value, int | float) and value == value:
            params[str(name)] = value
        elif not isinstance(value, list | set | Mapping):
            with suppress(errors.InvalidRequest):
                params[str(name)] = key_text(value)
    return params


def _held_by(function: Any) -> dict[Any, Any]:
    if isinstance(function, functools.partial):
        return _held_by(function.func) | dict(enumerate(function.args)) | function.keywords
    if not isinstance(function, FunctionType):
        return dict(getattr(getattr(function, "__self__", function), "__dict__", {}))
    held = {"defaults": function.__defaults__ or (), **(function.__kwdefaults__ or {})}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # a cell that is still empty
            held[name] = cell.cell_contents
    return held
