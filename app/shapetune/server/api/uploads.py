"""Tunes on a caller's own arrays: taking the arrays in, queueing the job, and deleting what it leaves."""

import asyncio
import logging
import uuid
from collections.abc import AsyncIterator
from dataclasses import dataclass

import sqlalchemy as sa
from fastapi import Request
from pydantic import ValidationError
from starlette.requests import ClientDisconnect

from shapetune.error_codes import Code, RequestError
from shapetune.protocol import messages
from shapetune.server.logs import fields
from shapetune.server.service.dispatch import Dispatch
from shapetune.server.service.lookups import address_of
from shapetune.server.service.names import NameResolver
from shapetune.server.store import changes, jobs, outages, uploads
from shapetune.server.store.changes import Actor
from shapetune.spec.errors import SpecError, invalid, unknown
from shapetune.spec.problem import Problem

MAX_TOKEN_BYTES = 4 * messages.MAX_DATA_BYTES
_MAX_LINE_BYTES = 2**16
_STALLED_SECONDS = uploads.ABANDONED_AFTER_SECONDS / 2
_CLEANING_SECONDS = 1.0
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Admitted:
    job: str
    problem: Problem
    device: messages.Device
    terms: jobs.Terms
    size: int


class Uploads:
    def __init__(self, engine: sa.Engine, resolver: NameResolver, dispatch: Dispatch) -> None:
        self._engine, self._resolver, self._dispatch = engine, resolver, dispatch
        self._has_deleted = False

    async def submit(self, http: Request, actor: Actor) -> tuple[str, messages.DataRequest]:
        """The job, and the request that began the body. What can be refused is, before any array is read."""
        body, declared = _Body(http.stream()), int(http.headers.get("content-length", 0))
        if declared > messages.MAX_DATA_BYTES + _MAX_LINE_BYTES:
            raise RequestError(Code.TOO_LARGE, "data", messages.too_much_data(declared))
        line = await body.line()
        try:
            request = messages.DataRequest.model_validate_json(line)
        except ValidationError as error:
            mistake = invalid(error.errors())
            raise SpecError(mistake.field or "body", f"{mistake.problem} (in the body's first line)") from None
        admitted = await asyncio.to_thread(self._admit, request, actor, declared - len(line) if declared else None)
        try:
            for position, start in enumerate(range(0, admitted.size, uploads.CHUNK_BYTES)):
                wanted = min(uploads.CHUNK_BYTES, admitted.size - start)
                if len(content := await body.read(wanted)) < wanted:
                    raise _wrong_length(admitted.size, start + len(content))
                await asyncio.to_thread(self._keep, admitted.job, position, content)
            if await body.read(1):
                raise _wrong_length(admitted.size, "more")
        except (Exception, asyncio.CancelledError):
            await asyncio.to_thread(self._delete, admitted.job)
            raise
        await asyncio.to_thread(self._enqueue, admitted, actor)
        return admitted.job, request

    async def run(self) -> None:
        """A job's end deletes as much as one transaction can. This deletes the rest."""
        try:
            while True:
                await self._try_to_clean()
                await asyncio.sleep(_CLEANING_SECONDS)
        finally:
            await self._try_to_clean()

    def _admit(self, request: messages.DataRequest, actor: Actor, declared: int | None) -> _Admitted:
        job, terms = uuid.uuid4().hex, self._dispatch.terms(request, actor)
        with self._engine.begin() as connection:
            problem, device = self._resolver.problem(connection, request)
            size = _size_of(problem, request.data)
            if declared not in (None, size):
                raise _wrong_length(size, declared)
            self._dispatch.ensure_tunable(problem, device)
            self._dispatch.ensure_room(connection, terms, 1)
            if uploads.begin(connection, job, actor.token, request.data, size) > MAX_TOKEN_BYTES:
                detail = f"this token's unfinished jobs may hold {MAX_TOKEN_BYTES >> 30} GiB of arrays"
                raise RequestError(Code.TOO_MANY, "data", detail)
        return _Admitted(job, problem, device, terms, size)

    def _keep(self, job: str, position: int, content: bytes) -> None:
        with self._engine.begin() as connection:
            if not uploads.touch(connection, job):
                raise _stalled()
            uploads.add_chunk(connection, job, position, content)

    def _enqueue(self, admitted: _Admitted, actor: Actor) -> None:
        job, problem, device = admitted.job, admitted.problem, admitted.device.id
        name, address = problem.kernel_set.name, address_of(problem, admitted.device)
        with self._engine.begin() as connection:
            if not uploads.touch(connection, job):
                raise _stalled()
            jobs.create_with_data(connection, job, address, problem, admitted.terms)
            self._dispatch.entries.issue(connection, device, job, admitted.terms.priority)
            changes.record(connection, actor, "retune", name, **address._asdict(), detail="on the caller's arrays")
        self._dispatch.notifier.notify(device)
        about = {"set": name, "key": problem.key, "device": device, "token_id": actor.token}
        log.info("queued", extra=fields(job=job, **about, data_bytes=admitted.size))

    def _delete(self, job: str) -> None:
        uploads.delete(self._engine, job)
        self._has_deleted = True

    def _clean(self) -> None:
        with self._engine.connect() as connection:
            spent = uploads.spent(connection)
        for job in spent:
            self._delete(job)
        if self._has_deleted:
            self._has_deleted = not uploads.empty_the_log(self._engine)

    async def _try_to_clean(self) -> None:
        try:
            await asyncio.to_thread(self._clean)
        except sa.exc.SQLAlchemyError as error:
            outages.note(error)


class _Body:
    """A request's body, of which no more is held than was asked for."""

    def __init__(self, stream: AsyncIterator[bytes]) -> None:
        self._stream, self._buffer = stream, bytearray()

    async def line(self) -> bytes:
        await self._fill(_MAX_LINE_BYTES, until=b"\n")
        if (end := self._buffer.find(b"\n", 0, _MAX_LINE_BYTES)) < 0:
            raise SpecError("body", f"it must begin with one line of JSON, of up to {_MAX_LINE_BYTES >> 10} KiB")
        return await self.read(end + 1)

    async def read(self, size: int) -> bytes:
        """Less only at the end."""
        await self._fill(size)
        content = bytes(self._buffer[:size])
        del self._buffer[:size]
        return content

    async def _fill(self, size: int, until: bytes | None = None) -> None:
        try:
            async with asyncio.timeout(_STALLED_SECONDS):
                while len(self._buffer) < size and not (until and until in self._buffer):
                    if not (part := await anext(self._stream, b"")):
                        return
                    self._buffer += part
        except (TimeoutError, ClientDisconnect):
            raise _stalled() from None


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


def _wrong_length(expected: int, got: object) -> SpecError:
    return SpecError("body", f"the arrays in `data` take {expected} bytes, but {got} follow the first line")


def _stalled() -> RequestError:
    return RequestError(
        Code.TOO_SLOW, "body", f"under {uploads.CHUNK_BYTES >> 20} MiB of it came in {_STALLED_SECONDS:.0f} s"
    )
