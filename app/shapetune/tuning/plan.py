"""The plan: which candidates a key races, in which rounds."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from shapetune.tuning.tunable import Tunable, TuneGroup, priority_for


@dataclass(frozen=True)
class RacePlan:
    baselines: tuple[str, ...]
    rounds: tuple[tuple[str, ...], ...]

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
