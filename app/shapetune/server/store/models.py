"""The tables. Each change needs a migration in `migrations/versions/`. Times are seconds since 1970."""

from typing import Any, ClassVar

import sqlalchemy
from sqlalchemy import JSON, BigInteger, Double, ForeignKey, Index, Text, false, text
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

Row = sqlalchemy.Row[*tuple[Any, ...]]
IS_ACTIVE = text("status IN ('queued', 'running')")
_WHERE_ACTIVE: dict[str, Any] = {"sqlite_where": IS_ACTIVE, "postgresql_where": IS_ACTIVE}


class Base(DeclarativeBase):
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        str: Text,
        int: BigInteger,
        float: Double,
        dict[str, Any]: JSON(none_as_null=True),
        list[Any]: JSON,
    }


class SetVersionRow(Base):
    __tablename__ = "set_versions"

    version: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(index=True)
    document: Mapped[dict[str, Any]]
    builtin: Mapped[bool]
    functions: Mapped[bool] = mapped_column(server_default=false())  # clients tune it, and its code stays with them
    created_at: Mapped[float]


class SetRow(Base):
    __tablename__ = "sets"

    name: Mapped[str] = mapped_column(primary_key=True)
    version: Mapped[str] = mapped_column(ForeignKey("set_versions.version"))


class DeviceRow(Base):
    """One with no `properties` is hardware that only clients' results name."""

    __tablename__ = "devices"

    id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str]
    hardware: Mapped[str]
    toolchain: Mapped[dict[str, Any]]
    properties: Mapped[dict[str, Any]]
    last_started_at: Mapped[float]
    served_at: Mapped[float] = mapped_column(server_default="0")  # the last heartbeat, embedded workers' aside
    uploads_served_at: Mapped[float] = mapped_column(server_default="0")  # the last of one that runs uploaded code


class WorkerRow(Base):
    __tablename__ = "workers"

    id: Mapped[str] = mapped_column(primary_key=True)
    device: Mapped[str] = mapped_column(ForeignKey("devices.id"))
    confined: Mapped[bool]
    refusal: Mapped[str | None]
    seen_at: Mapped[float]
    owner: Mapped[str | None]  # the embedded service that it works for: see owners.py
    memory_bytes: Mapped[int | None]


class JobRow(Base):
    __tablename__ = "jobs"
    __table_args__ = (
        Index("one_active_job", "slot", unique=True, **_WHERE_ACTIVE),
        Index("jobs_in_line", "device", "status", "priority", "yielded_at", "created_at", **_WHERE_ACTIVE),
        Index("jobs_of_a_token", "token", "priority", **_WHERE_ACTIVE),
        Index("recent_jobs", "created_at"),
    )

    id: Mapped[str] = mapped_column(primary_key=True)
    slot: Mapped[str] = mapped_column(index=True)  # equal for requests that one tune answers
    version: Mapped[str] = mapped_column(ForeignKey("set_versions.version"))
    device: Mapped[str] = mapped_column(ForeignKey("devices.id"))
    key: Mapped[str]
    problem: Mapped[dict[str, Any]]
    cold: Mapped[bool]
    force: Mapped[bool]
    status: Mapped[str]
    attempts: Mapped[int] = mapped_column(default=0)
    cached: Mapped[bool] = mapped_column(default=False)
    conclusive: Mapped[bool] = mapped_column(default=False)  # it failed, and would fail again
    detail: Mapped[str | None]
    winner: Mapped[dict[str, Any] | None]
    progress: Mapped[dict[str, Any] | None]
    timings: Mapped[dict[str, Any] | None]
    created_at: Mapped[float]
    ended_at: Mapped[float | None]
    budget: Mapped[dict[str, Any] | None]
    priority: Mapped[int] = mapped_column(server_default="100")
    token: Mapped[str | None]  # the id of the one that asked
    queue_entry: Mapped[str | None]  # its place in the queue: see queue_entries.py
    enqueued_at: Mapped[float | None]
    worker: Mapped[str | None]  # while it runs, the only one that may write to it
    provisional_sought: Mapped[bool] = mapped_column(server_default=false())  # a worker has looked for a `provisional`
    provisional: Mapped[dict[str, Any] | None]
    search: Mapped[dict[str, Any] | None]
    has_data: Mapped[bool] = mapped_column(server_default=false())  # it runs on the arrays of an `Upload`
    owners: Mapped[str] = mapped_column(server_default="")  # the ids of the embedded services that asked for it
    max_seconds: Mapped[float] = mapped_column(server_default="3600")  # the cap on its search, whatever its budget
    yielded_at: Mapped[float] = mapped_column(server_default="0")  # when its last turn ended
    shortlist: Mapped[dict[str, Any] | None]


