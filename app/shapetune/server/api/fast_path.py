"""A short way to the handlers of the two look-ups, since FastAPI's routing costs more than a look-up does."""

from collections.abc import Awaitable
from contextlib import suppress
from urllib.parse import parse_qsl

from fastapi import Request, Response
from pydantic import TypeAdapter, ValidationError
from starlette.types import Scope

from shapetune.protocol import messages
from shapetune.server.api.forwarded import route_path
from shapetune.server.api.handlers import Handlers, WinnerQuery
from shapetune.server.api.response_cache import CachedResponse

Pending = Awaitable[CachedResponse | Response]
_WINNER_QUERY = TypeAdapter(WinnerQuery)


def handle(handlers: Handlers, scope: Scope, body: bytes) -> Pending | None:
    """The handler's reply to a well-formed look-up, whether it hits or misses. Any other request gives None, and is
    left to FastAPI, which also says what is wrong with a malformed one."""
    with suppress(ValidationError):
        match scope["method"], route_path(scope).split("/"):
            case "GET", ["", "v1", "winners", name, key] if name and key:
                given = dict(parse_qsl(scope["query_string"].decode("latin-1")))
                query = _WINNER_QUERY.validate_python((name, key, *map(given.get, WinnerQuery._fields[2:])))
                return handlers.winner(Request(scope), query)
            case "POST", ["", "v1", "tune"]:
                return handlers.tune(Request(scope), messages.TuneRequest.model_validate_json(body))
    return None
