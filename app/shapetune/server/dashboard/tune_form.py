"""The form that starts a tune: its fields, reading what was typed, and where a refusal is shown."""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from cachetools.func import lru_cache
from pydantic import ValidationError

from shapetune.error_codes import Code, RequestError
from shapetune.protocol import messages
from shapetune.spec.dtypes import DTYPES
from shapetune.spec.errors import SpecError
from shapetune.spec.kernel_set import KernelSet
from shapetune.spec.model import Arg
from shapetune.spec.problem.shape_text import read_named
from shapetune.spec.problem.shapes import bind_named, checked_layout
from shapetune.spec.properties import Properties
from shapetune.tuning.key import read_value

SHAPE = "shape"  # where a mistake goes that is in no one value
_VALUE = "value."  # so that a dimension may be named `device` or `force`
_FIELDS = {"device": "device", "cache": "warm", "budget": "seconds", "set": "", "version": "", "": ""}
_FIELDS |= {"budget.seconds": "seconds", "budget.evaluations": "evaluations"}
_LIMITS = {"seconds": "give a number of seconds, such as 60", "evaluations": "give a whole number, such as 200"}
_TRIED_SIZES = (1024, 64, 8, 3, 1)
_FLAGS = ("false", "true")
_BY_DEFAULT = "the set's default"


@dataclass(frozen=True)
class Variable:
    """One field of the form: a dimension, a dtype variable, a layout or a free scalar."""

    name: str
    kind: str
    default: str = ""
    options: tuple[str, ...] = ()

    @property
    def field(self) -> str:
        return _VALUE + self.name

    def read(self, kernel_set: KernelSet, text: str) -> Any:
        """Raises `ValueError`, in words for whoever typed it."""
        if self.options and text not in self.options:
            raise ValueError(f"choose one of {', '.join(self.options)}")
        if self.kind == "layout":
            return checked_layout(kernel_set, self.name, text)
        is_size = self.kind == "dimension"
        if is_size and not (text.removeprefix("+").isdecimal() and text.strip("+0")):
            raise ValueError("give a size of 1 or more in digits, such as 1000" if text else "give a size")
        with suppress(SpecError):
            value = read_named(kernel_set, self.name, text)
            if self.options or not isinstance(value, bool):
                return value
        raise ValueError("this is too large" if is_size else f"give a number, such as {self.default}")


class Mistakes(Exception):
    """Each by the field that it is shown beside. One that belongs to none is under the empty name."""

    def __init__(self, by_field: dict[str, str]) -> None:
        self.by_field = by_field


def variables_of(kernel_set: KernelSet, devices: Iterable[messages.Device]) -> list[Variable]:
    spec, defaults = kernel_set.spec, {name: value.text for name, value in kernel_set.spec.defaults.items()}
    variables = [Variable(name, "dimension", defaults.get(name, "")) for name in kernel_set.dimensions]
    properties = tuple(Properties(**device.properties) for device in {d.hardware: d for d in devices}.values())
    for name in spec.dtype_variables:
        options = _dtypes_taken(kernel_set, name, properties)
        if name in defaults:
            variables.append(Variable(name, "dtype", _BY_DEFAULT, (_BY_DEFAULT, *options)))
        else:
            variables.append(Variable(name, "dtype", "float32" if "float32" in options else options[0], options))
    variables += [Variable(n, "layout", a.row_major) for n, a in kernel_set.layout_variables.items()]
    return variables + [_scalar(arg) for arg in spec.scalars if arg.is_free]


def fields_of(values: Mapping[str, Any]) -> dict[str, str]:
    """A shape, as it would be typed."""
    return {_VALUE + name: _FLAGS[value] if isinstance(value, bool) else str(value) for name, value in values.items()}


def read_typed(
    kernel_set: KernelSet, variables: list[Variable], form: Mapping[str, str]
) -> tuple[dict[str, Any], messages.BudgetChoice]:
    """The shape's values, and the budget. Raises `Mistakes`, with all that single fields have."""
    values, mistakes = {}, {}
    for variable in variables:
        try:
            if (text := form.get(variable.field) or variable.default) != _BY_DEFAULT or not variable.options:
                values[variable.name] = variable.read(kernel_set, text)
        except ValueError as error:
            mistakes[variable.field] = str(error)
    limits = {name: _limit(form[name]) for name in _LIMITS if form.get(name)}
    try:
        budget = messages.Budget.model_validate(limits) if limits else None
    except ValidationError as error:
        for problem in error.errors():
            name, most = str(problem["loc"][0]), problem.get("ctx", {}).get("le")
            mistakes[name] = f"give at most {most:,.0f}" if most else _LIMITS[name]
    if limits and "exhaustive" in form:
        mistakes["exhaustive"] = "this takes no limit, so leave seconds and evaluations empty"
    if mistakes:
        raise Mistakes(mistakes)
    return values, "exhaustive" if "exhaustive" in form else budget


def field_of(error: RequestError, kernel_set: KernelSet, device: Properties | None, values: Mapping[str, Any]) -> str:
    """The form's field for the API's. A shape that is refused as a whole is laid at the largest size that is enough
    to change, if one is."""
    fields = _FIELDS | {field: _VALUE + name for name in values for field in (name, f"scalars.{name}")}
    if error.field in fields or error.code != Code.INVALID or device is None:
        return fields.get(error.field, "")
    for name in sorted(kernel_set.dimensions, key=lambda name: -values[name]):
        if any(_can_tune(kernel_set, device, {**values, name: size}) for size in _TRIED_SIZES):
            return _VALUE + name
    return SHAPE


def _scalar(arg: Arg) -> Variable:
    if arg.dtype == "bool":
        return Variable(arg.name, "bool scalar", _FLAGS[bool(arg.value)], _FLAGS)
    return Variable(arg.name, f"{arg.dtype} scalar", str(int(arg.value) if isinstance(arg.value, bool) else arg.value))


def _limit(text: str) -> float:
    """Text that is no finite number becomes zero, which a budget refuses."""
    number = read_value(text)
    return 0 if isinstance(number, bool | str) or not -math.inf < number < math.inf else number


@lru_cache(maxsize=8)
def _dtypes_taken(kernel_set: KernelSet, name: str, devices: tuple[Properties, ...]) -> tuple[str, ...]:
    """Those with which some plain shape can be tuned. If the set takes no plain shape, there is no telling."""
    others = [other for other in kernel_set.spec.dtype_variables if other != name]
    partners = ["float32", *(DTYPES if len(others) == 1 else ["int32"])] if others else []

    def is_taken(dtype: str) -> bool:
        return any(
            _can_tune(kernel_set, device, sizes | dict.fromkeys(others, beside) | {name: dtype})
            for sizes in (dict[str, Any].fromkeys(kernel_set.dimensions, size) for size in _TRIED_SIZES)
            for beside in dict.fromkeys([dtype, *partners])
            for device in devices
        )

    return tuple(filter(is_taken, DTYPES)) or tuple(DTYPES)


def _can_tune(kernel_set: KernelSet, device: Properties, values: Mapping[str, Any]) -> bool:
    try:
        problem = bind_named(kernel_set, device, values)
        problem.ensure_tunable()
        return bool(problem.plan.names)
    except SpecError:
        return False
