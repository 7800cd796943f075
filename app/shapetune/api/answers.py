"""Replies kept as bytes, so that a look-up costs a dictionary read."""

import hashlib
from collections import OrderedDict
from collections.abc import MutableMapping
from typing import Any, NamedTuple

from fastapi import Response
from pydantic import BaseModel

_ENTRY_OVERHEAD = 330
_SCOPE_KEY = "shapetune.answer"


class Answer(NamedTuple):
    etag: bytes
    body: bytes


def reusable(scope: MutableMapping[str, Any], reply: BaseModel) -> Response:
    """A 200 that the gate may give again to the same request, until something in the store is replaced."""
    body = reply.model_dump_json().encode()
    etag = f'"{hashlib.sha256(body).hexdigest()[:20]}"'
    scope[_SCOPE_KEY] = Answer(etag.encode(), body)
    return Response(body, media_type="application/json", headers={"ETag": etag})


def offered(scope: MutableMapping[str, Any]) -> Answer | None:
    answer: Answer | None = scope.get(_SCOPE_KEY)
    return answer


class Answers:
    """Least recently used goes first. For the event loop's thread only."""

    def __init__(self, max_bytes: int) -> None:
        self.generation = 0
        self._max_bytes = max_bytes
        self._bytes = 0
        self._entries: OrderedDict[bytes, Answer] = OrderedDict()

    def get(self, request: bytes) -> Answer | None:
        answer = self._entries.get(request)
        if answer:
            self._entries.move_to_end(request)
        return answer

    def put(self, request: bytes, answer: Answer, generation: int) -> None:
        """`generation` is from before the answer was read: one read across a change may be the old one."""
        if generation != self.generation or request in self._entries:
            return
        self._entries[request] = answer
        self._bytes += _size(request, answer)
        while self._bytes > self._max_bytes:
            self._bytes -= _size(*self._entries.popitem(last=False))

    def clear(self) -> None:
        self.generation += 1
        self._entries.clear()
        self._bytes = 0


def _size(request: bytes, answer: Answer) -> int:
    return len(request) + len(answer.body) + _ENTRY_OVERHEAD
