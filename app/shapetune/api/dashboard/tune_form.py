"""The form that starts a tune: its fields, and from what was typed to a request."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from shapetune import messages
from shapetune.spec.dtypes import DTYPES
from shapetune.spec.errors import SpecError, invalid
from shapetune.spec.kernel_set import KernelSet
from shapetune.spec.properties import Properties
from shapetune.spec.shapes import bind_named
from shapetune.tuning.values import read_value

_VALUE = "value."  # so that a dimension may be named `device` or `force`


@dataclass(frozen=True)
class Variable:
    name: str
    kind: str
    default: str = ""
    options: tuple[str, ...] = ()

    @property
    def field(self) -> str:
        return _VALUE + self.name


class Mistakes(Exception):
    """Each by the field that it is shown beside. One that belongs to none is under the empty name."""

    def __init__(self, by_field: dict[str, str]) -> None:
        self.by_field = by_field


def variables_of(kernel_set: KernelSet) -> list[Variable]:
    spec = kernel_set.spec
    return [
        *(Variable(name, "dimension") for name in kernel_set.dimensions),
        *(Variable(name, "dtype", "float32", tuple(DTYPES)) for name in spec.dtype_variables),
        *(Variable(arg.name, f"{arg.dtype} scalar", str(arg.value)) for arg in spec.scalars if arg.is_free),
    ]


def request_of(kernel_set: KernelSet, device: messages.Device, form: Mapping[str, str]) -> messages.TuneRequest:
    """Raises `Mistakes` with all that are in single fields, or else `SpecError`."""
    properties, variables = Properties(**device.properties), variables_of(kernel_set)
    named = {variable.name: read_value(form.get(variable.field) or variable.default) for variable in variables}
    mistakes = {v.field: wrong for v in variables if (wrong := _mistake(kernel_set, properties, v.name, named[v.name]))}
    limits = {name: read_value(form[name]) for name in ("seconds", "evaluations") if form.get(name)}
    try:
        budget = messages.Budget.model_validate(limits) if limits else None
    except ValidationError as error:
        mistakes |= {str(problem["loc"][0]): invalid([{**problem, "loc": ()}]).problem for problem in error.errors()}
    if limits and "exhaustive" in form:
        mistakes["exhaustive"] = "this takes no limit, so leave seconds and evaluations empty"
    if mistakes:
        raise Mistakes(mistakes)

    cache: messages.Cache | None = "warm" if "warm" in form else None
    problem = bind_named(kernel_set, properties, named, cache)
    # Not validated again: a set may have more arrays than a request need name.
    return messages.TuneRequest.model_construct(
        set=kernel_set.name,
        version=kernel_set.version,
        device=device.id,
        inputs={
            array.name: messages.Input(shape=list(array.shape), dtype=array.dtype) for array in problem.layout.arrays
        },
        scalars={arg.name: problem.values[arg.name] for arg in kernel_set.spec.scalars if arg.is_free},
        cache=cache,
        force="force" in form,
        budget="exhaustive" if "exhaustive" in form else budget,
    )


def placed(detail: str) -> dict[str, str]:
    """An error of the API's, beside the field that it names if the form has one."""
    name, _, problem = detail.partition(": ")
    if name.startswith("scalars."):
        return {_VALUE + name.removeprefix("scalars."): problem}
    return {name: problem} if name == "device" else {"": detail.removeprefix("inputs: ")}


def _mistake(kernel_set: KernelSet, device: Properties, name: str, value: Any) -> str | None:
    """Binding stops at its first error, so each value is also tried alone."""
    if value == "":
        return "give a size"
    try:
        bind_named(kernel_set, device, {name: value})
    except SpecError as error:
        field, _, problem = str(error).partition(": ")
        return problem if field == name else None
    return None
