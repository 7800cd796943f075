"""Devices and the workers that serve them."""

import time
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import NamedTuple

import sqlalchemy as sa

from shapetune.protocol import messages
from shapetune.server.store import jobs, owners
from shapetune.server.store.clock import NOW
from shapetune.server.store.database import insert
from shapetune.server.store.models import DeviceRow, JobRow, SetVersionRow, WorkerRow
from shapetune.server.store.revisions import outdate_answers
from shapetune.spec.properties import Properties

_CLEARLY = 1.2
HEARTBEAT_SECONDS = 2.0
DEAD_AFTER_SECONDS = 10.0
IS_ALIVE = WorkerRow.seen_at >= NOW - DEAD_AFTER_SECONDS
_ALIVE = sa.select(WorkerRow.device, WorkerRow.confined, WorkerRow.refusal, WorkerRow.owner).where(IS_ALIVE)
_IS_BUILT_IN = JobRow.version.in_(sa.select(SetVersionRow.version).where(SetVersionRow.builtin).correlate(None))
HAS_A_WORKER = (  # of a job: some live worker may take it
    sa.exists()
    .where(WorkerRow.device == JobRow.device, IS_ALIVE)
    .where(
        WorkerRow.owner.is_(None) | JobRow.owners.contains(WorkerRow.owner), WorkerRow.refusal.is_(None) | _IS_BUILT_IN
    )
    .correlate(JobRow)
)
_MEASURED = ("peak_bytes", "peak_ops", "launch_overhead")


class _LiveWorker(NamedTuple):
    device: str
    confined: bool
    refusal: str | None
    owner: str | None


def properties(connection: sa.Connection, device: str) -> Properties | None:
    stored = connection.scalar(sa.select(DeviceRow.properties).where(DeviceRow.id == device))
    return Properties(**stored) if stored else None


def register(
    connection: sa.Connection, device: str, name: str, hardware: str, toolchain: Mapping[str, str], facts: Properties
) -> None:
    """A device keeps the peaks that were first measured, since plans may depend on them, until `raise_peaks`. Its
    memory is left to `share_memory`. The other properties are as the latest worker found them."""
    if stored := properties(connection, device):
        facts = replace(facts, **{name: getattr(stored, name) for name in (*_MEASURED, "memory_bytes")})
    row = {"name": name, "hardware": hardware, "toolchain": toolchain, "properties": asdict(facts)}
    started = row | {"last_started_at": time.time()}
    upsert = insert(connection, DeviceRow).values(id=device, **started)
    connection.execute(upsert.on_conflict_do_update(index_elements=["id"], set_=started))
    if stored and stored != facts:
        _note_a_change(connection, device)


def share_memory(connection: sa.Connection, device: str) -> Properties:
    """Returns the device's properties. Its memory is the least that a live worker has now, since any of them may get
    a job. Embedded workers count only where there are no others."""
    stored = properties(connection, device)
    assert stored
    least = sa.select(WorkerRow.memory_bytes).where(
        WorkerRow.device == device, IS_ALIVE, WorkerRow.memory_bytes.is_not(None)
    )
    memory = connection.scalar(least.order_by(WorkerRow.owner.is_not(None), WorkerRow.memory_bytes).limit(1))
    live = replace(stored, memory_bytes=memory or stored.memory_bytes)
    if live != stored:
        connection.execute(sa.update(DeviceRow).where(DeviceRow.id == device).values(properties=asdict(live)))
        _note_a_change(connection, device)
    return live


def _note_a_change(connection: sa.Connection, device: str) -> None:
    jobs.forget_failures(connection, {"device": device})  # what was too large may fit now
    outdate_answers(connection)


def raise_peaks(connection: sa.Connection, device: str, measured: Properties) -> Properties:
    """Peaks that were measured on a busy host are too low, and would let bounds pass slow candidates."""
    stored = properties(connection, device) or measured
    peaks = {name: getattr(measured, name) for name in ("peak_bytes", "peak_ops")}
    raised = replace(stored, **{name: peak for name, peak in peaks.items() if peak > _CLEARLY * getattr(stored, name)})
    if raised != stored:
        connection.execute(sa.update(DeviceRow).where(DeviceRow.id == device).values(properties=asdict(raised)))
        outdate_answers(connection)
    return raised


def heartbeat(
    connection: sa.Connection, worker: str, device: str, confined: bool, refusal: str | None, memory_bytes: int
) -> None:
    owner, seen = owners.of(connection), {"seen_at": NOW, "memory_bytes": memory_bytes}
    row = {"id": worker, "device": device, "confined": confined, "refusal": refusal, "owner": owner, **seen}
    served = ({} if owner else {"served_at": NOW}) | ({} if refusal else {"uploads_served_at": NOW})
    if served:
        connection.execute(sa.update(DeviceRow).where(DeviceRow.id == device).values(served))
    connection.execute(
        insert(connection, WorkerRow).values(row).on_conflict_do_update(index_elements=["id"], set_=seen)
    )


def mark_dead(connection: sa.Connection, worker: str) -> None:
    """Lets another worker take its job over now, instead of when its heartbeat is missed."""
    connection.execute(sa.update(WorkerRow).where(WorkerRow.id == worker).values(seen_at=0))


def dead_workers(connection: sa.Connection) -> list[str]:
    return list(connection.scalars(sa.select(WorkerRow.id).where(~IS_ALIVE)))


def forget_workers(connection: sa.Connection, workers: list[str]) -> None:
    connection.execute(sa.delete(WorkerRow).where(WorkerRow.id.in_(workers)))


def confines_own_jobs(connection: sa.Connection) -> bool:
    """Does this embedded service have workers, which all confine code?"""
    return {worker.confined for worker in _live_workers(connection) if worker.owner} == {True}


def _live_workers(connection: sa.Connection) -> list[_LiveWorker]:
    """Those that work for this service."""
    workers = map(_LiveWorker._make, connection.execute(_ALIVE))
    return [worker for worker in workers if worker.owner in (None, owners.of(connection))]


def listing(connection: sa.Connection) -> list[messages.Device]:
    """The most recently started first."""
    alive = _live_workers(connection)
    devices = []
    for row in connection.execute(
        sa.select(DeviceRow).where(DeviceRow.last_started_at > 0).order_by(DeviceRow.last_started_at.desc())
    ).all():
        workers = [worker for worker in alive if worker.device == row.id]
        refusals = [worker.refusal for worker in workers]
        devices.append(
            messages.Device(
                **row._asdict(),
                kind=row.properties["kind"],
                workers=len(workers),
                confined=bool(workers) and all(worker.confined for worker in workers),
                refusal=refusals[0] if refusals and all(refusals) else None,
            )
        )
    return devices
