"""In front of FastAPI: the token, the limit on bodies, and the answers that are already known."""

from collections.abc import Callable
from hmac import compare_digest

from pydantic import BaseModel
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from shapetune.api.answers import Answer, Answers, offered
from shapetune.api.errors import error_response

Shortcut = Callable[[Scope, bytes], BaseModel | None]
MAX_BODY_BYTES = 8 * 2**20
_MAX_REMEMBERED_BODY = 4096
_JSON = (b"content-type", b"application/json")


class Gate:
    def __init__(self, app: ASGIApp, token: str, answers: Answers, shortcut: Shortcut | None) -> None:
        self._shortcut = shortcut
        self._app = app
        self._token = token.encode()
        self._answers = answers

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not scope["path"].startswith("/v1"):
            return await self._app(scope, receive, send)

        headers = dict(scope["headers"])
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        if not compare_digest(token.strip(), self._token) or scheme.lower() != b"bearer":
            detail = "the token is not valid" if token else "send a token, as Authorization: Bearer TOKEN"
            return await error_response(401, detail, {"WWW-Authenticate": "Bearer"})(scope, receive, send)

        method, body = scope["method"], b""
        if method in ("POST", "PUT"):
            whole = await _read_body(receive, int(headers.get(b"content-length", 0)))
            if whole is None:
                detail = f"body: larger than {MAX_BODY_BYTES >> 20} MiB"
                return await error_response(413, detail)(scope, receive, send)
            body = whole

        request = b"%b %b?%b %b" % (method.encode(), scope["raw_path"], scope["query_string"], body)
        answer = self._answers.get(request)
        if answer is None:
            generation, is_small = self._answers.generation, len(body) <= _MAX_REMEMBERED_BODY
            stored = self._shortcut(scope, body) if self._shortcut and is_small else None
            answer = (
                Answer.of(stored.model_dump_json().encode()) if stored else await self._ask(scope, body, receive, send)
            )
            if answer and is_small:
                self._answers.put(request, answer, generation)
        if answer:
            await _reply(send, answer, headers.get(b"if-none-match") if method == "GET" else None)
        return None

    async def _ask(self, scope: Scope, body: bytes, receive: Receive, send: Send) -> Answer | None:
        """Pass the request on. A reusable answer is returned; any other is sent as it comes."""
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        async def pass_on(message: Message) -> None:
            if not offered(scope):
                await send(message)

        # Every body is JSON, also from a `curl -d` that calls it a form.
        scope["headers"] = [header for header in scope["headers"] if header[0] != _JSON[0]] + [_JSON]
        await self._app(scope, replay, pass_on)
        return offered(scope)


async def _read_body(receive: Receive, declared: int) -> bytes | None:
    parts, size = [], 0
    while max(size, declared) <= MAX_BODY_BYTES:
        message = await receive()
        parts.append(message.get("body", b""))
        size += len(parts[-1])
        if not message.get("more_body") and size <= MAX_BODY_BYTES:
            return b"".join(parts)
    return None


async def _reply(send: Send, answer: Answer, known: bytes | None) -> None:
    etag, body = answer
    if known and (etag in known or known == b"*"):
        await send({"type": "http.response.start", "status": 304, "headers": [(b"etag", etag)]})
        return await send({"type": "http.response.body"})
    headers = [_JSON, (b"content-length", b"%d" % len(body)), (b"etag", etag)]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    return await send({"type": "http.response.body", "body": body})
