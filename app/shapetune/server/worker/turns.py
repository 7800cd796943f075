"""When a search gives up its device for others who wait."""

import fcntl
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from shapetune import locks

_SHORTEST_TURN = 2.0  # before a more urgent job
_TURN = 10.0  # before one of the same priority. Going on again costs a few candidates' time.


class Turn:
    """One job's hold on a physical device."""

    def __init__(self, serial: str) -> None:
        self._serial, self._waiters = serial, f"{serial}.wanted"
        self._began = self._renewed = time.monotonic()

    @contextmanager
    def taken(self, cancel: threading.Event) -> Iterator[None]:
        """Workers of other services and toolchains share the device but not a queue, so they wait under a lock."""
        with ExitStack() as holding:
            while True:
                with locks.attempt(self._waiters, fcntl.LOCK_SH) as is_seen_waiting:
                    if is_seen_waiting:
                        holding.enter_context(locks.holding_device(self._serial, cancel))
                        break
                if cancel.wait(0.002):
                    raise locks.Cancelled
            self._began = self._renewed = time.monotonic()
            yield

    @property
    def may_be_cut_short(self) -> bool:
        return time.monotonic() - self._began > _SHORTEST_TURN

    def is_over(self, is_awaited: Callable[[], bool]) -> bool:
        """If nobody waits when its time is up, it gets another."""
        if time.monotonic() - self._renewed < _TURN:
            return False
        self._renewed = time.monotonic()
        with locks.attempt(self._waiters) as nobody_waits:
            pass
        return not nobody_waits or is_awaited()
