"""A candidate at one shape: what to compile, and how to call it."""

import re
from dataclasses import replace
from functools import lru_cache
from typing import Any

from shapetune.spec import triton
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
_INTERPRETED = """
from shapetune.devices.triton.interpreter import entry_for as shapetune_entry
shapetune_entry = shapetune_entry(globals())
"""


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
    if kernel.language == "triton":
        return _triton(candidate, problem, scratch, settings)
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


def _triton(
    candidate: Candidate, problem: Problem, scratch: tuple[Array, ...], settings: dict[str, Any]
) -> tuple[Unit, Call]:
    """A unit's macros are what the kernel is given by name, as Python expressions."""
    kernel, spec, scope = candidate.kernel, problem.kernel_set.spec, {**problem.scope, **candidate.params}
    index = kernel.config_index(candidate.params)
    config = None if index is None else kernel.configs[index]
    step = _step(
        kernel.model_copy(update={"grid": config.grid}) if config and config.grid else kernel, problem, scratch, scope
    )
    # A recorded call's params only describe its configs, for the search.
    named = {} if spec.recorded else {name: repr(value) for name, value in settings.items()}
    named |= kernel.constants | (config.constants if config else {})
    dtypes = {array.name: array.dtype for array in (*problem.layout.arrays, *scratch)}
    offsets = [arg.offset for arg in kernel.args] if kernel.args is not None else [0] * len(step.args)
    args, views, parameters = list(step.args), [], []
    for place, (arg, expression, offset) in enumerate(
        zip(step.args, triton.passed(kernel, spec), offsets, strict=True)
    ):
        if isinstance(arg, Scalar):
            parameters.append(triton.scalar(arg.dtype, expression, scope))
            continue
        parameters.append(triton.pointer(dtypes[arg], offset))
        if offset:
            args[place] = view = f"{arg}+{offset}"
            views.append((view, arg, offset))
    types = tuple((name, problem.dtype(name)) for name in spec.dtype_variables)
    entry = Entry(kernel.entry or "", tuple(parameters))
    unit = Unit("triton", kernel.source, (entry,), macros=tuple(named.items()), types=types)
    call = Call((Step(tuple(args), step.grid),), scratch, views=tuple(views))
    if problem.device.kind == "cuda":
        return unit, call
    # On the CPU it is a Python kernel, whose function hands the launch to Triton's interpreter.
    keywords = (("shapetune_launch", (replace(unit, source=""), call, tuple(a.name for a in problem.layout.args))),)
    interpreted = Unit("python", kernel.source + _INTERPRETED, (Entry("shapetune_entry", ()),))
    return interpreted, Call(call.steps, scratch, keywords)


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
