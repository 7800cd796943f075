"""Replies kept as bytes, so that a look-up costs a dictionary read."""

import hashlib
import zlib
from collections import OrderedDict
from typing import NamedTuple

from fastapi import Response
from pydantic import BaseModel

_ENTRY_OVERHEAD = 200
_ETAG_BYTES = 22
_WINDOW = -12  # raw deflate, with a window that is quick to set up


class CachedResponse(NamedTuple):
    etag: bytes
    body: bytes

    @classmethod
    def of(cls, body: bytes) -> "CachedResponse":
        return cls(b'"%b"' % hashlib.sha256(body).hexdigest()[: _ETAG_BYTES - 2].encode(), body)


def cacheable(reply: BaseModel) -> Response:
    """A 200 with an ETag. The middleware sends such a reply again for the same request, until the store changes."""
    etag, body = CachedResponse.of(reply.model_dump_json().encode())
    return Response(body, headers={"etag": etag.decode()}, media_type="application/json")


class ResponseCache:
    """Least recently used goes first. For the event loop's thread only.

    Entries are compressed: that costs a few microseconds a hit, and fits three times as many keys.
    """

    def __init__(self, max_bytes: int) -> None:
        self.generation = 0
        self.given = 0  # every stored winner that was served, from here or not
        self._max_bytes = max_bytes
        self._bytes = 0
        self._entries: OrderedDict[bytes, bytes] = OrderedDict()

    def get(self, request: bytes) -> CachedResponse | None:
        packed = self._entries.get(request)
        if packed is None:
            return None
        self._entries.move_to_end(request)
        return CachedResponse(packed[:_ETAG_BYTES], zlib.decompress(packed[_ETAG_BYTES:], _WINDOW, 2048))

    def put(self, request: bytes, answer: CachedResponse, generation: int) -> None:
        """`generation` is from before the answer was read: one read across a change may be the old one."""
        if generation != self.generation or request in self._entries:
            return
        packer = zlib.compressobj(wbits=_WINDOW, memLevel=4)
        self._entries[request] = packed = answer.etag + packer.compress(answer.body) + packer.flush()
        self._bytes += _size(request, packed)
        while self._bytes > self._max_bytes:
            self._bytes -= _size(*self._entries.popitem(last=False))

    def clear(self) -> None:
        self.generation += 1
        self._entries.clear()
        self._bytes = 0


def _size(request: bytes, packed: bytes) -> int:
    return len(request) + len(packed) + _ENTRY_OVERHEAD
