"""A worker's heartbeat, and its watch on the other workers'."""

import time
from collections.abc import Callable
from dataclasses import replace

import sqlalchemy as sa

from shapetune.server.store import devices
from shapetune.server.worker.device_session import DeviceSession

_LATE_SECONDS = 2.5 * devices.HEARTBEAT_SECONDS


class Heartbeat:
    """`properties` are the device's, as of the last heartbeat."""

    def __init__(self, engine: sa.Engine, worker: str, device_session: DeviceSession, refusal: str | None) -> None:
        self._engine, self._worker, self._device_session = engine, worker, device_session
        self._facts = (worker, device_session.device_id, device_session.why_unconfined is None, refusal)
        self._beaten_at = self._judges_from = time.monotonic()
        self.beat()

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._beaten_at > devices.HEARTBEAT_SECONDS

    @property
    def is_heard(self) -> bool:
        return time.monotonic() - self._beaten_at < devices.DEAD_AFTER_SECONDS

    @property
    def may_judge(self) -> bool:
        """After an outage every heartbeat is old, so the others get time to be heard again."""
        return time.monotonic() >= self._judges_from

    def beat(self) -> None:
        memory = self._device_session.memory_bytes
        with self._engine.begin() as connection:
            devices.heartbeat(connection, *self._facts, memory)
            shared = devices.share_memory(connection, self._device_session.device_id)
        self.properties = replace(shared, memory_bytes=min(memory, shared.memory_bytes))
        now = time.monotonic()
        if now - self._beaten_at > _LATE_SECONDS:
            self._judges_from = now + 1.5 * devices.HEARTBEAT_SECONDS
        self._beaten_at = now

    def remove_dead_workers(self, take_over: Callable[[list[str]], None] | None) -> None:
        """A worker that cannot `take_over` in the queue leaves the queue's workers to one that can."""
        with self._engine.connect() as connection:
            dead = devices.dead_workers(connection, of_the_queue=bool(take_over))
        if dead:
            if take_over:
                take_over(dead)
            with self._engine.begin() as connection:
                devices.forget_workers(connection, dead)

    def leave(self) -> None:
        with self._engine.begin() as connection:
            devices.mark_dead(connection, self._worker)
