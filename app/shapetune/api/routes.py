"""The `/v1` routes. The gate has checked the token before any of them runs."""

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import APIRouter, Body, Path, Query, Request, Response
from fastapi.responses import StreamingResponse

from shapetune import messages
from shapetune.api import examples
from shapetune.api.access import token_id
from shapetune.api.answers import reusable
from shapetune.api.lookups import Missing
from shapetune.api.parts import Parts
from shapetune.messages import Word

ERRORS: dict[int | str, dict[str, Any]] = {
    status: {"model": messages.Error, "description": meaning}
    for status, meaning in {
        401: "No valid token.",
        403: "Outside the token's scope, or the device's workers refuse uploaded code.",
        404: "No such set, version, device, job, sweep or winner.",
        413: "The body is too large.",
        422: "Malformed or inconsistent; `detail` names the field.",
        503: "The database is not answering.",
    }.items()
}
_UNFINISHED: dict[int | str, dict[str, Any]] = {
    202: {"model": messages.Job, "description": "The job so far. `Location` is its address."}
}
TOO_MANY: dict[int | str, dict[str, Any]] = {
    429: {"model": messages.Error, "description": "The token has too many unfinished jobs."}
}
_STREAM_SECONDS = 0.25
_EVENTS = "text/event-stream"
Limit = Annotated[int, Query(ge=1, le=1000)]
Offset = Annotated[int, Query(ge=0, le=10**9)]
Wait = Annotated[float, Query(ge=0, le=messages.MAX_WAIT)]
TuneBody = Annotated[messages.TuneRequest, Body(openapi_examples=examples.TUNE)]


def make_router(parts: Parts) -> APIRouter:
    lookups, tuning, misses, watcher = parts.lookups, parts.tuning, parts.misses, parts.watcher
    router = APIRouter(prefix="/v1", responses=ERRORS)

    async def after(job: str, wait: float) -> messages.Job:
        if ended := await watcher.ended(job, wait):
            return ended
        return await current(job)

    async def current(job: str) -> messages.Job:
        state = await asyncio.to_thread(tuning.job, job)
        if state.status not in messages.ACTIVE:
            await watcher.refresh()  # whoever sees a job end must see its winner too
        return state

    @router.get("/devices")
    async def list_devices(limit: Limit = 1000, offset: Offset = 0) -> list[messages.Device]:
        """Every device that has served, the most recently started first."""
        await watcher.refresh(with_devices=True)
        return watcher.devices[offset : offset + limit]

    @router.put("/sets/{name}")
    async def register_set(
        name: Annotated[Word, Path(openapi_examples=examples.only("saxpy"))],
        document: Annotated[dict[str, Any], Body(openapi_examples=examples.SET)],
        http: Request,
    ) -> messages.Registration:
        """Register a version of a set and make it current. Sending the same set again changes nothing."""
        registration = await asyncio.to_thread(tuning.register, name, document, token_id(http.scope))
        await watcher.refresh()
        return registration

    @router.get("/sets/{name}")
    def get_set(
        name: Annotated[Word, Path(openapi_examples=examples.only("matmul"))],
        version: Annotated[Word | None, Query()] = None,
    ) -> messages.StoredSet:
        """A set as it is stored: the current version, or the one named."""
        return lookups.stored_set(name, version)

    @router.post("/plan")
    def plan(request: TuneBody) -> messages.Plan:
        """The key and the rounds that a tune would have. Nothing runs."""
        return lookups.plan(request)

    @router.post("/tune", response_model=messages.Job, responses=_UNFINISHED | TOO_MANY)
    async def tune(request: TuneBody, http: Request) -> Response:
        """The winner for these shapes: from the store, or from a job that this starts or joins."""
        found = await asyncio.to_thread(tuning.submit, request, token_id(http.scope))
        if isinstance(found, str):
            found = await after(found, request.wait)
        elif found.status == "done":
            return reusable(http.scope, found)
        unfinished = found.status in messages.ACTIVE
        headers = {"Location": f"/v1/jobs/{found.job}"} if unfinished else None
        return Response(found.model_dump_json(), 202 if unfinished else 200, headers, "application/json")

    @router.get("/jobs/{job}")
    async def get_job(job: Annotated[Word, Path()], wait: Wait = 0) -> messages.Job:
        """The job, after waiting up to `wait` seconds for it to end."""
        state = await current(job)
        return await after(job, wait) if wait and state.status in messages.ACTIVE else state

    @router.get("/jobs/{job}/events", response_class=StreamingResponse, responses={200: {"content": {_EVENTS: {}}}})
    async def follow_job(job: Annotated[Word, Path()]) -> StreamingResponse:
        """Server-sent events: the job each time that it changes, with its best so far, until it ends."""

        async def events(state: messages.Job) -> AsyncIterator[str]:
            yield f"data: {state.model_dump_json()}\n\n"
            while state.status in messages.ACTIVE and not watcher.is_closed:
                previous, state = state, await after(job, _STREAM_SECONDS)
                yield f"data: {state.model_dump_json()}\n\n" if state != previous else ":\n\n"

        return StreamingResponse(events(await current(job)), headers={"Cache-Control": "no-cache"}, media_type=_EVENTS)

    @router.delete("/jobs/{job}")
    def cancel_job(job: Annotated[Word, Path()]) -> messages.Job:
        """Cancel the job, for everyone who waits on it. One that has ended stays as it is."""
        return tuning.cancel(job)

    @router.get("/winners/{set}/{key}", response_model=messages.Ranking)
    def get_winner(
        http: Request,
        name: Annotated[Word, Path(alias="set", openapi_examples=examples.only("matmul"))],
        key: Annotated[str, Path(max_length=4000, openapi_examples=examples.only("K=256,M=512,N=512,T=float32"))],
        device: Annotated[Word | None, Query()] = None,
        version: Annotated[Word | None, Query()] = None,
        dims: Annotated[str | None, Query(max_length=4000, description="One shape of the key: `N=126`.")] = None,
        shape: Annotated[
            str | None, Query(max_length=4000, description="As `dims`, but only noted with a miss.")
        ] = None,
    ) -> Response:
        """The stored winner and ranking. This never tunes or waits."""
        try:
            return reusable(http.scope, lookups.ranking(name, key, device, version, dims))
        except Missing as missing:
            misses.count(missing.kernel_set, missing.device.id, missing.key, missing.shape(shape or dims))
            raise

    @router.get("/binaries/{digest}", response_class=Response)
    def get_binary(digest: Annotated[Word, Path()]) -> Response:
        """The code of a ranked candidate: a shared library or a cubin."""
        return Response(lookups.binary(digest), media_type="application/octet-stream")

    return router
