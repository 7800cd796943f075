"""The stored format of results and jobs: what the JSON columns of `winners` and `jobs` hold.

These forms are the store's own, and stores and exports of every release must load in them. The HTTP models with the
same fields are made from them at the edge, so a new field of a reply is not stored until it is added here.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, FailFast, TypeAdapter

from shapetune.tuning.exploration import Stop
from shapetune.tuning.outcome import Status

T = TypeVar("T")
_List = Annotated[list[T], FailFast()]  # an imported file may hold a million mistakes


@dataclass(frozen=True)
class BuildRecord:
    """The compiled code of a candidate. `digest` names its row in `binaries`."""

    digest: str
    symbols: _List[str]
    unit: str
    alignment: int
    reference: "BuildRecord | None" = None

    @property
    def digests(self) -> list[str]:
        return [self.digest, *(self.reference.digests if self.reference else ())]


@dataclass(frozen=True)
class RankingEntry:
    """A checked candidate in a key's ranking. The first that serves a shape is that shape's winner."""

    name: str
    tunable: str
    params: dict[str, Any]
    time_us: float
    spread: float | None = None
    roofline: float | None = None
    speedup: float | None = None
    optimization_factor: int | None = None
    requires: _List[str] = field(default_factory=list)
    serves_key: bool = True
    pinned: bool = False  # set on reading: a ranking is stored without its pin, which has a column of its own
    build: BuildRecord | None = None


@dataclass(frozen=True)
class SearchRecord:
    """How far a search got."""

    evaluated: int
    candidates: int
    exact: bool
    seconds: float
    earlier_tunes: int
    stopped: Stop | None = None


@dataclass(frozen=True)
class ShortlistRecord:
    """How few candidates a tune timed, and what such shortlists had lost in full races."""

    timed: int
    candidates: int
    loss: float
    full_races: int


@dataclass(frozen=True)
class OutcomeSummary:
    """What became of one candidate, with the number of its samples in place of their times."""

    name: str
    status: Status
    time_us: float | None = None
    samples: int = 0
    spread: float | None = None
    checked: bool = False
    detail: str | None = None


@dataclass(frozen=True)
class PublicationRecord:
    """What a client sent beside its ranking, and who it was."""

    origin: str
    checked: Literal["reference", "agreement", "partial", "none"]
    candidates: _List[OutcomeSummary] = field(default_factory=list)
    token: str | None = None  # like `who`, None in a result from before 0.3.0
    who: str | None = None
    key: str | None = None  # the client's own, where the row has a shortened one
    retune: bool = False
    unfinished: bool = False
    digests: _List[str] = field(default_factory=list)


@dataclass(frozen=True)
class ProvisionalRecord:
    """What won at another key, version or toolchain, and is offered while a job runs."""

    name: str
    tunable: str
    params: dict[str, Any]
    from_key: str
    from_device: str | None = None
    from_version: str | None = None
    checked: bool = False
    build: BuildRecord | None = None
    predicted: bool = False


@dataclass(frozen=True)
class ProgressRecord:
    """How far a running job has got."""

    entered: int
    planned: int
    best: OutcomeSummary | None = None


@dataclass(frozen=True)
class TimingsRecord:
    """Where a job's seconds went, and how many kernels it compiled."""

    total: float
    compiling: float
    running: float
    compiled: int


_RANKING = TypeAdapter(_List[RankingEntry])
_ADAPTERS: dict[type, TypeAdapter[Any]] = {
    form: TypeAdapter(form)
    for form in (RankingEntry, SearchRecord, ShortlistRecord, PublicationRecord, ProvisionalRecord, OutcomeSummary)
}


def from_message(form: type[T], message: BaseModel) -> T:
    """The fields of an HTTP model that the stored form has."""
    return load(form, message.model_dump())


def load(form: type[T], stored: object) -> T:
    """From a column's decoded JSON."""
    record: T = _ADAPTERS[form].validate_python(stored)
    return record


def load_ranking(stored: object) -> list[RankingEntry]:
    return _RANKING.validate_python(stored)


def parse_ranking(text: str) -> list[RankingEntry]:
    """From the column's text, which is quicker than decoding it first."""
    return _RANKING.validate_json(text)


def dump_ranking(ranking: Sequence[RankingEntry]) -> list[dict[str, Any]]:
    return [_ADAPTERS[RankingEntry].dump_python(entry, exclude={"pinned"}, exclude_defaults=True) for entry in ranking]


def dump_for_job(
    record: RankingEntry | ProvisionalRecord | ProgressRecord | TimingsRecord | ShortlistRecord,
) -> dict[str, Any]:
    """A job's columns have every field, even those at their defaults."""
    return asdict(record)


def dump_search(search: SearchRecord) -> dict[str, Any]:
    return asdict(search) | {"share": search.evaluated / max(search.candidates, search.evaluated, 1)}


def dump_publication(publication: PublicationRecord) -> dict[str, Any]:
    stored: dict[str, Any] = _ADAPTERS[PublicationRecord].dump_python(publication, mode="json", exclude_defaults=True)
    return stored
