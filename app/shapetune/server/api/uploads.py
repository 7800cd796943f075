"""Reading the body of `POST /v1/tune/data`: a request on one line, and then its arrays."""

import asyncio
from collections.abc import AsyncIterator

from fastapi import Request
from pydantic import ValidationError
from starlette.requests import ClientDisconnect

from shapetune.error_codes import Code, RequestError
from shapetune.protocol import messages
from shapetune.server.api.access import actor_of
from shapetune.server.service.uploads import CHUNK_BYTES, STALLED_SECONDS, Uploads, stalled, wrong_length
from shapetune.spec.errors import SpecError, invalid

_MAX_LINE_BYTES = 2**16


async def receive_upload(http: Request, uploads: Uploads) -> tuple[str, messages.DataRequest]:
    """The job that was queued, and the request that began the body."""
    body, declared, actor = _Body(http.stream()), int(http.headers.get("content-length", 0)), actor_of(http)
    if declared > messages.MAX_DATA_BYTES + _MAX_LINE_BYTES:
        raise RequestError(Code.TOO_LARGE, "data", messages.too_much_data(declared))
    line = await body.line()
    try:
        request = messages.DataRequest.model_validate_json(line)
    except ValidationError as error:
        mistake = invalid(error.errors())
        raise SpecError(mistake.field or "body", f"{mistake.problem} (in the body's first line)") from None
    upload = await asyncio.to_thread(uploads.admit, request, actor, declared - len(line) if declared else None)
    try:
        for position, start in enumerate(range(0, upload.size, CHUNK_BYTES)):
            wanted = min(CHUNK_BYTES, upload.size - start)
            if len(content := await body.read(wanted)) < wanted:
                raise wrong_length(upload.size, start + len(content))
            await asyncio.to_thread(uploads.add_chunk, upload.job, position, content)
        if await body.read(1):
            raise wrong_length(upload.size, "more")
    except (Exception, asyncio.CancelledError):
        await asyncio.to_thread(uploads.delete, upload.job)
        raise
    await asyncio.to_thread(uploads.enqueue, upload, actor)
    return upload.job, request


class _Body:
    """A request's body, of which no more is held than was asked for."""

    def __init__(self, stream: AsyncIterator[bytes]) -> None:
        self._stream, self._buffer = stream, bytearray()

    async def line(self) -> bytes:
        await self._fill(_MAX_LINE_BYTES, until=b"\n")
        if (end := self._buffer.find(b"\n", 0, _MAX_LINE_BYTES)) < 0:
            raise SpecError("body", f"it must begin with one line of JSON, of up to {_MAX_LINE_BYTES >> 10} KiB")
        return await self.read(end + 1)

    async def read(self, size: int) -> bytes:
        """Less only at the end."""
        await self._fill(size)
        content = bytes(self._buffer[:size])
        del self._buffer[:size]
        return content

    async def _fill(self, size: int, until: bytes | None = None) -> None:
        try:
            async with asyncio.timeout(STALLED_SECONDS):
                while len(self._buffer) < size and not (until and until in self._buffer):
                    if not (part := await anext(self._stream, b"")):
                        return
                    self._buffer += part
        except (TimeoutError, ClientDisconnect):
            raise stalled() from None
