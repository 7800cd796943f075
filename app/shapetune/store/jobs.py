"""Jobs: making them, running them and ending them. `tickets.py` puts them in line."""

import hashlib
import time
import uuid
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import sqlalchemy as sa

from shapetune import messages
from shapetune.spec.problem import Problem
from shapetune.store import checks, measurements, uploads
from shapetune.store.database import insert_if_new
from shapetune.store.models import IS_ACTIVE, Job, Row, SetVersion
from shapetune.store.winners import Address, storable

_ID = sa.bindparam("job", type_=sa.Text)
_READ = sa.select(Job, SetVersion.name).join(SetVersion).where(Job.id == _ID)
UPDATE_IF_ACTIVE = sa.update(Job).where(Job.id == _ID, IS_ACTIVE)
UPDATE_IF_HELD = UPDATE_IF_ACTIVE.where(Job.worker == sa.bindparam("holder"))
_END = UPDATE_IF_ACTIVE.returning(Job.has_data)
_END_IF_HELD = UPDATE_IF_HELD.returning(Job.has_data)
_START = (
    UPDATE_IF_ACTIVE.where(Job.ticket == sa.bindparam("presented"))
    .values(status="running", attempts=Job.attempts + 1)
    .returning(Job)
)
_LATEST_IN_SLOT = (
    sa.select(Job.id, Job.status, Job.conclusive, Job.problem, Job.budget, Job.priority, Job.vetted, Job.search)
    .add_columns(Job.force)
    .where(Job.slot == sa.bindparam("slot"))
    .order_by(Job.created_at.desc())
    .limit(50)
)
_ENDED = sa.select(Job.id).where(Job.id.in_(sa.bindparam("jobs")), Job.ended_at.is_not(None))
_WAITING = sa.select(sa.func.count()).where(IS_ACTIVE, Job.token == sa.bindparam("token"))


class Priority(IntEnum):
    """The lowest goes first."""

    VETTING = 10  # a few milliseconds, for a caller who is running the reference meanwhile
    REQUEST = 100
    SWEEP = 1000


_WAITING_IN_SWEEPS = _WAITING.where(Job.priority == Priority.SWEEP)
_WAITING_ALONE = _WAITING.where(Job.priority < Priority.SWEEP)


@dataclass(frozen=True)
class Terms:
    """How a job was asked for."""

    force: bool = False
    budget: messages.Effort = None
    priority: Priority = Priority.REQUEST
    token: str | None = None


def slot_of(address: Address, problem: Problem, budget: messages.Effort = None) -> str:
    """Shapes share a job when they share the key and the same candidates serve them: then one answer is
    right for all."""
    return hashlib.sha256(repr((tuple(address), problem.standing, budget == "exhaustive")).encode()).hexdigest()[:32]


def slot_of_shape(address: Address, problem: Problem) -> str:
    """For a job that must run at this very shape."""
    return hashlib.sha256(repr((tuple(address), sorted(problem.values.items()))).encode()).hexdigest()[:32]


def existing(connection: sa.Connection, slot: str, problem: Problem, terms: Terms) -> Row | None:
    """A job that makes a new one needless: one under way, or one that failed for this very shape and would again."""
    rows = connection.execute(_LATEST_IN_SLOT, {"slot": slot}).all()
    if active := [row for row in rows if row.status in messages.ACTIVE]:
        return active[0]
    latest = next((row for row in rows if row.problem == problem.values), None)
    if terms.force or not latest or not latest.conclusive:
        return None
    return latest if latest.search is None or budget_of(latest) == terms.budget else None


def interrupted(connection: sa.Connection, slot: str, problem: Problem) -> str | None:
    """The slot's last job to end, if that was a search at this very shape and it was cancelled."""
    rows = connection.execute(_LATEST_IN_SLOT, {"slot": slot})
    latest = next((row for row in rows if row.status not in messages.ACTIVE), None)
    is_resumable = latest and latest.status == "cancelled" and latest.search and latest.problem == problem.values
    return latest.id if latest and is_resumable else None


def new_row(slot: str, address: Address, problem: Problem, terms: Terms) -> dict[str, Any]:
    budget = {"exhaustive": True} if terms.budget == "exhaustive" else terms.budget and terms.budget.model_dump()
    row = {"id": uuid.uuid4().hex, "slot": slot, "status": "queued", "created_at": time.time(), **address._asdict()}
    return row | vars(terms) | {"problem": problem.values, "cold": problem.cold, "budget": budget}


