"""The ASGI application."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from importlib import metadata
from typing import Any

import sqlalchemy as sa
from fastapi import FastAPI, HTTPException, Response
from fastapi_offline import FastAPIOffline
from prometheus_client import generate_latest

from shapetune.api import errors, sharing, sweep_routes
from shapetune.api.access import Access
from shapetune.api.answers import Answers
from shapetune.api.catalogue import Catalogue
from shapetune.api.dispatch import Dispatch
from shapetune.api.gate import Gate
from shapetune.api.lookups import Lookups
from shapetune.api.metrics import Metrics
from shapetune.api.misses import MissCounter
from shapetune.api.routes import ERRORS, make_router
from shapetune.api.shortcut import stored_reply
from shapetune.api.sweeping import Sweeping
from shapetune.api.tuning import Tuning
from shapetune.api.watcher import Watcher
from shapetune.settings import Settings
from shapetune.store import bell
from shapetune.store.neighbours import Neighbours


def make_app(settings: Settings, engine: sa.Engine, token: str) -> tuple[Gate, Watcher]:
    answers, misses, dispatch = Answers(settings.answer_cache_bytes), MissCounter(engine), Dispatch(engine, settings)
    watcher = Watcher(engine, dispatch.bells.listen(bell.API), answers)
    catalogue = Catalogue(lambda: watcher.devices)
    lookups, parts = Lookups(engine, catalogue), (engine, catalogue, dispatch, Neighbours(), misses)
    metrics = Metrics(engine, lambda: (answers.given, misses.total))

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        await watcher.refresh(with_devices=True)
        chores = [asyncio.create_task(chore.run()) for chore in (watcher, misses)]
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
    app.include_router(make_router(lookups, Tuning(*parts), misses, watcher))
    app.include_router(sweep_routes.make_router(Sweeping(*parts), watcher))
    app.include_router(sharing.make_router(engine))

    @app.get("/healthz", openapi_extra={"security": []})
    async def health() -> dict[str, str]:
        """200 once the service and its workers are ready. It needs no token."""
        return {"status": "ok"}

    @app.get("/readyz", openapi_extra={"security": []}, responses={503: ERRORS[503]})
    async def readiness() -> dict[str, str]:
        """200 while the database answers, for a load balancer. It needs no token."""
        if not watcher.is_ready:
            raise HTTPException(503, "the service is stopping, or its database is not answering")
        return {"status": "ok"}

    @app.get("/metrics", response_class=Response, responses=ERRORS)
    def get_metrics() -> Response:
        """For Prometheus."""
        return Response(generate_latest(metrics), media_type="text/plain; version=0.0.4")

    describe = app.openapi

    def with_security() -> dict[str, Any]:
        schema = describe()
        schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        schema["security"] = [{"token": []}]
        return schema

    app.openapi = with_security  # type: ignore[method-assign]
    shortcut = partial(stored_reply, lookups) if engine.dialect.name == "sqlite" else None
    return Gate(app, Access(engine, token, answers), answers, shortcut), watcher
