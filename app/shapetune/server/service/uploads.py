"""Tunes on a caller's own arrays: taking the arrays in, queueing the job, and deleting what it leaves."""

import asyncio
import logging
import uuid
from dataclasses import dataclass

import sqlalchemy as sa

from shapetune.error_codes import Code, RequestError
from shapetune.protocol import messages
from shapetune.server.logs import fields
from shapetune.server.service.dispatch import Dispatch
from shapetune.server.service.lookups import address_of
from shapetune.server.service.names import NameResolver
from shapetune.server.store import changes, jobs, outages, uploads
from shapetune.server.store.changes import Actor
from shapetune.spec.errors import SpecError, unknown
from shapetune.spec.problem import Problem

MAX_TOKEN_BYTES = 4 * messages.MAX_DATA_BYTES
CHUNK_BYTES = uploads.CHUNK_BYTES
STALLED_SECONDS = uploads.ABANDONED_AFTER_SECONDS / 2
_CLEANING_SECONDS = 1.0
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class AdmittedUpload:
    """A request that has been admitted, whose `size` bytes of arrays are still to come."""

    job: str
    problem: Problem
    device: messages.Device
    terms: jobs.Terms
    size: int


class Uploads:
    """An upload is admitted, given its chunks in order, and then enqueued or deleted."""

    def __init__(self, engine: sa.Engine, resolver: NameResolver, dispatch: Dispatch) -> None:
        self._engine, self._resolver, self._dispatch = engine, resolver, dispatch
        self._has_deleted = False

    async def run(self) -> None:
        """A job's end deletes as much as one transaction can. This deletes the rest."""
        try:
            while True:
                await self._try_to_clean()
                await asyncio.sleep(_CLEANING_SECONDS)
        finally:
            await self._try_to_clean()

    def admit(self, request: messages.DataRequest, actor: Actor, declared: int | None) -> AdmittedUpload:
        """Refuses what can be refused before any array is read. `declared` is their size, if the sender gave it."""
        job, terms = uuid.uuid4().hex, self._dispatch.terms(request, actor)
        with self._engine.begin() as connection:
            problem, device = self._resolver.problem(connection, request)
            size = _size_of(problem, request.data)
            if declared not in (None, size):
                raise wrong_length(size, declared)
            self._dispatch.ensure_tunable(problem, device)
            self._dispatch.ensure_room(connection, terms, 1)
            if uploads.begin(connection, job, actor.token, request.data, size) > MAX_TOKEN_BYTES:
                detail = f"this token's unfinished jobs may hold {MAX_TOKEN_BYTES >> 30} GiB of arrays"
                raise RequestError(Code.TOO_MANY, "data", detail)
        return AdmittedUpload(job, problem, device, terms, size)

    def add_chunk(self, job: str, position: int, content: bytes) -> None:
        with self._engine.begin() as connection:
            if not uploads.touch(connection, job):
                raise stalled()
            uploads.add_chunk(connection, job, position, content)

    def enqueue(self, upload: AdmittedUpload, actor: Actor) -> None:
        job, problem, device = upload.job, upload.problem, upload.device.id
        name, address = problem.kernel_set.name, address_of(problem, upload.device)
        with self._engine.begin() as connection:
            if not uploads.touch(connection, job):
                raise stalled()
            jobs.create_with_data(connection, job, address, problem, upload.terms)
            self._dispatch.entries.issue(connection, device, job, upload.terms.priority)
            changes.record(connection, actor, "retune", name, **address._asdict(), detail="on the caller's arrays")
        self._dispatch.notifier.notify(device)
        about = {"set": name, "key": problem.key, "device": device, "token_id": actor.token}
        log.info("queued", extra=fields(job=job, **about, data_bytes=upload.size))

    def delete(self, job: str) -> None:
        uploads.delete(self._engine, job)
        self._has_deleted = True

    def _clean(self) -> None:
        with self._engine.connect() as connection:
            spent = uploads.spent(connection)
        for job in spent:
            self.delete(job)
        if self._has_deleted:
            self._has_deleted = not uploads.empty_the_log(self._engine)

    async def _try_to_clean(self) -> None:
        try:
            await asyncio.to_thread(self._clean)
        except sa.exc.SQLAlchemyError as error:
            outages.note(error)


def _size_of(problem: Problem, names: list[str]) -> int:
    inputs = {array.name: array for array in problem.layout.arrays if array.is_input}
    for name in names:
        if name not in inputs:
            raise SpecError("data", unknown("input array", name, inputs))
        if names.count(name) > 1:
            raise SpecError("data", f"{name} is named twice")
    if (size := sum(inputs[name].nbytes for name in names)) > messages.MAX_DATA_BYTES:
        raise RequestError(Code.TOO_LARGE, "data", messages.too_much_data(size))
    return size


def wrong_length(expected: int, got: object) -> SpecError:
    return SpecError("body", f"the arrays in `data` take {expected} bytes, but {got} follow the first line")


def stalled() -> RequestError:
    return RequestError(Code.TOO_SLOW, "body", f"under {CHUNK_BYTES >> 20} MiB of it came in {STALLED_SECONDS:.0f} s")
