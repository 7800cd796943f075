"""A worker's heartbeat: its one sign of life, which other workers, the API and its supervisor all go by."""

import time
from dataclasses import replace

import sqlalchemy as sa

from shapetune.server.store import devices
from shapetune.server.worker.device_session import DeviceSession

_LATE_SECONDS = 2.5 * devices.HEARTBEAT_SECONDS


class Heartbeat:
    """Writes the worker's row in the store. `properties` are the device's, as of the last heartbeat."""

    def __init__(self, engine: sa.Engine, worker: str, device_session: DeviceSession, refusal: str | None) -> None:
        self._engine, self._worker, self._device_session = engine, worker, device_session
        self._facts = (worker, device_session.device_id, device_session.why_unconfined is None, refusal)
        self._beaten_at = self._reliable_from = time.monotonic()
        self.beat()

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._beaten_at > devices.HEARTBEAT_SECONDS

    @property
    def is_recent(self) -> bool:
        return time.monotonic() - self._beaten_at < devices.DEAD_AFTER_SECONDS

    @property
    def can_tell_who_is_dead(self) -> bool:
        """After an outage every heartbeat is old, so the others get time to send another."""
        return time.monotonic() >= self._reliable_from

    def beat(self) -> None:
        memory = self._device_session.memory_bytes
        with self._engine.begin() as connection:
            devices.heartbeat(connection, *self._facts, memory)
            shared = devices.share_memory(connection, self._device_session.device_id)
        self.properties = replace(shared, memory_bytes=min(memory, shared.memory_bytes))
        now = time.monotonic()
        if now - self._beaten_at > _LATE_SECONDS:
            self._reliable_from = now + 1.5 * devices.HEARTBEAT_SECONDS
        self._beaten_at = now

    def leave(self) -> None:
        with self._engine.begin() as connection:
            devices.mark_dead(connection, self._worker)
