"""Jobs and their measurements."""

import hashlib
import time
import uuid
from collections.abc import Collection, Iterable
from typing import Any

import sqlalchemy as sa

from shapetune import messages
from shapetune.spec.problem import Problem
from shapetune.store.database import insert_if_new
from shapetune.store.models import IS_ACTIVE, Job, Measurement, SetVersion
from shapetune.store.winners import Address, storable
from shapetune.tuning.outcome import Outcome, Status

_ID = sa.bindparam("job", type_=sa.Text)
_IS_THIS_AND_ACTIVE = sa.and_(Job.id == _ID, IS_ACTIVE)
_READ = sa.select(Job, SetVersion.name).join(SetVersion).where(Job.id == _ID)
_MEASUREMENTS = sa.select(Measurement).where(Measurement.job == _ID).order_by(Measurement.position)
_ADD_MEASUREMENT = sa.insert(Measurement)
_UPDATE = sa.update(Job).where(_IS_THIS_AND_ACTIVE)
_START = _UPDATE.values(status="running", attempts=Job.attempts + 1).returning(Job)
_IN_SLOT = sa.select(Job.id, Job.status, Job.conclusive, Job.problem).where(Job.slot == sa.bindparam("slot"))
_QUEUED = sa.select(Job.id).where(IS_ACTIVE, Job.status == "queued", Job.device == sa.bindparam("device")).limit(1)
_ENDED = sa.select(Job.id).where(Job.id.in_(sa.bindparam("jobs")), Job.ended_at.is_not(None))
_LATEST_IN_SLOT = _IN_SLOT.order_by(Job.created_at.desc()).limit(50)


def slot_of(address: Address, problem: Problem) -> str:
    """Shapes share a job when they share the key and the same candidates serve them: then one answer is
    right for all."""
    return hashlib.sha256(repr((tuple(address), problem.standing)).encode()).hexdigest()[:32]


def existing(connection: sa.Connection, slot: str, problem: Problem, force: bool) -> tuple[str, bool] | None:
    """A job that makes a new one needless, and whether it has ended: one under way, or one that failed for
    this very shape and would again."""
    rows = connection.execute(_LATEST_IN_SLOT, {"slot": slot}).all()
    if active := [row.id for row in rows if row.status in messages.ACTIVE]:
        return active[0], False
    latest = next((row for row in rows if row.problem == problem.values), None)
    return (latest.id, True) if latest and latest.conclusive and not force else None


def create(connection: sa.Connection, slot: str, address: Address, problem: Problem, force: bool) -> str | None:
    """None if another request has just made the job for this slot."""
    row = {"id": uuid.uuid4().hex, "slot": slot, "status": "queued", "created_at": time.time()}
    details = {"problem": problem.values, "cold": problem.cold, "force": force}
    job: str | None = connection.scalar(insert_if_new(connection, Job), {**row, **address._asdict(), **details})
    return job


def start(connection: sa.Connection, job: str) -> sa.Row[Any] | None:
    """None if it has ended already."""
    return connection.execute(_START, {"job": job}).first()


def hand_back(connection: sa.Connection, job: str) -> None:
    """Its worker is stopping in good order, so this attempt does not count."""
    connection.execute(_UPDATE.values(status="queued", attempts=Job.attempts - 1, progress=None), {"job": job})


def report(connection: sa.Connection, job: str, progress: messages.Progress) -> bool:
    """Returns whether the job is still wanted."""
    return bool(connection.execute(_UPDATE, {"job": job, "progress": progress.model_dump()}).rowcount)


def end(connection: sa.Connection, job: str, status: messages.JobStatus, **fields: Any) -> bool:
    """Only the first ending counts, and only it returns True."""
    if fields.get("detail"):
        fields["detail"] = storable(fields["detail"])
    ending = {"job": job, "status": status, "ended_at": time.time(), "progress": None, **fields}
    return bool(connection.execute(_UPDATE, ending).rowcount)


def set_winner(connection: sa.Connection, job: str, winner: messages.Winner) -> None:
    connection.execute(sa.update(Job).where(Job.id == job).values(winner=winner.model_dump()))


def add_measurements(connection: sa.Connection, job: str, outcomes: Iterable[Outcome]) -> None:
    rows = [
        {
            **{name: getattr(outcome, name) for name in ("status", "seconds", "spread", "samples", "checked")},
            "job": job,
            "position": position,
            "candidate": outcome.name,
            "detail": outcome.detail and storable(outcome.detail),
        }
        for position, outcome in enumerate(outcomes)
    ]
    if rows:
        connection.execute(_ADD_MEASUREMENT, rows)


def any_queued(connection: sa.Connection, device: str) -> bool:
    return connection.scalar(_QUEUED, {"device": device}) is not None


def ended_among(connection: sa.Connection, jobs: Collection[str]) -> list[str]:
    return list(connection.scalars(_ENDED, {"jobs": list(jobs)}))


def read(connection: sa.Connection, job: str) -> messages.Job | None:
    row = connection.execute(_READ, {"job": job}).first()
    if row is None:
        return None
    measured = [] if row.status in messages.ACTIVE else connection.execute(_MEASUREMENTS, {"job": job}).all()
    candidates = [
        messages.CandidateResult.of(
            Outcome(m.candidate, Status(m.status), m.seconds, m.spread, m.samples, m.checked, m.detail)
        )
        for m in measured
    ]
    cache: messages.Cache = "cold" if row.cold else "warm"
    return messages.Job(**row._asdict(), job=job, set=row.name, cache=cache, candidates=candidates)
