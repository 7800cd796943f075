"""The routes that read one key's winner, its code, and which winners have changed."""

from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Path, Query, Request, Response

from shapetune.error_codes import RequestError
from shapetune.protocol import messages
from shapetune.protocol.messages import Word
from shapetune.server.api.access import actor_of
from shapetune.server.api.response_cache import reusable
from shapetune.server.api.routes.parameters import ERRORS, Filter, Key, SetName
from shapetune.server.api.state import AppState
from shapetune.server.service.lookups import Missing
from shapetune.server.store import revisions


def make_router(app_state: AppState) -> APIRouter:
    lookups, misses = app_state.lookups, app_state.misses
    router = APIRouter(prefix="/v1", responses=ERRORS)

    @router.get("/updates")
    def list_updates(since: Annotated[int | None, Query(ge=0, lt=2**63)] = None) -> messages.Updates:
        """The keys whose stored answers have changed since a revision. With no `since`, only the present revision."""
        with app_state.engine.connect() as connection:
            return revisions.updates(connection, since)

    @router.get("/winners/{set}/{key:path}", response_model=messages.Ranking)
    def get_winner(
        http: Request,
        name: SetName,
        key: Key,
        device: Filter = None,
        version: Filter = None,
        dims: Annotated[str | None, Query(max_length=4000, description="One shape of the key: `N=126`.")] = None,
        shape: Annotated[
            str | None, Query(max_length=4000, description="As `dims`, but only noted with a miss.")
        ] = None,
    ) -> Response:
        """The stored winner and ranking. This never waits, and starts a tune only for a key that had a winner before
        the toolchain changed."""
        try:
            return reusable(http.scope, lookups.ranking(name, key, device, version, dims))
        except Missing as missing:
            misses.count(missing.kernel_set, missing.device.id, missing.key, missing.shape(shape or dims))
            if missing.outdated and missing.device.workers:
                with suppress(RequestError):  # the caller asked only for a look-up
                    app_state.tuning.tune_again(missing.outdated, missing.device, actor_of(http))
            raise

    @router.get("/binaries/{digest}", response_class=Response)
    def get_binary(digest: Annotated[Word, Path()]) -> Response:
        """The code of a ranked candidate: a shared library or a cubin."""
        return Response(lookups.binary(digest), media_type="application/octet-stream")

    return router