def budget_of(row: Row) -> messages.Effort:
    return "exhaustive" if "exhaustive" in (row.budget or ()) else row.budget and messages.Budget(**row.budget)


def create(connection: sa.Connection, slot: str, address: Address, problem: Problem, terms: Terms) -> str | None:
    """None if another request has just made the job for this slot."""
    job: str | None = connection.scalar(insert_if_new(connection, Job), new_row(slot, address, problem, terms))
    return job


def create_with_data(connection: sa.Connection, job: str, address: Address, problem: Problem, terms: Terms) -> None:
    """`job` names its upload. It has a slot of its own, since no other request has the same arrays."""
    connection.execute(sa.insert(Job), new_row(job, address, problem, terms) | {"id": job, "has_data": True})


def waiting(connection: sa.Connection, terms: Terms) -> int:
    """The token's unfinished jobs: those of its sweeps, or the others."""
    query = _WAITING_IN_SWEEPS if terms.priority is Priority.SWEEP else _WAITING_ALONE
    return connection.execute(query, {"token": terms.token}).scalar_one()


def start(connection: sa.Connection, job: str, ticket: str, worker: str) -> Row | None:
    """None if it has ended already, or has another ticket by now."""
    return connection.execute(_START, {"job": job, "presented": ticket, "worker": worker}).first()


def report(connection: sa.Connection, job: str, holder: str, **fields: Any) -> bool:
    """Returns whether the job is still wanted of this worker."""
    return bool(connection.execute(UPDATE_IF_HELD, {"job": job, "holder": holder, **fields}).rowcount)


def keep_search(connection: sa.Connection, job: str, holder: str, search: messages.Searched) -> bool:
    """Returns whether this worker may add measurements, as it may for a moment after a cancellation."""
    is_ours = sa.and_(Job.id == job, Job.worker == holder, Job.status.in_(["running", "cancelled"]))
    return bool(connection.execute(sa.update(Job).where(is_ours).values(search=search.model_dump())).rowcount)


def end(
    connection: sa.Connection, job: str, status: messages.JobStatus, holder: str | None = None, **fields: Any
) -> bool:
    """Only the first ending counts, and only it returns True. A worker ends only the job that it still holds."""
    if fields.get("detail"):
        fields["detail"] = storable(fields["detail"])
    ending = {"status": status, "ended_at": time.time(), "progress": None, **fields}
    statement, who = (_END_IF_HELD, {"holder": holder}) if holder else (_END, {})
    ended = connection.execute(statement, {"job": job, **who, **ending}).first()
    if ended and ended.has_data:
        uploads.delete_chunks(connection, job)
    return ended is not None


def set_winner(connection: sa.Connection, job: str, winner: messages.Winner) -> None:
    connection.execute(sa.update(Job).where(Job.id == job).values(winner=winner.model_dump()))


def forget_failures(connection: sa.Connection, scope: Mapping[str, str]) -> int:
    """So that the next request tries again. `scope` is an address, with or without its key."""
    return connection.execute(sa.update(Job).filter_by(**scope, conclusive=True).values(conclusive=False)).rowcount


def ended_among(connection: sa.Connection, jobs: Collection[str]) -> list[str]:
    return list(connection.scalars(_ENDED, {"jobs": list(jobs)}))


def row_of(connection: sa.Connection, job: str) -> Row | None:
    return connection.execute(_READ, {"job": job}).first()


def describe(connection: sa.Connection, row: Row) -> messages.Job:
    is_active = row.status in messages.ACTIVE
    candidates = [] if is_active else list(map(messages.CandidateResult.of, measurements.read(connection, row.id)))
    cache: messages.Cache = "cold" if row.cold else "warm"
    rejections = checks.rejections_at(connection, Address(row.version, row.device, row.key))
    is_offered = is_active and row.provisional and all(r.candidate != row.provisional["name"] for r in rejections)
    fields = row._asdict() | {"provisional": row.provisional if is_offered else None, "rejections": rejections}
    return messages.Job(**fields, job=row.id, set=row.name, cache=cache, candidates=candidates)


def read(connection: sa.Connection, job: str) -> messages.Job | None:
    row = row_of(connection, job)
    return describe(connection, row) if row else None
