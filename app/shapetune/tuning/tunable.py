"""Tunables, and the groups that say when each is worth trying.

tiled = TuneGroup("tiled", priority=lambda key: 2 if key["M"] >= 64 else -1)
wide = Tunable("wide", wide_kernel).group(tiled, 1)
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Generic, Self, TypeVar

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
