"""The records of a lock file, and the replies that a service lists them in.

A record's name is its kind, and then the set, version, hardware id and key that it is for. The disk cache uses the
same names.
"""

from typing import Any, Literal, Self

from pydantic import BaseModel, Field, model_validator

from shapetune.protocol import messages
from shapetune.spec.kernel_set import KernelSet
from shapetune.spec.properties import Properties
from shapetune.tuning.decision_tree import DecisionTree, Split

Record = dict[str, Any]
RecordKind = Literal["set", "winners", "functions", "checks", "rule"]


class LockedSet(BaseModel, defer_build=True):
    version: str
    document: dict[str, Any]
    device: str | None
    properties: Properties


class LockedRanking(BaseModel, defer_build=True):
    ranking: list[messages.Winner]


class RuleCandidate(BaseModel, defer_build=True):
    name: str
    builds: list[messages.Build] = Field(description="None for a Python candidate.")


class RuleTree(BaseModel, defer_build=True):
    """The leaves of `tree` have places in `candidates`."""

    words: dict[str, str] = Field(description="The dtypes and layouts that it is for.")
    candidates: list[RuleCandidate]
    tree: DecisionTree

    @model_validator(mode="after")
    def _has_each_candidate(self) -> Self:
        places = {place for node in self.tree.nodes if isinstance(node, list) for place in node}
        if not places <= set(range(len(self.candidates))):
            raise ValueError("a leaf names a candidate that is not there")
        return self


class LockedRule(BaseModel, defer_build=True):
    """How a few of a set's candidates rank at shapes that were never tuned."""

    shapes: int = Field(description="How many tuned shapes it was learned from.")
    trees: list[RuleTree]

    def stranger(self, kernel_set: KernelSet) -> str | None:
        """A name in it that is not the set's, as after an edit of the file."""
        numbers = {*kernel_set.dimensions, *(arg.name for arg in kernel_set.spec.scalars)}
        for part in self.trees:
            splits = [node for node in part.tree.nodes if isinstance(node, Split)]
            strangers = [name for split in splits for name in (*split.names, *split.per) if name not in numbers]
            for name in strangers + [each.name for each in part.candidates if each.name not in kernel_set.candidates]:
                return name
        return None


FORMS: dict[str, type[BaseModel]] = {
    "set": LockedSet,
    "winners": LockedRanking,
    "functions": messages.Published,
    "checks": messages.Checks,
    "rule": LockedRule,
}


def record_name(kind: RecordKind, set: str, version: str, hardware: str, key: str | None = None) -> str:
    """For a `set` record, `version` may also be `current` or `previous`."""
    return f"{kind} {set} {version} {hardware}" + ("" if key is None else f" {key}")


def kind_of(name: str) -> str:
    return name.partition(" ")[0]


def digests_in(record: Record) -> set[str]:
    """Of the binaries that a valid record names."""
    builds = [entry["build"] for entry in record.get("ranking", ()) if entry.get("build")]
    builds += [build for tree in record.get("trees", ()) for each in tree["candidates"] for build in each["builds"]]
    builds += [build["reference"] for build in builds if build.get("reference")]
    return {build["digest"] for build in builds}


class LockPart(BaseModel, frozen=True, defer_build=True):
    """One version of a set on one model of hardware, for which the store has results."""

    set: str
    kind: messages.SetKind
    version: str = Field(description="As the service names it.")
    program_version: str = Field(description="As programs name it, which differs for functions.")
    device: str
    hardware: str


class LockPage(BaseModel, frozen=True, defer_build=True):
    """Some of a part's records."""

    records: dict[str, Record]
    next: str | None = Field(description="The `after` of the next page, or null if this is the last.")
