"""The ASGI application."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from importlib import metadata
from typing import Any

import sqlalchemy as sa
from fastapi import FastAPI
from fastapi_offline import FastAPIOffline

from shapetune.api import errors, sharing
from shapetune.api.answers import Answers
from shapetune.api.catalogue import Catalogue
from shapetune.api.gate import Gate
from shapetune.api.routes import make_router
from shapetune.api.shortcut import stored_reply
from shapetune.api.tuning import Tuning
from shapetune.api.watcher import Watcher
from shapetune.settings import Settings


def make_app(settings: Settings, engine: sa.Engine, token: str) -> tuple[Gate, Watcher]:
    answers = Answers(settings.answer_cache_bytes)
    watcher = Watcher(engine, settings.data, answers)
    tuning = Tuning(engine, settings.data, Catalogue(lambda: watcher.devices))

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        await watcher.refresh(with_devices=True)
        watching = asyncio.create_task(watcher.run())
        yield
        watching.cancel()
        with suppress(asyncio.CancelledError):
            await watching

    app: FastAPI = FastAPIOffline(
        title="shapetune",
        version=metadata.version("shapetune"),
        description="POST shapes, and the fastest correct kernel is found and stored for every client.",
        lifespan=lifespan,
        redoc_url=None,
    )
    errors.install(app)
    app.include_router(make_router(tuning, watcher))
    app.include_router(sharing.make_router(engine))

    @app.get("/healthz", openapi_extra={"security": []})
    async def health() -> dict[str, str]:
        """200 once the service and its workers are ready. It needs no token."""
        return {"status": "ok"}

    describe = app.openapi

    def with_security() -> dict[str, Any]:
        schema = describe()
        schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        schema["security"] = [{"token": []}]
        return schema

    app.openapi = with_security  # type: ignore[method-assign]
    shortcut = partial(stored_reply, tuning) if engine.dialect.name == "sqlite" else None
    return Gate(app, token, answers, shortcut), watcher
