"""A worker: one device, one queue, one job at a time."""

import logging
import select
import threading
import time
from collections.abc import Callable
from typing import TypeVar

import sqlalchemy as sa

from shapetune.kernels import builtin_sets
from shapetune.locks import Cancelled
from shapetune.settings import Settings
from shapetune.spec.errors import SpecError
from shapetune.spec.problem import Problem
from shapetune.store import bell, devices, jobs, sets
from shapetune.store.queue import Consumer
from shapetune.worker.job import TuneJob, Verdict
from shapetune.worker.station import Station

T = TypeVar("T")
MAX_ATTEMPTS = 3
_TICK_SECONDS = 0.25
# A wake is lost while DBOS is still closing the last job, so it is repeated at these intervals.
_WAKES = (0.007, 0.007, 0.015, 0.03)
log = logging.getLogger(__name__)


class Worker:
    def __init__(self, name: str, settings: Settings, engine: sa.Engine, station: Station) -> None:
        self._name, self._data, self._engine, self._station = name, settings.data, engine, station
        self._refusal = None
        if station.why_unconfined and not settings.unconfined:
            self._refusal = (
                f"this host cannot confine code ({station.why_unconfined}), so it runs built-in sets only; "
                "start the worker with --unconfined to run uploaded code anyway"
            )
        self._builtin = {kernel_set.version for kernel_set in builtin_sets()}
        self._versions = sets.Versions()
        self._bell = bell.Bell(settings.data, "worker")
        self._busy = threading.Lock()
        self._current: TuneJob | None = None
        self._stopping = False
        self._idle_since: float | None = time.monotonic()
        self._beaten_at = self._reported_at = -float("inf")
        self._register()
        self._queue = Consumer(engine, name, station.device_id, self._run)
        self._beat()
        if station.why_unconfined:
            log.warning("%s: %s", station.device_id, self._refusal or f"unconfined: {station.why_unconfined}")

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
            except sa.exc.DBAPIError as error:
                log.warning("the database is not answering: %s", error.orig)

    def close(self) -> None:
        """Leave the job in hand to the next worker."""
        self._stopping = True
        if job := self._current:
            job.cancel.set()
        self._busy.acquire(timeout=10)
        with self._engine.begin() as connection:
            if job:
                jobs.hand_back(connection, job.id)
            devices.mark_dead(connection, self._name)
        self._bell.close()

    def _register(self) -> None:
        station, hardware = self._station, self._station.hardware
        with self._engine.connect() as connection:
            facts = devices.properties(connection, station.device_id)
        facts = facts or station.measure_peaks()
        with self._engine.begin() as connection:
            devices.register(connection, station.device_id, hardware.name, hardware.id, station.toolchain, facts)
            self._properties = devices.properties(connection, station.device_id) or facts

    def _chores(self) -> None:
        now = time.monotonic()
        if now - self._beaten_at > devices.HEARTBEAT_SECONDS:
            self._beat()
        if (job := self._current) and now - self._reported_at > _TICK_SECONDS * 0.9:
            self._reported_at = now
            with self._engine.begin() as connection:
                if not jobs.report(connection, job.id, job.progress):
                    job.cancel.set()
        if self._idle_since and now - self._idle_since > _TICK_SECONDS and self._busy.acquire(blocking=False):
            try:
                self._idle_since = None
                self._station.rest()
            finally:
                self._busy.release()

    def _beat(self) -> None:
        self._beaten_at = time.monotonic()
        confined = self._station.why_unconfined is None
        with self._engine.begin() as connection:
            devices.heartbeat(connection, self._name, self._station.device_id, confined, self._refusal)
            dead = devices.dead_workers(connection)
        if dead:
            self._queue.take_over(dead)
            with self._engine.begin() as connection:
                devices.forget_workers(connection, dead)
            self._queue.wake()

    def _run(self, job_id: str) -> None:
        with self._busy:
            if not self._stopping:
                try:
                    self._attempt(job_id)
                except Cancelled:
                    pass
                except Exception as error:
                    log.exception("job %s failed", job_id)
                    self._fail(job_id, f"the worker failed: {type(error).__name__}: {error}")
                self._current, self._idle_since = None, time.monotonic()
        if self._stopping:
            threading.Event().wait()  # returning would tell DBOS that the job is over
        if self._insist(lambda connection: jobs.any_queued(connection, self._station.device_id)):
            self._bell.ring()

    def _attempt(self, job_id: str) -> None:
        row = self._insist(lambda connection: jobs.start(connection, job_id))
        if row is None:
            return None
        if row.attempts > MAX_ATTEMPTS:
            return self._fail(job_id, f"its worker died {MAX_ATTEMPTS} times while running it")
        if self._refusal and row.version not in self._builtin:
            return self._fail(job_id, self._refusal)
        kernel_set = self._insist(lambda connection: self._versions.get(connection, row.version))
        assert kernel_set
        problem = Problem(kernel_set, self._properties, row.problem, row.cold)
        self._reported_at = time.monotonic()
        self._current = job = TuneJob(self._engine, self._station, row, problem)
        try:
            verdict = job.run()
        except SpecError as error:
            verdict = Verdict(detail=str(error), conclusive=True)
        self._insist(lambda connection: job.store(connection, verdict))
        bell.ring(self._data, "api")
        outcome = verdict.ranking[0].name if verdict.ranking else verdict.detail or "already tuned"
        log.info("job %s: %s %s: %s", job_id, kernel_set.name, row.key, outcome)
        return None

    def _fail(self, job_id: str, detail: str) -> None:
        self._insist(lambda connection: jobs.end(connection, job_id, "failed", detail=detail))
        bell.ring(self._data, "api")

    def _insist(self, work: Callable[[sa.Connection], T]) -> T:
        """Outlast a locked, full or restarting database: an accepted job must end."""
        while True:
            try:
                with self._engine.begin() as connection:
                    return work(connection)
            except sa.exc.OperationalError as error:
                log.warning("the database is not answering; trying again: %s", error.orig)
                time.sleep(1)
