"""A worker: one device, one queue, one job at a time."""

import logging
import select
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import sqlalchemy as sa

from shapetune import locks
from shapetune.kernels import builtin_sets
from shapetune.server.settings import Settings
from shapetune.server.store import devices, jobs, notifier, outages, owners
from shapetune.server.store.queue import Consumer, Producer
from shapetune.server.store.queue_entries import QueueEntries, is_awaited, is_outranked
from shapetune.server.worker.device_session import DeviceSession
from shapetune.server.worker.executor import JobExecutor
from shapetune.server.worker.heartbeat import Heartbeat
from shapetune.server.worker.job import TuneJob
from shapetune.server.worker.recovery import Recovery
from shapetune.tuning.outcome import Rejection

_TICK_SECONDS = 0.25
_LONG_IDLE_SECONDS = 3.0
_QUIET_SECONDS = 120.0
# A wake is lost while DBOS is still closing the last job, so it is repeated at these intervals.
_WAKES = (0.007, 0.007, 0.015, 0.03, 0.06, 0.12, 0.25, 0.25)
_FILTERED_POLL_SECONDS = 0.5
log = logging.getLogger(__name__)


class FilteredConsumer:
    """Stands in for the queue's `Consumer` in a worker that may run only the jobs that match `which`. The queue would
    hand it any, so it reads the next from the store."""

    def __init__(
        self, engine: sa.Engine, queue: Producer, device: str, which: sa.ColumnElement[bool], run: Callable[[str], None]
    ) -> None:
        self._engine, self._queue, self._device, self._which, self._run = engine, queue, device, which, run
        self._woken = threading.Event()
        threading.Thread(target=self._serve, name="consumer", daemon=True).start()

    def wake(self) -> None:
        self._woken.set()

    def _serve(self) -> None:
        while True:
            self._woken.clear()
            try:
                if self._run_the_next():
                    continue
            except sa.exc.SQLAlchemyError as error:
                outages.note(error)
            except Exception:
                log.exception("the worker failed")
            self._woken.wait(_FILTERED_POLL_SECONDS)

    def _run_the_next(self) -> bool:
        with self._engine.connect() as connection:
            job = jobs.next_queued(connection, self._device, self._which)
        if job:
            self._run(job.id)
            if job.queue_entry:
                self._queue.cancel([job.queue_entry])  # there may never be another worker to use it up
        return job is not None


