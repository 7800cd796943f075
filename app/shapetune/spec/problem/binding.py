"""From the arrays and scalars of a request to its problem."""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from shapetune.spec import strides
from shapetune.spec.dtypes import DTYPES, dtype_named
from shapetune.spec.errors import SpecError, unknown
from shapetune.spec.expression import Expression
from shapetune.spec.kernel_set import KernelSet
from shapetune.spec.model import Arg, SetSpec
from shapetune.spec.problem import MAX_DIMENSION, Problem
from shapetune.spec.properties import Properties
from shapetune.spec.validation import fit_scalar
from shapetune.tuning.key import read_value

# A shape and a dtype, and perhaps strides in elements.
ArrayForm = tuple[Sequence[int], str | None] | tuple[Sequence[int], str | None, Sequence[int] | None]


def bind(
    kernel_set: KernelSet,
    device: Properties,
    inputs: Mapping[str, ArrayForm],
    scalars: Mapping[str, float],
    cache: str | None = None,
    least: int = 1,
    known: Mapping[str, Any] | None = None,
) -> Problem:
    """`inputs` maps arrays' names to their forms. A dtype of None is the set's own, or float32. No dimension may be
    below `least`. `known` has dimensions, dtype variables and layouts that were given by name."""
    spec = kernel_set.spec
    if cache == "cold" and device.kind == "cpu":
        raise SpecError("cache", "the CPU device is timed with warm caches only")
    unfolded, (inputs, _) = inputs, fold_leading(spec, inputs)
    for name, form in inputs.items():
        for length in (*unfolded[name][0], *form[0]):
            if not least <= length <= MAX_DIMENSION:
                raise SpecError(f"inputs.{name}.shape", f"each dimension must be from 1 to 2**48, not {length}")
    values = bind_arrays(kernel_set, inputs, least, known)
    problem = Problem(kernel_set, device, values, cold=device.kind == "cuda" and cache != "warm")

    free = {arg.name: arg for arg in spec.scalars if arg.is_free}
    for name in scalars.keys() - free.keys():
        derived = any(arg.name == name for arg in spec.scalars)
        raise SpecError("scalars", f"{name} is derived by the set" if derived else unknown("scalar", name, free))
    for name, arg in free.items():
        value: Any = scalars.get(name, arg.value)
        values[name] = fit_scalar(f"scalars.{name}", value, DTYPES[problem.dtype(arg.dtype)])
    for variable, arg in kernel_set.layout_variables.items():
        if word := _layout(problem, arg, inputs.get(arg.name), values.pop(variable, None)):
            values[variable] = word

    for array in problem.layout.arrays:
        if array.name in inputs and tuple(inputs[array.name][0]) != array.shape:
            expected, given = list(array.shape), list(inputs[array.name][0])
            raise SpecError(f"inputs.{array.name}.shape", f"the set makes this {expected}, not {given}")
    return problem


def rebind(problem: Problem, texts: Mapping[str, str]) -> Problem:
    """Another shape of the same key, from dimensions and scalars given as text."""
    scalars = {arg.name: arg for arg in problem.kernel_set.spec.scalars if arg.is_free}
    values: dict[str, float] = {}
    for name, text in texts.items():
        if name not in problem.dims and name not in scalars:
            raise SpecError("dims", unknown("dimension", name, [*problem.dims, *scalars]))
        if isinstance(number := read_value(text), str):
            raise SpecError("dims", f"{name} must be a number, not {text[:40]!r}")
        if name in scalars:
            values[name] = fit_scalar(f"dims.{name}", number, DTYPES[problem.dtype(scalars[name].dtype)])
        elif type(number) is int and 1 <= number <= MAX_DIMENSION:
            values[name] = number
        else:
            raise SpecError("dims", f"{name} must be a whole number from 1 to 2**48, not {text[:40]}")
    other = problem.at(values)
    if other.key != problem.key:
        raise SpecError("dims", f"that shape has the key {other.key}, not {problem.key}")
    return other


def fold_leading(spec: SetSpec, inputs: Mapping[str, ArrayForm]) -> tuple[dict[str, ArrayForm], tuple[int, ...] | None]:
    """The arrays with their leading dimensions as one, and those dimensions if an array gave them."""
    arrays, folded = {arg.name: arg for arg in spec.arrays}, dict(inputs)
    leading, origin = None, ""
    for name, form in inputs.items():
        if name not in arrays:
            raise SpecError("inputs", unknown("array", name, arrays))
        shape, steps, sizes, is_led = form[0], _strides_in(form), arrays[name].shape or [], spec.is_led(arrays[name])
        if len(shape) < len(sizes) - 1 if is_led else len(shape) != len(sizes):
            pattern = ", ".join(["..."] * is_led + [size.text for size in sizes[is_led:]])
            raise SpecError(f"inputs.{name}.shape", f"{name} has the dimensions [{pattern}], not {len(shape)} of them")
        if steps is not None and len(steps) != len(shape):
            raise SpecError(f"inputs.{name}.strides", f"expected one for each of its {len(shape)} dimensions")
        if is_led:
            own = tuple(shape[: len(shape) - len(sizes) + 1])
            if leading is not None and own != leading:
                ours, theirs = ("x".join(map(str, each)) or "absent" for each in (own, leading))
                raise SpecError(f"inputs.{name}.shape", f"{spec.leading} is {ours} here but {theirs} in {origin}")
            leading, origin = own, origin or f"inputs.{name}.shape"
            steps = None if steps is None else strides.folded(shape, steps, len(own))
            folded[name] = ((math.prod(own), *shape[len(own) :]), form[1], steps)
    return folded, leading


