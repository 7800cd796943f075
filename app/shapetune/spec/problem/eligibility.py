"""Which of a set's candidates one shape admits, and the plan that follows, without listing a large space."""

from collections.abc import Hashable, Iterable, Iterator
from functools import partial

from shapetune.spec.candidates import Candidate, combinations, count
from shapetune.spec.errors import SpecError
from shapetune.spec.expression import Expression, Scope
from shapetune.spec.kernel_set import KernelSet
from shapetune.spec.model import TunableSpec
from shapetune.spec.properties import LANGUAGES, Kind
from shapetune.tuning.plan import PRIORITIES, RacePlan, Tunable, TuneGroup, make_plan

_MOST_EVALUATIONS = 20_000  # for one question about one shape


def exclusions(kernel_set: KernelSet, kind: Kind, scope: Scope) -> dict[str, str]:
    """The candidates and families that cannot serve, and why."""
    reasons = {}
    allowance = _Allowance()
    for name, candidate in kernel_set.candidates.planned.items():
        if candidate.kernel.language not in LANGUAGES[kind]:
            reasons[name] = f"{candidate.kernel.language} does not run on a {kind} device"
        elif condition := _hopeless(candidate, scope, allowance) if candidate.is_family else candidate.unmet(scope):
            reasons[name] = f"requires {condition.text}"
    return reasons


def standing(kernel_set: KernelSet, kind: Kind, scope: Scope, variables: frozenset[str]) -> Hashable:
    """Equal only for shapes that the same candidates serve. `variables` are the names that shapes differ in."""
    allowance = _Allowance()
    return tuple(
        bytes(_verdicts(Candidate.of(tunable, {}), condition, scope))
        if allowance.take(count(tunable, condition.names))
        else tuple(scope[name] for name in sorted(condition.names & variables))
        for tunable in kernel_set.spec.tunables
        if tunable.language in LANGUAGES[kind]
        for condition in tunable.requires
        if condition.names & variables
    )


def plan(kernel_set: KernelSet, entrants: Iterable[Candidate], key: Scope) -> RacePlan:
    groups = {
        name: TuneGroup(name, partial(_priority, group.priority, {}), group.ordered)
        for name, group in kernel_set.spec.groups.items()
    }
    tunables = []
    for candidate in entrants:
        if isinstance(candidate.kernel, TunableSpec):
            tunable = Tunable(candidate.name, candidate, candidate.kernel.baseline)
            for group, priority in candidate.kernel.groups.items():
                tunable = tunable.group(groups[group], partial(_priority, priority, candidate.params))
            tunables.append(tunable)
    return make_plan(tunables, key)


class _Allowance:
    def __init__(self) -> None:
        self._left = _MOST_EVALUATIONS

    def take(self, evaluations: int) -> bool:
        enough = evaluations <= self._left
        self._left -= evaluations if enough else 0
        return enough


def _hopeless(family: Candidate, scope: Scope, allowance: _Allowance) -> Expression | None:
    """A condition that none of the family meets, if one is quick to find."""
    for condition in family.kernel.requires:
        affordable = allowance.take(count(family.kernel, condition.names - family.params.keys()))
        if affordable and not any(_verdicts(family, condition, scope)):
            return condition
    return None


def _verdicts(family: Candidate, condition: Expression, scope: Scope) -> Iterator[bool]:
    """For each choice of the open params that it reads. An earlier condition may guard one that fails here."""
    scope = {**scope, **family.params}
    for params in combinations(family.kernel, condition.names - family.params.keys()):
        try:
            yield bool(condition.value(scope | params))
        except SpecError:
            yield False


def _priority(expression: Expression, params: Scope, key: Scope) -> int:
    return expression.integer({**key, **params}, PRIORITIES[0], PRIORITIES[-1])
