"""Why a job or a sweep waits, for people."""

import sqlalchemy as sa

from shapetune.server.store import jobs
from shapetune.server.store.devices import HAS_A_WORKER
from shapetune.server.store.listings import ASKED_BY
from shapetune.server.store.models import IS_ACTIVE, JobRow, SetVersionRow, SweepJobRow

_MOST_COUNTED = 1000


def of_job(connection: sa.Connection, row: jobs.JobRecord) -> str | None:
    """For one that has not ended."""
    if not connection.scalar(sa.select(JobRow.id).where(JobRow.id == row.id, HAS_A_WORKER)):
        return _no_worker(row.device)
    if row.status != "queued":
        return None
    if row.detail:  # its worker has said why
        return row.detail
    if not (running := _running(connection, row.device)):
        return None
    is_ahead = sa.tuple_(*jobs.QUEUE_ORDER) < sa.tuple_(*(sa.literal(getattr(row, c.key)) for c in jobs.QUEUE_ORDER))
    ahead = sa.select(JobRow.id).where(IS_ACTIVE, JobRow.device == row.device, JobRow.status == "queued", is_ahead)
    count = connection.scalars(sa.select(sa.func.count()).select_from(ahead.limit(_MOST_COUNTED).subquery())).one()
    return running + f" and {'at least ' * (count == _MOST_COUNTED)}{count:,} more" * bool(count)


def of_sweep(connection: sa.Connection, sweep: str) -> str | None:
    """None while one of its jobs runs."""
    members = sa.select(JobRow.id, JobRow.device, HAS_A_WORKER.label("has_a_worker")).join(SweepJobRow)
    members = members.where(SweepJobRow.sweep == sweep, IS_ACTIVE).limit(1)
    running = connection.execute(members.where(JobRow.status == "running")).first()
    if (member := running or connection.execute(members).first()) is None:
        return None
    if not member.has_a_worker:
        return _no_worker(member.device)
    is_another = ~sa.exists().where(SweepJobRow.job == JobRow.id, SweepJobRow.sweep == sweep)
    return None if running else _running(connection, member.device, is_another)


def lacks_a_worker(connection: sa.Connection, sweep: str) -> bool:
    """Is there an unfinished job of the sweep that no live worker may take?"""
    members = sa.select(JobRow.id).join(SweepJobRow).where(SweepJobRow.sweep == sweep, IS_ACTIVE)
    return connection.scalar(members.where(~HAS_A_WORKER).limit(1)) is not None


def _no_worker(device: str) -> str:
    return f"no worker is serving {device}; the job waits for one"


def _running(connection: sa.Connection, device: str, *which: sa.ColumnElement[bool]) -> str | None:
    query = sa.select(JobRow.id, JobRow.key, SetVersionRow.name, ASKED_BY).join(SetVersionRow)
    query = query.where(IS_ACTIVE, JobRow.device == device, JobRow.status == "running", *which)
    if (row := connection.execute(query.order_by(JobRow.created_at).limit(1)).first()) is None:
        return None
    asker = f", asked by {row.asked_by}" if row.asked_by else ""
    return f"waiting behind job {row.id} ({row.name} at {row.key[:200]}{asker})"
