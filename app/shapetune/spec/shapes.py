"""Shapes told by their dimensions rather than their arrays: those of a sweep, and one for a key."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from shapetune.spec.dtypes import dtype_named
from shapetune.spec.errors import SpecError, unknown
from shapetune.spec.kernel_set import KernelSet
from shapetune.spec.problem import BUILD_FIELD, MAX_DIMENSION, Problem, bind
from shapetune.spec.properties import Properties
from shapetune.spec.validation import CACHE_FIELD
from shapetune.tuning.key import format_key
from shapetune.tuning.values import read_value

ArrayForm = tuple[Sequence[int], str | None]


def bind_named(
    kernel_set: KernelSet, device: Properties, named: Mapping[str, Any], cache: str | None = None
) -> Problem:
    """`named` has dimensions, dtype variables, scalars and arrays, in any mixture. An array is its shape and
    dtype, or its length. A dtype variable that is left out is float32."""
    spec = kernel_set.spec
    arrays, scalars = ([arg.name for arg in args] for args in (spec.arrays, spec.scalars))
    inputs: dict[str, ArrayForm] = {}
    variables: dict[str, Any] = {}
    for name, value in named.items():
        if name in arrays:
            inputs[name] = value if isinstance(value, tuple) else ([_size(name, value)], None)
        elif name in kernel_set.dimensions:
            variables[name] = _size(name, value)
        elif name in spec.dtype_variables:
            variables[name] = _dtype(name, value)
        elif name not in scalars:
            raise SpecError(
                "", unknown("name", name, [*kernel_set.dimensions, *spec.dtype_variables, *scalars, *arrays])
            )
        elif not isinstance(value, int | float):
            raise SpecError(name, f"expected a number, not {value!r:.60}")
    return bind(kernel_set, device, inputs, {n: v for n, v in named.items() if n in scalars}, cache, known=variables)


def shape_of_key(
    kernel_set: KernelSet, device: Properties, fields: Mapping[str, str], given: Mapping[str, Any]
) -> Problem | None:
    """A shape that has this key, if `given` and the key's own values make one."""
    spec = kernel_set.spec
    variables = {*kernel_set.dimensions, *spec.dtype_variables, *(arg.name for arg in spec.scalars if arg.is_free)}
    named = {name: value for name, value in given.items() if name in variables}
    for field, expression in kernel_set.key_fields.items():
        if field in fields and len(read := expression.names & variables) == 1:
            named.setdefault(next(iter(read)), read_value(fields[field]))
    with suppress(SpecError):
        problem = bind_named(kernel_set, device, named, fields.get(CACHE_FIELD))
        if any(field.startswith(BUILD_FIELD) for field in fields):
            problem = problem.with_own_build()
        return problem if problem.key == format_key(fields) else None
    return None


def _size(name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not 1 <= value <= MAX_DIMENSION:
        raise SpecError(name, f"expected a whole number from 1 to 2**48, not {value!r:.60}")
    return value


def _dtype(name: str, value: Any) -> str:
    try:
        return dtype_named(str(value)).name
    except ValueError as error:
        raise SpecError(name, str(error)) from None
