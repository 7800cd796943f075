"""The routes behind the buttons that change something. Each leads to the page that shows the change."""

from collections.abc import Callable
from typing import Annotated, TypeVar

from fastapi import APIRouter, Path, Query, Request, Response

from shapetune.protocol import messages
from shapetune.server.api.access import actor_of
from shapetune.server.api.routes.parameters import Filter, Where
from shapetune.server.api.state import AppState
from shapetune.server.dashboard.forms import NEEDED
from shapetune.server.dashboard.pages import require
from shapetune.server.dashboard.rendering import redirect
from shapetune.server.store.changes import Actor

T = TypeVar("T")
Name = Annotated[messages.Word, Path()]
Key = Annotated[messages.KeyText, Query(min_length=1)]
KeyOrAll = Annotated[messages.KeyText | None, Query(min_length=1)]


def add_routes(router: APIRouter, app_state: AppState) -> None:
    control = app_state.control

    async def act(request: Request, action: str, change: Callable[[Actor], T]) -> T:
        require(request, NEEDED[action])
        return await app_state.watcher.write(change, actor_of(request))

    @router.post("/jobs/{job}/cancel")
    async def cancel_job(request: Request, job: Name) -> Response:
        await act(request, "cancel", lambda _: app_state.tuning.cancel(job))
        return redirect(request, "/jobs", job)

    @router.post("/sweeps/{sweep}/cancel")
    async def cancel_sweep(request: Request, sweep: Name) -> Response:
        await act(request, "cancel_sweep", lambda _: app_state.sweeping.cancel(sweep))
        return redirect(request, "/sweeps", sweep)

    @router.post("/sets/{name}/pin")
    async def pin(request: Request, name: Name, key: Key, where: Where, candidate: Key) -> Response:
        await act(request, "pin", lambda actor: control.pin(actor, name, key, where, candidate))
        return redirect(request, "/sets", name, "ranking", version=where.version, device=where.device, key=key)

    @router.post("/sets/{name}/unpin")
    async def unpin(request: Request, name: Name, key: Key, where: Where) -> Response:
        await act(request, "unpin", lambda actor: control.unpin(actor, name, key, where))
        return redirect(request, "/sets", name, "ranking", version=where.version, device=where.device, key=key)

    @router.post("/sets/{name}/invalidate")
    async def invalidate(request: Request, name: Name, where: Where, key: KeyOrAll = None) -> Response:
        change = await act(request, "invalidate", lambda actor: control.invalidate(actor, name, key, where))
        return redirect(request, "/sets", name, version=change.version, device=change.device)

    @router.post("/sets/{name}/retune")
    async def retune(
        request: Request, name: Name, where: Where, key: KeyOrAll = None, tuned_in: Filter = None
    ) -> Response:
        """At the shapes that the version's own keys were timed at, or else those of the version `tuned_in`."""
        sweep = await act(request, "retune", lambda actor: app_state.sweeping.retune(actor, name, key, where, tuned_in))
        return redirect(request, "/sweeps", sweep)

    @router.post("/sets/{name}/rollback")
    async def roll_back(request: Request, name: Name, version: Filter = None) -> Response:
        change = await act(request, "rollback", lambda actor: control.roll_back(actor, name, version))
        return redirect(request, "/sets", name, version=change.version)
