"""In front of FastAPI: the token, the limits on bodies, and the cache of replies."""

import asyncio
from collections.abc import Callable

import sqlalchemy as sa
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from shapetune.error_codes import STATUS, Code, RequestError
from shapetune.server.api.access import SCOPE_KEY, Access, Revoked, bearer_token, scope_needed
from shapetune.server.api.bodies import check_body
from shapetune.server.api.errors import error_response, outage, response_to
from shapetune.server.api.fast_path import Pending
from shapetune.server.api.forwarded import route_path
from shapetune.server.api.response_cache import CachedResponse, ResponseCache

FastPath = Callable[[Scope, bytes], Pending | None]
MAX_BODY_BYTES = 8 * 2**20
_SMALL_BODY = 4096  # only such a request takes the fast path, or has its reply cached
_CHECKED_AT_ONCE = 2**16
_JSON = (b"content-type", b"application/json")


class Middleware:
    def __init__(self, app: ASGIApp, access: Access, responses: ResponseCache, fast_path: FastPath) -> None:
        self._app, self._access, self._responses, self._fast_path = app, access, responses, fast_path

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not (path := route_path(scope)).startswith(("/v1", "/metrics")):
            return await self._app(scope, receive, send)

        headers = dict(scope["headers"])
        token = bearer_token(headers.get(b"authorization", b""))
        try:
            await self._admit(scope, token)
            if path == "/v1/tune/data":  # too large to hold, so its route reads it and has its limits
                return await self._run(scope, receive, send, token)
            body = await _json_body(receive, headers) if (method := scope["method"]) in ("POST", "PUT") else b""
        except RequestError as error:
            return await error_response(error)(scope, receive, send)

        # The route's length tells it from the prefix, so that no client can leave a reply under another's address.
        request = b"%b %d %b?%b %b" % (method.encode(), len(path), scope["raw_path"], scope["query_string"], body)
        cached = self._responses.get(request)
        if cached is None:
            generation, is_small = self._responses.generation, len(body) <= _SMALL_BODY
            if is_small and (pending := self._fast_path(scope, body)):
                cached = await _finish(pending, scope, receive, send)
            else:
                cached = await self._pass_on(scope, body, receive, send, token)
            if cached and is_small:
                self._responses.put(request, cached, generation)
        if cached:
            self._responses.given += 1
            await _reply(send, cached, headers.get(b"if-none-match") if method == "GET" else None)
        return None

    async def _admit(self, scope: Scope, token: bytes) -> None:
        try:
            grant = await self._access.grant(token)
        except sa.exc.SQLAlchemyError as error:
            raise outage(error) from None
        if grant is None:
            detail = "the token is not valid" if token else "send a token, as Authorization: Bearer TOKEN"
            raise RequestError(Code.UNAUTHORIZED, "", detail)
        if not grant.allows(needed := scope_needed(scope["method"], route_path(scope))):
            raise RequestError(Code.FORBIDDEN, "", grant.refusal(needed))
        scope[SCOPE_KEY] = grant

    async def _run(self, scope: Scope, receive: Receive, send: Send, token: bytes) -> None:
        """Run the route for only as long as the token is valid."""
        sent: list[Message] = []

        async def note(message: Message) -> None:
            sent[:] = [message]
            await send(message)

        try:
            async with self._access.while_valid(token):
                await self._app(scope, receive, note)
        except Revoked as error:
            if not sent:
                await error_response(error)(scope, receive, send)
            elif sent[0].get("more_body"):
                await send({"type": "http.response.body"})

    async def _pass_on(
        self, scope: Scope, body: bytes, receive: Receive, send: Send, token: bytes
    ) -> CachedResponse | None:
        """Give the request to FastAPI. A reply with an ETag is returned to be cached, and any other is sent."""
        unread: list[Message] = [{"type": "http.request", "body": body}]
        etag, content = b"", b""

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        async def hold_or_send(message: Message) -> None:
            nonlocal etag, content
            if etag := etag or dict(message.get("headers", ())).get(b"etag", b""):
                content += message.get("body", b"")
            else:
                await send(message)

        # Every body is JSON, also from a `curl -d` that calls it a form.
        scope["headers"] = [header for header in scope["headers"] if header[0] != _JSON[0]] + [_JSON]
        await self._run(scope, replay, hold_or_send, token)
        return CachedResponse(etag, content) if etag else None


async def _finish(pending: Pending, scope: Scope, receive: Receive, send: Send) -> CachedResponse | None:
    """Await the fast path's reply. One that may be cached is returned, and any other is sent."""
    try:
        reply = await pending
    except Exception as error:
        await (failure := response_to(error))(scope, receive, send)
        if failure.status_code == STATUS[Code.INTERNAL]:
            raise  # for uvicorn to log
        return None
    if isinstance(reply, CachedResponse):
        return reply
    await reply(scope, receive, send)
    return None


async def _json_body(receive: Receive, headers: dict[bytes, bytes]) -> bytes:
    body = await read_body(receive, int(headers.get(b"content-length", 0)), MAX_BODY_BYTES)
    if body is None:
        raise RequestError(Code.TOO_LARGE, "body", f"larger than {MAX_BODY_BYTES >> 20} MiB")
    if len(body) <= _CHECKED_AT_ONCE:
        check_body(body)
    else:
        await asyncio.to_thread(check_body, body)
    return body


async def read_body(receive: Receive, declared: int, limit: int) -> bytes | None:
    """None if it is longer than `limit`."""
    parts, size = [], 0
    while max(size, declared) <= limit:
        message = await receive()
        parts.append(message.get("body", b""))
        size += len(parts[-1])
        if not message.get("more_body") and size <= limit:
            return b"".join(parts)
    return None


async def _reply(send: Send, cached: CachedResponse, known: bytes | None) -> None:
    etag, body = cached
    if known and (etag in known or known == b"*"):
        await send({"type": "http.response.start", "status": 304, "headers": [(b"etag", etag)]})
        return await send({"type": "http.response.body"})
    headers = [_JSON, (b"content-length", b"%d" % len(body)), (b"etag", etag)]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    return await send({"type": "http.response.body", "body": body})
