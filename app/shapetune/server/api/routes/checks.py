"""The routes by which clients share their first-call checks."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Body, Query, Request

from shapetune.protocol import messages
from shapetune.server.api.access import actor_of
from shapetune.server.api.routes import examples
from shapetune.server.api.routes.parameters import ERRORS
from shapetune.server.api.state import AppState

_FULL: dict[int | str, dict[str, Any]] = {
    429: {"model": messages.Error, "description": "The key or the token has too many rejections on record."}
}


def make_router(app_state: AppState) -> APIRouter:
    router, first_calls = APIRouter(prefix="/v1", responses=ERRORS), app_state.first_calls

    @router.post("/checks", responses=_FULL)
    async def report_checks(
        http: Request, report: Annotated[messages.CheckReport, Body(openapi_examples=examples.CHECKS)]
    ) -> list[messages.Rejected]:
        """Say how candidates did on the caller's own data, and get the key's rejections. A registered set's
        candidate that failed is served no more at this key, and the key is tuned again."""
        rejections = await asyncio.to_thread(first_calls.report, report, actor_of(http))
        if not all(check.passed for check in report.checks):
            await app_state.watcher.refresh()  # a process sees its own writes at once
        return rejections

    @router.get("/checks")
    def checks(subject: Annotated[messages.Subject, Query()]) -> messages.Checks:
        """The signatures that each candidate has passed at this key, and the candidates that were rejected."""
        return first_calls.read(subject)

    return router
