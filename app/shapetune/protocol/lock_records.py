"""The records of a lock file, and the replies that a service lists them in.

A record's name is its kind, and then the set, version, hardware id and key that it is for. The disk cache uses the
same names.
"""

from typing import Any, Literal

from pydantic import BaseModel, Field

from shapetune.protocol import messages
from shapetune.spec.properties import Properties

Record = dict[str, Any]
RecordKind = Literal["set", "winners", "functions", "checks"]


class LockedSet(BaseModel, defer_build=True):
    version: str
    document: dict[str, Any]
    device: str | None
    properties: Properties


class LockedRanking(BaseModel, defer_build=True):
    ranking: list[messages.Winner]


FORMS: dict[str, type[BaseModel]] = {
    "set": LockedSet,
    "winners": LockedRanking,
    "functions": messages.Published,
    "checks": messages.Checks,
}


def record_name(kind: RecordKind, set: str, version: str, hardware: str, key: str | None = None) -> str:
    """For a `set` record, `version` may also be `current` or `previous`."""
    return f"{kind} {set} {version} {hardware}" + ("" if key is None else f" {key}")


def kind_of(name: str) -> str:
    return name.partition(" ")[0]


def digests_in(record: Record) -> set[str]:
    """Of the binaries that a valid record names."""
    builds = [entry["build"] for entry in record.get("ranking", ()) if entry.get("build")]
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