class UploadRow(Base):
    """The arrays that were sent for a job. It is made before the job, and deleted when that ends."""

    __tablename__ = "uploads"

    job: Mapped[str] = mapped_column(primary_key=True)
    token: Mapped[str]
    size: Mapped[int]
    arrays: Mapped[list[Any]]  # their names, in the order of their bytes
    touched_at: Mapped[float]


class UploadChunkRow(Base):
    __tablename__ = "upload_chunks"

    job: Mapped[str] = mapped_column(ForeignKey("uploads.job"), primary_key=True)
    position: Mapped[int] = mapped_column(primary_key=True)
    content: Mapped[bytes]


class MeasurementRow(Base):
    __tablename__ = "measurements"

    job: Mapped[str] = mapped_column(ForeignKey("jobs.id"), primary_key=True)
    position: Mapped[int] = mapped_column(primary_key=True)
    candidate: Mapped[str]
    status: Mapped[str]
    seconds: Mapped[float | None]
    spread: Mapped[float | None]
    samples: Mapped[list[Any]]
    checked: Mapped[bool]
    detail: Mapped[str | None]


class _ForOneKey:
    version: Mapped[str] = mapped_column(ForeignKey("set_versions.version"), primary_key=True, sort_order=-1)
    device: Mapped[str] = mapped_column(ForeignKey("devices.id"), primary_key=True, sort_order=-1)
    key: Mapped[str] = mapped_column(primary_key=True, sort_order=-1)
    problem: Mapped[dict[str, Any]]


class WinnerRow(_ForOneKey, Base):
    __tablename__ = "winners"
    __table_args__ = (
        Index("recent_winners", "version", "device", "updated_at"),
        Index("published_by", "token", "size"),
    )

    job: Mapped[str]  # empty for a result that a client published
    cold: Mapped[bool]
    ranking: Mapped[list[Any]]
    updated_at: Mapped[float]
    pinned: Mapped[str | None]  # the entry that is served first, wherever it ranks
    search: Mapped[dict[str, Any] | None]
    publication: Mapped[dict[str, Any] | None]  # what else that client sent, and who it was
    token: Mapped[str | None]  # the id of the one that published it
    size: Mapped[int | None]  # the bytes that count against that token
    shortlist: Mapped[dict[str, Any] | None]


class PredictorRow(Base):
    """The model of a version's tunes on a device. It can be fitted again from them, so nothing depends on it."""

    __tablename__ = "predictors"

    version: Mapped[str] = mapped_column(primary_key=True)
    device: Mapped[str] = mapped_column(primary_key=True)
    as_of: Mapped[float]  # when the latest winner that it has seen was stored
    tuned_keys: Mapped[int]  # how many had winners then
    audits: Mapped[list[Any]]  # of the full races since then
    checked: Mapped[list[Any]]  # the candidates that had passed every check at some key
    format: Mapped[int]
    model: Mapped[bytes | None]  # null if those tunes taught nothing


class FaultRow(_ForOneKey, Base):
    """A hang or a crash, kept so that it is not paid for again."""

    __tablename__ = "faults"

    candidate: Mapped[str] = mapped_column(primary_key=True)
    status: Mapped[str]
    detail: Mapped[str]


class BinaryRow(Base):
    """The code of a ranked candidate, for clients to run."""

    __tablename__ = "binaries"

    digest: Mapped[str] = mapped_column(primary_key=True)
    code: Mapped[bytes]


class LeaseRow(Base):
    """A client's right to tune one key of its functions."""

    __tablename__ = "leases"

    id: Mapped[str] = mapped_column(primary_key=True)  # a hash of the address
    holder: Mapped[str]
    until: Mapped[float] = mapped_column(index=True)


class InvalidatedResultRow(Base):
    """A client's result that an operator dropped, so that no cache publishes it again."""

    __tablename__ = "invalidated_results"

    digest: Mapped[str] = mapped_column(primary_key=True)
    version: Mapped[str] = mapped_column(index=True)


