"""Misses are counted in memory and stored now and then, so that a look-up never waits to write."""

import asyncio
import threading
from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa

from shapetune.server.store import misses, outages
from shapetune.spec.kernel_set import KernelSet
from shapetune.spec.problem import MAX_KEY_LENGTH
from shapetune.tuning.key import parse_key

_FLUSH_SECONDS = 1.0
_MOST_PENDING = 5000


class MissCounter:
    def __init__(self, engine: sa.Engine) -> None:
        self.total = 0
        self._engine = engine
        self._pending: dict[tuple[str, str, str], misses.Tally] = {}
        self._lock, self._flushing = threading.Lock(), threading.Lock()
        self._since_trimming = 0

    def count(self, kernel_set: KernelSet, device: str, key: str, shape: Mapping[str, Any] | None) -> None:
        """A key that the set could never have is a mistake, and is not kept: PostgreSQL might not index it."""
        needed = kernel_set.key_fields.keys() - kernel_set.optional_fields
        is_possible = key.isascii() and len(key) <= MAX_KEY_LENGTH and parse_key(key).keys() >= needed
        name = (kernel_set.name, device, key)
        with self._lock:
            self.total += 1
            if is_possible and (name in self._pending or len(self._pending) < _MOST_PENDING):
                tally = self._pending.setdefault(name, misses.Tally())
                tally.count, tally.shape = tally.count + 1, shape or tally.shape

    def flush(self) -> None:
        with self._flushing:
            with self._lock:
                pending, self._pending = self._pending, {}
            if not pending:
                return
            self._since_trimming += len(pending)
            with self._engine.begin() as connection:
                misses.add(connection, pending)
                if self._since_trimming > _MOST_PENDING:
                    self._since_trimming = 0
                    misses.trim(connection)

    async def run(self) -> None:
        try:
            while True:
                await asyncio.sleep(_FLUSH_SECONDS)
                await self._try_to_flush()
        finally:
            await self._try_to_flush()

    async def _try_to_flush(self) -> None:
        try:
            if self._pending:
                await asyncio.to_thread(self.flush)
        except sa.exc.SQLAlchemyError as error:
            outages.note(error)
