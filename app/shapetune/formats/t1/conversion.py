"""A T1 input as a set with one tunable, whose reference is one of its own candidates."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from shapetune.formats.notes import Notes
from shapetune.formats.t1 import launch, model
from shapetune.formats.t1.arguments import arguments_of, local_bytes
from shapetune.formats.t1.code import KernelCode, code_of
from shapetune.formats.t1.formulas import Formulas
from shapetune.formats.t1.space import defaults_of, first_valid, params_of
from shapetune.spec import flags
from shapetune.spec.candidates import Candidate
from shapetune.spec.errors import SpecError, invalid
from shapetune.spec.expression import Expression
from shapetune.spec.kernel_set import KernelSet

_MOST_THREADS = 1024  # in a block, on every CUDA device


@dataclass(frozen=True)
class Conversion:
    document: dict[str, Any]
    code: KernelCode

    def for_a_file_in(self, folder: Path) -> dict[str, Any]:
        """With paths in place of the code, so that an edit of the kernel reaches the set."""
        tunable = {name: value for name, value in self.document["tunables"][0].items() if name != "source"}
        kernel = Path(os.path.relpath(self.code.path.parent.resolve(), folder.resolve()), self.code.path.name)
        headers = {name: str(kernel.parent / name) for name in self.code.headers}
        tunable |= {"source_file": str(kernel)} | ({"headers": headers} if headers else {})
        return self.document | {"tunables": [tunable]}


def set_name(kernel_name: str) -> str:
    """The same for a kernel's T1 input and its caches, so that they meet without --set."""
    return re.sub(r"\W+", "_", kernel_name.partition("<")[0].strip(), flags=re.ASCII)[:64]


def convert(fields: dict[str, Any], path: Path, name: str | None, kernel_file: Path | None, notes: Notes) -> Conversion:
    try:
        t1 = model.T1Input.model_validate(fields)
    except ValidationError as error:
        raise invalid(error.errors()) from None
    kernel, space = t1.kernel_specification, t1.configuration_space
    code = code_of(kernel, path.parent, kernel_file, notes)
    params = params_of(space, notes)
    formulas = Formulas(params, kernel.problem_size or (), t1.benchmark_config or {})
    conditions = [
        formulas.expression(condition.expression, f"ConfigurationSpace.Conditions[{index}].Expression")
        for index, condition in enumerate(space.conditions or ())
    ]
    tunable = {
        "name": set_name(kernel.kernel_name),
        "language": code.language,
        "entry": kernel.kernel_name,
        "source": code.source,
        "headers": code.headers,
        "flags": _flags(kernel, code, notes),
        "params": params,
        "requires": [condition.text for condition in conditions],
        **_launch(kernel, code, formulas, params, notes),
    }
    document = {
        "name": name or tunable["name"],
        "args": arguments_of(kernel, formulas, params, notes),
        "reference": tunable["name"],
        "tunables": [{field: value for field, value in tunable.items() if value or field == "source"}],
    }
    document["reference"] = _reference(document, defaults_of(space, params, notes), conditions, notes)
    if t1.benchmark_config:
        notes.add("BenchmarkConfig", "not used, but for numbers that an expression names")
    model.note_unused(t1, notes)
    return Conversion(document, code)


def _flags(kernel: model.T1Kernel, code: KernelCode, notes: Notes) -> list[str]:
    kept = []
    for index, option in enumerate(kernel.compiler_options or ()):
        if flags.is_allowed(code.language, option):
            kept.append(option)
        else:
            problem = f"not used; {option!r:.80} is not an optimisation or language option for {code.language}"
            notes.add(f"KernelSpecification.CompilerOptions[{index}]", problem)
    return kept


def _launch(
    kernel: model.T1Kernel, code: KernelCode, formulas: Formulas, params: dict[str, Any], notes: Notes
) -> dict[str, Any]:
    """The launch, and those of Kernel Tuner's own macros that the code uses."""
    fields: dict[str, Any] = {}
    macros = {"kernel_tuner": "1"}
    if code.language == "cuda":
        block = launch.block_of(kernel, formulas, params, notes)
        grid = launch.grid_of(kernel, formulas, block, notes)
        stated = formulas.size(kernel.shared_memory or "0", "KernelSpecification.SharedMemory").text
        shared = [f"({stated})"] * (stated != "0") + local_bytes(kernel, formulas)
        fields = {"grid": grid, "block": block, "shared": " + ".join(shared)}
        macros |= {f"{part}_size_{a}": fields[part][i] for part in ("grid", "block") for i, a in enumerate(launch.AXES)}
    elif kernel.local_size or kernel.global_size:
        notes.add("KernelSpecification.LocalSize", "not used, nor is GlobalSize; a function on the CPU is called once")
    return fields | {"defines": {name: v for name, v in macros.items() if name not in params and code.mentions(name)}}


def _reference(document: dict[str, Any], defaults: dict[str, Any], conditions: list[Expression], notes: Notes) -> str:
    (written,) = document["tunables"]
    try:
        # Until one is chosen, any single candidate will do as the reference.
        (tunable,) = KernelSet.parse(document | {"reference": _only_first(written)}).spec.tunables
    except SpecError as error:
        raise SpecError("the set that it makes is not valid", str(error)) from None
    launchable = [Expression(f"({size.text}) >= 1") for size in [*(tunable.grid or ()), *(tunable.block or ())]]
    if tunable.block:
        launchable.append(Expression(f"{launch.product(written['block'])} <= {_MOST_THREADS}"))
    config = first_valid(tunable.params, defaults, conditions + launchable)
    which = "its default configuration" if config == defaults else "its first valid configuration"
    if overruled := [name for name, value in defaults.items() if config[name] != value]:
        which += f" (the default {', '.join(overruled)} is ruled out)"
    name = Candidate.of(tunable, config).name
    risk = "a mistake that it shares with the others goes unseen"
    notes.add("reference", f"T1 has none, so candidates must agree with {which}, and {risk}: {name}")
    return name


def _only_first(tunable: dict[str, Any]) -> dict[str, Any]:
    return tunable | {"params": {name: values[:1] for name, values in tunable.get("params", {}).items()}}
