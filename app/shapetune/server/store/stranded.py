"""Jobs that no live worker may take. They move to another toolchain of their hardware, or else they fail."""

from contextlib import suppress

import sqlalchemy as sa

from shapetune.server.store import budgets, counters, jobs, measurements
from shapetune.server.store.clock import NOW
from shapetune.server.store.devices import HAS_A_WORKER
from shapetune.server.store.jobs import JobRecord
from shapetune.server.store.models import IS_ACTIVE, DeviceRow, JobRow, SweepJobRow, SweepRow
from shapetune.server.store.winners import Address
from shapetune.spec.errors import SpecError
from shapetune.spec.problem import Problem

_AT_ONCE = 200  # a short transaction


def of_other_toolchains(
    connection: sa.Connection, device: str, hardware: str, seconds: float, which: sa.ColumnElement[bool]
) -> list[JobRecord]:
    """Those of the hardware's other devices that have had no worker for `seconds`, the most urgent first."""
    others = sa.select(DeviceRow.id).where(DeviceRow.hardware == hardware, DeviceRow.id != device)
    if not (gone := connection.scalars(others.where(DeviceRow.served_at < NOW - seconds)).all()):
        return []
    return _stranded(connection, JobRow.device.in_(gone), which)


def move(connection: sa.Connection, row: JobRecord, device: str, problem: Problem) -> bool:
    """`problem` is the job's, on that device. What the other toolchain measured is dropped."""
    key, slot = row.key, row.id
    with suppress(SpecError):  # the job will fail with it
        key = problem.key
        if not row.has_data:
            slot = jobs.slot_of(Address(row.version, device, key), problem, budgets.load(row.budget))
    if connection.scalar(sa.select(JobRow.id).where(IS_ACTIVE, JobRow.slot == slot)):
        slot = row.id  # it was asked for here meanwhile, and whichever runs second is answered from the store
    anew = dict.fromkeys(("queue_entry", "enqueued_at", "worker", "progress", "provisional", "search", "detail"))
    unmoved = sa.update(JobRow).where(IS_ACTIVE, JobRow.id == row.id, JobRow.device == row.device, ~HAS_A_WORKER)
    if not connection.execute(unmoved.values(device=device, key=key, slot=slot, status="queued", **anew)).rowcount:
        return False
    measurements.clear(connection, row.id)
    its_sweeps = sa.select(SweepJobRow.sweep).where(SweepJobRow.job == row.id)
    connection.execute(
        sa.update(SweepRow).where(SweepRow.id.in_(its_sweeps), SweepRow.device != device).values(device=device)
    )
    return True


def refuse(connection: sa.Connection, device: str, seconds: float, which: sa.ColumnElement[bool], reason: str) -> int:
    """Fail these, if for `seconds` the device has had no worker that runs uploaded code."""
    gone = sa.select(DeviceRow.id).where(DeviceRow.id == device, DeviceRow.uploads_served_at < NOW - seconds)
    rows = _stranded(connection, JobRow.device.in_(gone), which)
    return sum(_fail(connection, row, "refused", reason) for row in rows)


def expire(connection: sa.Connection, seconds: float, only_owned: bool) -> int:
    """Fail those that have waited for `seconds` with no worker. With `only_owned`, only embedded services' jobs."""
    if not (gone := connection.scalars(sa.select(DeviceRow.id).where(DeviceRow.served_at < NOW - seconds)).all()):
        return 0
    which = JobRow.owners != "" if only_owned else sa.true()
    rows = _stranded(connection, JobRow.device.in_(gone), JobRow.created_at < NOW - seconds, which)
    span = f"{seconds / 3600:g} h" if seconds >= 3600 else f"{seconds:g} s"
    return sum(
        _fail(connection, row, "no_worker", f"no worker has served {row.device} for {span}; start one, and ask again")
        for row in rows
    )


def _stranded(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> list[JobRecord]:
    return jobs.active(connection, ~HAS_A_WORKER, *conditions, limit=_AT_ONCE)


def _fail(connection: sa.Connection, row: JobRecord, kind: str, detail: str) -> bool:
    if has_ended := jobs.end(connection, row.id, "failed", detail=detail):
        counters.count_job(connection, row.device, kind)
    return has_ended
