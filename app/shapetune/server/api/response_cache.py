"""Replies kept as bytes, so that a look-up costs a dictionary read."""

import hashlib
import zlib
from collections import OrderedDict
from typing import NamedTuple

from fastapi import Response

_ENTRY_OVERHEAD = 200
_ETAG_BYTES = 22
_WINDOW = -12  # raw deflate, with a window that is quick to set up


class CachedResponse(NamedTuple):
    """A 200 that is sent again for the same request, until the store changes."""

    etag: bytes
    body: bytes

    @classmethod
    def of(cls, body: bytes) -> "CachedResponse":
        return cls(b'"%b"' % hashlib.sha256(body).hexdigest()[: _ETAG_BYTES - 2].encode(), body)

    def as_response(self) -> Response:
        """For a route to return. The middleware caches any reply that has an ETag."""
        return Response(self.body, headers={"etag": self.etag.decode()}, media_type="application/json")


class ResponseCache:
    """Replies by their requests. The least recently used goes first. For the event loop's thread only.

    Entries are compressed: that costs a few microseconds a hit, and fits three times as many keys. It is not a
    `cachetools.LRUCache`, which keeps three dictionary entries for each, and so would fit fewer.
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

    def put(self, request: bytes, response: CachedResponse, generation: int) -> None:
        """`generation` is from before the store was read: a reply that was read across a change may be the old one."""
        if generation != self.generation or request in self._entries:
            return
        packer = zlib.compressobj(wbits=_WINDOW, memLevel=4)
        self._entries[request] = packed = response.etag + packer.compress(response.body) + packer.flush()
        self._bytes += _size(request, packed)
        while self._bytes > self._max_bytes:
            self._bytes -= _size(*self._entries.popitem(last=False))

    def clear(self) -> None:
        self.generation += 1
        self._entries.clear()
        self._bytes = 0


def _size(request: bytes, packed: bytes) -> int:
    return len(request) + len(packed) + _ENTRY_OVERHEAD
