"""Behind a proxy: the path prefix and the scheme that the client used, put where ASGI expects them.

The headers are believed whoever sends them, since they change nothing but the addresses in that sender's reply.
"""

import re
from urllib.parse import quote

from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from shapetune.server.api.errors import error_response
from shapetune.spec.errors import SpecError

_PREFIX = re.compile(r"(/(?!\.+(/|$))[\w.~-]{1,100}){0,10}/?", re.ASCII)


class Forwarded:
    """A proxy that sends `X-Forwarded-Prefix` has taken it off the path. `root_path` may be on the path or not."""

    def __init__(self, app: ASGIApp, root_path: str) -> None:
        self._app, self._root_path = app, root_path.rstrip("/")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and scope["path"].startswith("/"):
            headers = dict(scope["headers"])
            if headers.get(b"x-forwarded-proto", b"").lower().startswith(b"https"):
                scope["scheme"] = "https"
            if root := self._root_path:
                _mount(scope, root, is_on_path=f"{scope['path']}/".startswith(f"{root}/"))
            elif prefix := headers.get(b"x-forwarded-prefix", b"").decode("latin-1"):
                if not _PREFIX.fullmatch(prefix):
                    error = SpecError("X-Forwarded-Prefix", "expected a path such as /shapetune")
                    return await error_response(error)(scope, receive, send)
                _mount(scope, prefix.rstrip("/"), is_on_path=False)
            if scope["root_path"] and route_path(scope).startswith("/v1/"):
                send = _with_prefix(send, scope["root_path"])
        return await self._app(scope, receive, send)


def route_path(scope: Scope) -> str:
    """The path that routes are matched against."""
    path: str = scope["path"]
    return path.removeprefix(scope["root_path"])


def _with_prefix(send: Send, root: str) -> Send:
    """The API's routes write `Location` as if there were no prefix."""

    async def send_prefixed(message: Message) -> None:
        if message["type"] == "http.response.start":
            headers = MutableHeaders(scope=message)
            if headers.get("location", "").startswith("/"):
                headers["location"] = quote(root) + headers["location"]
        await send(message)

    return send_prefixed


def _mount(scope: Scope, root: str, is_on_path: bool) -> None:
    scope["root_path"] = root
    if not is_on_path:
        scope["path"], scope["raw_path"] = root + scope["path"], quote(root).encode() + scope["raw_path"]
