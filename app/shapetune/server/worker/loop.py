"""A worker: one device, one queue, one job at a time."""

import logging
import select
import threading
import time
from contextlib import suppress
from functools import partial

import sqlalchemy as sa

from shapetune import locks
from shapetune.kernels import builtin_sets
from shapetune.server.logs import fields
from shapetune.server.settings import Settings
from shapetune.server.store import devices, jobs, notifier, outages, owners
from shapetune.server.store.queue import Consumer
from shapetune.server.store.queue_entries import Tickets, is_awaited, is_outranked
from shapetune.server.worker.adoption import Adoption
from shapetune.server.worker.device_session import Station
from shapetune.server.worker.executor import Attempts
from shapetune.server.worker.heartbeat import Presence
from shapetune.server.worker.job import TuneJob
from shapetune.server.worker.picker import Picker
from shapetune.tuning.outcome import Rejection

_TICK_SECONDS = 0.25
_LONG_IDLE_SECONDS = 3.0
_QUIET_SECONDS = 120.0
# A wake is lost while DBOS is still closing the last job, so it is repeated at these intervals.
_WAKES = (0.007, 0.007, 0.015, 0.03)
log = logging.getLogger(__name__)


class Worker:
    def __init__(self, name: str, settings: Settings, engine: sa.Engine, station: Station) -> None:
        self._name, self._engine, self._station, self._device = name, engine, station, station.device_id
        refusal = None
        if station.why_unconfined and not settings.unconfined:
            refusal = (
                f"this host cannot confine code ({station.why_unconfined}), so it runs built-in sets only; "
                "start the worker with --unconfined to run uploaded code anyway"
            )
        self._bells = notifier.bells_for(engine, settings.data)
        self._bell = self._bells.listen(self._device)
        self._tickets = Tickets(engine)
        owners.act_for(engine, settings.owner)
        self._which = jobs.open_to(settings.owner, [each.version for each in builtin_sets()] if refusal else None)
        self._register()
        self._busy = threading.Lock()
        self._stopping = self._is_rested = self._has_checked_peaks = False
        self._changed_at = self._reported_at = time.monotonic()  # when a job last began or ended
        self._presence = presence = Presence(engine, name, station, refusal)
        self._attempts = Attempts(name, engine, self._tickets, station, lambda: presence.properties)
        self._adoption = Adoption(engine, station, self._which, refusal)
        self._queue: Consumer | Picker
        if settings.owner or refusal:
            self._queue = Picker(engine, self._tickets.queue, self._device, self._which, self._run)
        else:
            self._tickets.queue.declare(self._device)  # before the launch, which then serves it at once
            self._queue = Consumer(engine, name, self._device, self._run_for_the_queue)
        self._patrol()
        if station.why_unconfined:
            log.warning("%s: %s", self._device, refusal or f"unconfined: {station.why_unconfined}")

    @property
    def is_healthy(self) -> bool:
        return self._presence.is_heard

    def serve(self, stop: int) -> None:
        """Until the descriptor `stop` is readable."""
        wakes = list(_WAKES)
        while True:
            ready, _, _ = select.select([stop, self._bell.fileno()], [], [], wakes.pop(0) if wakes else _TICK_SECONDS)
            if stop in ready:
                return
            if ready:
                self._bell.silence()
                wakes = list(_WAKES)
            if self._busy.locked():
                wakes = []
            elif wakes:
                self._queue.wake()
            try:
                self._chores()
            except sa.exc.SQLAlchemyError as error:
                outages.note(error)

    def close(self) -> None:
        """Leave the job in hand to the next worker."""
        self._stopping = True
        deadline = time.monotonic() + 10
        while not self._busy.acquire(timeout=0.02) and time.monotonic() < deadline:
            if job := self._attempts.current:
                job.cancel.set()
        self._presence.leave()
        self._bells.ring(self._device)

    def _register(self) -> None:
        station, hardware = self._station, self._station.hardware
        with self._engine.connect() as connection:
            is_known = devices.properties(connection, self._device) is not None
        facts = hardware.properties if is_known else station.measure_peaks()
        with self._engine.begin() as connection:
            devices.register(connection, self._device, hardware.name, hardware.id, station.toolchain, facts)

    def _chores(self) -> None:
        if self._presence.is_due:
            self._presence.beat()
            self._patrol()
        now = time.monotonic()
        if (job := self._attempts.current) and now - max(self._reported_at, self._changed_at) > _TICK_SECONDS * 0.9:
            self._reported_at = now
            if not job.report() or (job.can_pause and self._must_give_way(job)):
                job.cancel.set()
        idle_seconds = now - self._changed_at
        doubts_peaks = not self._has_checked_peaks and (
            self._attempts.has_outrun_the_peaks or idle_seconds > _QUIET_SECONDS
        )
        if (
            idle_seconds > _TICK_SECONDS
            and (doubts_peaks or not self._is_rested)
            and self._busy.acquire(blocking=False)
        ):
            try:
                if doubts_peaks:
                    self._check_peaks()
                self._is_rested = True
                self._station.rest()
            finally:
                self._busy.release()

    def _check_peaks(self) -> None:
        """Once in a worker's life, and not while it would have to wait for the device."""
        with locks.attempt(self._station.hardware.serial) as is_free:
            self._has_checked_peaks = is_free
        if is_free:
            with suppress(Rejection):
                measured = self._station.measure_peaks()
                with self._engine.begin() as connection:
                    devices.raise_peaks(connection, self._device, measured)
                self._presence.beat()

    def _must_give_way(self, job: TuneJob) -> bool:
        with self._engine.connect() as connection:
            line = (connection, self._device, job.row.id, self._which)
            if is_outranked(*line):
                return True
            job.has_had_its_turn |= job.turn.is_over(partial(is_awaited, *line))
        return job.has_had_its_turn

    def _patrol(self) -> None:
        """Find the jobs that nobody else will: those of dead workers and of toolchains that are gone, and those with
        no ticket or a lost one."""
        queue, may_judge = self._queue if isinstance(self._queue, Consumer) else None, self._presence.may_judge
        moved = may_judge and self._adoption.adopt(self._presence.properties)
        if may_judge and self._adoption.refuse():
            self._bells.ring(notifier.API)
        is_idle = not self._busy.locked() and time.monotonic() - self._changed_at > _LONG_IDLE_SECONDS
        with self._engine.begin() as connection:
            rescued = may_judge and self._tickets.rescue(connection, self._device, self._name if is_idle else "")
            issued = queue and self._tickets.feed(connection, self._device, is_idle)[0]
        if may_judge:
            self._presence.bury_the_dead(queue.take_over if queue else None)
        if rescued:
            log.warning("took back a dead worker's jobs", extra=fields(device=self._device))
        if moved or rescued or issued:
            self._bells.ring(self._device)

    def _run(self, job: str, ticket: str | None = None) -> None:
        with self._busy:
            if not self._stopping:
                self._changed_at = time.monotonic()
                self._attempts.make(job, ticket)
                self._bells.ring(notifier.API)
                self._changed_at, self._is_rested = time.monotonic(), False
        if self._stopping:
            threading.Event().wait()  # returning would ask for another job

    def _run_for_the_queue(self, job: str, ticket: str) -> None:
        self._run(job, ticket)
        issued, any_waiting = outages.insist(self._engine, partial(self._tickets.feed, device=self._device))
        if issued:
            self._bells.ring(self._device)
        if any_waiting:
            self._bell.ring()
