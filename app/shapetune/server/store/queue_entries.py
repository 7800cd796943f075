"""Jobs' places in the queue.

A job may have several entries in the queue, and starts only for its latest. So a job is moved ahead, put back or
reclaimed by giving it another, and the old one comes to nothing. A job may also wait with none, as most of a
sweep's do, until it nears the front.
"""

import uuid
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from shapetune.server.store.clock import NOW
from shapetune.server.store.devices import IS_ALIVE
from shapetune.server.store.jobs import QUEUE_ORDER, UPDATE_IF_ACTIVE, UPDATE_IF_HELD, Priority
from shapetune.server.store.models import IS_ACTIVE, JobRow, SweepJobRow, WorkerRow
from shapetune.server.store.queue import Producer

_FRONT = 16
_OVERDUE_SECONDS = 5.0
_PATIENCE_SECONDS = 0.3  # an idle worker takes a job well within this

_ON_THE_DEVICE = sa.and_(IS_ACTIVE, JobRow.device == sa.bindparam("device"))
_IS_QUEUED = JobRow.status == "queued"
_AT_THE_FRONT = (
    sa.select(
        JobRow.id,
        JobRow.queue_entry,
        JobRow.priority,
        (JobRow.enqueued_at < NOW - _OVERDUE_SECONDS).label("is_overdue"),
    )
    .where(_ON_THE_DEVICE, _IS_QUEUED)
    .order_by(*QUEUE_ORDER)
    .limit(_FRONT)
)
_ABANDONED = sa.select(JobRow.id, JobRow.queue_entry, JobRow.priority).where(
    _ON_THE_DEVICE,
    JobRow.status == "running",
    ~sa.exists().where(WorkerRow.id == JobRow.worker, WorkerRow.id != sa.bindparam("idle"), IS_ALIVE),
)
_OWN_PRIORITY = sa.select(JobRow.priority).where(JobRow.id == sa.bindparam("job")).correlate(None).scalar_subquery()
_IS_PASSED_OVER = sa.func.coalesce(JobRow.enqueued_at, 0) < NOW - _PATIENCE_SECONDS
_WAITING = sa.select(JobRow.id).where(_ON_THE_DEVICE, _IS_QUEUED, _IS_PASSED_OVER).limit(1)
_MORE_URGENT = _WAITING.where(JobRow.priority < _OWN_PRIORITY)
_OWN_SWEEPS = sa.select(SweepJobRow.sweep).where(SweepJobRow.job == sa.bindparam("job")).correlate(None)
_IS_OF_THE_SAME_SWEEP = sa.and_(
    JobRow.priority == Priority.SWEEP,
    sa.exists().where(SweepJobRow.job == JobRow.id, SweepJobRow.sweep.in_(_OWN_SWEEPS)),
)
_AS_URGENT = _WAITING.where(JobRow.priority == _OWN_PRIORITY, ~_IS_OF_THE_SAME_SWEEP)
_QUEUED_NOW = {"status": "queued", "worker": None, "enqueued_at": NOW}
_IS_UNCHANGED = sa.and_(
    JobRow.queue_entry.is_not_distinct_from(sa.bindparam("old", type_=sa.Text)), JobRow.status == sa.bindparam("was")
)
_REPLACE = UPDATE_IF_ACTIVE.where(_IS_UNCHANGED).values(_QUEUED_NOW)
_IS_LESS_URGENT = JobRow.priority > sa.bindparam("urgency")
_MOVE_UP = UPDATE_IF_ACTIVE.where(_IS_QUEUED, _IS_LESS_URGENT).values(_QUEUED_NOW)
_RAISE_PRIORITY = UPDATE_IF_ACTIVE.where(_IS_LESS_URGENT)
_REQUEUE = UPDATE_IF_HELD.values(**_QUEUED_NOW, attempts=JobRow.attempts - sa.bindparam("refund")).returning(
    JobRow.priority
)
_END_TURN = _REQUEUE.values(yielded_at=NOW)


