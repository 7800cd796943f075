"""What only the dashboard asks of the store."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from shapetune.protocol import messages
from shapetune.server.store import toolchains, winners
from shapetune.server.store.listings import Page
from shapetune.server.store.models import (
    IS_ACTIVE,
    DeviceRow,
    JobRow,
    MeasurementRow,
    Row,
    SetRow,
    SetVersionRow,
    SweepJobRow,
    SweepRow,
    WinnerRow,
)
from shapetune.tuning.outcome import Status

_MOST_NAMES = 1000
_FAILURES = [status for status in Status if status.failed]
_PASSED_OVER = [Status.UNMEASURED, Status.SKIPPED]
_PART = sa.case(
    (MeasurementRow.seconds.is_not(None), "timed"), (MeasurementRow.status.in_(_FAILURES), "failed"), else_="untimed"
)


class Served(NamedTuple):
    """How many keys of a version have a winner on a device, whichever toolchain found it, and when the last changed."""

    keys: int = 0
    changed_at: float | None = None


class Won(NamedTuple):
    """The entry that a key serves first. It has a `job` if a worker found it, and else a `publisher`."""

    key: str
    winner: messages.Winner
    job: str
    found_on: str
    publisher: str | None
    updated_at: float


def front_of_the_queue(connection: sa.Connection, limit: int) -> Sequence[Row]:
    """The jobs that run, and then those that are next."""
    order = (JobRow.status != "running", JobRow.priority, JobRow.created_at)
    front = sa.select(JobRow.id).where(IS_ACTIVE).order_by(*order).limit(limit).correlate(None)
    return connection.execute(
        sa.select(JobRow, SetVersionRow.name).join(SetVersionRow).where(JobRow.id.in_(front)).order_by(*order)
    ).all()


def latest_ended(connection: sa.Connection, limit: int) -> Sequence[Row]:
    """By when they were asked for, which has an index."""
    ended = sa.select(JobRow.id.label("job"), SetVersionRow.name.label("set"), JobRow).join(SetVersionRow)
    return connection.execute(
        ended.where(JobRow.ended_at.is_not(None)).order_by(JobRow.created_at.desc()).limit(limit)
    ).all()


def latest_sweeps(connection: sa.Connection, page: Page) -> Sequence[Row]:
    """Their ids and when they were started, the unfinished ones first."""
    # The queue is short beside the history, so the search starts from the queue.
    waiting = sa.select(SweepJobRow.sweep).where(SweepJobRow.job.in_(sa.select(JobRow.id).where(IS_ACTIVE)))
    has_work = SweepRow.id.in_(waiting) & ~SweepRow.cancelled
    latest = sa.select(SweepRow.id, SweepRow.created_at).order_by(has_work.desc(), SweepRow.created_at.desc())
    return connection.execute(page.of(latest)).all()


def registered_names(connection: sa.Connection) -> list[str]:
    """Those of the sets that workers can tune."""
    return list(connection.scalars(sa.select(SetRow.name).order_by(SetRow.name).limit(_MOST_NAMES)))


def has_hardware(connection: sa.Connection, hardware: str) -> bool:
    return connection.scalar(sa.select(DeviceRow.id).filter_by(hardware=hardware)) is not None


def served(connection: sa.Connection, version: str, device: str) -> Served:
    totals = sa.select(sa.func.count(), sa.func.max(WinnerRow.updated_at))
    return Served(*connection.execute(totals.where(toolchains.served_on(connection, version, device))).one())


def latest_keys(connection: sa.Connection, version: str, device: str, limit: int | None) -> list[str]:
    """Without a limit they come in any order, which an index alone can give."""
    keys = sa.select(WinnerRow.key).where(toolchains.served_on(connection, version, device))
    return list(connection.scalars(keys.order_by(WinnerRow.updated_at.desc()).limit(limit) if limit else keys).all())


def keys_by_text(connection: sa.Connection, version: str, device: str, page: Page) -> list[str]:
    keys = sa.select(WinnerRow.key).where(toolchains.served_on(connection, version, device))
    return list(connection.scalars(page.of(keys.order_by(WinnerRow.key))))


def winners_at(connection: sa.Connection, version: str, device: str, keys: Collection[str]) -> dict[str, Won]:
    # A whole ranking is slow to decode, and is needed only to find a pin in it.
    whole = sa.case((WinnerRow.pinned.is_not(None), WinnerRow.ranking)).label("ranking")
    who = sa.func.coalesce(*(WinnerRow.publication[name].as_string() for name in ("who", "origin"))).label("who")
    columns = (WinnerRow.key, WinnerRow.job, WinnerRow.device, who, WinnerRow.updated_at)
    query = sa.select(*columns, WinnerRow.pinned, WinnerRow.ranking[0].label("first"), whole)
    rows = connection.execute(query.where(toolchains.served_on(connection, version, device), WinnerRow.key.in_(keys)))
    won = {}
    for row in rows:
        first = messages.Winner(**winners.as_served(row.ranking or [row.first], row.pinned)[0])
        won[row.key] = Won(row.key, first, row.job, row.device, row.who, row.updated_at)
    return won


def tally(connection: sa.Connection, job: str) -> Sequence[Row]:
    """How many candidates have each status, in each of the parts: `timed`, `failed` and `untimed`."""
    parts = sa.select(_PART.label("part"), MeasurementRow.status).where(MeasurementRow.job == job).subquery()
    return connection.execute(sa.select(parts, sa.func.count().label("candidates")).group_by(*parts.c)).all()


def candidates(connection: sa.Connection, job: str, part: str, winner: str | None, page: Page) -> Sequence[Row]:
    """The winner first, and then by time."""
    order: list[Any] = [MeasurementRow.seconds, MeasurementRow.position]
    order = [MeasurementRow.candidate != winner, *order] if winner else order
    rows = sa.select(MeasurementRow).where(MeasurementRow.job == job, _PART.in_([part])).order_by(*order)
    return connection.execute(page.of(rows)).all()


def reasons_untimed(connection: sa.Connection, job: str, page: Page) -> Sequence[Row]:
    """Why candidates were not timed: the first to have each status and detail, and how many `candidates` did."""
    alike = (
        sa.select(sa.func.min(MeasurementRow.position).label("position"), sa.func.count().label("candidates"))
        .where(MeasurementRow.job == job, _PART.in_(["untimed"]))
        .group_by(MeasurementRow.status, MeasurementRow.detail)
        .subquery()
    )
    rows = sa.select(MeasurementRow, alike.c.candidates).join(alike, alike.c.position == MeasurementRow.position)
    rows = rows.where(MeasurementRow.job == job).order_by(
        MeasurementRow.status.in_(_PASSED_OVER), MeasurementRow.position
    )
    return connection.execute(page.of(rows)).all()


def evaluations(connection: sa.Connection, job: str, stride: int) -> Sequence[Row]:
    """A search's evaluations in runs of `stride`: each run's last number, its best time, and its failures."""
    tried = (
        sa.select((MeasurementRow.position // stride).label("run"), MeasurementRow.position, MeasurementRow.seconds)
        .add_columns(sa.case((MeasurementRow.status.in_(_FAILURES), 1), else_=0).label("failed"))
        .where(MeasurementRow.job == job, MeasurementRow.status.not_in(_PASSED_OVER))
        .subquery()
    )
    columns = (
        (sa.func.max(tried.c.position) + 1).label("number"),
        sa.func.min(tried.c.seconds).label("seconds"),
        sa.func.sum(tried.c.failed).label("failures"),
    )
    return connection.execute(sa.select(*columns).group_by(tried.c.run).order_by(tried.c.run)).all()
