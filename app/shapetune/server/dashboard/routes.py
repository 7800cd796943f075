"""The dashboard's pages. Each needs a token, but for those in `sign_in_routes.py`."""

from functools import partial
from typing import Literal

from fastapi import APIRouter, Request, Response
from starlette.convertors import PathConvertor, register_url_convertor

from shapetune.error_codes import Code, RequestError
from shapetune.protocol import messages
from shapetune.server.api.errors import error_response
from shapetune.server.api.routes.parameters import Filter, Where
from shapetune.server.api.state import AppState
from shapetune.server.dashboard import action_routes, sign_in_routes, tune_routes
from shapetune.server.dashboard.action_routes import Key, Name
from shapetune.server.dashboard.overview import overview, sweep_list
from shapetune.server.dashboard.pages import page_router
from shapetune.server.dashboard.paging import PageNumber, paged
from shapetune.server.dashboard.ranking_view import ranking_view
from shapetune.server.dashboard.rendering import redirect, render
from shapetune.server.dashboard.sessions import Sessions
from shapetune.server.dashboard.set_view import SetView
from shapetune.server.dashboard.tune_view import tune_view
from shapetune.server.dashboard.version_views import comparison_view, source_view
from shapetune.server.store import checks, listings, sweeps


class _OutsideTheApi(PathConvertor):
    """The API's own paths keep their JSON 404 and 405."""

    regex = r"(?!(?:v1|metrics|healthz|readyz)(?:/|$)).*"


register_url_convertor("outside_the_api", _OutsideTheApi())


def make_router(app_state: AppState) -> APIRouter:
    sessions, router = Sessions(app_state.engine, app_state.access), APIRouter()
    private, public = (page_router(app_state.access, sessions, needs_token) for needs_token in (True, False))
    for add_routes in (_add_pages, tune_routes.add_routes, action_routes.add_routes):
        add_routes(private, app_state)
    sign_in_routes.add_routes(public, app_state.access, sessions)

    @public.api_route("/{rest:outside_the_api}", methods=["GET", "POST", "PUT", "PATCH", "DELETE"])
    async def unknown_address(request: Request, rest: str) -> Response:
        error = RequestError(Code.NOT_FOUND, "", "there is no page at this address")
        if request.method != "GET":
            return error_response(error)
        if rest.endswith("/") and rest[0].isalnum():  # not //host, which browsers take for another site
            return redirect(request, f"/{rest.rstrip('/')}")
        raise error

    router.include_router(private)
    router.include_router(public)
    return router


def _add_pages(router: APIRouter, app_state: AppState) -> None:
    engine, resolver, set_view = app_state.engine, app_state.resolver, SetView(app_state.resolver)

    @router.get("/")
    def show_overview(request: Request) -> Response:
        with engine.connect() as connection:
            return render(request, "overview.html", **overview(connection))

    @router.get("/sets")
    def show_sets(request: Request, page: PageNumber = 1) -> Response:
        with engine.connect() as connection:
            return render(request, "sets.html", sets=paged(partial(listings.sets, connection), page))

    @router.get("/sets/{name}")
    def show_set(
        request: Request, name: Name, where: Where, page: PageNumber = 1, versions: PageNumber = 1
    ) -> Response:
        with engine.connect() as connection:
            values = set_view.read(connection, name, where, page, versions, request.query_params)
        return render(request, "set.html", **values)

    @router.get("/sets/{name}/ranking")
    def show_ranking(
        request: Request, name: Name, where: Where, key: Key, page: PageNumber = 1, others: PageNumber = 1
    ) -> Response:
        with engine.connect() as connection:
            values = ranking_view(connection, resolver.place(connection, name, where), key, page, others)
        return render(request, "ranking.html", **values)

    @router.get("/sets/{name}/source")
    def show_source(request: Request, name: Name, version: Filter = None, page: PageNumber = 1) -> Response:
        with engine.connect() as connection:
            kernel_set = resolver.kernel_set(connection, name, version)
        return render(request, "source.html", **source_view(kernel_set, page))

    @router.get("/sets/{name}/compare")
    def show_comparison(
        request: Request,
        name: Name,
        old: Filter = None,
        new: Filter = None,
        device: Filter = None,
        page: PageNumber = 1,
        files: PageNumber = 1,
    ) -> Response:
        with engine.connect() as connection:
            values = comparison_view(connection, resolver, name, (old or "previous", new), device, page, files)
        return render(request, "comparison.html", **values)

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
            values = tune_view(connection, resolver, job, pages)
        unfinished = app_state.tuning.job(job) if values["job"].status in messages.ACTIVE else None
        return render(request, "tune.html", unfinished=unfinished, **values)

    @router.get("/rejections")
    def show_rejections(request: Request, page: PageNumber = 1) -> Response:
        with engine.connect() as connection:
            return render(request, "rejection_list.html", rejections=paged(partial(checks.latest, connection), page))

    @router.get("/sweeps")
    def show_sweeps(request: Request, page: PageNumber = 1) -> Response:
        with engine.connect() as connection:
            return render(request, "sweeps.html", sweeps=paged(partial(sweep_list, connection), page))

    @router.get("/sweeps/{name}")
    def show_sweep(request: Request, name: Name, page: PageNumber = 1) -> Response:
        sweep = app_state.sweeping.sweep(name)
        with engine.connect() as connection:
            shapes = paged(lambda rows: sweeps.shapes(connection, name, *rows), page, sweep.total)
        return render(request, "sweep.html", sweep=sweep, shapes=shapes)
