"""From the values of a kernel's call to the set's arguments."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from shapetune.client import arrays, errors
from shapetune.client.kernels.set_source import SetSource
from shapetune.client.operations import Shape, dtype_name
from shapetune.spec.dtypes import DTYPES
from shapetune.spec.errors import SpecError, unknown
from shapetune.spec.model import Arg, SetSpec
from shapetune.spec.problem import Problem
from shapetune.spec.problem.binding import ArrayForm, bind
from shapetune.spec.problem.symbolic import array_forms

T = TypeVar("T")


def named(spec: SetSpec, args: Sequence[T], kwargs: Mapping[str, T]) -> dict[str, T]:
    order = [arg.name for arg in spec.args if arg.is_free or (arg.shape is not None and arg.role != "out")]
    given = dict(zip(order, args, strict=False), **kwargs)
    if len(given) != len(args) + len(kwargs):
        raise errors.InvalidRequest(f"{spec.name} takes ({', '.join(order)}), each of them once")
    return given


def problem_of(source: SetSource, given: Mapping[str, Any], library: arrays.NumPyArrays) -> Problem:
    spec = source.kernel_set.spec
    held = {name for name, value in given.items() if arrays.library_of(value)}
    inputs: dict[str, ArrayForm] = {}
    scalars: dict[str, float] = {}
    for arg, value in _declared(spec, given, held):
        if arg.name in held:
            inputs[arg.name] = value.shape, library.dtype_name(value), arrays.element_strides(value)
        elif arg.shape is not None:
            inputs[arg.name] = value.shape, dtype_name(value.dtype)
        # JSON cannot carry an infinity, and the tune does as well with the default.
        elif not (type(value) is float and not math.isfinite(value) and _only_passes(arg, spec)):
            scalars[arg.name] = _number(arg.name, value)
    return bind(source.kernel_set, source.properties, inputs, scalars, least=0)


def output_forms(source: SetSource, given: Mapping[str, Any]) -> dict[str, tuple[list[Any], str]]:
    """Shapes and dtypes, for tensors whose sizes may be symbolic."""
    held = {name for name, value in given.items() if hasattr(value, "shape") and not isinstance(value, Shape)}
    pairs = _declared(source.kernel_set.spec, given, held)
    inputs = {arg.name: (value.shape, dtype_name(value.dtype)) for arg, value in pairs if arg.shape is not None}
    scalars = {arg.name: value for arg, value in pairs if arg.shape is None}
    return array_forms(source.kernel_set, source.properties, inputs, scalars)


def _declared(spec: SetSpec, given: Mapping[str, Any], held: set[str]) -> list[tuple[Arg, Any]]:
    """Each value with its argument. `held` names the values that are arrays."""
    declared = {arg.name: arg for arg in spec.args}
    for name, value in given.items():
        if name not in declared:
            raise SpecError("", unknown("argument", name, declared))
        stands_for_one = isinstance(value, Shape) and declared[name].role == "out"
        if (declared[name].shape is not None) != (name in held or stands_for_one):
            raise SpecError(name, f"expected {'a number' if name in held else 'a plain array'}")
    for arg in spec.arrays:
        if arg.role != "out" and arg.name not in given:
            raise SpecError(arg.name, "this input is missing")
    return [(declared[name], value) for name, value in given.items()]


def _number(name: str, value: Any) -> float:
    number = value.item() if type(value).__module__ in ("numpy", "ml_dtypes") else value
    if not isinstance(number, int | float):
        raise errors.invalid_request(name, f"expected a plain array or a number, not {type(value).__name__}")
    return number


def _only_passes(scalar: Arg, spec: SetSpec) -> bool:
    """Is it a float that reaches the kernel as it is, and that nothing else reads?"""
    is_exact = scalar.dtype in DTYPES and DTYPES[scalar.dtype].exact
    return scalar.is_free and not is_exact and scalar.name not in spec.names_in_expressions
