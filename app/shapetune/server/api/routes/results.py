"""The routes by which processes that tune their own functions share the work."""

from typing import Annotated, Any

from fastapi import APIRouter, Body, Query, Request

from shapetune.protocol import messages
from shapetune.server.api.access import actor_of
from shapetune.server.api.routes import examples
from shapetune.server.api.routes.parameters import ERRORS
from shapetune.server.api.state import AppState

_REFUSALS: dict[int | str, dict[str, Any]] = {
    409: {"model": messages.Error, "description": "An operator has invalidated this very result."},
    429: {"model": messages.Error, "description": "The token has published as much as it may."},
}


def make_router(app_state: AppState) -> APIRouter:
    published = app_state.published
    router = APIRouter(prefix="/v1", responses=ERRORS)

    @router.post("/leases")
    def lease(request: Annotated[messages.LeaseRequest, Body(openapi_examples=examples.LEASE)]) -> messages.Lease:
        """The key's result if there is one, or else the right to tune it, for one process at a time."""
        return published.lease(request)

    @router.put("/results", responses=_REFUSALS)
    async def publish(
        http: Request, publication: Annotated[messages.Publication, Body(openapi_examples=examples.PUBLICATION)]
    ) -> messages.Published:
        """Publish a result, and get the one that stands. It never changes what a worker has checked."""
        return await app_state.watcher.write(published.publish, publication, actor_of(http))

    @router.get("/results")
    def result(subject: Annotated[messages.Subject, Query()]) -> messages.Published:
        """A published result."""
        return published.read(subject)

    return router
