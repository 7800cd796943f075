"""A candidate at one shape: what to compile, and how to call it."""

import re
from functools import lru_cache
from typing import Any

from shapetune.spec.candidates import Candidate
from shapetune.spec.dtypes import DTYPES
from shapetune.spec.expression import Scope
from shapetune.spec.model import LaunchArg, LaunchSpec, Packing
from shapetune.spec.packing import FACTOR_MACRO, ITEM_SUFFIX, WIDTH_SUFFIX, Operand, OptimizedArgs
from shapetune.spec.problem import MAX_DIMENSION, Problem
from shapetune.spec.recipe import Array, Call, Entry, Scalar, Step, Unit
from shapetune.spec.validation import fit_scalar

_IDENTIFIER = re.compile(r"[A-Za-z_]\w*")
_MAX_EXTENT = 2**31 - 1


def resolve(candidate: Candidate, problem: Problem) -> tuple[Unit, Call]:
    """Raises `SpecError` if one of the candidate's expressions has no valid value here."""
    kernel = candidate.kernel
    scope = {**problem.scope, **candidate.params}
    settings = {**candidate.params, **{name: value.value(scope) for name, value in kernel.defines.items()}}
    scratch = tuple(
        Array(
            array.name,
            tuple(size.integer(scope, 0 if problem.is_empty else 1, MAX_DIMENSION) for size in array.shape),
            problem.dtype(array.dtype),
            "zeroed" if array.zero else "scratch",
        )
        for array in kernel.scratch
    )
    steps = tuple(_step(launch, problem, scratch, scope) for launch in kernel.steps)
    if kernel.language == "python":
        unit = Unit("python", kernel.source, (Entry(kernel.entry or "", ()),))
        return unit, Call(steps, scratch, tuple(settings.items()))

    operands, factor = _operands(kernel.pack, problem, scratch, scope) if kernel.pack else ({}, None)
    if operands:
        settings |= {name + WIDTH_SUFFIX: operand.width for name, operand in operands.items()}
        settings[FACTOR_MACRO] = factor or 1
    literals = {name: _literal(value) for name, value in settings.items()}
    entries, template_arguments = [], set()
    for launch, step in zip(kernel.steps, steps, strict=True):
        function, bracket, arguments = (launch.entry or "").partition("<")
        template_arguments |= set(_IDENTIFIER.findall(arguments))
        name = function + bracket + _IDENTIFIER.sub(lambda word: literals.get(word[0], word[0]), arguments)
        entries.append(Entry(name, tuple(a.dtype if isinstance(a, Scalar) else None for a in step.args)))

    words, pastes, threads = _survey((kernel.source, *kernel.headers.values(), *kernel.flags))
    # A macro that the code never mentions is left out, so that candidates which differ only in how they
    # are launched share one binary. System headers read macros such as NDEBUG and _GNU_SOURCE.
    macros = tuple(
        (name, literal)
        for name, literal in literals.items()
        if name not in template_arguments and (pastes or name in words or name == "NDEBUG" or name[0] == "_")
    )
    types = tuple((name, problem.dtype(name)) for name in problem.kernel_set.spec.dtype_variables)
    types += tuple((name + ITEM_SUFFIX, operand.dtype) for name, operand in operands.items())
    headers = tuple(kernel.headers.items())
    unit = Unit(kernel.language, kernel.source, tuple(entries), headers, tuple(kernel.flags), macros, types)
    return unit, Call(steps, scratch, stoppable=not threads, optimization_factor=factor)


def _operands(
    pack: Packing, problem: Problem, scratch: tuple[Array, ...], scope: Scope
) -> tuple[dict[str, Operand], int | None]:
    dtypes = {array.name: array.dtype for array in (*problem.layout.arrays, *scratch)}
    plain = tuple(Operand(dtypes[name], width.integer(scope, 1, _MAX_EXTENT)) for name, width in pack.widths.items())
    optimized = OptimizedArgs.of(plain) if pack.when.value(scope) else OptimizedArgs(plain, None)
    return dict(zip(pack.widths, optimized.args, strict=True)), optimized.optimization_factor


@lru_cache(maxsize=32)
def _survey(texts: tuple[str, ...]) -> tuple[frozenset[str], bool, bool]:
    """The code's identifiers, whether it pastes new ones together, and whether it may start threads."""
    text = "\n".join(texts)
    threads = re.search(r"thread|thrd_|openmp|openacc|parallelize|<future>|<execution>", text) is not None
    return frozenset(_IDENTIFIER.findall(text)), "##" in text, threads


def _literal(value: Any) -> str:
    return str(int(value) if isinstance(value, bool) else value)


def _step(launch: LaunchSpec, problem: Problem, scratch: tuple[Array, ...], scope: Scope) -> Step:
    declared: dict[str, str | Scalar] = {
        arg.name: arg if isinstance(arg, Scalar) else arg.name for arg in (*problem.layout.args, *scratch)
    }

    def argument(arg: LaunchArg) -> str | Scalar:
        if arg.dtype is None and arg.value.text in declared:
            return declared[arg.value.text]
        dtype = problem.dtype(arg.dtype or "int32")
        return Scalar(arg.value.text, dtype, fit_scalar(arg.value.field, arg.value.number(scope), DTYPES[dtype]))

    return Step(
        tuple(declared.values() if launch.args is None else map(argument, launch.args)),
        tuple(size.integer(scope, 1, _MAX_EXTENT) for size in launch.grid or ()),
        tuple(size.integer(scope, 1, _MAX_EXTENT) for size in launch.block or ()),
        launch.shared.integer(scope, 0, _MAX_EXTENT) if launch.shared else 0,
    )
