"""A worker's heartbeat, and its watch on the other workers'."""

import time
from collections.abc import Callable

import sqlalchemy as sa

from shapetune.store import devices

_LATE_SECONDS = 2.5 * devices.HEARTBEAT_SECONDS


class Presence:
    def __init__(self, engine: sa.Engine, worker: str, device: str, confined: bool, refusal: str | None) -> None:
        self._engine, self._worker = engine, worker
        self._facts = (worker, device, confined, refusal)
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
        with self._engine.begin() as connection:
            devices.heartbeat(connection, *self._facts)
        now = time.monotonic()
        if now - self._beaten_at > _LATE_SECONDS:
            self._judges_from = now + 1.5 * devices.HEARTBEAT_SECONDS
        self._beaten_at = now

    def bury_the_dead(self, take_over: Callable[[list[str]], None]) -> None:
        with self._engine.connect() as connection:
            dead = devices.dead_workers(connection)
        if dead:
            take_over(dead)
            with self._engine.begin() as connection:
                devices.forget_workers(connection, dead)

    def leave(self) -> None:
        with self._engine.begin() as connection:
            devices.mark_dead(connection, self._worker)
