"""What every page goes through: the visitor's token, errors as pages, and the headers that confine a browser."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

import sqlalchemy as sa
from fastapi import APIRouter, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute

from shapetune.error_codes import Code, RequestError
from shapetune.protocol import messages
from shapetune.server.api.access import SCOPE_KEY, Access, Grant, bearer_token, who
from shapetune.server.dashboard.rendering import render
from shapetune.server.dashboard.sessions import HEADER, Sessions
from shapetune.server.store import outages
from shapetune.spec.errors import invalid

_Handler = Callable[[Request], Coroutine[Any, Any, Response]]
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def page_router(access: Access, sessions: Sessions, needs_token: bool) -> APIRouter:
    """Its routes find the grant with `who`, and in `request.state.session` the session that gave it, if one did."""

    async def identify(request: Request) -> Grant | None:
        session = request.headers.get(HEADER, "")
        if session and (grant := await asyncio.to_thread(sessions.grant, session)):
            request.state.session = session
            return grant
        token = bearer_token(request.headers.get("authorization", "").encode("latin-1"))
        # A proxy or an extension may add a token to whatever the browser sends. Only our own pages add a session.
        if token and request.method == "POST" and _is_from_elsewhere(request):
            raise RequestError(Code.FORBIDDEN, "", "this form was sent from another site")
        return await access.grant(token) if token else None

    async def answer(handler: _Handler, request: Request) -> Response:
        request.state.session, request.scope[SCOPE_KEY] = "", None
        try:
            request.scope[SCOPE_KEY] = grant = await identify(request)
            return ask_for_token(request) if needs_token and grant is None else await handler(request)
        except RequestError as error:
            return _failure(request, error.status, str(error))
        except RequestValidationError as error:
            return _failure(request, 422, str(invalid({**p, "loc": p["loc"][1:]} for p in error.errors())))
        except sa.exc.SQLAlchemyError as error:
            if not outages.is_outage(error):
                raise
            outages.note(error)
            return _failure(request, 503, "the service's database is not answering; try again")

    class Page(APIRoute):
        def get_route_handler(self) -> _Handler:
            handler = super().get_route_handler()

            async def confined(request: Request) -> Response:
                response = await answer(handler, request)
                response.headers.update(_HEADERS)
                return response

            return confined

    return APIRouter(route_class=Page, include_in_schema=False)


def ask_for_token(request: Request, problem: str | None = None) -> Response:
    response = render(request, "sign_in.html", 401, problem=problem)
    response.headers["WWW-Authenticate"] = "Bearer"
    return response


def require(request: Request, scope: messages.Scope) -> None:
    if not (grant := who(request.scope)).allows(scope):
        raise RequestError(Code.FORBIDDEN, "", grant.refusal(scope))


def _is_from_elsewhere(request: Request) -> bool:
    """Another port of this host counts as elsewhere."""
    if site := request.headers.get("sec-fetch-site"):
        return site != "same-origin"
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")


def _failure(request: Request, status: int, detail: str) -> Response:
    return render(request, "failure.html", status, detail=detail)
