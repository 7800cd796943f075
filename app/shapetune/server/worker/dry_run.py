"""A set's CUDA and Triton candidates, compiled as a worker would and never run."""

import random
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from shapetune.devices.cuda.limits import why_unlaunchable
from shapetune.server.sandbox.children import ForkServer
from shapetune.server.worker.binary_cache import BinaryCache
from shapetune.server.worker.compile_pool import CompilePool
from shapetune.server.worker.compiler import Compiler
from shapetune.server.worker.programs import launchable
from shapetune.spec.candidates import MAX_LISTED, Candidate, count
from shapetune.spec.errors import SpecError
from shapetune.spec.kernel_set import KernelSet
from shapetune.spec.model import TunableSpec
from shapetune.spec.problem import Problem
from shapetune.spec.problem.resolve import resolve
from shapetune.spec.problem.shapes import plausible_shapes
from shapetune.spec.properties import Properties
from shapetune.spec.recipe import Resources
from shapetune.spec.space import valid_candidates
from shapetune.tuning.outcome import Rejection

MAX_COMPILED = 1000


@dataclass(frozen=True)
class Launch:
    entry: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    dynamic_shared_bytes: int
    resources: Resources | None


@dataclass(frozen=True)
class Report:
    name: str
    dtypes: dict[str, str]
    status: Literal["compiled", "cannot_launch", "compile_error"]
    detail: str | None = None
    optimization_factor: int | None = None
    launches: tuple[Launch, ...] = ()


class DryRun:
    """The candidates to compile, and their reports.

    `given` has arrays, dimensions, dtype variables and scalars by name. What it leaves open rules no candidate
    out: a dimension takes a size that the set allows, and a dtype variable the first float type that the candidate
    does. Past `MAX_COMPILED` candidates, `chosen` is a sample."""

    def __init__(self, kernel_set: KernelSet, device: Properties, given: Mapping[str, Any]) -> None:
        spec = kernel_set.spec
        tunables = [tunable for tunable in spec.tunables if tunable.language in ("cuda", "triton")]
        if not tunables:
            raise SpecError("", f"{kernel_set.name} has no cuda tunable, and none in triton")
        settled = set(given)
        for array in (array for array in spec.arrays if array.name in given):
            settled |= {size.text for size in array.shape or ()} | ({array.dtype} if given[array.name][1] else set())
        self._open = {name for name in kernel_set.dimensions if name not in settled}
        self._problems = plausible_shapes(kernel_set, device, given, self._open, set(spec.dtype_variables) - settled)
        for scalar in spec.scalars:
            self._open |= {scalar.name} if self._open & getattr(scalar.value, "names", set()) else set()
        self.dims = self._problems[0].dims
        self.total = sum(map(count, tunables))

        valid, are_whole = zip(*map(self._valid, tunables), strict=True)
        self.is_sample = sum(map(len, valid)) > MAX_COMPILED or not all(are_whole)
        kept: set[Candidate] = set()
        for left, pairs in zip(range(len(valid), 0, -1), sorted(valid, key=len), strict=True):
            share = min(len(pairs), (MAX_COMPILED - len(kept)) // left)  # what small tunables leave, large ones get
            kept.update(candidate for candidate, _ in random.Random(0).sample(pairs, share))
        self.chosen = [pair for pairs in valid for pair in pairs if pair[0] in kept]

    def reports(self) -> Iterator[Report]:
        """In order, as they are compiled."""
        first = self._problems[0]
        with ExitStack() as stack:
            cache = BinaryCache(Path(stack.enter_context(tempfile.TemporaryDirectory())), "", 2**31)
            fork_server = stack.enter_context(closing(ForkServer(Compiler, "cuda")))
            timeout = first.kernel_set.spec.compile_timeout
            pool = CompilePool(fork_server, None, cache, first.device.compute_capability, timeout)
            stack.enter_context(closing(pool))
            for candidate, problem in self.chosen:
                try:
                    pool.submit([resolve(candidate, problem)[0]])
                except SpecError:
                    continue  # its report says so
            yield from (_report(candidate, problem, pool) for candidate, problem in self.chosen)

    def _valid(self, tunable: TunableSpec) -> tuple[list[tuple[Candidate, Problem]], bool]:
        """Its candidates, each with the first shape that it is valid at, and whether that is all of them."""
        conditions = [condition for condition in tunable.requires if not condition.names & self._open]
        most = MAX_LISTED if count(tunable) <= MAX_LISTED else MAX_COMPILED
        found: dict[Candidate, Problem] = {}
        is_whole = True
        for problem in self._problems:
            candidates, is_all = valid_candidates(tunable, problem.scope, conditions, most)
            found = dict.fromkeys(candidates, problem) | found
            is_whole &= is_all
        places = {(name, str(v)): place for name, values in tunable.params.items() for place, v in enumerate(values)}
        in_order = sorted(found, key=lambda each: [places[name, str(each.params[name])] for name in tunable.params])
        return [(candidate, found[candidate]) for candidate in in_order], is_whole


def _report(candidate: Candidate, problem: Problem, pool: CompilePool) -> Report:
    dtypes = {name: problem.dtype(name) for name in problem.kernel_set.spec.dtype_variables}
    report = Report(candidate.name, dtypes, "compiled")
    try:
        unit, call = resolve(candidate, problem)
        binary, call = launchable(unit, pool.get(unit, threading.Event()), call, problem.layout)
    except SpecError as error:
        return replace(report, status="cannot_launch", detail=str(error))
    except Rejection as rejection:
        return replace(report, status="compile_error", detail=rejection.detail)
    parts = zip(unit.entries, call.steps, binary.resources or [None] * len(call.steps), strict=True)
    launches = tuple(Launch(entry.name, step.grid, step.block, step.shared, used) for entry, step, used in parts)
    report = replace(report, optimization_factor=call.optimization_factor, launches=launches)
    if unmet := candidate.unmet(problem.scope):
        return replace(report, detail=f"for other shapes: it requires {unmet.text}")
    reason = why_unlaunchable(binary, call, problem.device)
    return replace(report, status="cannot_launch", detail=reason) if reason else report