class QueueEntries:
    """Gives jobs their entries.

    Each method works in the caller's transaction, and says whether workers have something new to do."""

    def __init__(self, engine: sa.Engine) -> None:
        self.queue = Producer(engine)

    def issue(self, connection: sa.Connection, device: str, job: str, priority: Priority) -> bool:
        """To a job that has never had one."""
        return self._replace(connection, device, job, None, "queued", priority)

    def reprioritise(self, connection: sa.Connection, device: str, job: str, priority: Priority) -> bool:
        """Someone more urgent has joined the job."""
        queue_entry = uuid.uuid4().hex
        if connection.execute(
            _MOVE_UP, {"job": job, "urgency": priority, "priority": priority, "queue_entry": queue_entry}
        ).rowcount:
            self.queue.enqueue(connection, device, job, queue_entry, priority)
            return True
        connection.execute(_RAISE_PRIORITY, {"job": job, "urgency": Priority.REQUEST, "priority": Priority.REQUEST})
        return False

    def requeue(self, connection: sa.Connection, device: str, job: str, worker: str, **fields: Any) -> bool:
        """Its worker lets go in good order, so the attempt does not count unless `refund` is 0. It goes to the
        head of its priority, or to the back of a new one."""
        queue_entry = uuid.uuid4().hex
        priority = connection.scalar(
            _REQUEUE, {"job": job, "holder": worker, "queue_entry": queue_entry, "refund": 1, **fields}
        )
        if priority is not None:
            self.queue.enqueue(connection, device, job, queue_entry, priority - ("priority" not in fields))
        return priority is not None

    def end_turn(self, connection: sa.Connection, device: str, job: str, worker: str) -> bool:
        """As `requeue`, but it goes behind all of its priority: those that have had no turn, and then the others."""
        queue_entry = uuid.uuid4().hex
        priority = connection.scalar(_END_TURN, {"job": job, "holder": worker, "queue_entry": queue_entry, "refund": 1})
        if priority is not None:
            self.queue.enqueue(connection, device, job, queue_entry, priority + _FRONT)
        return priority is not None

    def enqueue_front(self, connection: sa.Connection, device: str, idle: bool = False) -> tuple[bool, bool]:
        """Give queue entries to those at the front, and say whether any were, and whether any job waits. An `idle`
        worker would have been handed an overdue job, so the queue has lost that queue entry."""
        front = connection.execute(_AT_THE_FRONT, {"device": device}).all()
        issued = [
            self._replace(connection, device, row.id, row.queue_entry, "queued", row.priority + place)
            for place, row in enumerate(front)
            if row.queue_entry is None or (idle and row.is_overdue)
        ]
        return any(issued), bool(front)

    def reclaim(self, connection: sa.Connection, device: str, idle_worker: str | None) -> bool:
        """Put first in their priority the jobs of dead workers, and any that an idle one has lost track of."""
        abandoned = connection.execute(_ABANDONED, {"device": device, "idle": idle_worker or ""}).all()
        reclaimed = [
            self._replace(connection, device, row.id, row.queue_entry, "running", row.priority - 1) for row in abandoned
        ]
        return any(reclaimed)

    def reissue(self, connection: sa.Connection, lost: Sequence[str]) -> bool:
        """To the jobs that still wait with one of these entries."""
        waiting = sa.select(JobRow.id, JobRow.device, JobRow.queue_entry, JobRow.priority)
        rows = connection.execute(waiting.where(IS_ACTIVE, _IS_QUEUED, JobRow.queue_entry.in_(lost))).all()
        reissued = [
            self._replace(connection, row.device, row.id, row.queue_entry, "queued", row.priority - 1) for row in rows
        ]
        return any(reissued)

    def _replace(self, connection: sa.Connection, device: str, job: str, old: str | None, was: str, place: int) -> bool:
        queue_entry = uuid.uuid4().hex
        replaced = connection.execute(
            _REPLACE, {"job": job, "old": old, "was": was, "queue_entry": queue_entry}
        ).rowcount
        if replaced:
            self.queue.enqueue(connection, device, job, queue_entry, place)
        return bool(replaced)


def is_outranked(connection: sa.Connection, device: str, job: str, which: sa.ColumnElement[bool]) -> bool:
    """Is a more urgent job among `which` waiting, with no worker free for it?"""
    return connection.scalar(_MORE_URGENT.where(which), {"device": device, "job": job}) is not None


def is_awaited(connection: sa.Connection, device: str, job: str, which: sa.ColumnElement[bool]) -> bool:
    """Or one of the same priority? A sweep's jobs take no turns with each other: each learns from those before it."""
    return connection.scalar(_AS_URGENT.where(which), {"device": device, "job": job}) is not None
