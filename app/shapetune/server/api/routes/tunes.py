"""The routes of tunes and jobs."""

from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import APIRouter, Body, Path, Request, Response
from fastapi.responses import StreamingResponse

from shapetune.protocol import messages
from shapetune.protocol.messages import Word
from shapetune.server.api.handlers import job_response
from shapetune.server.api.routes import examples
from shapetune.server.api.routes.parameters import ERRORS, TOO_MANY, Filter, NamedSet, Wait
from shapetune.server.api.state import AppState
from shapetune.server.api.uploads import receive_upload

_UNFINISHED: dict[int | str, dict[str, Any]] = {
    202: {"model": messages.Job, "description": "The job so far. `Location` is its address."}
}
_UPLOAD_ERRORS: dict[int | str, dict[str, Any]] = {
    408: {"model": messages.Error, "description": "The body stopped coming."},
    429: {"model": messages.Error, "description": "The token has too many unfinished jobs, or too much data in them."},
}
_BYTES = {"schema": {"type": "string", "format": "binary"}}
_UPLOAD = {"requestBody": {"required": True, "content": {"application/octet-stream": _BYTES}}}
_STREAM_SECONDS = 0.25
_EVENTS = "text/event-stream"
_UNBUFFERED = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}  # or nginx holds events back
TuneBody = Annotated[messages.TuneRequest, Body(openapi_examples=examples.TUNE)]


def make_router(app_state: AppState) -> APIRouter:
    lookups, tuning, watcher, handlers = app_state.lookups, app_state.tuning, app_state.watcher, app_state.handlers
    router = APIRouter(prefix="/v1", responses=ERRORS)

    @router.get("/sets/{name}")
    def get_set(name: NamedSet, version: Filter = None) -> messages.StoredSet:
        """A set as it is stored: the current version, or the one named."""
        return lookups.stored_set(name, version)

    @router.post("/plan")
    def plan(request: TuneBody) -> messages.Plan:
        """The key and the rounds that a tune would have. Nothing runs."""
        return lookups.plan(request)

    @router.post("/tune", response_model=messages.Job, responses=_UNFINISHED | TOO_MANY)
    async def tune(request: TuneBody, http: Request) -> Response:
        """The winner for these shapes: from the store, or from a job that this starts or joins."""
        reply = await handlers.tune(http, request)
        return reply if isinstance(reply, Response) else reply.as_response()

    @router.post(
        "/tune/data", response_model=messages.Job, responses=_UNFINISHED | _UPLOAD_ERRORS, openapi_extra=_UPLOAD
    )
    async def tune_on_data(http: Request) -> Response:
        """Time and check on the caller's own arrays, in a job of its own. The body is a tune's request on one line,
        with the arrays' names in `data`, and then each array's elements, in C order and little-endian."""
        job, request = await receive_upload(http, app_state.uploads)
        return job_response(await handlers.job_after(job, request.wait))

    @router.get("/jobs/{job}")
    async def get_job(job: Annotated[Word, Path()], wait: Wait = 0) -> messages.Job:
        """The job, after waiting up to `wait` seconds for it to end."""
        state = await handlers.job(job)
        return await handlers.job_after(job, wait) if wait and state.status in messages.ACTIVE else state

    @router.get("/jobs/{job}/events", response_class=StreamingResponse, responses={200: {"content": {_EVENTS: {}}}})
    async def follow_job(job: Annotated[Word, Path()]) -> StreamingResponse:
        """Server-sent events: the job each time that it changes, with its best so far, until it ends."""

        async def events(state: messages.Job) -> AsyncIterator[str]:
            yield f"data: {state.model_dump_json()}\n\n"
            while state.status in messages.ACTIVE and not watcher.is_closed:
                previous, state = state, await handlers.job_after(job, _STREAM_SECONDS)
                yield f"data: {state.model_dump_json()}\n\n" if state != previous else ":\n\n"

        return StreamingResponse(events(await handlers.job(job)), headers=_UNBUFFERED, media_type=_EVENTS)

    @router.delete("/jobs/{job}")
    def cancel_job(job: Annotated[Word, Path()]) -> messages.Job:
        """Cancel the job, for everyone who waits on it. One that has ended stays as it is."""
        return tuning.cancel(job)

    return router
