"""The routes by which processes that tune their own functions share the work."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Body, Query, Request

from shapetune.error_codes import Code, RequestError
from shapetune.protocol import messages
from shapetune.server.api.access import actor_of
from shapetune.server.api.routes import examples
from shapetune.server.api.routes.parameters import ERRORS
from shapetune.server.api.state import AppState
from shapetune.server.store import published

_REFUSALS: dict[int | str, dict[str, Any]] = {
    409: {"model": messages.Error, "description": "An operator has invalidated this very result."},
    429: {"model": messages.Error, "description": "The token has published as much as it may."},
}


def make_router(app_state: AppState) -> APIRouter:
    engine = app_state.engine
    router = APIRouter(prefix="/v1", responses=ERRORS)

    @router.post("/leases")
    def lease(request: Annotated[messages.LeaseRequest, Body(openapi_examples=examples.LEASE)]) -> messages.Lease:
        """The key's result if there is one, or else the right to tune it, for one process at a time."""
        with engine.begin() as connection:
            return published.lease(connection, request)

    @router.put("/results", responses=_REFUSALS)
    async def publish(
        http: Request, publication: Annotated[messages.Publication, Body(openapi_examples=examples.PUBLICATION)]
    ) -> messages.Published:
        """Publish a result, and get the one that stands. It never changes what a worker has checked."""

        def store() -> messages.Published:
            with engine.begin() as connection:
                return published.publish(
                    connection, publication, actor_of(http), app_state.settings.max_published_bytes
                )

        standing = await asyncio.to_thread(store)
        await app_state.watcher.refresh()  # a process sees its own writes at once
        return standing

    @router.get("/results")
    def result(subject: Annotated[messages.Subject, Query()]) -> messages.Published:
        """A published result."""
        with engine.connect() as connection:
            if found := published.read(connection, published.address_of(subject)):
                return found
        raise RequestError(Code.NOT_TUNED, "key", f"{subject.set} has no published result for it on {subject.device}")

    return router
