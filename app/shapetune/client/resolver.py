"""Where every stored answer comes from: a lock file, then the service, then the disk cache."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from shapetune.client import errors
from shapetune.client.circuit_breaker import CircuitBreaker
from shapetune.client.local_cache import LocalCache
from shapetune.client.operations import Operation
from shapetune.protocol import messages
from shapetune.protocol.lock_records import Record, kind_of

T = TypeVar("T")
UNSHARED = "unshared"  # marks a record that this host made, and that no service has taken
_MOST_FOLLOWED = 100_000
log = logging.getLogger("shapetune")


@dataclass(frozen=True)
class Query:
    """`name` is the record's, in a lock file and on disk, and `fetch` gives None if the service has none. `source`
    tells services apart, for a name that does not fix the record's contents."""

    name: str
    fetch: Callable[[], Operation[Record | None]]
    source: str = ""


class Resolver:
    """The disk cache stands in when the service fails with one of `excused`."""

    def __init__(
        self, service: CircuitBreaker | None, local_cache: LocalCache, excused: tuple[type[errors.ShapetuneError], ...]
    ) -> None:
        self.service, self.local_cache, self._excused = service, local_cache, excused
        self._followed: dict[tuple[str, str], dict[str, tuple[Query, Callable[[Record | None], None]]]] = {}
        self._has_been_forbidden = False

    def is_locked(self, query: Query) -> bool:
        """Has the lock the last word, be it that there is no answer?"""
        return self._is_lock_only(query) or self.local_cache.locked(query.name) is not None

    def find(self, query: Query, accept: Callable[[Record], object] = bool) -> Record | None:
        """The first record that the caller can `accept`. This never tunes, and waits for nobody's tune."""
        if (locked := self.local_cache.locked(query.name)) and accept(locked):
            return locked
        if self._is_lock_only(query):
            return None
        try:
            record = self._fetch(query, accept)
        except self._excused as error:
            self._note(error)
            record = self.local_cache.cached(query.name, query.source)
        return record if record and accept(record) else None

    def follow(self, query: Query, version: str, key: str, on_change: Callable[[Record | None], None]) -> None:
        """Call this before `find`. `on_change` gets the new record, in another thread. A locked one never changes."""
        if self.service and not self.is_locked(query) and len(self._followed) < _MOST_FOLLOWED:
            self._followed.setdefault((version, key), {})[query.name] = query, on_change
            self.service.follower.add(self)

    def refresh(self, updates: list[messages.Update] | None) -> None:
        """None stands for all. If the service fails, this raises, and is called again."""
        changed = {(update.version, update.key) for update in updates or ()}
        for (version, key), queries in list(self._followed.items()):
            if updates is None or changed & {(version, key), (version, None)}:
                for query, on_change in list(queries.values()):
                    try:
                        on_change(self._fetch(query, bool))
                    except errors.NotFound:  # its version has been pruned, say, which is no reason to stop running it
                        continue

    def ask(self, operation: Operation[T]) -> T | None:
        """None if there is no service, or it fails."""
        try:
            return self.service.perform(operation) if self.service else None
        except self._excused as error:
            self._note(error)
            return None

    def _is_lock_only(self, query: Query) -> bool:
        """A set that the lock lacks can still run its reference, so its definition may come from elsewhere."""
        return self.local_cache.is_lock_only and kind_of(query.name) != "set"

    def _fetch(self, query: Query, accept: Callable[[Record], object]) -> Record | None:
        """What the service no longer has leaves the disk too."""
        if self.service is None:
            return self.local_cache.cached(query.name, query.source)
        record = self.service.perform(query.fetch())
        cached = None if record and accept(record) else self.local_cache.cached(query.name, query.source)
        if cached and cached.get(UNSHARED):
            return cached
        self.local_cache.keep(query.name, record, query.source)
        return record

    def _note(self, error: errors.ShapetuneError) -> None:
        if not isinstance(error, errors.ServiceError) or isinstance(error, errors.NotFound):
            return  # the circuit breaker reports an outage
        if error.status != 403 or not self._has_been_forbidden:
            log.warning("shapetune goes on without its service: %s", error)
        self._has_been_forbidden |= error.status == 403  # it can still read what others have published
        self.service = None if error.status == 401 else self.service
