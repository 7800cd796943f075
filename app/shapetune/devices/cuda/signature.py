"""A CUDA entry's parameters, held against the arguments that its set passes. It takes no GPU to tell.

The driver takes arguments on trust: it reads whatever lies past a short one, and a float's bits as an integer.
A symbol says nothing of an `extern "C"` entry's types, so the compiler is asked for them (`signature.cuh`). Its
answer is a name in the cubin, and so is cached with it.
"""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from shapetune.spec.dtypes import DTYPES
from shapetune.spec.recipe import Binary, Call, Layout, Scalar, Unit

_TEMPLATES = Path(__file__).with_name("signature.cuh").read_text()
_SIGNATURE = re.compile(r"_Z19shapetune_signatureILi(\d{1,9})E14shapetune_listIJ((?:Li\d{1,9}E)*)EEEvv")
_SECTION = struct.Struct("<4xI16xQQI20x")  # an Elf64_Shdr's type, offset, size and link
_SYMBOL = struct.Struct("<I20x")  # an Elf64_Sym's name
_SYMBOL_TABLE = 2
_LONGEST_NAME = 4096  # a signature of 500 parameters
_POINTER_BYTES = 8


class _Kind(Enum):
    """In the order of `signature.cuh`."""

    POINTER = "a pointer"
    INTEGER = "an integer"
    FLOAT = "a float"
    STRUCT = "a struct"  # __half and float2 too


@dataclass(frozen=True)
class _Parameter:
    size: int
    kind: _Kind


def request(unit: Unit) -> tuple[str, list[str]]:
    """The code to put before a unit's source, and the name expressions that leave its signatures in the cubin."""
    if any(flag.endswith("std=c++03") for flag in unit.flags):  # it has no variadic templates
        return "", []
    names = (f"shapetune_signature<{i}, decltype(shapetune_describe({e.name}))>" for i, e in enumerate(unit.entries))
    return _TEMPLATES, list(names)


def why_mismatched(unit: Unit, binary: Binary, call: Call, layout: Layout) -> str | None:
    """None where nothing is known against the call, as for all code that is not a cubin."""
    if binary.language != "cuda":
        return None
    try:
        symbols = set(_symbols(binary.code))
    except (struct.error, IndexError, OverflowError):
        return None  # the driver will say what it is
    signatures = {int(found[1]): _parameters(found[2]) for found in filter(None, map(_SIGNATURE.match, symbols))}
    in_symbols = {array.name for array in layout.arrays if array.constant} & symbols
    for index, (entry, step) in enumerate(zip(unit.entries, call.steps, strict=True)):
        if (parameters := signatures.get(index)) is None:
            continue
        args = [arg for arg in step.args if len(step.args) == len(parameters) or arg not in in_symbols]
        if len(args) != len(parameters):
            names = ", ".join(arg if isinstance(arg, str) else arg.name for arg in args) or "none"
            return f"{entry.name} takes {len(parameters)} arguments, but is given {len(args)}: {names}"
        for parameter, arg in zip(parameters, args, strict=True):
            if mismatch := _mismatch(parameter, arg):
                return f"{entry.name} takes {mismatch}"
    return None


def _mismatch(parameter: _Parameter, arg: str | Scalar) -> str | None:
    size, kind = parameter.size, parameter.kind
    if isinstance(arg, str):
        if kind in (_Kind.INTEGER, _Kind.FLOAT):
            return f"{kind.value} for {arg}, but the set passes an array"
        return None if size == _POINTER_BYTES else f"{size} bytes for {arg}, but the set passes an array's address"
    dtype = DTYPES[arg.dtype]
    fits = {
        _Kind.POINTER: dtype.exact and dtype.size == _POINTER_BYTES and arg.value == 0,  # a null pointer
        _Kind.INTEGER: dtype.exact or dtype.size <= 2,  # an 8- or 16-bit float may be taken as its bits
        _Kind.FLOAT: dtype.kind == "float",
        _Kind.STRUCT: True,
    }
    if not fits[kind]:
        return f"{kind.value} for {arg.name}, but its dtype in the set is {dtype.name}"
    if size != dtype.size:
        return f"{size} bytes for {arg.name}, but its dtype in the set, {dtype.name}, has {dtype.size}"
    return None


def _parameters(mangled: str) -> list[_Parameter]:
    codes = map(int, re.findall(r"\d+", mangled))
    return [_Parameter(code // 4, list(_Kind)[code % 4]) for code in codes]


def _symbols(cubin: bytes) -> Iterator[str]:
    """The names in its ELF symbol table."""
    table, count = struct.unpack_from("<40xQ12xH", cubin)
    sections = [_SECTION.unpack_from(cubin, table + index * _SECTION.size) for index in range(count)]
    start, size, link = next((rest for kind, *rest in sections if kind == _SYMBOL_TABLE), (0, 0, 0))
    for (offset,) in _SYMBOL.iter_unpack(cubin[start : start + size]):
        first = sections[link][1] + offset
        yield cubin[first : first + _LONGEST_NAME].partition(b"\0")[0].decode(errors="replace")
