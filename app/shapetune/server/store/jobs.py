"""Jobs: making them, running them and ending them. `queue_entries.py` puts them in the queue."""

import hashlib
import time
import uuid
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import sqlalchemy as sa

from shapetune.protocol import messages
from shapetune.protocol.budgets import limits_of
from shapetune.server.settings import MAX_SEARCH_SECONDS
from shapetune.server.store import budgets, checks, measurements, owners, records, uploads
from shapetune.server.store.database import insert_if_new
from shapetune.server.store.listings import ASKED_BY
from shapetune.server.store.models import IS_ACTIVE, JobRow, SetVersionRow, SweepJobRow
from shapetune.server.store.winners import Address, storable
from shapetune.spec.problem import Problem

QUEUE_ORDER = (JobRow.priority, JobRow.yielded_at, JobRow.created_at)
_SLOT_DIGITS = 32
_ID = sa.bindparam("job", type_=sa.Text)
_RECORDS = sa.select(JobRow, SetVersionRow.name, ASKED_BY).join(SetVersionRow)
_READ = _RECORDS.where(JobRow.id == _ID)
UPDATE_IF_ACTIVE = sa.update(JobRow).where(JobRow.id == _ID, IS_ACTIVE)
UPDATE_IF_HELD = UPDATE_IF_ACTIVE.where(JobRow.worker == sa.bindparam("holder"))
_END = UPDATE_IF_ACTIVE.returning(JobRow.has_data)
_END_IF_HELD = UPDATE_IF_HELD.returning(JobRow.has_data)
_START = UPDATE_IF_ACTIVE.values(status="running", attempts=JobRow.attempts + 1)
_START_FOR_ENTRY = _START.where(JobRow.queue_entry == sa.bindparam("presented"))
_START_IF_QUEUED = _START.where(JobRow.status == "queued").values(queue_entry=None)
_HOLDS_THE_SLOT = sa.and_(JobRow.slot == sa.bindparam("slot"), JobRow.ended_at.is_(None))
_LATEST_AT_ANY_BUDGET = (
    sa.select(JobRow.id, JobRow.slot, JobRow.status, JobRow.conclusive)
    .add_columns(JobRow.problem, JobRow.cold, JobRow.budget, JobRow.search)
    .where(JobRow.slot.between(sa.bindparam("first"), sa.bindparam("last")))
    .order_by(_HOLDS_THE_SLOT.desc(), JobRow.created_at.desc())
    .limit(50)
)
_ENDED = sa.select(JobRow.id).where(JobRow.id.in_(sa.bindparam("jobs")), JobRow.ended_at.is_not(None))
_WAITING = sa.select(sa.func.count()).where(IS_ACTIVE, JobRow.token == sa.bindparam("token"))


class Priority(IntEnum):
    """The lowest goes first."""

    PROVISIONAL = 10  # a few milliseconds, for a caller who is running the reference meanwhile
    REQUEST = 100
    SWEEP = 1000


_WAITING_IN_SWEEPS = _WAITING.where(JobRow.priority == Priority.SWEEP)
_WAITING_ALONE = _WAITING.where(JobRow.priority < Priority.SWEEP)


@dataclass(frozen=True)
class Terms:
    """How a job was asked for."""

    force: bool = False
    budget: messages.BudgetChoice = None
    priority: Priority = Priority.REQUEST
    token: str | None = None
    max_seconds: float = MAX_SEARCH_SECONDS


@dataclass(frozen=True)
class JobRecord:
    """A job as the store has it. `models.JobRow` explains the columns."""

    id: str
    slot: str
    name: str  # of its set
    version: str
    device: str
    key: str
    problem: dict[str, Any]
    cold: bool
    has_data: bool

    # How it was asked for.
    force: bool
    budget: dict[str, Any] | None
    max_seconds: float
    priority: int
    token: str | None
    asked_by: str | None
    owners: str
    created_at: float

    # Where it stands.
    status: messages.JobStatus
    attempts: int
    queue_entry: str | None
    enqueued_at: float | None
    yielded_at: float
    worker: str | None
    progress: dict[str, Any] | None
    provisional_sought: bool
    provisional: dict[str, Any] | None
    search: dict[str, Any] | None
    detail: str | None

    # How it ended.
    ended_at: float | None
    winner: dict[str, Any] | None
    timings: dict[str, Any] | None
    shortlist: dict[str, Any] | None
    cached: bool
    conclusive: bool

    @property
    def address(self) -> Address:
        return Address(self.version, self.device, self.key)

    @property
    def is_active(self) -> bool:
        return self.status in messages.ACTIVE

    @property
    def holder(self) -> str:
        """The worker of a job that has been started."""
        assert self.worker
        return self.worker


