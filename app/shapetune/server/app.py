"""The ASGI application, and uvicorn to serve it."""

import asyncio
import gc
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from importlib import metadata
from typing import Any

import sqlalchemy as sa
import uvicorn
from fastapi import FastAPI
from fastapi_offline import FastAPIOffline
from starlette.types import ASGIApp

from shapetune.server.api import errors, fast_path
from shapetune.server.api.forwarded import Forwarded
from shapetune.server.api.middleware import Middleware
from shapetune.server.api.routes import (
    checks,
    control,
    listings,
    locks,
    monitoring,
    results,
    sweeps,
    transfers,
    tunes,
    winners,
)
from shapetune.server.api.state import AppState
from shapetune.server.dashboard import routes as dashboard_routes
from shapetune.server.settings import Settings


def make_app(app_state: AppState) -> ASGIApp:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        await app_state.watcher.refresh(with_devices=True)
        upkeep = [
            asyncio.create_task(task.run())
            for task in (app_state.watcher, app_state.misses, app_state.uploads, app_state.access)
        ]
        yield
        for task in upkeep:
            task.cancel()
        await asyncio.gather(*upkeep, return_exceptions=True)

    app: FastAPI = FastAPIOffline(
        title="shapetune",
        version=metadata.version("shapetune"),
        description="POST shapes, and the fastest correct kernel is found and stored for every client.",
        lifespan=lifespan,
        redoc_url=None,
    )
    errors.install(app)
    reading = (tunes, winners, sweeps, listings, transfers, locks)
    for module in (*reading, results, checks, control, monitoring, dashboard_routes):
        app.include_router(module.make_router(app_state))

    describe = app.openapi

    def with_security() -> dict[str, Any]:
        schema = describe()
        schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        schema["security"] = [{"token": []}]
        return schema

    app.openapi = with_security  # type: ignore[method-assign]
    middleware = Middleware(app, app_state.access, app_state.responses, partial(fast_path.handle, app_state.handlers))
    return Forwarded(middleware, app_state.settings.root_path)


class Server(uvicorn.Server):
    def __init__(self, settings: Settings, engine: sa.Engine, token: str, on_ready: Callable[[], None]) -> None:
        self.app_state = AppState(settings, engine, token)
        self._on_ready = on_ready
        super().__init__(
            uvicorn.Config(
                make_app(self.app_state),
                log_config=None,
                access_log=False,
                proxy_headers=False,
                server_header=False,
                ws="none",
                timeout_keep_alive=75,  # longer than clients keep theirs, so that they close first
                timeout_graceful_shutdown=5,
            )
        )

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        gc.freeze()  # or a large body has the collector go through every imported module, again and again
        self._on_ready()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self.app_state.watcher.close()
        await super().shutdown(sockets)
