"""The tables. Each change needs a migration in `migrations/versions/`. Times are seconds since 1970."""

from typing import Any, ClassVar

from sqlalchemy import JSON, BigInteger, Double, ForeignKey, Index, Text, text
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

IS_ACTIVE = text("status IN ('queued', 'running')")


class Base(DeclarativeBase):
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        str: Text,
        int: BigInteger,
        float: Double,
        dict[str, Any]: JSON(none_as_null=True),
        list[Any]: JSON,
    }


class SetVersion(Base):
    __tablename__ = "set_versions"

    version: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(index=True)
    document: Mapped[dict[str, Any]]
    builtin: Mapped[bool]
    created_at: Mapped[float]


class Set(Base):
    __tablename__ = "sets"

    name: Mapped[str] = mapped_column(primary_key=True)
    version: Mapped[str] = mapped_column(ForeignKey("set_versions.version"))


class Device(Base):
    __tablename__ = "devices"

    id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str]
    hardware: Mapped[str]
    toolchain: Mapped[dict[str, Any]]
    properties: Mapped[dict[str, Any]]
    last_started_at: Mapped[float]


class Worker(Base):
    __tablename__ = "workers"

    id: Mapped[str] = mapped_column(primary_key=True)
    device: Mapped[str] = mapped_column(ForeignKey("devices.id"))
    confined: Mapped[bool]
    refusal: Mapped[str | None]
    seen_at: Mapped[float]


class Job(Base):
    __tablename__ = "jobs"
    __table_args__ = (Index("one_active_job", "slot", unique=True, sqlite_where=IS_ACTIVE, postgresql_where=IS_ACTIVE),)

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


class Measurement(Base):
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


class Winner(_ForOneKey, Base):
    __tablename__ = "winners"
    __table_args__ = (Index("recent_winners", "version", "device", "updated_at"),)

    job: Mapped[str]
    cold: Mapped[bool]
    ranking: Mapped[list[Any]]
    updated_at: Mapped[float]


class Fault(_ForOneKey, Base):
    """A hang or a crash, kept so that it is not paid for again."""

    __tablename__ = "faults"

    candidate: Mapped[str] = mapped_column(primary_key=True)
    status: Mapped[str]
    detail: Mapped[str]


class Binary(Base):
    """The code of a ranked candidate, for clients to run."""

    __tablename__ = "binaries"

    digest: Mapped[str] = mapped_column(primary_key=True)
    code: Mapped[bytes]


class SharedResult(Base):
    """A tune in some client's process: first its lease, then its result. No worker's answer comes from here."""

    __tablename__ = "shared_results"

    id: Mapped[str] = mapped_column(primary_key=True)  # a hash of the next four, since a key may be long
    name: Mapped[str]
    version: Mapped[str]
    device: Mapped[str]
    key: Mapped[str]
    holder: Mapped[str | None]
    leased_until: Mapped[float] = mapped_column(default=0)
    result: Mapped[dict[str, Any] | None]
    published_at: Mapped[float | None]


class Revision(Base):
    """One row, counting the changes that outdate an answer which an API process may have cached."""

    __tablename__ = "revision"

    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    count: Mapped[int]