class _FirstCall:
    """It names things rather than pointing at them, since a client may have hardware that no worker has."""

    id: Mapped[str] = mapped_column(primary_key=True, sort_order=-1)
    subject: Mapped[str] = mapped_column(index=True)  # a hash of the version and the key, since a key may be long
    name: Mapped[str]
    version: Mapped[str]
    device: Mapped[str]
    key: Mapped[str]
    candidate: Mapped[str]
    signature: Mapped[str]
    token: Mapped[str]  # the id of the one that reported it
    at: Mapped[float] = mapped_column(index=True)


class PassedCheckRow(_FirstCall, Base):
    __tablename__ = "passed_checks"
    __table_args__ = (Index("passed_checks_of_a_token", "token", "at"),)


class RejectionRow(_FirstCall, Base):
    """Its `device` is a hardware id."""

    __tablename__ = "rejections"
    __table_args__ = (Index("rejections_of_a_token", "token", "at"),)

    detail: Mapped[str | None]
    job: Mapped[str | None]


class SweepRow(Base):
    __tablename__ = "sweeps"

    id: Mapped[str] = mapped_column(primary_key=True)
    version: Mapped[str] = mapped_column(ForeignKey("set_versions.version"))
    device: Mapped[str] = mapped_column(ForeignKey("devices.id"))
    skipped: Mapped[int]
    cancelled: Mapped[bool] = mapped_column(default=False)
    created_at: Mapped[float]


class SweepJobRow(Base):
    """A job may be in several sweeps, and wanted by requests too."""

    __tablename__ = "sweep_jobs"

    sweep: Mapped[str] = mapped_column(ForeignKey("sweeps.id"), primary_key=True)
    position: Mapped[int] = mapped_column(primary_key=True)
    job: Mapped[str] = mapped_column(ForeignKey("jobs.id"), index=True)


class MissRow(Base):
    """By the set's name, so that a new version can be swept for what was asked of the old."""

    __tablename__ = "misses"

    name: Mapped[str] = mapped_column(primary_key=True)
    device: Mapped[str] = mapped_column(ForeignKey("devices.id"), primary_key=True)
    key: Mapped[str] = mapped_column(primary_key=True)
    shape: Mapped[dict[str, Any] | None]
    count: Mapped[int]
    last_at: Mapped[float] = mapped_column(index=True)


class TokenRow(Base):
    __tablename__ = "tokens"

    id: Mapped[str] = mapped_column(primary_key=True)
    digest: Mapped[str] = mapped_column(unique=True, index=True)
    name: Mapped[str]
    scope: Mapped[str]
    created_at: Mapped[float]
    revoked_at: Mapped[float | None]
    expires_at: Mapped[float | None]


class ChangeRow(Base):
    """Who changed what is served. It names things rather than pointing at them, so it outlasts them."""

    __tablename__ = "changes"

    id: Mapped[str] = mapped_column(primary_key=True)
    at: Mapped[float] = mapped_column(index=True)
    token: Mapped[str]
    who: Mapped[str]
    action: Mapped[str]
    name: Mapped[str] = mapped_column(index=True)
    version: Mapped[str | None]
    replaced: Mapped[str | None]
    device: Mapped[str | None]
    key: Mapped[str | None]
    detail: Mapped[str | None]


class ImportedTuneRow(Base):
    """Another tuner's measurements. They only guide searches, and their set need not be registered."""

    __tablename__ = "imported_tunes"

    id: Mapped[str] = mapped_column(primary_key=True)  # a hash of its contents
    name: Mapped[str] = mapped_column(index=True)
    about: Mapped[dict[str, Any]]
    results: Mapped[dict[str, Any]]
    created_at: Mapped[float]


class CounterRow(Base):
    """Totals for `/metrics`, which outlast the jobs that they count."""

    __tablename__ = "counters"

    device: Mapped[str] = mapped_column(ForeignKey("devices.id"), primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    label: Mapped[str] = mapped_column(primary_key=True)
    value: Mapped[float]


class RevisionRow(Base):
    """One row, counting the changes that outdate an answer which an API process may have cached."""

    __tablename__ = "revision"

    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    count: Mapped[int]


class UpdateRow(Base):
    """The latest revisions, for running programs to follow."""

    __tablename__ = "updates"

    revision: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    version: Mapped[str]
    key: Mapped[str | None]
