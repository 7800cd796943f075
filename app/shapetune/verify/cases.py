"""Which shapes, scalars and values a set's candidate is checked on before it may be served. This only lists them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from shapetune.spec.candidates import Candidate
from shapetune.spec.dtypes import DTYPES
from shapetune.spec.problem import Problem
from shapetune.spec.problem.coverage import Coverage, is_valid
from shapetune.spec.recipe import Layout
from shapetune.verify.guards import Placement
from shapetune.verify.inputs import (
    MOST_ARRAYS,
    NEAR_ONE,
    Pattern,
    Values,
    finite_patterns,
    large_magnitude,
    takes_patterns,
    takes_skew,
)
from shapetune.verify.trial import REPEAT_SECONDS, REPEATS

_SMALL_BYTES = 2**17
_STEPS = (4096, 2048, 1024, 512, 256, 128, 64)
_CONFIRMING = 100
_LONG_SUM = 4096  # terms, past which the tolerance could hide a lost one
_RACE_RUNS, _RACE_SECONDS = 8, 0.003
_FAST_MATH = re.compile(r"fast[-_]math|finite-math-only|\bOfast\b")


@dataclass(frozen=True)
class Case:
    """What a trial is made from. It counts only if the reference takes it as well as it takes `ordinary`. If the
    reference fails on a `required` case, so does the job."""

    problem: Problem
    values: Values
    ordinary: "Case | None" = None
    required: bool = False

    @property
    def identity(self) -> tuple[Layout, Values]:
        return self.problem.layout, self.values


@dataclass(frozen=True)
class Check:
    """One candidate on one case: once, and then up to `runs` times within `seconds`."""

    case: Case
    placement: Placement = Placement.GUARDED
    runs: int = 1
    seconds: float = 0.0
    may_shrink: bool = False  # what it looks for does not depend on the size

    def in_full(self) -> "Check":
        """With time for all its runs, to confirm a failure on small arrays."""
        return replace(self, seconds=_CONFIRMING * self.seconds)


class Cases:
    def __init__(self, problem: Problem, coverage: Coverage) -> None:
        self._problem, self._coverage = problem, coverage
        outputs = (DTYPES[array.dtype].component.name for array in problem.layout.arrays if array.is_output)
        self._magnitude = large_magnitude(outputs)
        self._scalars = [arg for arg in problem.kernel_set.spec.scalars if arg.is_free]
        self._small: dict[tuple[int, ...], dict[str, int]] = {}
        self.timed = Case(problem, Values(), required=True)

    def large(self, candidate: Candidate | None = None) -> Case:
        return Case(self._coverage.second_scalars(candidate), Values(Pattern.LARGE, self._magnitude), self.timed, True)

    def further(self, candidate: Candidate) -> Iterator[Check]:
        """All but the timed case."""
        yield Check(self.large(candidate))
        plain = self._with_plain_scalars(self._problem, candidate)
        odd = self._shapes(candidate, self._coverage.awkward_shapes(candidate), required=True)
        others = self._shapes(candidate, self._coverage.further_shapes(candidate), required=False)
        others += self._shapes(candidate, self._coverage.other_gaps(candidate), required=False)
        whole = self.timed if plain is self._problem else Case(plain, Values(), self.timed)
        yield from map(Check, [*odd, *others, *([] if whole is self.timed else [whole])])

        arrays = self._problem.layout.arrays
        if any(map(takes_skew, arrays)):
            yield Check(Case(plain, Values(Pattern.SKEWED), whole), runs=_RACE_RUNS, seconds=REPEAT_SECONDS)
        if any(map(takes_patterns, arrays)) and any(array.terms > _LONG_SUM for array in arrays):
            yield Check(Case(plain, Values(Pattern.SPARSE), whole))

        # An odd shape takes the paths for a tail too.
        base = max(odd, key=lambda case: case.problem.layout.nbytes, default=whole)
        yield from (Check(case, may_shrink=True) for case in self._variations(base, candidate))
        if self._problem.device.kind == "cpu" and candidate.kernel.language != "python":
            yield Check(base, Placement.AFTER_A_HOLE, may_shrink=True)
            for case in [whole, *odd[-1:], *others[:1]]:
                yield Check(case, Placement.BEFORE_A_HOLE, may_shrink=True)
        yield Check(base, runs=REPEATS, seconds=REPEAT_SECONDS, may_shrink=True)
        yield Check(self.timed, runs=_RACE_RUNS, seconds=_RACE_SECONDS)

    def shifted(self, candidate: Candidate) -> Iterator[Check]:
        """Whether it needs more alignment than NumPy gives."""
        odd = self._shapes(candidate, self._coverage.awkward_shapes(candidate), required=True)
        for case in [self.timed, *odd]:
            yield Check(case, Placement.SHIFTED)
        yield Check([self.timed, *odd][-1], Placement.SHIFTED_BEFORE_A_HOLE, may_shrink=True)

    def shrunk(self, check: Check, candidate: Candidate) -> Check | None:
        """The same check on small arrays with the same remainders. That shape may have another key, so a failure
        there counts only if the check itself fails too."""
        dims = self._small_dims(check.case.problem) if check.may_shrink else {}

        def shrink(case: Case) -> Case:
            return Case(case.problem.at(dims), case.values, case.ordinary and shrink(case.ordinary))

        small = shrink(check.case) if dims else None
        return replace(check, case=small) if small and is_valid(small.problem, candidate) else None

    def explain(self, check: Check, detail: str) -> str:
        """A rejection's detail, with the case and the line that would leave the case out."""
        case, changed = check.case, self._changes(check.case)
        if check.placement in (Placement.AFTER_A_HOLE, Placement.BEFORE_A_HOLE):
            side = "before the start" if check.placement is Placement.AFTER_A_HOLE else "past the end"
            detail = f"it reaches {side} of an array, or far outside one, where there may be no memory: {detail}"
        elif case.values.pattern is Pattern.SKEWED:
            detail += '; if that cannot happen, give the array a generator: init = { kind = "generator", ... }'
        elif case.values != Values():
            detail += '; if that cannot happen, give the input init = { kind = "range", low = -1, high = 1 }'
        elif changed:
            detail += f'; if it is not for such calls, give it requires = ["{_condition(changed, self._problem)}"]'
        return f"at {self.difference(case)}: {detail}" if changed else detail

    def difference(self, case: Case) -> str:
        return ", ".join(f"{name}={value}" for name, value in self._changes(case).items())

    def _changes(self, case: Case) -> dict[str, Any]:
        """From the timed call. Another gap shows as the strides that it changes."""
        timed, other, layouts = self._problem, case.problem, self._problem.kernel_set.layout_variables
        changed: dict[str, Any] = {}
        for name, value in other.values.items():
            if value != timed.values[name]:
                strides = layouts[name].stride_names.values() if name in layouts else ()
                changed |= {n: other.scope[n] for n in strides if other.scope[n] != timed.scope[n]} or {name: value}
        return changed

    def _shapes(self, candidate: Candidate, shapes: list[Problem], required: bool) -> list[Case]:
        plain = (self._with_plain_scalars(shape, candidate) for shape in shapes)
        return [Case(shape, Values(), None if required else self.timed, required) for shape in plain]

    def _variations(self, base: Case, candidate: Candidate) -> Iterator[Case]:
        problem = base.problem
        inputs = [array.name for array in problem.layout.arrays if takes_patterns(array)][:MOST_ARRAYS]
        kernel = candidate.kernel
        may_be_infinite = not _FAST_MATH.search(" ".join([*kernel.flags, *re.findall("#pragma.*", kernel.source)]))
        if inputs:
            yield from (Case(problem, values, base) for values in finite_patterns(self._magnitude))
        for name in inputs if may_be_infinite else ():
            yield Case(problem, Values(Pattern.MASKED, array=name), base)
        for other in [problem, *self._other_scalars(problem, candidate)]:
            if other is not problem:
                yield Case(other, Values(), base)
            if may_be_infinite and any(other.values[arg.name] == 0 for arg in self._scalars):
                yield from (Case(other, Values(Pattern.UNREAD, array=name), base) for name in inputs)

    def _other_scalars(self, problem: Problem, candidate: Candidate) -> Iterator[Problem]:
        """One at a time."""
        for arg in self._scalars:
            kind = DTYPES[problem.dtype(arg.dtype)].kind
            near_one: list[float] = [NEAR_ONE] if kind == "float" else [2] if kind == "int" else []
            for value in dict.fromkeys([arg.value, 0, 1, *near_one, self._problem.values[arg.name]]):
                other = problem.at({arg.name: (float if kind == "float" else int)(value)})  # type: ignore[arg-type]
                if value != problem.values[arg.name] and self._coverage.accepts(other, candidate):
                    yield other

    def _with_plain_scalars(self, problem: Problem, candidate: Candidate) -> Problem:
        """A request's alpha of 1e-8, or a beta of 0, would hide a whole term."""
        for name, value in self._plain_floats.items():
            other = problem.at({name: value})
            if value != problem.values[name] and self._coverage.accepts(other, candidate):
                problem = other
        return problem

    @cached_property
    def _plain_floats(self) -> dict[str, float]:
        floats = (arg for arg in self._scalars if not DTYPES[self._problem.dtype(arg.dtype)].exact)
        return {arg.name: float(arg.value or NEAR_ONE) for arg in floats}  # type: ignore[arg-type]

    def _small_dims(self, problem: Problem) -> dict[str, int]:
        """Empty if it is small already."""
        sizes = tuple(problem.dims.values())
        if sizes not in self._small:
            small = problem
            for step in _STEPS:
                if small.layout.nbytes > _SMALL_BYTES:
                    other = problem.at({n: min(size, step + size % step) for n, size in problem.dims.items()})
                    small = other if is_valid(other, None) else small
            self._small[sizes] = {} if small.dims == problem.dims else small.dims
        return self._small[sizes]


def _condition(changed: dict[str, Any], timed: Problem) -> str:
    """One that the timed call meets, and the changed one does not."""
    name = next((name for name in changed if name in timed.dims), next(iter(changed)))
    value, usual = changed[name], timed.scope[name]
    if isinstance(value, str):
        return f"{name} != '{usual}'"
    if name not in timed.dims and name in timed.values:
        return f"{name} != {value}"
    if int(value) % (multiple := usual & -usual) and value < 2 * usual + 16:
        return f"{name} % {min(multiple, 64) if int(value) % 64 else multiple} == 0"
    return f"{name} {'<' if value > usual else '>'} {value}"
