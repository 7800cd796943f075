"""Tunables, their groups, and the plan that follows: which candidates a key races, in which rounds.

tiled = TuneGroup("tiled", priority=lambda key: 2 if key["M"] >= 64 else -1)
wide = Tunable("wide", wide_kernel).group(tiled, 1)
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Generic, NamedTuple, Self, TypeVar

Priority = int | Callable[[Any], int]
PRIORITIES = range(-128, 128)

F = TypeVar("F")


@dataclass(frozen=True, eq=False)
class TuneGroup:
    """Candidates that are tried together. A cutoff group has a round per member priority, an ordered one
    has a single round."""

    name: str
    priority: Priority = 0
    ordered: bool = False


@dataclass(frozen=True)
class Tunable(Generic[F]):
    """One way to compute a set's operation. A `baseline` is outside the plan and always measured."""

    name: str
    function: F
    baseline: bool = False
    memberships: tuple[tuple[TuneGroup, Priority], ...] = ()
    identity: Any = None

    @classmethod
    def identified(cls, identity: object, function: F) -> Self:
        """Named `str(identity)`. `Tuner.fastest_identity` gives the identity itself back."""
        return cls(str(identity), function, identity=identity)

    def group(self, group: TuneGroup, priority: Priority = 0) -> Self:
        """A copy that is also a member of `group`."""
        return replace(self, memberships=(*self.memberships, (group, priority)))


def priority_for(priority: Priority, key: object, owner: str) -> int:
    value = priority(key) if callable(priority) else priority
    if value not in PRIORITIES:
        raise ValueError(f"the priority of {owner} must be an integer from -128 to 127, not {value!r}")
    return int(value)


@dataclass(frozen=True)
class RacePlan:
    baselines: tuple[str, ...]
    rounds: tuple[tuple[str, ...], ...]

    @property
    def first_round(self) -> tuple[str, ...]:
        return self.rounds[0] if self.rounds else ()

    @cached_property
    def names(self) -> tuple[str, ...]:
        return self.baselines + tuple(name for names in self.rounds for name in names)


class _Place(NamedTuple):
    """Sorts earliest first, so the priorities are negated. The first two fields name a round."""

    group: int
    level: int
    member: int
    declared: int


def make_plan(tunables: Sequence[Tunable[Any]], key: object) -> RacePlan:
    members: dict[TuneGroup, list[tuple[int, int]]] = defaultdict(list)
    for index, tunable in enumerate(tunables):
        for group, priority in () if tunable.baseline else tunable.memberships:
            value = priority_for(priority, key, f"{tunable.name} in group {group.name}")
            if value >= 0:
                members[group].append((value, index))

    places: list[_Place] = []
    for group, entries in members.items():
        rank = priority_for(group.priority, key, f"group {group.name}")
        best = max(entries)[0]
        if rank >= 0:
            places += [_Place(-rank, -(best if group.ordered else p), -p, index) for p, index in entries]

    by_round: dict[tuple[int, int], list[str]] = defaultdict(list)
    placed: set[int] = set()
    for place in sorted(places):
        if place.declared not in placed:
            placed.add(place.declared)
            by_round[place.group, place.level].append(tunables[place.declared].name)

    rounds = list(by_round.values()) or [[]]
    rounds[0] += [t.name for t in tunables if not t.memberships and not t.baseline]
    return RacePlan(
        baselines=tuple(t.name for t in tunables if t.baseline), rounds=tuple(tuple(names) for names in rounds if names)
    )