class Worker:
    """Jobs run in the consumer's thread, and `serve` sends heartbeats and progress from the main one."""

    def __init__(self, name: str, settings: Settings, engine: sa.Engine, device_session: DeviceSession) -> None:
        self._name, self._engine = name, engine
        self._device_session, self._device = device_session, device_session.device_id
        refusal = None
        if device_session.why_unconfined and not settings.unconfined:
            refusal = (
                f"this host cannot confine code ({device_session.why_unconfined}), so it runs built-in sets only; "
                "start the worker with --unconfined to run uploaded code anyway"
            )
        self._notifier = notifier.notifier_for(engine, settings.data)
        self._subscription = self._notifier.listen(self._device)
        self._entries = QueueEntries(engine)
        owners.act_for(engine, settings.owner)
        self._which = jobs.open_to(settings.owner, [each.version for each in builtin_sets()] if refusal else None)
        self._register()
        self._busy = threading.Lock()
        self._stopping = self._has_done_chores = self._has_checked_peaks = False
        self._changed_at = self._reported_at = time.monotonic()  # when a job last began or ended
        self._heartbeat = heartbeat = Heartbeat(engine, name, device_session, refusal)
        self._executor = JobExecutor(name, engine, self._entries, device_session, lambda: heartbeat.properties)
        self._recovery = Recovery(engine, self._entries, device_session, self._which, refusal)
        self._queue: Consumer | FilteredConsumer
        if settings.owner or refusal:
            self._queue = FilteredConsumer(engine, self._entries.queue, self._device, self._which, self._run)
        else:
            self._entries.queue.declare(self._device)  # before the launch, which then serves it at once
            self._queue = Consumer(engine, name, self._device, self._run_for_the_queue)
        self._recover_jobs()
        if device_session.why_unconfined:
            log.warning("%s: %s", self._device, refusal or f"unconfined: {device_session.why_unconfined}")

    @property
    def is_healthy(self) -> bool:
        return self._heartbeat.is_recent

    def serve(self, stop: int) -> None:
        """Until the descriptor `stop` is readable."""
        wakes = list(_WAKES)
        while True:
            ready, _, _ = select.select(
                [stop, self._subscription.fileno()], [], [], wakes.pop(0) if wakes else _TICK_SECONDS
            )
            if stop in ready:
                return
            if ready:
                self._subscription.drain()
                wakes = list(_WAKES)
            if self._busy.locked():
                wakes = []
            elif wakes:
                self._queue.wake()
            try:
                self._upkeep()
            except sa.exc.SQLAlchemyError as error:
                outages.note(error)

    def close(self) -> None:
        """Leave the job in hand to the next worker."""
        self._stopping = True
        deadline = time.monotonic() + 10
        while not self._busy.acquire(timeout=0.02) and time.monotonic() < deadline:
            if job := self._executor.current:
                job.cancel.set()
        self._heartbeat.leave()
        self._notifier.notify(self._device)

    def _register(self) -> None:
        device_session, hardware = self._device_session, self._device_session.hardware
        with self._engine.connect() as connection:
            is_known = devices.properties(connection, self._device) is not None
        facts = hardware.properties if is_known else device_session.measure_peaks()
        with self._engine.begin() as connection:
            devices.register(connection, self._device, hardware.name, hardware.id, device_session.toolchain, facts)

    def _upkeep(self) -> None:
        if self._heartbeat.is_due:
            self._heartbeat.beat()
            self._recover_jobs()
        now = time.monotonic()
        if (job := self._executor.current) and now - max(self._reported_at, self._changed_at) > _TICK_SECONDS * 0.9:
            self._reported_at = now
            if not job.report() or (job.can_pause and self._must_give_way(job)):
                job.cancel.set()
        idle_seconds = now - self._changed_at
        doubts_peaks = not self._has_checked_peaks and (
            self._executor.has_exceeded_peaks or idle_seconds > _QUIET_SECONDS
        )
        if (
            idle_seconds > _TICK_SECONDS
            and (doubts_peaks or not self._has_done_chores)
            and self._busy.acquire(blocking=False)
        ):
            try:
                if doubts_peaks:
                    self._check_peaks()
                self._has_done_chores = True
                self._device_session.do_idle_chores()
            finally:
                self._busy.release()

    def _check_peaks(self) -> None:
        """Once in a worker's life, and not while it would have to wait for the device."""
        with locks.attempt(self._device_session.hardware.serial) as is_free:
            self._has_checked_peaks = is_free
        if is_free:
            with suppress(Rejection):
                measured = self._device_session.measure_peaks()
                with self._engine.begin() as connection:
                    devices.raise_peaks(connection, self._device, measured)
                self._heartbeat.beat()

    def _must_give_way(self, job: TuneJob) -> bool:
        with self._engine.connect() as connection:
            queue = (connection, self._device, job.row.id, self._which)
            if is_outranked(*queue):
                return True
            job.has_had_its_turn |= job.turn.is_over(partial(is_awaited, *queue))
        return job.has_had_its_turn

    def _recover_jobs(self) -> None:
        """Find the jobs that nobody else will: those of dead workers and of toolchains that are gone, and those with
        no queue entry or a lost one."""
        is_idle = not self._busy.locked() and time.monotonic() - self._changed_at > _LONG_IDLE_SECONDS
        has_changed = False
        if self._heartbeat.can_tell_who_is_dead:
            has_changed |= self._recovery.move_stranded(self._heartbeat.properties)
            has_changed |= self._recovery.reclaim(self._name if is_idle else None)
            if self._recovery.fail_refused():
                self._notifier.notify(notifier.API)
        if isinstance(self._queue, Consumer):
            with self._engine.begin() as connection:
                has_changed |= self._entries.enqueue_front(connection, self._device, is_idle)[0]
        if has_changed:
            self._notifier.notify(self._device)

    def _run(self, job: str, queue_entry: str | None = None) -> None:
        with self._busy:
            if not self._stopping:
                self._changed_at = time.monotonic()
                self._executor.execute(job, queue_entry)
                self._notifier.notify(notifier.API)
                self._changed_at, self._has_done_chores = time.monotonic(), False
        if self._stopping:
            threading.Event().wait()  # returning would ask for another job

    def _run_for_the_queue(self, job: str, queue_entry: str) -> None:
        self._run(job, queue_entry)
        issued, any_waiting = outages.retry_transaction(
            self._engine, partial(self._entries.enqueue_front, device=self._device)
        )
        if issued:
            self._notifier.notify(self._device)
        if any_waiting:
            self._subscription.notify()
