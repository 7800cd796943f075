"""The routes that need no token: signing in, and the files that the sign-in page is made of."""

import asyncio
import re
from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from shapetune.api.access import SERVICE, Access, Grant
from shapetune.api.dashboard import cookies
from shapetune.api.dashboard.forms import read_form
from shapetune.api.dashboard.pages import ask_for_token, page_router
from shapetune.api.dashboard.rendering import render
from shapetune.api.dashboard.sessions import Sessions
from shapetune.error_codes import Code, RequestError

_ASSETS = {"style.css": "text/css", "live.js": "text/javascript", "icon.svg": "image/svg+xml"}
_OWN_ADDRESS = re.compile(r"/(\w[!-~]*)?", re.ASCII)  # not //host or /\host, which browsers take for another site


def make_router(access: Access, sessions: Sessions) -> APIRouter:
    router = page_router(access, sessions, needs_token=False)
    assets = {name: (Path(__file__).with_name("assets") / name).read_bytes() for name in _ASSETS}

    def signed_in(request: Request, grant: Grant, back_to: str) -> Response:
        sessions.end(cookies.session_of(request))
        response = RedirectResponse(back_to if _OWN_ADDRESS.fullmatch(back_to) else "/", 303)
        cookies.keep_session(request, response, sessions.start(grant))
        return response

    @router.get("/sign-in")
    def follow_link(request: Request, code: str = "") -> Response:
        if not code:
            return render(request, "sign_in.html", back_to="/", problem=None)
        if sessions.redeem(code):
            return signed_in(request, SERVICE, "/")
        if sessions.grant(cookies.session_of(request)):
            return RedirectResponse("/", 303)  # the link was clicked again
        return ask_for_token(request, problem="This link has been used, or has expired.")

    @router.post("/sign-in")
    async def paste_token(request: Request) -> Response:
        form = await read_form(request)
        back_to = form.get("back_to", "/")
        grant = await access.grant(form.get("token", "").encode())
        if grant is None:
            return ask_for_token(request, back_to, "This token is not valid.")
        return await asyncio.to_thread(signed_in, request, grant, back_to)

    @router.get("/assets/{name}")
    async def asset(name: str) -> Response:
        if name not in assets:
            raise RequestError(Code.NOT_FOUND, "", "there is no such file")
        return Response(assets[name], media_type=_ASSETS[name])

    return router