def slot_of(address: Address, problem: Problem, budget: messages.BudgetChoice = None) -> str:
    """Shapes share a job when they share the key and the same candidates serve them: then one answer is
    right for all. Another budget has a job of its own, so that nobody gets less, or waits for more, than they asked.
    Its slot begins with that of the default budget."""
    slot, limits = _digest((tuple(address), problem.standing, budget == "exhaustive")), limits_of(budget)
    return slot if budget == "exhaustive" or limits == limits_of(None) else slot + _digest(tuple(limits))


def slot_of_shape(address: Address, problem: Problem) -> str:
    """For a job that must run at this very shape."""
    return _digest((tuple(address), sorted(problem.values.items())))


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:_SLOT_DIGITS]


def _at_any_budget(connection: sa.Connection, slot: str) -> Sequence[sa.Row[*tuple[Any, ...]]]:
    """The slot's own unfinished job, and then the latest. Only a few columns, since every miss reads these."""
    first = slot[:_SLOT_DIGITS]
    return connection.execute(_LATEST_AT_ANY_BUDGET, {"slot": slot, "first": first, "last": first + "z"}).all()


def existing(connection: sa.Connection, slot: str, problem: Problem, terms: Terms) -> JobRecord | None:
    """A job that makes a new one needless: one under way, or one that failed for this very shape and would again."""
    rows = _at_any_budget(connection, slot)
    if rows and rows[0].slot == slot and rows[0].status in messages.ACTIVE:
        return row_of(connection, rows[0].id)
    latest = next((row for row in rows if row.problem == problem.values), None)
    if terms.force or not latest or not latest.conclusive:
        return None
    would_fail_again = latest.search is None or budgets.load(latest.budget) == terms.budget
    return row_of(connection, latest.id) if would_fail_again else None


def interrupted(connection: sa.Connection, job: JobRecord) -> str | None:
    """A search at this job's very shape that has not reached its end: one that is paused or under way with another
    budget, or else the last job to end, if that was cancelled."""
    rows = _at_any_budget(connection, job.slot)
    latest = next((row for row in rows if row.id != job.id and (row.search or row.status not in messages.ACTIVE)), None)
    is_unfinished = latest and latest.status in ("cancelled", *messages.ACTIVE) and latest.search
    return latest.id if latest and is_unfinished and (latest.problem, latest.cold) == (job.problem, job.cold) else None


def new_row(slot: str, address: Address, problem: Problem, terms: Terms) -> dict[str, Any]:
    row = {"id": uuid.uuid4().hex, "slot": slot, "status": "queued", "created_at": time.time(), **address._asdict()}
    return row | vars(terms) | {"problem": problem.values, "cold": problem.cold, "budget": budgets.dump(terms.budget)}


def create(connection: sa.Connection, slot: str, address: Address, problem: Problem, terms: Terms) -> str | None:
    """None if another request has just made the job for this slot."""
    job: str | None = connection.scalar(insert_if_new(connection, JobRow), new_row(slot, address, problem, terms))
    if job:
        join(connection, job)
    return job


def join(connection: sa.Connection, job: str) -> bool:
    """Returns whether this gives an embedded service's workers a new job."""
    return owners.claim(connection, JobRow.id == job)


def create_with_data(connection: sa.Connection, job: str, address: Address, problem: Problem, terms: Terms) -> None:
    """`job` names its upload. It has a slot of its own, since no other request has the same arrays."""
    connection.execute(sa.insert(JobRow), new_row(job, address, problem, terms) | {"id": job, "has_data": True})
    join(connection, job)


def waiting(connection: sa.Connection, terms: Terms) -> int:
    """The token's unfinished jobs: those of its sweeps, or the others."""
    query = _WAITING_IN_SWEEPS if terms.priority is Priority.SWEEP else _WAITING_ALONE
    return connection.execute(query, {"token": terms.token}).scalar_one()


def open_to(owner: str | None, versions: Collection[str] | None) -> sa.ColumnElement[bool]:
    """The jobs that a worker may take, if it works for an embedded service, or runs only some `versions`."""
    is_its_own = JobRow.owners.contains(owner) if owner else sa.true()
    return sa.and_(is_its_own, sa.true() if versions is None else JobRow.version.in_(versions))


