"""One request against a set: its dimensions, dtypes and scalars, and the key and plan that follow."""

import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from shapetune.spec import strides, triton
from shapetune.spec.candidates import Candidate
from shapetune.spec.dtypes import DTYPES
from shapetune.spec.errors import SpecError
from shapetune.spec.expression import Expression, Scope
from shapetune.spec.kernel_set import KernelSet
from shapetune.spec.model import Arg, BoundSpec
from shapetune.spec.problem import eligibility
from shapetune.spec.properties import Properties
from shapetune.spec.recipe import Array, Fill, Layout, Scalar
from shapetune.spec.validation import CACHE_FIELD, INIT_ADVICE, fit_scalar
from shapetune.tuning.bounds import AutotuneBound, round_limit, without_seconds
from shapetune.tuning.key import format_key
from shapetune.tuning.plan import RacePlan

MAX_DIMENSION = 2**48
MAX_KEY_LENGTH = 2000  # PostgreSQL cannot index much more
BUILD_FIELD = "built_for_"
USABLE_MEMORY = 0.85


class RuledOut(SpecError):
    """The set's own `requires` does not hold for the shape."""


@dataclass(frozen=True, eq=False)
class Problem:
    """`values` has every dimension, dtype variable and free scalar, and each layout that is not row-major."""

    kernel_set: KernelSet
    device: Properties
    values: Mapping[str, Any]
    cold: bool

    def at(self, values: Mapping[str, Any]) -> "Problem":
        return replace(self, values={**self.values, **values})

    def dtype(self, name: str) -> str:
        return name if name in DTYPES else str(self.values[name])

    def layout_word(self, array: Arg) -> str:
        return str(self.values.get(array.layout_variable or "") or array.row_major)

    @property
    def dims(self) -> dict[str, int]:
        return {name: self.values[name] for name in self.kernel_set.dimensions}

    @property
    def is_empty(self) -> bool:
        return 0 in self.dims.values()

    @cached_property
    def scope(self) -> Scope:
        scope = {**vars(self.device), **self.values}
        for variable, arg in self.kernel_set.layout_variables.items():
            word = self.layout_word(arg)
            found = strides.strides_of(word, self.shape_of(arg, scope))
            scope[variable] = strides.without_gap_sizes(word)
            scope |= {name: found[axis] for axis, name in arg.stride_names.items()}
        for arg in self.kernel_set.spec.scalars:
            if isinstance(arg.value, Expression):
                field = f"{arg.value.field} ({arg.name} = {arg.value.text})"
                scope[arg.name] = fit_scalar(field, arg.value.number(scope), DTYPES[self.dtype(arg.dtype)])
        return scope

    @cached_property
    def key_fields(self) -> dict[str, Any]:
        fields = {name: field.value(self.scope) for name, field in self.kernel_set.key_fields.items()}
        whole = {name: int(v) for name, v in fields.items() if not isinstance(v, str) and v == int(v)}
        warm_gpu = self.device.kind == "cuda" and not self.cold
        if BUILD_FIELD in self.values:
            defines = (value for tunable in self.kernel_set.spec.tunables for value in tunable.defines.values())
            used = sorted({name for value in defines for name in value.names} & self.scope.keys())
            hinted = triton.hinted_names(self.kernel_set.spec) if self.device.kind == "cuda" else set()
            fields |= {f"{BUILD_FIELD}{n}": triton.stand_in(self.scope[n]) for n in sorted(hinted & self.scope.keys())}
            fields |= {f"{BUILD_FIELD}{name}": self.scope[name] for name in used}
        return fields | whole | ({CACHE_FIELD: "warm"} if warm_gpu else {})

    @cached_property
    def key(self) -> str:
        fields, optional = self.key_fields, self.kernel_set.optional_fields
        return format_key({n: v for n, v in fields.items() if n not in optional or v != self._default(n)})

    def _default(self, variable: str) -> Any:
        if array := self.kernel_set.layout_variables.get(variable):
            return array.row_major
        return self.kernel_set.spec.defaults[variable].value(self.values)

    @cached_property
    def layout(self) -> Layout:
        """Raises `SpecError` if the set does not take this shape."""
        for condition in self.kernel_set.spec.requires:
            if not condition.value(self.scope):
                needs = f"{self.kernel_set.name} requires {condition.text}"
                raise RuledOut("inputs", f"{needs}, and here {condition.bindings(self.scope)}")
        return Layout(tuple(map(self._argument, self.kernel_set.spec.args)), tuple(self.dims.items()))

    def is_served_by(self, name: str) -> bool:
        return not self.kernel_set.candidates[name].unmet(self.scope)

    def with_own_build(self) -> "Problem":
        """Under a key of its own for each value that the set's `defines` can take, and so for each binary."""
        return self.at({BUILD_FIELD: True})

    @cached_property
    def exclusions(self) -> dict[str, str]:
        """The candidates and families that cannot serve this shape on this device, and why."""
        return eligibility.exclusions(self.kernel_set, self.device.kind, self.scope)

    @cached_property
    def standing(self) -> Hashable:
        """Equal only for shapes that the same candidates serve."""
        spec = self.kernel_set.spec
        variables = frozenset([*self.values, *spec.stride_names, *(arg.name for arg in spec.scalars)])
        return eligibility.standing(self.kernel_set, self.device.kind, self.scope, variables)

    @cached_property
    def plan(self) -> RacePlan:
        planned = self.kernel_set.candidates.planned
        return self._plan_of(candidate for name, candidate in planned.items() if name not in self.exclusions)

    @property
    def skipped(self) -> dict[str, str]:
        """The candidates and families that are not in the plan, and why."""
        entrants, planned = set(self.plan.names), self.kernel_set.candidates.planned
        return {name: self.exclusions.get(name, "negative priority") for name in planned if name not in entrants}

    @property
    def group_priorities(self) -> dict[str, int]:
        """Of the groups that the plan draws on."""
        planned, key = self.kernel_set.candidates.planned, vars(self.device) | self.key_fields
        tunables = {planned[name].kernel.name for name in self.plan.names}
        used = {
            group for tunable in self.kernel_set.spec.tunables if tunable.name in tunables for group in tunable.groups
        }
        return {
            name: group.priority.integer(key) for name, group in self.kernel_set.spec.groups.items() if name in used
        }

    def would_race(self, name: str) -> bool:
        """Does the candidate serve this shape, in some round of the plan?"""
        return self.is_served_by(name) and bool(self._plan_of([self.kernel_set.candidates[name]]).names)

    @cached_property
    def reference(self) -> Candidate:
        for candidate in self.kernel_set.references:
            if candidate.kernel.language == "cuda" and self.device.kind != "cuda":
                raise SpecError("device", "the set's reference is a cuda kernel, which the CPU cannot run")
            if not candidate.unmet(self.scope):
                return candidate
        raise SpecError("inputs", "the reference's requires do not hold for this shape")

    @cached_property
    def bounds(self) -> list[AutotuneBound]:
        return [bound for _, bound in self._bounds_that_hold]

    @property
    def time_limit(self) -> float | None:
        # On a GPU, what a kernel wrote last is still in L2 when its timing ends, and goes to memory later.
        written = sum(array.nbytes for array in self.layout.arrays if array.is_output)
        is_deferred = self.device.kind == "cuda" and self.device.peak_bytes
        untimed = min(written, self.device.cache_bytes) / self.device.peak_bytes if is_deferred else 0
        bounds = [
            without_seconds(bound, untimed) if "peak_bytes" in stated.throughput.names else bound
            for stated, bound in self._bounds_that_hold
        ]
        return round_limit(bounds, self.device.launch_overhead)

    @cached_property
    def _bounds_that_hold(self) -> list[tuple[BoundSpec, AutotuneBound]]:
        # Data that stays in the cache outruns the memory's peak, so that peak says nothing about it.
        from_memory = self.cold or self.layout.nbytes > self.device.cache_bytes
        # `peak_ops` is for float32. A GPU's tensor cores do many times as much with narrower inputs.
        inputs = [DTYPES[array.dtype] for array in self.layout.arrays if array.is_input]
        sizes = [dtype.size for dtype in inputs if not dtype.exact] or [dtype.size for dtype in inputs]
        is_narrow = self.device.kind == "cuda" and max(sizes, default=4) < 4
        found = []
        for stated in self.kernel_set.spec.bounds:
            if from_memory or "peak_bytes" not in stated.throughput.names:
                numbers = (e.number(self.scope) for e in (stated.throughput, stated.threshold, stated.ops_count))
                bound, is_unknown = AutotuneBound(*numbers), is_narrow and stated.throughput.text == "peak_ops"
                found.append((stated, replace(bound, throughput=math.nan) if is_unknown else bound))
        return found

    @property
    def memory_budget(self) -> int:
        return int(self.device.memory_bytes * USABLE_MEMORY)

    def ensure_a_candidate(self, device: str) -> None:
        """`device` is its name in the message."""
        if not self.plan.names:
            reasons = list(dict.fromkeys(self.exclusions.values()))[:3] or ["every priority is negative"]
            raise SpecError("inputs", f"no candidate serves this shape on {device}: {'; '.join(reasons)}")

    def ensure_tunable(self) -> None:
        """Raise `SpecError` for whatever is known, before anything runs, to make a tune fail."""
        if self.layout.tune_bytes > self.memory_budget:
            raise SpecError(
                "inputs",
                f"too large for the device: the arrays take {_gib(self.layout.nbytes)}, checking them takes "
                f"{_gib(self.layout.tune_bytes)}, and a tune may use {_gib(self.memory_budget)} of its memory",
            )
        if len(self.key) > MAX_KEY_LENGTH:
            raise SpecError("inputs", f"the key has {len(self.key)} characters, and may have {MAX_KEY_LENGTH}")
        _ = self.reference, self.bounds

    def _plan_of(self, entrants: Iterable[Candidate]) -> RacePlan:
        return eligibility.plan(self.kernel_set, entrants, vars(self.device) | self.key_fields)

    def _argument(self, arg: Arg) -> Array | Scalar:
        dtype = self.dtype(arg.dtype)
        if arg.shape is None:
            return Scalar(arg.name, dtype, self.scope[arg.name])
        tolerance = dict(arg.tolerance or ())
        tolerance["terms"] = tolerance.get("terms") or self._terms(arg)
        shape, word = self.shape_of(arg, self.scope), self.values.get(arg.layout_variable or "")
        compare = (arg.compare.source, arg.compare.entry) if arg.compare else None
        fill, constant = self._fill(arg), arg.memory == "constant"
        steps = strides.strides_of(word, shape) if word else None
        return Array(arg.name, shape, dtype, arg.role, fill, constant, **tolerance, compare=compare, strides=steps)

    def shape_of(self, array: Arg, scope: Scope) -> tuple[int, ...]:
        return tuple(size.integer(scope, 0 if self.is_empty else 1, MAX_DIMENSION) for size in array.shape or ())

    def _fill(self, arg: Arg) -> Fill:
        dtype = DTYPES[self.dtype(arg.dtype)]
        if self.is_empty:
            return Fill()
        if arg.init is None:
            if dtype.kind == "int" and arg.role != "out":
                raise SpecError("inputs", f"{arg.name} would be an array of {dtype.name}: {INIT_ADVICE}")
            return Fill()
        low, high = (limit.number(self.scope) if limit else 0 for limit in (arg.init.low, arg.init.high))
        if arg.init.high:
            last = high - 1 if dtype.exact and arg.init.kind != "offsets" else high
            if not dtype.lowest <= low <= last <= dtype.highest:
                raise SpecError(arg.init.high.field, f"{low} to {high} is not a range of {dtype.name} values")
        return Fill(arg.init.kind, low, high, arg.init.source or "", arg.init.entry or "")

    def _terms(self, output: Arg) -> int:
        """The product of the dimensions that an input has and this output has lost."""
        if output.role == "in":
            return 1
        kept, *inputs = (
            {name for size in arg.shape or () for name in size.names} & self.dims.keys()
            for arg in [output, *self.kernel_set.spec.arrays]
        )
        return max(math.prod(self.values[name] for name in names - kept) for names in inputs)


def _gib(nbytes: int) -> str:
    return f"{nbytes / 2**30:.3g} GiB" if nbytes < 2**200 else "over 2**200 bytes"
