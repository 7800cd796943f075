"""Devices and the workers that serve them."""

import time
from collections.abc import Mapping
from dataclasses import asdict, replace

import sqlalchemy as sa

from shapetune import messages
from shapetune.spec.properties import Properties
from shapetune.store.clock import NOW
from shapetune.store.database import insert
from shapetune.store.models import Device, Worker
from shapetune.store.revisions import outdate_answers

_CLEARLY = 1.2
HEARTBEAT_SECONDS = 2.0
DEAD_AFTER_SECONDS = 10.0
IS_ALIVE = Worker.seen_at >= NOW - DEAD_AFTER_SECONDS
_A_LIVE_WORKER = sa.select(Worker.id).where(Worker.device == sa.bindparam("device"), IS_ALIVE).limit(1)


def properties(connection: sa.Connection, device: str) -> Properties | None:
    stored = connection.scalar(sa.select(Device.properties).where(Device.id == device))
    return Properties(**stored) if stored else None


def register(
    connection: sa.Connection, device: str, name: str, hardware: str, toolchain: Mapping[str, str], facts: Properties
) -> None:
    """A device keeps the properties that it was first given, since keys and plans may depend on them. Only
    `raise_peaks` changes them."""
    started = {"last_started_at": time.time()}
    row = {"id": device, "name": name, "hardware": hardware, "toolchain": toolchain, "properties": asdict(facts)}
    connection.execute(sa.update(Device).filter_by(id=device, last_started_at=0).values(row))  # a client named it first
    upsert = insert(connection, Device).values(**row, **started)
    connection.execute(upsert.on_conflict_do_update(index_elements=["id"], set_=started))


def raise_peaks(connection: sa.Connection, device: str, measured: Properties) -> Properties:
    """Peaks that were measured on a busy host are too low, and would let bounds pass slow candidates."""
    stored = properties(connection, device) or measured
    peaks = {name: getattr(measured, name) for name in ("peak_bytes", "peak_ops")}
    raised = replace(stored, **{name: peak for name, peak in peaks.items() if peak > _CLEARLY * getattr(stored, name)})
    if raised != stored:
        connection.execute(sa.update(Device).where(Device.id == device).values(properties=asdict(raised)))
        outdate_answers(connection)
    return raised


def heartbeat(connection: sa.Connection, worker: str, device: str, confined: bool, refusal: str | None) -> None:
    seen = {"seen_at": NOW}
    upsert = insert(connection, Worker).values(id=worker, device=device, confined=confined, refusal=refusal, **seen)
    connection.execute(upsert.on_conflict_do_update(index_elements=["id"], set_=seen))


def mark_dead(connection: sa.Connection, worker: str) -> None:
    """Lets another worker take its job over now, instead of when its heartbeat is missed."""
    connection.execute(sa.update(Worker).where(Worker.id == worker).values(seen_at=0))


def dead_workers(connection: sa.Connection) -> list[str]:
    return list(connection.scalars(sa.select(Worker.id).where(~IS_ALIVE)))


def forget_workers(connection: sa.Connection, workers: list[str]) -> None:
    connection.execute(sa.delete(Worker).where(Worker.id.in_(workers)))


def is_served(connection: sa.Connection, device: str) -> bool:
    return connection.scalar(_A_LIVE_WORKER, {"device": device}) is not None


def listing(connection: sa.Connection) -> list[messages.Device]:
    """The most recently started first."""
    alive = connection.execute(sa.select(Worker).where(IS_ALIVE)).all()
    devices = []
    for row in connection.execute(
        sa.select(Device).where(Device.last_started_at > 0).order_by(Device.last_started_at.desc())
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
