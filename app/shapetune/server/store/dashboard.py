"""What only the dashboard asks of the store."""

from collections.abc import Collection
from typing import Any, NamedTuple

import sqlalchemy as sa

from shapetune.protocol import messages
from shapetune.server.store import jobs, toolchains, winners
from shapetune.server.store.listings import ASKED_BY, Page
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
from shapetune.server.store.records import RankingEntry
from shapetune.tuning.outcome import Outcome, Status

_MOST_NAMES = 1000
_JOBS = sa.select(JobRow, SetVersionRow.name, ASKED_BY).join(SetVersionRow)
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
    winner: RankingEntry
    job: str
    found_on: str
    publisher: str | None
    updated_at: float


class StartedSweep(NamedTuple):
    id: str
    created_at: float


class StatusCount(NamedTuple):
    """How many of a job's candidates have a status, in one of the parts `timed`, `failed` and `untimed`."""

    part: str
    status: str
    candidates: int


class ListedOutcome(NamedTuple):
    """A candidate's outcome, its `position` in its job, and how many `candidates` it stands for."""

    outcome: Outcome
    position: int
    candidates: int = 1


class EvaluationRun(NamedTuple):
    """Some consecutive evaluations of a search: the number of the last, the best time, and how many failed."""

    number: int
    seconds: float | None
    failures: int


def front_of_the_queue(connection: sa.Connection, limit: int) -> list[jobs.JobRecord]:
    """The jobs that run, and then those that are next."""
    order = (JobRow.status != "running", JobRow.priority, JobRow.created_at)
    front = sa.select(JobRow.id).where(IS_ACTIVE).order_by(*order).limit(limit).correlate(None)
    return [
        jobs.JobRecord(**row._asdict())
        for row in connection.execute(_JOBS.where(JobRow.id.in_(front)).order_by(*order))
    ]


def latest_ended(connection: sa.Connection, limit: int) -> list[messages.JobSummary]:
    """By when they were asked for, which has an index."""
    ended = _JOBS.where(JobRow.ended_at.is_not(None)).order_by(JobRow.created_at.desc()).limit(limit)
    return [messages.JobSummary(**row._asdict(), job=row.id, set=row.name) for row in connection.execute(ended)]


def latest_sweeps(connection: sa.Connection, page: Page) -> list[StartedSweep]:
    """The unfinished ones first."""
    # The queue is short beside the history, so the search starts from the queue.
    waiting = sa.select(SweepJobRow.sweep).where(SweepJobRow.job.in_(sa.select(JobRow.id).where(IS_ACTIVE)))
    has_work = SweepRow.id.in_(waiting) & ~SweepRow.cancelled
    latest = sa.select(SweepRow.id, SweepRow.created_at).order_by(has_work.desc(), SweepRow.created_at.desc())
    return [StartedSweep(*row) for row in connection.execute(page.of(latest))]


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
    who = sa.func.coalesce(*(WinnerRow.publication[name].as_string() for name in ("who", "origin"))).label("who")
    columns = (WinnerRow.key, WinnerRow.job, WinnerRow.device, who, WinnerRow.updated_at)
    query = sa.select(*columns, *winners.FIRST_ENTRY)
    rows = connection.execute(query.where(toolchains.served_on(connection, version, device), WinnerRow.key.in_(keys)))
    return {
        row.key: Won(row.key, winners.first_entry(row), row.job, row.device, row.who, row.updated_at) for row in rows
    }


def tally(connection: sa.Connection, job: str) -> list[StatusCount]:
    parts = sa.select(_PART.label("part"), MeasurementRow.status).where(MeasurementRow.job == job).subquery()
    return [StatusCount._make(row) for row in connection.execute(sa.select(parts, sa.func.count()).group_by(*parts.c))]


def candidates(connection: sa.Connection, job: str, part: str, winner: str | None, page: Page) -> list[ListedOutcome]:
    """The winner first, and then by time."""
    order: list[Any] = [MeasurementRow.seconds, MeasurementRow.position]
    order = [MeasurementRow.candidate != winner, *order] if winner else order
    rows = sa.select(MeasurementRow).where(MeasurementRow.job == job, _PART.in_([part])).order_by(*order)
    return [ListedOutcome(_outcome(row), row.position) for row in connection.execute(page.of(rows))]


def reasons_untimed(connection: sa.Connection, job: str, page: Page) -> list[ListedOutcome]:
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
    return [ListedOutcome(_outcome(row), row.position, row.candidates) for row in connection.execute(page.of(rows))]


def evaluations(connection: sa.Connection, job: str, stride: int) -> list[EvaluationRun]:
    """A search's evaluations, in runs of `stride`."""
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
    runs = sa.select(*columns).group_by(tried.c.run).order_by(tried.c.run)
    return [EvaluationRun._make(row) for row in connection.execute(runs)]


def _outcome(row: Row) -> Outcome:
    return Outcome(row.candidate, Status(row.status), row.seconds, row.spread, row.samples, row.checked, row.detail)