def _strides_in(form: ArrayForm) -> Sequence[int] | None:
    return form[2] if len(form) == 3 else None


def _layout(problem: Problem, array: Arg, form: ArrayForm | None, named: str | None) -> str | None:
    """None for row-major. An array that lies in a way that the set does not take is copied to that."""
    shape = form[0] if form else problem.shape_of(array, {**vars(problem.device), **problem.values})
    steps, field = form and _strides_in(form), array.layout_variable or ""
    if named and steps:
        raise SpecError(field, f"{array.name} has strides too; give one or the other")
    if named:
        steps = strides.strides_of(named, shape)
    word = strides.word_of(shape, steps) if steps and max(steps) <= MAX_DIMENSION else None
    if not steps or word == strides.row_major(len(shape)):
        return None
    is_taken = word and (
        (array.layouts is None or strides.without_gap_sizes(word) in array.layouts)
        and (1 not in (array.strides or ()) or 1 in (steps[-1], shape[-1]))
        and (array.role == "in" or all(gap is not None for _, gap in strides.parts(word, len(shape))))
    )
    if named and not is_taken:
        raise SpecError(field, f"{problem.kernel_set.name} does not take {array.name} in the layout {named}")
    return word if is_taken else None


def bind_arrays(
    kernel_set: KernelSet,
    inputs: Mapping[str, ArrayForm],
    least: int,
    known: Mapping[str, Any] | None,
) -> dict[str, Any]:
    """The dimensions and dtype variables, from arrays that `fold_leading` has seen."""
    arrays = {arg.name: arg for arg in kernel_set.spec.arrays}
    values = dict(known or {})
    origins = dict.fromkeys(values, "the values given by name")

    def agree(field: str, variable: str, value: object) -> None:
        if values.setdefault(variable, value) != value:
            problem = f"{variable} is {value} here but {values[variable]} in {origins[variable]}"
            raise SpecError(field, problem)
        origins.setdefault(variable, field)

    for name, form in inputs.items():
        shape, dtype = form[:2]
        field, arg, sizes = f"inputs.{name}", arrays[name], arrays[name].shape or []
        for size, length in zip(sizes, shape, strict=True):
            if size.text in kernel_set.dimensions:
                agree(f"{field}.shape", size.text, length)
        if dtype is not None:
            try:
                dtype_named(dtype)
            except ValueError as error:
                raise SpecError(f"{field}.dtype", str(error)) from None
            if arg.dtype not in DTYPES:
                agree(f"{field}.dtype", arg.dtype, dtype)
            elif dtype != arg.dtype:
                raise SpecError(f"{field}.dtype", f"the set takes {arg.dtype} here, not {dtype}")

    for name, form in inputs.items():
        for size, length in zip(arrays[name].shape or [], form[0], strict=True):
            values |= _solved(size, length, values, kernel_set.dimensions, least)

    defaults = kernel_set.spec.defaults
    for name in inputs if known is None else arrays:
        if arrays[name].dtype not in DTYPES and arrays[name].dtype not in defaults:
            values.setdefault(arrays[name].dtype, "float32")
    for variable, default in defaults.items():
        if variable not in values and default.names <= values.keys():
            is_size = variable in kernel_set.dimensions
            values[variable] = default.integer({}, 1, MAX_DIMENSION) if is_size else _dtype_from(default, values)
    for variable in [*kernel_set.dimensions, *kernel_set.spec.dtype_variables]:
        if variable not in values:
            holders = [n for n, a in arrays.items() if variable in [a.dtype, *(s.text for s in a.shape or ())]]
            holders += [variable] if known is not None else []
            raise SpecError("inputs", f"{variable} is not bound; give {' or '.join(holders)}")
    return values


def _dtype_from(default: Expression, values: Mapping[str, Any]) -> str:
    try:
        return dtype_named(str(default.value(values))).name
    except ValueError as error:
        raise SpecError(default.field, str(error)) from None


def _solved(
    size: Expression, length: int, values: Mapping[str, Any], dimensions: list[str], least: int
) -> dict[str, int]:
    """The one dimension that a size such as `R + 1` leaves open, if the size grows with it and only one value fits."""
    name, *others = [*(size.names - values.keys())] or [""]
    if others or name not in dimensions:
        return {}

    def at(value: int) -> float:
        return size.number({**values, name: value})

    with suppress(SpecError):
        # Most sizes are linear. Solving those by arithmetic alone keeps a tracer's symbolic length symbolic.
        if (slope := at(2) - at(1)) > 0 and not isinstance(slope, float):
            found: Any = (length - at(1)) // slope + 1
            if found >= least and at(found - 1) < at(found) == length != at(found + 1):
                return {name: found}
    with suppress(SpecError):
        found = least + bisect_left(range(least, MAX_DIMENSION), True, key=lambda value: bool(at(value) >= length))
        if at(found) == length != at(found + 1):
            return {name: found}
    return {}
