"""A set's candidates. They may be billions, so they are found by name, and listed only where they are few."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

from shapetune.spec.errors import SpecError
from shapetune.spec.expression import Expression, Scope
from shapetune.spec.model import Reference, TunableSpec

MAX_CANDIDATES = 10**15
MAX_LISTED = 10_000


@dataclass(frozen=True, eq=False)
class Candidate:
    """A kernel with one value for each of its params. With some left open it is a family, such as
    `gemm[BM=64,*]`, which stands for all its candidates in a plan."""

    name: str
    kernel: TunableSpec | Reference
    params: Mapping[str, Any]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Candidate) and other.kernel is self.kernel and other.name == self.name

    def __hash__(self) -> int:
        return hash(self.name)

    @classmethod
    def of(cls, kernel: TunableSpec | Reference, params: Mapping[str, Any]) -> "Candidate":
        ordered = {name: params[name] for name in kernel.params if name in params}
        labels = [f"{name}={value}" for name, value in ordered.items()]
        labels += ["*"] if len(ordered) < len(kernel.params) else []
        return cls(f"{kernel.name}[{','.join(labels)}]" if labels else kernel.name, kernel, ordered)

    @property
    def is_family(self) -> bool:
        return len(self.params) < len(self.kernel.params)

    def unmet(self, scope: Scope) -> Expression | None:
        """The first of its `requires` that does not hold. Not for a family."""
        if not self.kernel.requires:
            return None
        scope = {**scope, **self.params}
        return next((condition for condition in self.kernel.requires if not condition.value(scope)), None)


def split_name(name: str) -> tuple[str, dict[str, str]]:
    """A candidate's tunable, and its params as text. No value has a comma, a bracket or `=` in it."""
    tunable, _, labels = name.removesuffix("]").partition("[")
    return tunable, dict(label.partition("=")[::2] for label in labels.split(",") if label)


def combinations(kernel: TunableSpec | Reference, names: Collection[str] | None = None) -> Iterator[dict[str, Any]]:
    """Each choice of values for the params among `names`, or for all of them."""
    if kernel.configs and names is None:
        return (config.params for config in kernel.configs)
    chosen = {name: values for name, values in kernel.params.items() if names is None or name in names}
    return (dict(zip(chosen, values, strict=True)) for values in product(*chosen.values()))


def count(kernel: TunableSpec | Reference, names: Collection[str] | None = None) -> int:
    if kernel.configs and names is None:
        return len(kernel.configs)
    return math.prod(len(values) for name, values in kernel.params.items() if names is None or name in names)


class Candidates(Mapping[str, Candidate]):
    """`planned` is what plans are made of: the candidates of as many tunables as can be listed, and the
    others' families, one for each choice of the params that their priorities read."""

    def __init__(self, tunables: Sequence[TunableSpec]) -> None:
        self._tunables = {tunable.name: tunable for tunable in tunables}
        self._count = sum(map(count, tunables))
        if self._count > MAX_CANDIDATES:
            raise SpecError("tunables", f"their params make more than the {MAX_CANDIDATES:.0e} candidates allowed")
        listed = _listed(tunables)
        fixed = {t.name: None if t.name in listed else _read_by_priorities(t) for t in tunables}
        if sum(count(t, fixed[t.name]) for t in tunables if t.name not in listed) > MAX_LISTED:
            raise SpecError("tunables", f"their priorities read more than {MAX_LISTED} combinations of params")
        members = (Candidate.of(t, params) for t in tunables for params in combinations(t, fixed[t.name]))
        self.planned = {candidate.name: candidate for candidate in members}

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[str]:
        return (Candidate.of(t, params).name for t in self._tunables.values() for params in combinations(t))

    def __getitem__(self, name: str) -> Candidate:
        candidate = self.planned.get(name)
        if candidate is None:
            tunable, texts = split_name(name)
            params = {param: self._values[tunable, param, text] for param, text in texts.items()}
            candidate = Candidate.of(self._tunables[tunable], params)
        if candidate.name != name or candidate.is_family or (candidate.kernel.configs and name not in self.planned):
            raise KeyError(name)
        return candidate

    def value(self, tunable: str, param: str, text: str) -> Any:
        """The value that is written as `text`, or None if the param has none such."""
        return self._values.get((tunable, param, text))

    @cached_property
    def _values(self) -> dict[tuple[str, str, str], Any]:
        return {
            (tunable.name, param, str(value)): value
            for tunable in self._tunables.values()
            for param, values in tunable.params.items()
            for value in values
        }


def _listed(tunables: Sequence[TunableSpec]) -> set[str]:
    """The baselines, which are all measured, those with `configs`, and then the smallest."""
    listed, total = set(), 0
    for tunable in sorted(tunables, key=lambda tunable: (not (tunable.baseline or tunable.configs), count(tunable))):
        total += count(tunable)
        if total <= MAX_LISTED:
            listed.add(tunable.name)
        elif tunable.baseline:
            raise SpecError("tunables", f"each baseline is measured, so there may be only {MAX_LISTED} of them")
        elif tunable.configs:
            raise SpecError("tunables", f"a set may list {MAX_LISTED} configs")
    return listed


def _read_by_priorities(tunable: TunableSpec) -> set[str]:
    return {name for priority in tunable.groups.values() for name in priority.names}
