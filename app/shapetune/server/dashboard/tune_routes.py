"""The routes of the form that starts a tune."""

import asyncio
from collections.abc import Mapping
from typing import Any

from fastapi import APIRouter, Request, Response

from shapetune.error_codes import RequestError
from shapetune.protocol import messages
from shapetune.server.api.access import actor_of
from shapetune.server.api.routes.parameters import Filter, Where
from shapetune.server.api.state import AppState
from shapetune.server.dashboard.forms import NEEDED, read_form
from shapetune.server.dashboard.pages import require
from shapetune.server.dashboard.rendering import redirect, render
from shapetune.server.dashboard.tune_form import Mistakes, field_of, read_typed, variables_of
from shapetune.server.service.tuning import BoundRequest
from shapetune.server.store import dashboard, devices, jobs
from shapetune.spec.problem.shapes import bind_named
from shapetune.spec.properties import Properties

_FIRST_SET = "matmul"  # built in, so every store has it


def add_routes(router: APIRouter, app_state: AppState) -> None:
    engine, resolver = app_state.engine, app_state.resolver

    def form_for(typed: Mapping[str, str]) -> dict[str, Any]:
        with engine.connect() as connection:
            kernel_set = resolver.kernel_set(connection, typed.get("set", ""), typed.get("version"))
            names, listing = dashboard.registered_names(connection), devices.listing(connection)
        values = {"kernel_set": kernel_set, "variables": variables_of(kernel_set, listing), "typed": typed}
        return values | {"sets": names, "devices": listing, "mistakes": {}, "answer": None}

    def start(request: Request, typed: Mapping[str, str]) -> Response:
        form = form_for(typed)
        kernel_set, properties, values = form["kernel_set"], None, dict[str, Any]()
        try:
            require(request, NEEDED["tune"])
            values, budget = read_typed(kernel_set, form["variables"], typed)
            with engine.connect() as connection:
                device = resolver.device(connection, typed.get("device"), kernel_set)
            properties = Properties(**device.properties)
            problem = bind_named(kernel_set, properties, values, "warm" if "warm" in typed else None)
            order = messages.Order.model_validate({"set": kernel_set.name, "budget": budget, "force": "force" in typed})
            found = app_state.tuning.submit(BoundRequest(order, problem, device), actor_of(request))
        except Mistakes as mistakes:
            return render(request, "new_tune.html", 422, **form | {"mistakes": mistakes.by_field})
        except RequestError as error:
            placed = {field_of(error, kernel_set, properties, values): error.problem}
            return render(request, "new_tune.html", error.status, **form | {"mistakes": placed})

        with engine.connect() as connection:
            job = jobs.row_of(connection, found.job if isinstance(found, messages.Job) else found)
        if isinstance(found, str):
            if job and job.problem == problem.values:
                return redirect(request, "/jobs", found)
            found = app_state.tuning.job(found)
        # That job's page is about its own shape, and its winner may not serve this one.
        return render(request, "new_tune.html", 200, **form | {"answer": found, "asked": problem.values, "job": job})

    @router.get("/tune")
    def show_form(request: Request, where: Where, set: Filter = None) -> Response:
        """The query may fill any of its fields."""
        chosen = {"set": set or _FIRST_SET, "version": where.version or "", "device": where.device or ""}
        return render(request, "new_tune.html", **form_for(dict(request.query_params) | chosen))

    @router.post("/tune")
    async def submit_form(request: Request) -> Response:
        return await asyncio.to_thread(start, request, await read_form(request))
