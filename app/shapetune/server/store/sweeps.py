"""Sweeps. One is only a list of jobs at a low priority, so it outlasts whatever they outlast."""

import time
import uuid
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import sqlalchemy as sa

from shapetune.protocol import messages
from shapetune.server.store import budgets, jobs, owners
from shapetune.server.store.database import insert
from shapetune.server.store.jobs import Priority
from shapetune.server.store.models import IS_ACTIVE, JobRow, SetVersionRow, SweepJobRow, SweepRow

T = TypeVar("T")
_CHUNK = 500
_TICK = 1e-6


def create(connection: sa.Connection, version: str, device: str, rows: Sequence[dict[str, Any]], skipped: int) -> str:
    """`rows` are new jobs, in order. Where one's slot has a job under way, the sweep joins that instead."""
    sweep, now = uuid.uuid4().hex, time.time()
    connection.execute(
        sa.insert(SweepRow).values(id=sweep, version=version, device=device, skipped=skipped, created_at=now)
    )
    rows = [{**row, "created_at": now + position * _TICK} for position, row in enumerate(rows)]
    chosen: dict[str, str] = {}
    # In the order of their slots, so that two sweeps cannot each wait for the other's rows.
    for chunk in _chunks(sorted(rows, key=lambda row: row["slot"])):
        while chunk := [row for row in chunk if row["slot"] not in chosen]:
            made = insert(connection, JobRow).on_conflict_do_nothing().returning(JobRow.slot, JobRow.id)
            chosen |= dict(connection.execute(made, chunk).all())
            taken = [row["slot"] for row in chunk if row["slot"] not in chosen]
            chosen |= dict(
                connection.execute(sa.select(JobRow.slot, JobRow.id).where(IS_ACTIVE, JobRow.slot.in_(taken))).all()
            )
    members = [{"sweep": sweep, "position": place, "job": chosen[row["slot"]]} for place, row in enumerate(rows)]
    if members:
        connection.execute(sa.insert(SweepJobRow), members)
        join(connection, sweep)
    return sweep


def join(connection: sa.Connection, sweep: str) -> None:
    """Its jobs become an embedded service's own."""
    owners.claim(connection, JobRow.id.in_(sa.select(SweepJobRow.job).where(SweepJobRow.sweep == sweep)))


def cap_notice(connection: sa.Connection, sweep: str) -> str | None:
    """If its budget names more seconds than the cap."""
    first = (
        sa.select(JobRow.budget, JobRow.max_seconds)
        .join(SweepJobRow)
        .where(SweepJobRow.sweep == sweep, SweepJobRow.position == 0)
    )
    row = connection.execute(first).first()
    return budgets.cap_notice(budgets.load(row.budget), row.max_seconds, None) if row and row.budget else None


def read(connection: sa.Connection, sweep: str) -> messages.Sweep | None:
    row = connection.execute(
        sa.select(SweepRow, SetVersionRow.name, SetVersionRow.functions).join(SetVersionRow).where(SweepRow.id == sweep)
    ).first()
    if row is None:
        return None
    by_status = (
        sa.select(JobRow.status, sa.func.count())
        .join(SweepJobRow)
        .where(SweepJobRow.sweep == sweep)
        .group_by(JobRow.status)
    )
    counts: dict[Any, int] = dict(connection.execute(by_status).all())
    status = "cancelled" if row.cancelled else "running" if counts.keys() & set(messages.ACTIVE) else "done"
    fields = {"sweep": sweep, "status": status, "set": row.name, "total": sum(counts.values()), "counts": counts}
    detail = "the next client to call each key tunes it again" if row.functions else None
    return messages.Sweep(**row._asdict(), **fields, detail=detail)


def shapes(connection: sa.Connection, sweep: str, limit: int, offset: int) -> list[messages.Swept]:
    return [
        messages.Swept(**vars(job) | {"detail": jobs.with_cap_notice(job, job.detail)}, job=job.id, shape=job.problem)
        for job in jobs.of_sweep(connection, sweep, limit, offset)
    ]


def cancel(connection: sa.Connection, sweep: str) -> None:
    """Jobs that a request or another sweep has joined go on."""
    members = sa.select(SweepJobRow.job).where(SweepJobRow.sweep == sweep)
    unfinished = sa.exists().where(IS_ACTIVE, JobRow.id.in_(members))
    connection.execute(sa.update(SweepRow).where(SweepRow.id == sweep, unfinished).values(cancelled=True))
    wanted = sa.exists().where(SweepJobRow.job == JobRow.id, SweepJobRow.sweep == SweepRow.id, ~SweepRow.cancelled)
    connection.execute(
        sa.update(JobRow)
        .where(IS_ACTIVE, JobRow.id.in_(members), JobRow.priority == Priority.SWEEP, ~wanted)
        .values(status="cancelled", detail="its sweep was cancelled", ended_at=time.time(), progress=None)
    )


def _chunks(items: list[T]) -> Iterator[list[T]]:
    return (items[start : start + _CHUNK] for start in range(0, len(items), _CHUNK))
