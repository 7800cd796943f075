"""The routes of the form that starts a tune."""

import asyncio
from collections.abc import Mapping

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from shapetune.api.access import who
from shapetune.api.actors import actor_of
from shapetune.api.dashboard.forms import read_form
from shapetune.api.dashboard.rendering import render
from shapetune.api.dashboard.tune_form import Mistakes, placed, request_of, variables_of
from shapetune.api.parameters import Filter, Where
from shapetune.api.parts import Parts
from shapetune.error_codes import Code, RequestError
from shapetune.store import devices, sets

_FIRST_SET = "matmul"  # built in, so every store has it


def add_routes(router: APIRouter, parts: Parts) -> None:
    engine, catalogue = parts.engine, parts.catalogue

    def show(request: Request, typed: Mapping[str, str], mistakes: Mapping[str, str], status: int) -> Response:
        with engine.connect() as connection:
            names = sets.names(connection)
            kernel_set = catalogue.kernel_set(connection, typed.get("set", ""), typed.get("version"))
            listing = devices.listing(connection)
        values = {"kernel_set": kernel_set, "variables": variables_of(kernel_set), "sets": names, "devices": listing}
        return render(request, "new_tune.html", status, typed=typed, mistakes=mistakes, **values)

    def start(request: Request, form: Mapping[str, str]) -> Response:
        try:
            with engine.connect() as connection:
                kernel_set = catalogue.kernel_set(connection, form.get("set", ""), form.get("version"))
                device = catalogue.device(connection, form.get("device"), kernel_set)
            found = parts.tuning.submit(request_of(kernel_set, device, form), actor_of(request))
        except Mistakes as mistakes:
            return show(request, form, mistakes.by_field, 422)
        except RequestError as error:
            return show(request, form, placed(str(error)), error.status)
        return RedirectResponse(f"/jobs/{found if isinstance(found, str) else found.job}", 303)

    @router.get("/tune")
    def blank_form(request: Request, where: Where, set: Filter = None) -> Response:
        chosen = {"set": set or _FIRST_SET, "version": where.version or "", "device": where.device or ""}
        return show(request, chosen, {}, 200)

    @router.post("/tune")
    async def submit_form(request: Request) -> Response:
        if not (grant := who(request.scope)).allows("tune"):
            raise RequestError(Code.FORBIDDEN, "", grant.refusal("tune"))
        return await asyncio.to_thread(start, request, await read_form(request))
