"""The handlers of the two look-ups, and waiting for a job. FastAPI's routes and the fast path both call them."""

import asyncio
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from fastapi import Request, Response
from pydantic_core import to_json

from shapetune.protocol import messages
from shapetune.server.api.access import Access, actor_of, bearer_token
from shapetune.server.api.response_cache import CachedResponse
from shapetune.server.api.watcher import Watcher
from shapetune.server.service.lookups import Lookups, Missing
from shapetune.server.service.tuning import BoundRequest, Tuning

T = TypeVar("T")


class WinnerQuery(NamedTuple):
    """The parameters of `GET /v1/winners/{set}/{key}`."""

    name: messages.Word
    key: messages.KeyText
    device: messages.Word | None
    version: messages.Word | None
    dims: messages.ShapeText | None
    shape: messages.ShapeText | None


class Handlers:
    """With `reads_never_wait`, look-ups run on the event loop. That suits SQLite with a write-ahead log, where a read
    needs no lock and no network, and costs less than a thread does."""

    def __init__(
        self, lookups: Lookups, tuning: Tuning, watcher: Watcher, access: Access, reads_never_wait: bool
    ) -> None:
        self._lookups, self._tuning, self._watcher, self._access = lookups, tuning, watcher, access
        self._reads_never_wait = reads_never_wait

    async def tune(self, http: Request, request: messages.TuneRequest) -> CachedResponse | Response:
        found = await self._read(self._tuning.look_up, request)
        if not isinstance(found, BoundRequest):
            return _cached(found)
        started = await asyncio.to_thread(self._tuning.start, found, actor_of(http))
        if not isinstance(started, str):
            return _cached(started) if started.status == "done" else job_response(started)
        async with self._access.while_valid(bearer_token(dict(http.scope["headers"])[b"authorization"])):
            return job_response(await self.job_after(started, request.wait))

    async def winner(self, http: Request, query: WinnerQuery) -> CachedResponse:
        name, key, device, version, dims, shape = query
        try:
            return _cached(await self._read(self._lookups.ranking, name, key, device, version, dims))
        except Missing as missing:
            await asyncio.to_thread(self._tuning.note_miss, missing, shape or dims, actor_of(http))
            raise

    async def job(self, name: str) -> messages.Job:
        job = await asyncio.to_thread(self._tuning.job, name)
        if job.status not in messages.ACTIVE:
            await self._watcher.refresh()  # whoever sees a job end must see its winner too
        return job

    async def job_after(self, name: str, seconds: float) -> messages.Job:
        """The job when it ends, or as it is after that long."""
        return await self._watcher.ended(name, seconds) or await self.job(name)

    async def _read(self, read: Callable[..., T], *arguments: Any) -> T:
        return read(*arguments) if self._reads_never_wait else await asyncio.to_thread(read, *arguments)


def _cached(reply: messages.Job | messages.Ranking) -> CachedResponse:
    return CachedResponse.of(to_json(reply))


def job_response(job: messages.Job) -> Response:
    """202, with the job's address, until it has ended."""
    unfinished = job.status in messages.ACTIVE
    headers = {"Location": f"/v1/jobs/{job.job}"} if unfinished else None
    return Response(job.model_dump_json(), 202 if unfinished else 200, headers, "application/json")
