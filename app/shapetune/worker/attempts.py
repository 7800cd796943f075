"""One attempt at a job: taking it, running it, and ending it or handing it back."""

import errno
import logging
import os
import shutil
import tempfile
import time
from contextlib import suppress
from functools import partial
from typing import Any

import sqlalchemy as sa

from shapetune.kernels import builtin_sets
from shapetune.locks import Cancelled
from shapetune.logs import fields
from shapetune.spec.problem import Problem
from shapetune.spec.properties import Properties
from shapetune.store import jobs, sets
from shapetune.store.jobs import Priority
from shapetune.store.models import Row
from shapetune.store.neighbours import Neighbours
from shapetune.store.outages import insist
from shapetune.store.tickets import Tickets
from shapetune.worker.job import TuneJob
from shapetune.worker.station import Station
from shapetune.worker.verdict import Verdict

MAX_ATTEMPTS = 3
_LEAST_FREE_BYTES = 16 * 2**20
_FULL_DISK_PAUSE = 1.0
log = logging.getLogger(__name__)


class Attempts:
    """With a `refusal`, only built-in sets run."""

    def __init__(
        self, name: str, engine: sa.Engine, tickets: Tickets, station: Station, device: Properties, refusal: str | None
    ) -> None:
        self.current: TuneJob | None = None
        self._name, self._engine, self._tickets, self._station = name, engine, tickets, station
        self._device, self._refusal = device, refusal
        self._builtin = {kernel_set.version for kernel_set in builtin_sets()}
        self._versions = sets.Versions()
        self._neighbours = Neighbours()

    def make(self, job: str, ticket: str) -> None:
        row = insist(self._engine, partial(jobs.start, job=job, ticket=ticket, worker=self._name))
        if row is None:
            return None
        try:
            self._make(row)
        except Cancelled:
            with suppress(sa.exc.SQLAlchemyError):
                assert self.current
                self.current.report()  # the last of its measurements
            self._hand_back(row)
        except Exception as error:
            if _is_disk_full(str(error)):
                return self._wait_for_space(row)
            log.exception("the worker failed", extra=fields(job=job))
            self._end(
                row, None, Verdict(failure="worker", detail=f"the worker failed: {type(error).__name__}: {error}")
            )
        finally:
            self.current = None
        return None

    def _make(self, row: Row) -> None:
        if row.attempts > MAX_ATTEMPTS:
            detail = f"its worker died {MAX_ATTEMPTS} times while running it"
            return self._end(row, None, Verdict(failure="worker_died", detail=detail))
        if self._refusal and row.version not in self._builtin:
            return self._end(row, None, Verdict(failure="refused", detail=self._refusal))
        kernel_set = insist(self._engine, partial(self._versions.get, version=row.version))
        assert kernel_set
        problem = Problem(kernel_set, self._device, row.problem, row.cold)
        log.debug("started", extra=fields(job=row.id, attempt=row.attempts))
        self.current = job = TuneJob(self._engine, self._station, self._neighbours, row, problem)
        if row.priority == Priority.VETTING:
            provisional = job.vet()
            return self._hand_back(
                row, priority=Priority.REQUEST, vetted=True, provisional=provisional and provisional.model_dump()
            )
        verdict = job.run()
        if any(map(_is_disk_full, [verdict.detail, *(outcome.detail for outcome in verdict.outcomes)])):
            return self._wait_for_space(row)
        return self._end(row, problem, verdict)

    def _end(self, row: Row, problem: Problem | None, verdict: Verdict) -> None:
        if insist(self._engine, partial(verdict.store, row=row, problem=problem)):
            ending = (
                {"winner": verdict.winner.name}
                if verdict.winner
                else {"kind": verdict.failure, "detail": verdict.detail}
            )
            where = {"set": problem and problem.kernel_set.name, "key": row.key, "device": row.device}
            seconds = verdict.timings and round(verdict.timings.total, 3)
            log.info(
                "failed" if verdict.failure else "done", extra=fields(job=row.id, **where, **ending, seconds=seconds)
            )

    def _hand_back(self, row: Row, **changes: Any) -> None:
        """Nothing happens if it was cancelled or taken over."""
        if insist(
            self._engine, partial(self._tickets.hand_back, device=row.device, job=row.id, worker=self._name, **changes)
        ):
            log.info("handed back", extra=fields(job=row.id))

    def _wait_for_space(self, row: Row) -> None:
        """What failed for want of space is no candidate's fault, and must not decide a winner."""
        log.error("the temporary folder is full", extra=fields(job=row.id))
        self._hand_back(row)
        time.sleep(_FULL_DISK_PAUSE)


def _is_disk_full(complaint: str | None) -> bool:
    """The complaint alone will not do, since a kernel can print anything."""
    if os.strerror(errno.ENOSPC) not in (complaint or ""):
        return False
    return shutil.disk_usage(tempfile.gettempdir()).free < _LEAST_FREE_BYTES
