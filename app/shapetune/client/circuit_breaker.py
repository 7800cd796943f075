"""A circuit breaker around the service, for calls that must not wait on one that is down."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from shapetune.client import errors, forking, operations
from shapetune.client.operations import Operation
from shapetune.client.updates import Follower

T = TypeVar("T")
SHORT_TIMEOUT = 1.5
_PROBE_SECONDS = 5.0
log = logging.getLogger("shapetune")


class CircuitBreaker:
    """After one failure every call fails at once, until a probe in the background finds the service back."""

    def __init__(self, url: str, perform: Callable[[Operation[Any], float], Any]) -> None:
        self.url = url
        self._perform = perform
        self._outage: str | None = None
        self.follower = Follower(self.perform)
        forking.watch(self)

    def start_afresh(self) -> None:
        self._next_probe = time.monotonic() + _PROBE_SECONDS

    def perform(self, operation: Operation[T]) -> T:
        if outage := self._outage:
            if time.monotonic() > self._next_probe:
                self.start_afresh()
                threading.Thread(target=self._probe, daemon=True).start()
            raise errors.Unavailable(outage)
        try:
            result: T = self._perform(operation, SHORT_TIMEOUT)
        except errors.Unavailable as error:
            log.warning("shapetune goes on without its service: %s", error)
            self._outage = str(error)
            self.start_afresh()
            raise
        return result

    def _probe(self) -> None:
        with suppress(errors.Unavailable):
            with suppress(errors.ServiceError):  # an answer all the same
                self._perform(operations.devices(), SHORT_TIMEOUT)
            self._outage = None
