"""A set's file, checked with no service and without running any of it."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from shapetune.devices.cpu import cc
from shapetune.devices.cuda.signature import why_mismatched
from shapetune.devices.identity import hardware_at
from shapetune.devices.sources import CompileError
from shapetune.spec.candidates import MAX_LISTED, Candidate, combinations
from shapetune.spec.errors import SpecError
from shapetune.spec.files import read_set, read_text
from shapetune.spec.kernel_set import KernelSet
from shapetune.spec.model import Reference, TunableSpec
from shapetune.spec.problem import Problem
from shapetune.spec.problem.resolve import resolve
from shapetune.spec.problem.shapes import plausible_shapes
from shapetune.spec.properties import typical_gpu

_ARCHITECTURE = "sm_80"


@dataclass(frozen=True)
class SetCheck:
    """`unchecked` is what could not be compiled here, and why."""

    errors: tuple[str, ...]
    unchecked: tuple[str, ...] = ()
    name: str | None = None
    version: str | None = None
    candidates: int = 0


class _Unchecked(Exception):
    pass


def check_set(file: str | os.PathLike[str]) -> SetCheck:
    """Its syntax and fields, its Python's syntax, and whether a candidate of each other tunable compiles."""
    path, document = Path(file), None
    try:
        kernel_set = KernelSet.parse(document := read_set(path))
    except SpecError as error:
        line = _line_of(error.field, document, path)
        return SetCheck((f"{path}, line {line}: {error}" if line else str(error),))
    spec, errors, unchecked = kernel_set.spec, list(_generator_errors(kernel_set)), []
    kernels: list[TunableSpec | Reference] = [*spec.tunables]
    for kernel in kernels + ([spec.reference] if isinstance(spec.reference, Reference) else []):
        try:
            _compile(kernel, kernel_set)
        except (CompileError, SpecError) as error:
            errors.append(f"{kernel.name}: {error}".rstrip())
        except _Unchecked as reason:
            unchecked.append(f"{kernel.name}: {reason}")
    return SetCheck(tuple(errors), tuple(unchecked), spec.name, kernel_set.version, len(kernel_set.candidates))


def _line_of(field: str, document: Any, path: Path) -> int | None:
    """The parsers name the line of a fault in the file's syntax. That of a faulty field is found by the field's text,
    if only one line has it."""
    value = document
    try:
        for name, index in re.findall(r"([^.\[\]]+)|\[(\d+)\]", field):
            value = value[name or int(index)]
    except (LookupError, TypeError):
        return None
    if not isinstance(value, str):
        return None
    lines = enumerate(read_text("", path).split("\n"), 1)
    numbers = [number for number, line in lines if f'"{value}"' in line or f"'{value}'" in line]
    return numbers[0] if len(numbers) == 1 else None


def _generator_errors(kernel_set: KernelSet) -> Iterator[str]:
    for arg in kernel_set.spec.arrays:
        try:
            _parse_python(arg.init.source or "" if arg.init else "")
        except CompileError as error:
            yield f"{arg.name}'s generator: {error}"


def _parse_python(source: str) -> None:
    try:
        compile(source, "source", "exec")
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise CompileError(
            f"line {getattr(error, 'lineno', '?')} of its source: {getattr(error, 'msg', error)}"
        ) from None


def _compile(kernel: TunableSpec | Reference, kernel_set: KernelSet) -> None:
    if kernel.language == "python":
        _parse_python(kernel.source)
    elif kernel.language == "triton":
        _parse_python(kernel.source)
        raise _Unchecked("compiling Triton runs its source, which `shapetune compile` does")
    elif kernel.language == "cuda":
        try:
            from shapetune.devices.cuda import nvrtc

            nvrtc.version()
        except (ImportError, RuntimeError):
            raise _Unchecked("NVRTC is missing; it comes with the nvrtc, cuda12 and cuda13 extras") from None
        candidate, problem = _a_candidate(kernel, kernel_set)
        unit, call = resolve(candidate, problem)
        if reason := why_mismatched(unit, nvrtc.compile_unit(unit, _ARCHITECTURE), call, problem.layout):
            raise CompileError(reason)
    elif cc.version(kernel.language):
        cc.compile_units([resolve(*_a_candidate(kernel, kernel_set))[0]])
    else:
        raise _Unchecked(f"there is no {kernel.language} compiler")


def _a_candidate(kernel: TunableSpec | Reference, kernel_set: KernelSet) -> tuple[Candidate, Problem]:
    device = typical_gpu(_ARCHITECTURE) if kernel.language == "cuda" else hardware_at(None).properties
    try:
        problems = plausible_shapes(
            kernel_set, device, {}, set(kernel_set.dimensions), set(kernel_set.spec.dtype_variables)
        )
    except SpecError as error:
        raise _Unchecked(f"no shape was found to compile it for ({error})") from None
    for problem in problems:
        for params in islice(combinations(kernel), MAX_LISTED):
            if not (candidate := Candidate.of(kernel, params)).unmet(problem.scope):
                return candidate, problem
    raise _Unchecked(f"none of its first candidates serves {problems[0].key}")
