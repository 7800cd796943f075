"""From the arrays and scalars of a request to its problem."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from shapetune.spec.dtypes import DTYPES, dtype_named
from shapetune.spec.errors import SpecError, unknown
from shapetune.spec.expression import Expression
from shapetune.spec.kernel_set import KernelSet
from shapetune.spec.problem import MAX_DIMENSION, Problem
from shapetune.spec.properties import Properties
from shapetune.spec.validation import fit_scalar
from shapetune.tuning.key import read_value


def bind(
    kernel_set: KernelSet,
    device: Properties,
    inputs: Mapping[str, tuple[Sequence[int], str | None]],
    scalars: Mapping[str, float],
    cache: str | None = None,
    least: int = 1,
    known: Mapping[str, Any] | None = None,
) -> Problem:
    """`inputs` maps arrays' names to their shapes and dtypes. A dtype of None is the set's own, or float32.
    No dimension may be below `least`. `known` has dimensions and dtype variables that were given by name."""
    spec = kernel_set.spec
    if cache == "cold" and device.kind == "cpu":
        raise SpecError("cache", "the CPU device is timed with warm caches only")
    values = _bind_arrays(kernel_set, inputs, least, known)
    problem = Problem(kernel_set, device, values, cold=device.kind == "cuda" and cache != "warm")

    free = {arg.name: arg for arg in spec.scalars if arg.is_free}
    for name in scalars.keys() - free.keys():
        derived = any(arg.name == name for arg in spec.scalars)
        raise SpecError("scalars", f"{name} is derived by the set" if derived else unknown("scalar", name, free))
    for name, arg in free.items():
        value: Any = scalars.get(name, arg.value)
        values[name] = fit_scalar(f"scalars.{name}", value, DTYPES[problem.dtype(arg.dtype)])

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


def _bind_arrays(
    kernel_set: KernelSet,
    inputs: Mapping[str, tuple[Sequence[int], str | None]],
    least: int,
    known: Mapping[str, Any] | None,
) -> dict[str, Any]:
    arrays = {arg.name: arg for arg in kernel_set.spec.arrays}
    values = dict(known or {})
    origins = dict.fromkeys(values, "the values given by name")

    def agree(field: str, variable: str, value: object) -> None:
        if values.setdefault(variable, value) != value:
            problem = f"{variable} is {value} here but {values[variable]} in {origins[variable]}"
            raise SpecError(field, problem)
        origins.setdefault(variable, field)

    for name, (shape, dtype) in inputs.items():
        if name not in arrays:
            raise SpecError("inputs", unknown("array", name, arrays))
        field, arg, sizes = f"inputs.{name}", arrays[name], arrays[name].shape or []
        if len(shape) != len(sizes):
            pattern = ", ".join(size.text for size in sizes)
            raise SpecError(f"{field}.shape", f"{name} has the dimensions [{pattern}], not {len(shape)} of them")
        for size, length in zip(sizes, shape, strict=True):
            if not least <= length <= MAX_DIMENSION:
                raise SpecError(f"{field}.shape", f"each dimension must be from 1 to 2**48, not {length}")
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

    for name, (shape, _) in inputs.items():
        for size, length in zip(arrays[name].shape or [], shape, strict=True):
            values |= _solved(size, length, values, kernel_set.dimensions, least)

    for name in inputs if known is None else arrays:
        if arrays[name].dtype not in DTYPES:
            values.setdefault(arrays[name].dtype, "float32")
    for variable in [*kernel_set.dimensions, *kernel_set.spec.dtype_variables]:
        if variable not in values:
            holders = [n for n, a in arrays.items() if variable in [a.dtype, *(s.text for s in a.shape or ())]]
            holders += [variable] if known is not None else []
            raise SpecError("inputs", f"{variable} is not bound; give {' or '.join(holders)}")
    return values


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
        found = least + bisect_left(range(least, MAX_DIMENSION), True, key=lambda value: at(value) >= length)
        if at(found) == length != at(found + 1):
            return {name: found}
    return {}
