"""The routes that change what is served."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body, Path, Query, Request

from shapetune.protocol import messages
from shapetune.protocol.messages import Word
from shapetune.server.api.access import actor_of
from shapetune.server.api.routes import examples
from shapetune.server.api.routes.parameters import ERRORS, Key, NamedSet, SetName, Where
from shapetune.server.api.state import AppState


def make_router(app_state: AppState) -> APIRouter:
    router, control, watcher = APIRouter(prefix="/v1", responses=ERRORS), app_state.control, app_state.watcher

    @router.put("/sets/{name}")
    async def register_set(
        http: Request,
        name: Annotated[Word, Path(openapi_examples=examples.only("saxpy"))],
        document: Annotated[dict[str, Any], Body(openapi_examples=examples.SET)],
        current: Annotated[bool, Query(description="False only stores it, unless it is the set's first.")] = True,
    ) -> messages.Registration:
        """Register a version of a set and make it current. Sending the same set again changes nothing."""
        return await watcher.write(control.register, actor_of(http), name, document, current)

    @router.post("/sets/{name}/rollback")
    async def roll_back(
        http: Request, name: NamedSet, version: Annotated[Word | None, Query()] = None
    ) -> messages.Change:
        """Make a stored version current, with its winners: by default the one that the current one replaced."""
        return await watcher.write(control.roll_back, actor_of(http), name, version)

    @router.put("/winners/{set}/{key:path}/pin")
    async def pin(
        http: Request,
        name: SetName,
        key: Key,
        where: Where,
        candidate: Annotated[str | None, Query(max_length=10_000, description="Left out: the winner.")] = None,
    ) -> messages.Change:
        """Serve this entry of the key's ranking first, whatever later tunes find, unless one finds it wrong."""
        return await watcher.write(control.pin, actor_of(http), name, key, where, candidate)

    @router.delete("/winners/{set}/{key:path}/pin")
    async def unpin(http: Request, name: SetName, key: Key, where: Where) -> messages.Change:
        """Serve the fastest again."""
        return await watcher.write(control.unpin, actor_of(http), name, key, where)

    @router.delete("/winners/{set}/{key:path}")
    async def invalidate_key(http: Request, name: SetName, key: Key, where: Where) -> messages.Change:
        """Drop the key's ranking, its remembered failures and its rejections, so that the next request tunes it."""
        return await watcher.write(control.invalidate, actor_of(http), name, key, where)

    @router.delete("/winners/{set}")
    async def invalidate_set(
        http: Request, name: SetName, where: Where, everything: Annotated[Literal["true"], Query(alias="all")]
    ) -> messages.Change:
        """The same for every key of one version and device, but for those that are pinned."""
        return await watcher.write(control.invalidate, actor_of(http), name, None, where)

    return router
