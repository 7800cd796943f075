"""T1's arguments, as a set's."""

import keyword
import re
from collections.abc import Collection
from typing import Any

from shapetune.formats.notes import Notes
from shapetune.formats.t1.formulas import Formulas
from shapetune.formats.t1.model import Argument, T1Kernel
from shapetune.spec.dtypes import DTYPES, DType
from shapetune.spec.errors import SpecError
from shapetune.spec.validation import fit_scalar

_FLOATS = {"half": "float16", "float": "float32", "double": "float64"}
_TOLERANCES = {"SideBySideComparison": "atol", "SideBySideRelativeComparison": "rtol"}


def arguments_of(kernel: T1Kernel, formulas: Formulas, params: Collection[str], notes: Notes) -> list[dict[str, Any]]:
    args: list[dict[str, Any]] = []
    tolerances = _tolerances(kernel, notes)
    for index, argument in enumerate(kernel.arguments):
        field = f"KernelSpecification.Arguments[{index}]"
        if argument.memory_type == "Local":
            continue
        name = argument.name or f"arg{index}"
        is_taken = name in params or any(arg["name"] == name for arg in args)
        if is_taken or keyword.iskeyword(name) or not (name.isidentifier() and name.isascii()):
            notes.add(f"{field}.Name", f"{name!r:.80} cannot be an argument's name here, so it is arg{index}")
            name = f"arg{index}"
        if argument.memory_type == "Scalar":
            args.append({"name": name, **_scalar(argument, field)})
            continue
        args.append({"name": name, **_array(argument, formulas, field, argument.name in tolerances, notes)})
        if tolerance := tolerances.get(argument.name):
            args[-1]["tolerance"] = tolerance
    if all(arg.get("role", "in") == "in" for arg in args):
        raise SpecError("KernelSpecification.Arguments", "none is WriteOnly or ReadWrite, so there is nothing to check")
    return args


def local_bytes(kernel: T1Kernel, formulas: Formulas) -> list[str]:
    """In CUDA a Local argument is dynamic shared memory, and not a parameter."""
    sizes = []
    for index, argument in enumerate(kernel.arguments):
        if argument.memory_type == "Local":
            field = f"KernelSpecification.Arguments[{index}]"
            dtype, width = _element(argument, field)
            sizes.append(f"({formulas.size(argument.size or '1', f'{field}.Size').text}) * {dtype.size * width}")
    return sizes


def _element(argument: Argument, field: str) -> tuple[DType, int]:
    """A dtype, and how many of it make one element. T1's `float16` is sixteen floats."""
    if vector := re.fullmatch(r"(half|float|double)(2|4|8|16)?", argument.type):
        dtype, width = DTYPES[_FLOATS[vector[1]]], int(vector[2] or 1)
    elif argument.type in DTYPES:
        dtype, width = DTYPES[argument.type], 1
    else:
        raise SpecError(f"{field}.Type", f"{argument.type!r:.60} is not a type of number; a set has no structs")
    if argument.type_size not in (None, dtype.size * width):
        raise SpecError(f"{field}.TypeSize", f"a {argument.type} has {dtype.size * width} bytes")
    return dtype, width


def _scalar(argument: Argument, field: str) -> dict[str, Any]:
    dtype, width = _element(argument, field)
    if width > 1:
        raise SpecError(f"{field}.Type", f"a set's scalar is one number, not a {argument.type}")
    if argument.fill_value is None:
        raise SpecError(f"{field}.FillValue", "a scalar needs one")
    value = fit_scalar(f"{field}.FillValue", argument.fill_value, dtype)
    # An integer is often the length of an array, which is fixed. As an expression, no request can change it.
    return {"dtype": dtype.name, "value": str(value) if dtype.exact else value}


def _array(argument: Argument, formulas: Formulas, field: str, is_target: bool, notes: Notes) -> dict[str, Any]:
    dtype, width = _element(argument, field)
    is_constant = argument.memory_type == "Symbol" or argument.mem_type == "Constant"
    if argument.size is None and not is_constant:
        raise SpecError(f"{field}.Size", "a vector needs one")
    size = formulas.size(argument.size or "1", f"{field}.Size")
    for name in sorted(size.names):
        raise SpecError(f"{field}.Size", f"all candidates share their arrays, so write max({name}) for {name}")
    array: dict[str, Any] = {"dtype": dtype.name, "shape": [size.integer({}, 1), *[width] * (width > 1)]}

    if argument.access_type == "WriteOnly":
        if argument.fill_type:
            advice = "if the kernel reads it or writes only a part, make it ReadWrite"
            notes.add(f"{field}.FillType", f"not used; an output starts as NaN, so that a gap shows; {advice}")
        return array | {"role": "out"}
    if is_constant:
        array["memory"] = "constant"
    elif argument.access_type != "ReadOnly" or argument.output or is_target:
        array["role"] = "inout"
    if init := _init(argument, dtype, field, notes):
        array["init"] = init
    if argument.fill_type == "Constant" and "role" not in array and not dtype.exact:
        notes.add(f"{field}.FillType", "kept, but a constant input hides wrong indices; Random checks more")
    return array


def _init(argument: Argument, dtype: DType, field: str, notes: Notes) -> str | dict[str, Any] | None:
    value, is_integer = argument.fill_value, dtype.kind == "int"
    fill = argument.fill_type or ("Random" if value is None else "Constant")
    if fill == "Constant":
        if not value or value == 1:
            return "ones" if value else "zeros"
        return {"kind": "range", "low": value, "high": value + dtype.exact}
    if fill == "Random" and is_integer and value and value >= 1:
        return {"kind": "range", "low": 0, "high": int(value)}
    if is_integer:
        notes.add(
            f"{field}.FillType", f"{fill:.40} is not used; integers may be indices, so they are zeros: set `init`"
        )
        return "zeros"
    if fill != "Random":
        notes.add(f"{field}.FillType", f"{fill:.40} is not used; the values are random: set `init` for others")
    elif value not in (None, 0, 1):
        notes.add(f"{field}.FillValue", "not used; random values are signed, and checked at two magnitudes")
    return None


def _tolerances(kernel: T1Kernel, notes: Notes) -> dict[str | None, dict[str, float]]:
    """For each argument that the file says to compare."""
    tolerances: dict[str | None, dict[str, float]] = {}
    for index, expected in enumerate(kernel.reference_arguments or ()):
        field = f"KernelSpecification.ReferenceArguments[{index}]"
        notes.add(field, "its values are not used, since each check draws fresh inputs and runs the reference")
        kind, threshold = _TOLERANCES.get(expected.validation_method or ""), expected.validation_threshold
        tolerances[expected.target_name] = {kind: threshold} if kind and threshold is not None else {}
        if not kind and threshold is not None:
            notes.add(f"{field}.ValidationThreshold", "not used; each element is compared, at its dtype's tolerance")
    return tolerances
