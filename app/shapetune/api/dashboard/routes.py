"""The dashboard's pages. Each needs a token, but for those in `sign_in_routes.py`."""

import asyncio
from functools import partial
from typing import Annotated, Literal

from fastapi import APIRouter, Path, Request, Response
from fastapi.responses import RedirectResponse

from shapetune import messages
from shapetune.api.dashboard import cookies, sign_in_routes, tune_routes
from shapetune.api.dashboard.forms import read_form
from shapetune.api.dashboard.overview import overview
from shapetune.api.dashboard.pages import page_router
from shapetune.api.dashboard.paging import PageNumber, paged
from shapetune.api.dashboard.rendering import render
from shapetune.api.dashboard.sessions import Sessions
from shapetune.api.dashboard.set_view import SetView
from shapetune.api.dashboard.tune_view import tune_view
from shapetune.api.parameters import Filter, Where
from shapetune.api.parts import Parts
from shapetune.store import checks, listings, sweeps

Name = Annotated[messages.Word, Path()]


def make_router(parts: Parts) -> APIRouter:
    sessions, router = Sessions(parts.engine, parts.access), APIRouter()
    router.include_router(sign_in_routes.make_router(parts.access, sessions))
    router.include_router(_pages(parts, sessions))
    return router


def _pages(parts: Parts, sessions: Sessions) -> APIRouter:
    router = page_router(parts.access, sessions, needs_token=True)
    engine, set_view = parts.engine, SetView(parts.catalogue)
    tune_routes.add_routes(router, parts)

    @router.get("/")
    def show_overview(request: Request) -> Response:
        with engine.connect() as connection:
            return render(request, "overview.html", **overview(connection))

    @router.get("/sets")
    def show_sets(request: Request, page: PageNumber = 1) -> Response:
        with engine.connect() as connection:
            return render(request, "sets.html", sets=paged(partial(listings.sets, connection), page))

    @router.get("/sets/{name}")
    def show_set(request: Request, name: Name, where: Where, page: PageNumber = 1) -> Response:
        with engine.connect() as connection:
            return render(request, "set.html", **set_view.read(connection, name, where, page, request.query_params))

    @router.get("/jobs")
    def show_jobs(
        request: Request, set: Filter = None, status: messages.JobStatus | Literal[""] = "", page: PageNumber = 1
    ) -> Response:
        with engine.connect() as connection:
            jobs = paged(partial(listings.jobs, connection, name=set, status=status), page)
        return render(request, "jobs.html", jobs=jobs, name=set, wanted=status)

    @router.get("/jobs/{job}")
    def show_tune(
        request: Request, job: Name, timed: PageNumber = 1, failed: PageNumber = 1, untimed: PageNumber = 1
    ) -> Response:
        pages = {"timed": timed, "failed": failed, "untimed": untimed}
        with engine.connect() as connection:
            return render(request, "tune.html", **tune_view(connection, parts.catalogue, job, pages))

    @router.get("/rejections")
    def show_rejections(request: Request, page: PageNumber = 1) -> Response:
        with engine.connect() as connection:
            return render(request, "rejection_list.html", rejections=paged(partial(checks.latest, connection), page))

    @router.get("/sweeps/{name}")
    def show_sweep(request: Request, name: Name, page: PageNumber = 1) -> Response:
        sweep = parts.sweeping.sweep(name)
        with engine.connect() as connection:
            shapes = paged(lambda rows: sweeps.shapes(connection, name, *rows), page, sweep.total)
        return render(request, "sweep.html", sweep=sweep, shapes=shapes)

    @router.post("/sign-out")
    async def sign_out(request: Request) -> Response:
        await read_form(request)
        await asyncio.to_thread(sessions.end, request.state.session)
        response = RedirectResponse("/sign-in", 303)
        cookies.drop_session(request, response)
        return response

    return router
