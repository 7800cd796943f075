"""A stored winner, fetched without FastAPI's routing and threads, which cost more than SQLite does."""

from contextlib import suppress
from urllib.parse import parse_qsl

from pydantic import BaseModel
from starlette.types import Scope

from shapetune.protocol import messages
from shapetune.server.api.forwarded import route_path
from shapetune.server.service.lookups import Lookups


def stored_reply(lookups: Lookups, scope: Scope, body: bytes) -> BaseModel | None:
    """None for all else, errors too: the routes then take the request from the start.

    It runs on the event loop, which suits SQLite alone, where a read waits for no lock and no network.
    """
    with suppress(Exception):
        match scope["method"], route_path(scope).split("/"):
            case "GET", ["", "v1", "winners", name, key]:
                query = dict(parse_qsl(scope["query_string"].decode()))
                return lookups.ranking(name, key, query.get("device"), query.get("version"), query.get("dims"))
            case "POST", ["", "v1", "tune"]:
                return lookups.stored_answer(messages.TuneRequest.model_validate_json(body))
    return None