def next_queued(connection: sa.Connection, device: str, which: sa.ColumnElement[bool]) -> JobRecord | None:
    queued = active(connection, JobRow.device == device, JobRow.status == "queued", which, limit=1)
    return next(iter(queued), None)


def active(connection: sa.Connection, *conditions: sa.ColumnElement[bool], limit: int) -> list[JobRecord]:
    """The unfinished jobs that meet the conditions, the most urgent first."""
    query = _RECORDS.where(IS_ACTIVE, *conditions).order_by(*QUEUE_ORDER).limit(limit)
    return [JobRecord(**row._asdict()) for row in connection.execute(query)]


def start(connection: sa.Connection, job: str, queue_entry: str | None, worker: str) -> JobRecord | None:
    """None if it has ended already, or has a later entry by now. With no `queue_entry`, any that it has is void."""
    statement, presented = (
        (_START_IF_QUEUED, {}) if queue_entry is None else (_START_FOR_ENTRY, {"presented": queue_entry})
    )
    has_started = connection.execute(statement, {"job": job, "worker": worker, **presented}).rowcount
    return row_of(connection, job) if has_started else None


def report(connection: sa.Connection, job: str, holder: str, **fields: Any) -> bool:
    """Returns whether the job is still wanted of this worker."""
    return bool(connection.execute(UPDATE_IF_HELD, {"job": job, "holder": holder, **fields}).rowcount)


def keep_search(connection: sa.Connection, job: str, holder: str, search: records.SearchRecord) -> bool:
    """Returns whether this worker may add measurements, as it may for a moment after a cancellation."""
    is_ours = sa.and_(JobRow.id == job, JobRow.worker == holder, JobRow.status.in_(["running", "cancelled"]))
    return bool(
        connection.execute(sa.update(JobRow).where(is_ours).values(search=records.dump_search(search))).rowcount
    )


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


def set_winner(connection: sa.Connection, job: str, winner: records.RankingEntry) -> None:
    connection.execute(sa.update(JobRow).where(JobRow.id == job).values(winner=records.dump_for_job(winner)))


def forget_failures(connection: sa.Connection, scope: Mapping[str, str]) -> int:
    """So that the next request tries again. `scope` is an address, with or without its key."""
    return connection.execute(sa.update(JobRow).filter_by(**scope, conclusive=True).values(conclusive=False)).rowcount


def ended_among(connection: sa.Connection, jobs: Collection[str]) -> list[str]:
    return list(connection.scalars(_ENDED, {"jobs": list(jobs)}))


def of_sweep(connection: sa.Connection, sweep: str, limit: int, offset: int) -> list[JobRecord]:
    members = _RECORDS.join(SweepJobRow).where(SweepJobRow.sweep == sweep, SweepJobRow.position >= offset)
    return [
        JobRecord(**row._asdict()) for row in connection.execute(members.order_by(SweepJobRow.position).limit(limit))
    ]


def row_of(connection: sa.Connection, job: str) -> JobRecord | None:
    row = connection.execute(_READ, {"job": job}).first()
    return JobRecord(**row._asdict()) if row else None


def describe(connection: sa.Connection, row: JobRecord) -> messages.Job:
    candidates = [] if row.is_active else list(map(messages.CandidateResult.of, measurements.read(connection, row.id)))
    cache: messages.Cache = "cold" if row.cold else "warm"
    rejections = checks.rejections_at(connection, row.address)
    is_offered = row.is_active and row.provisional and all(r.candidate != row.provisional["name"] for r in rejections)
    fields = vars(row) | {"provisional": row.provisional if is_offered else None, "rejections": rejections}
    fields["detail"] = with_cap_notice(row, row.detail)
    return messages.Job(**fields, job=row.id, set=row.name, cache=cache, candidates=candidates)


def with_cap_notice(row: JobRecord, detail: str | None) -> str | None:
    """`detail`, and a notice if the job's budget was capped. One that ended with no search had no use for a budget."""
    search = records.load(records.SearchRecord, row.search) if row.search else None
    applies = row.budget and (search or row.is_active)
    notice = budgets.cap_notice(budgets.load(row.budget), row.max_seconds, search) if applies else None
    return "; ".join(filter(None, (detail, notice))) or None


def read(connection: sa.Connection, job: str) -> messages.Job | None:
    row = row_of(connection, job)
    return describe(connection, row) if row else None
