"""The routes that need no token: signing in and out, and the files that the sign-in page is made of."""

import asyncio
from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from shapetune.error_codes import Code, RequestError
from shapetune.server.api.access import Access
from shapetune.server.dashboard.forms import read_form
from shapetune.server.dashboard.pages import ask_for_token
from shapetune.server.dashboard.rendering import redirect, render
from shapetune.server.dashboard.sessions import Sessions

_ASSETS = {"style.css": "text/css", "pages.js": "text/javascript", "icon.svg": "image/svg+xml"}


def add_routes(router: APIRouter, access: Access, sessions: Sessions) -> None:
    assets = {name: (Path(__file__).with_name("assets") / name).read_bytes() for name in _ASSETS}

    @router.get("/sign-in")
    async def show_form(request: Request) -> Response:
        return render(request, "sign_in.html", problem=None)

    @router.post("/sign-in")
    async def sign_in(request: Request) -> Response:
        """A link's `code`, or a `token`, for a session."""
        form, before = await read_form(request), request.state.session
        if "code" in form:
            session = await asyncio.to_thread(sessions.redeem, form["code"]) or before  # it was clicked again
            problem = "This link has been used, or has expired."
        else:
            grant = await access.grant(form.get("token", "").encode())
            session = await asyncio.to_thread(sessions.start, grant) if grant else None
            problem = "This token is not valid."
        if not session:
            return ask_for_token(request, problem)
        if before and before != session:
            await asyncio.to_thread(sessions.end, before)
        return JSONResponse({"session": session})

    @router.post("/sign-out")
    def sign_out(request: Request) -> Response:
        sessions.end(request.state.session)
        return redirect(request, "/sign-in")

    @router.get("/assets/{name}")
    async def asset(name: str) -> Response:
        if name not in assets:
            raise RequestError(Code.NOT_FOUND, "", "there is no such file")
        return Response(assets[name], media_type=_ASSETS[name])
