"""The routes that read one key's winner, its code, and which winners have changed."""

from typing import Annotated

from fastapi import APIRouter, Path, Query, Request, Response

from shapetune.protocol import messages
from shapetune.protocol.messages import Word
from shapetune.server.api.handlers import WinnerQuery
from shapetune.server.api.routes.parameters import ERRORS, Filter, Key, SetName
from shapetune.server.api.state import AppState


def make_router(app_state: AppState) -> APIRouter:
    lookups = app_state.lookups
    router = APIRouter(prefix="/v1", responses=ERRORS)

    @router.get("/updates")
    def list_updates(since: Annotated[int | None, Query(ge=0, lt=2**63)] = None) -> messages.Updates:
        """The keys whose stored answers have changed since a revision. With no `since`, only the present revision."""
        return lookups.updates(since)

    @router.get("/winners/{set}/{key:path}", response_model=messages.Ranking)
    async def get_winner(
        http: Request,
        name: SetName,
        key: Key,
        device: Filter = None,
        version: Filter = None,
        dims: Annotated[messages.ShapeText | None, Query(description="One shape of the key: `N=126`.")] = None,
        shape: Annotated[messages.ShapeText | None, Query(description="As `dims`, but only noted with a miss.")] = None,
    ) -> Response:
        """The stored winner and ranking. This never waits, and starts a tune only for a key that had a winner before
        the toolchain changed."""
        reply = await app_state.handlers.winner(http, WinnerQuery(name, key, device, version, dims, shape))
        return reply.as_response()

    @router.get("/binaries/{digest}", response_class=Response)
    def get_binary(digest: Annotated[Word, Path()]) -> Response:
        """The code of a ranked candidate: a shared library or a cubin."""
        return Response(lookups.binary(digest), media_type="application/octet-stream")

    return router
