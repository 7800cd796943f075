"""What tunes and sweeps share: the right to add jobs, and the way to the workers."""

import logging
import time

import sqlalchemy as sa

from shapetune.error_codes import Code, RequestError
from shapetune.kernels import builtin_sets
from shapetune.protocol import messages
from shapetune.server.logs import fields
from shapetune.server.settings import Settings
from shapetune.server.store import jobs, notifier, stranded
from shapetune.server.store.changes import Actor
from shapetune.server.store.queue_entries import QueueEntries
from shapetune.spec.kernel_set import KernelSet
from shapetune.spec.problem import Problem

_START_SECONDS = 600.0  # after the whole service has been down, workers get this long to come back
log = logging.getLogger(__name__)


class Dispatch:
    def __init__(self, engine: sa.Engine, settings: Settings) -> None:
        self.entries = QueueEntries(engine)
        self.notifier = notifier.notifier_for(engine, settings.data)
        self._engine, self._settings, self._started = engine, settings, time.monotonic()
        self.max_search_seconds = settings.max_search_seconds
        self._most_waiting = settings.max_queued_jobs
        self._builtin = {kernel_set.version for kernel_set in builtin_sets()}

    def terms(self, order: messages.Order, actor: Actor, priority: jobs.Priority = jobs.Priority.REQUEST) -> jobs.Terms:
        return jobs.Terms(order.force, order.budget, priority, actor.token, self.max_search_seconds)

    def expire(self) -> None:
        """Fail the jobs that have had no worker for too long. An embedded service tidies only after others like it."""
        seconds, is_embedded = self._settings.worker_wait_seconds, bool(self._settings.owner)
        if not is_embedded and time.monotonic() - self._started < min(seconds, _START_SECONDS):
            return
        while True:
            with self._engine.begin() as connection:
                count = stranded.expire(connection, seconds, only_owned=is_embedded)
            if not count:
                return
            log.warning("failed jobs that had no worker", extra=fields(jobs=count))
            self.notifier.notify(notifier.API)

    def is_built_in(self, version: str) -> bool:
        return version in self._builtin

    def ensure_accepted(self, kernel_set: KernelSet, device: messages.Device) -> None:
        if device.refusal and not self.is_built_in(kernel_set.version):
            raise RequestError(Code.CANNOT_CONFINE, "set", device.refusal)

    def ensure_tunable(self, problem: Problem, device: messages.Device) -> None:
        self.ensure_accepted(problem.kernel_set, device)
        problem.ensure_a_candidate(device.id)
        problem.ensure_tunable()

    def ensure_room(self, connection: sa.Connection, terms: jobs.Terms, more: int) -> None:
        if (held := jobs.waiting(connection, terms)) + more > self._most_waiting:
            detail = f"this token may have {self._most_waiting} unfinished jobs; it has {held}, and this adds {more}"
            raise RequestError(Code.TOO_MANY, "", detail)
