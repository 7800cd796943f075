"""In front of FastAPI: the token, the limits on bodies, and the answers that are already known."""

import asyncio
from collections.abc import Callable

import sqlalchemy as sa
from pydantic import BaseModel
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from shapetune.error_codes import Code, RequestError
from shapetune.server.api.access import SCOPE_KEY, Access, Revoked, bearer_token, scope_needed
from shapetune.server.api.bodies import check_body
from shapetune.server.api.errors import error_response, outage
from shapetune.server.api.forwarded import route_path
from shapetune.server.api.response_cache import CachedResponse, ResponseCache, offered

FastPath = Callable[[Scope, bytes], BaseModel | None]
MAX_BODY_BYTES = 8 * 2**20
_MAX_REMEMBERED_BODY = 4096
_CHECKED_AT_ONCE = 2**16
_JSON = (b"content-type", b"application/json")


class Middleware:
    def __init__(self, app: ASGIApp, access: Access, responses: ResponseCache, fast_path: FastPath | None) -> None:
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
        answer = self._responses.get(request)
        if answer is None:
            generation, is_small = self._responses.generation, len(body) <= _MAX_REMEMBERED_BODY
            stored = self._fast_path(scope, body) if self._fast_path and is_small else None
            answer = (
                CachedResponse.of(stored.model_dump_json().encode())
                if stored
                else await self._ask(scope, body, receive, send, token)
            )
            if answer and is_small:
                self._responses.put(request, answer, generation)
        if answer:
            self._responses.given += 1
            await _reply(send, answer, headers.get(b"if-none-match") if method == "GET" else None)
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
        """The route, for only as long as the token is valid."""
        sent: list[Message] = []

        async def note(message: Message) -> None:
            sent[:] = [message]
            await send(message)

        try:
            async with self._access.while_valid(token):
                await self._app(scope, receive, note)
        except Revoked:
            if not sent:
                await error_response(RequestError(Code.UNAUTHORIZED, "", "the token was revoked"))(scope, receive, send)
            elif sent[0].get("more_body"):
                await send({"type": "http.response.body"})

    async def _ask(
        self, scope: Scope, body: bytes, receive: Receive, send: Send, token: bytes
    ) -> CachedResponse | None:
        """Pass the request on. A reusable answer is returned; any other is sent as it comes."""
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        async def pass_on(message: Message) -> None:
            if not offered(scope):
                await send(message)

        # Every body is JSON, also from a `curl -d` that calls it a form.
        scope["headers"] = [header for header in scope["headers"] if header[0] != _JSON[0]] + [_JSON]
        await self._run(scope, replay, pass_on, token)
        return offered(scope)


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


async def _reply(send: Send, answer: CachedResponse, known: bytes | None) -> None:
    etag, body = answer
    if known and (etag in known or known == b"*"):
        await send({"type": "http.response.start", "status": 304, "headers": [(b"etag", etag)]})
        return await send({"type": "http.response.body"})
    headers = [_JSON, (b"content-length", b"%d" % len(body)), (b"etag", etag)]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    return await send({"type": "http.response.body", "body": body})
