"""One attempt at a job: taking it, running it, and ending it or queueing it again."""

import logging
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import sqlalchemy as sa
from cachetools import LRUCache

from shapetune.locks import Cancelled
from shapetune.server.logs import fields
from shapetune.server.sandbox.channel import is_for_want_of_space
from shapetune.server.store import jobs, sets
from shapetune.server.store.jobs import JobRecord, Priority
from shapetune.server.store.neighbours import Neighbours
from shapetune.server.store.outages import retry_transaction
from shapetune.server.store.queue_entries import QueueEntries
from shapetune.server.store.records import dump_for_job
from shapetune.server.worker.device_session import DeviceSession, DeviceUnavailable
from shapetune.server.worker.job import TuneJob
from shapetune.server.worker.result import JobResult
from shapetune.server.worker.training import Trainer
from shapetune.spec.problem import Problem
from shapetune.spec.properties import Properties

MAX_ATTEMPTS = 3
_LEAST_FREE_BYTES = 16 * 2**20
_FULL_DISK_PAUSE = 1.0
_IMPOSSIBLE_SHARE = 1.25
_DEVICE_TIMEOUT = 500.0  # less than a client waits by default, so that it hears why
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.2, 5.0
log = logging.getLogger(__name__)


class JobExecutor:
    """Runs a worker's jobs, one at a time. `device` gives the device's properties as they are now."""

    def __init__(
        self,
        name: str,
        engine: sa.Engine,
        entries: QueueEntries,
        device_session: DeviceSession,
        device: Callable[[], Properties],
    ) -> None:
        self.current: TuneJob | None = None
        self._name, self._engine, self._entries, self._device_session = name, engine, entries, device_session
        self._device = device
        self.has_exceeded_peaks = False
        self._versions = sets.Versions()
        self._neighbours, self._trainer = Neighbours(), Trainer(engine)
        self._waiting_since = LRUCache[str, float](1000)

    def execute(self, job: str, queue_entry: str | None) -> None:
        row = retry_transaction(self._engine, partial(jobs.start, job=job, queue_entry=queue_entry, worker=self._name))
        if row is None:
            return
        try:
            self._execute(row)
        except Cancelled:
            assert self.current
            with suppress(sa.exc.SQLAlchemyError):
                self.current.report()  # the last of its measurements
            if self.current.has_had_its_turn:
                retry_transaction(
                    self._engine, partial(self._entries.end_turn, device=row.device, job=job, worker=self._name)
                )
            else:
                self._requeue(row)
        except DeviceUnavailable as error:
            self._await_device(row, str(error))
        except Exception as error:
            if is_for_want_of_space(error) and self._awaits_space(row):
                return
            log.exception("the worker failed", extra=fields(job=job))
            self._end(
                row, None, JobResult(failure="worker", detail=f"the worker failed: {type(error).__name__}: {error}")
            )
        finally:
            self.current = None

    def _execute(self, row: JobRecord) -> None:
        if row.attempts > MAX_ATTEMPTS:
            detail = f"its worker died {MAX_ATTEMPTS} times while running it"
            return self._end(row, None, JobResult(failure="worker_died", detail=detail))
        kernel_set = retry_transaction(self._engine, partial(self._versions.get, version=row.version))
        assert kernel_set
        problem = Problem(kernel_set, self._device(), row.problem, row.cold)
        log.debug("started", extra=fields(job=row.id, attempt=row.attempts))
        self.current = job = TuneJob(self._engine, self._device_session, self._neighbours, self._trainer, row, problem)
        if row.priority == Priority.PROVISIONAL:
            provisional = job.check_provisional()
            return self._requeue(
                row,
                priority=Priority.REQUEST,
                provisional_sought=True,
                provisional=provisional and dump_for_job(provisional),
            )
        space_errors = self._device_session.space_errors
        self._trainer.consider(kernel_set, row.device)  # a command's own worker may not outlast its one job
        result = job.run()
        if result.disturbance and row.id not in self._waiting_since:  # it may pass, so there is one more try
            raise DeviceUnavailable(result.disturbance)
        self.has_exceeded_peaks |= any((entry.roofline or 0) > _IMPOSSIBLE_SHARE for entry in result.ranking)
        if self._device_session.space_errors > space_errors and self._awaits_space(row):
            return None
        self._end(row, problem, result)
        return self._trainer.consider(kernel_set, row.device)

    def _end(self, row: JobRecord, problem: Problem | None, result: JobResult) -> None:
        if retry_transaction(self._engine, partial(result.store, row=row, problem=problem)):
            ending = (
                {"winner": result.winner.name} if result.winner else {"kind": result.failure, "detail": result.detail}
            )
            where = {"set": problem and problem.kernel_set.name, "key": row.key, "device": row.device}
            seconds = result.timings and round(result.timings.total, 3)
            log.info(
                "failed" if result.failure else "done", extra=fields(job=row.id, **where, **ending, seconds=seconds)
            )

    def _requeue(self, row: JobRecord, **changes: Any) -> None:
        """Nothing happens if it was cancelled or taken over."""
        if retry_transaction(
            self._engine, partial(self._entries.requeue, device=row.device, job=row.id, worker=self._name, **changes)
        ):
            log.info("handed back", extra=fields(job=row.id))

    def _await_device(self, row: JobRecord, reason: str) -> None:
        """The job goes back in the queue with the reason, where another worker may take it."""
        waited = time.monotonic() - self._waiting_since.setdefault(row.id, time.monotonic())
        if waited > _DEVICE_TIMEOUT:
            detail = f"the device was not available for {waited:.0f} s: {reason}"
            return self._end(row, None, JobResult(failure="device", detail=detail))
        log.warning("the device is not available", extra=fields(job=row.id, reason=reason))
        self._requeue(row, detail=f"waiting for the device: {reason}")
        return time.sleep(min(max(waited / 4, _SHORTEST_PAUSE), _LONGEST_PAUSE))

    def _awaits_space(self, row: JobRecord) -> bool:
        """What failed for want of space is no candidate's fault and must not decide a winner, so the job is queued
        again. A kernel can raise anything, so that costs an attempt unless the disk is seen to be full."""
        is_full = shutil.disk_usage(tempfile.gettempdir()).free < _LEAST_FREE_BYTES
        if not is_full and row.attempts >= MAX_ATTEMPTS:
            return False
        log.error("the disk is full", extra=fields(job=row.id))
        self._requeue(row, refund=int(is_full))
        time.sleep(_FULL_DISK_PAUSE * is_full)
        return True
