"""The routes of sweeps, and of the misses that they can make good."""

import asyncio
import time
from typing import Annotated

from fastapi import APIRouter, Body, Path, Request, Response

from shapetune.protocol import messages
from shapetune.protocol.messages import Word
from shapetune.server.api.access import actor_of
from shapetune.server.api.routes import examples
from shapetune.server.api.routes.parameters import ERRORS, TOO_MANY, Filter, Limit, Offset, SetName, Wait
from shapetune.server.api.state import AppState

_FIRST_POLL, _SLOWEST_POLL = 0.02, 0.25


def make_router(app_state: AppState) -> APIRouter:
    sweeping, watcher = app_state.sweeping, app_state.watcher
    router = APIRouter(prefix="/v1", responses=ERRORS)

    @router.post("/sweeps", status_code=202, responses=TOO_MANY)
    def start_sweep(
        request: Annotated[messages.SweepRequest, Body(openapi_examples=examples.SWEEP)], http: Request, reply: Response
    ) -> messages.Sweep:
        """Tune many shapes, behind any request that waits. `Location` is the sweep's address."""
        sweep = sweeping.start(request, actor_of(http))
        reply.headers["Location"] = f"/v1/sweeps/{sweep}"
        return sweeping.sweep(sweep)

    @router.get("/sweeps/{sweep}")
    async def get_sweep(sweep: Annotated[Word, Path()], wait: Wait = 0) -> messages.Sweep:
        """Its progress, after waiting up to `wait` seconds for it to end."""
        deadline, pause = time.monotonic() + wait, _FIRST_POLL
        while (state := await asyncio.to_thread(sweeping.sweep, sweep)).status == "running":
            if watcher.is_closed or time.monotonic() >= deadline:
                return state
            await asyncio.sleep(min(pause, deadline - time.monotonic()))
            pause = min(1.2 * pause, _SLOWEST_POLL)
        await watcher.refresh()  # whoever sees it end must see its winners too
        return state

    @router.get("/sweeps/{sweep}/shapes")
    def list_swept(sweep: Annotated[Word, Path()], limit: Limit = 1000, offset: Offset = 0) -> list[messages.Swept]:
        """Each shape with its job and winner, in the order of tuning."""
        return sweeping.shapes(sweep, limit, offset)

    @router.delete("/sweeps/{sweep}")
    def cancel_sweep(sweep: Annotated[Word, Path()]) -> messages.Sweep:
        """Cancel its unfinished jobs, but for those that a request or another sweep has joined."""
        return sweeping.cancel(sweep)

    @router.get("/misses/{set}")
    def list_misses(
        name: SetName, device: Filter = None, limit: Limit = 1000, offset: Offset = 0
    ) -> list[messages.Miss]:
        """Keys that were asked for and still have no winner, the most asked for first."""
        return sweeping.misses(name, device, limit, offset)

    return router
