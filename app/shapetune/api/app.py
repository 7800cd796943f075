"""The ASGI application."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from importlib import metadata
from typing import Any

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline
from starlette.types import ASGIApp

from shapetune.api import (
    check_routes,
    control_routes,
    errors,
    interchange_routes,
    listing_routes,
    monitoring_routes,
    routes,
    sharing,
    sweep_routes,
    winner_routes,
)
from shapetune.api.dashboard import routes as dashboard_routes
from shapetune.api.forwarded import Forwarded
from shapetune.api.gate import Gate
from shapetune.api.parts import Parts
from shapetune.api.shortcut import stored_reply
from shapetune.store.database import has_write_ahead_log


def make_app(parts: Parts) -> ASGIApp:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        await parts.watcher.refresh(with_devices=True)
        chores = [
            asyncio.create_task(chore.run()) for chore in (parts.watcher, parts.misses, parts.uploads, parts.access)
        ]
        yield
        for chore in chores:
            chore.cancel()
        await asyncio.gather(*chores, return_exceptions=True)

    app: FastAPI = FastAPIOffline(
        title="shapetune",
        version=metadata.version("shapetune"),
        description="POST shapes, and the fastest correct kernel is found and stored for every client.",
        lifespan=lifespan,
        redoc_url=None,
    )
    errors.install(app)
    reading = (routes, winner_routes, sweep_routes, listing_routes, interchange_routes)
    for module in (*reading, sharing, check_routes, control_routes, monitoring_routes, dashboard_routes):
        app.include_router(module.make_router(parts))

    describe = app.openapi

    def with_security() -> dict[str, Any]:
        schema = describe()
        schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        schema["security"] = [{"token": []}]
        return schema

    app.openapi = with_security  # type: ignore[method-assign]
    shortcut = partial(stored_reply, parts.lookups) if has_write_ahead_log(parts.engine) else None
    return Forwarded(Gate(app, parts.access, parts.answers, shortcut), parts.settings.root_path)
