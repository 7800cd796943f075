"""One tune for the fleet: finding a result that exists, or earning the right to make it."""

import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from pydantic import ValidationError

from shapetune.client import errors, turns
from shapetune.client.calls.bench import Tuned
from shapetune.client.calls.earlier import LatestResults
from shapetune.client.calls.first_calls import KeyChecks
from shapetune.client.circuit_breaker import CircuitBreaker
from shapetune.client.local_cache import LocalCache
from shapetune.client.operations import Operation, sharing
from shapetune.client.resolver import UNSHARED, Query, Resolver
from shapetune.protocol import messages
from shapetune.protocol.lock_records import Record, record_name

Usable = Callable[[messages.Published], messages.Published | None]  # gives what of a result may be used here
_LONGEST_PAUSE = 0.2
_NEIGHBOUR_PATIENCE = 60.0  # after which a process that holds the device is taken to be stuck
log = logging.getLogger("shapetune")


class Fleet:
    """With no `service`, or while the service is down, the processes of this host still share through the disk."""

    def __init__(self, service: CircuitBreaker | None, local_cache: LocalCache) -> None:
        self._resolver = Resolver(service, local_cache, excused=(errors.Unavailable, errors.ServiceError))
        self._ask = self._resolver.ask

    @property
    def service(self) -> CircuitBreaker | None:
        return self._resolver.service

    def is_locked(self, subject: messages.Subject) -> bool:
        return self._resolver.is_locked(_query(subject))

    def first_calls(self, subject: messages.Subject, is_locked: bool) -> KeyChecks:
        return KeyChecks(subject, subject.device, self._resolver.local_cache, self.service, is_locked)

    def follow(self, subject: messages.Subject, on_change: Callable[[messages.Published | None], None]) -> None:
        version, key = messages.function_version(subject.set, subject.version), messages.function_key(subject.key)
        self._resolver.follow(_query(subject), version, key, lambda record: on_change(_read(record)))

    def find(self, subject: messages.Subject, usable: Usable) -> messages.Published | None:
        """This never tunes, and waits for nobody's tune."""
        query = _query(subject)
        record = self._resolver.find(query, lambda record: _read(record, usable))
        if not record or not (result := _read(record, usable)):
            return None
        if self._resolver.is_locked(query):
            return result.model_copy(update={"retune": False})
        return self._publish(subject, result, usable) if record.get(UNSHARED) else result

    def obtain(
        self,
        subject: messages.Subject,
        usable: Usable,
        device: str,
        deadline: float,
        tune: Callable[[Sequence[messages.Published]], Tuned],
        latest: LatestResults,
        may_resume: bool,
    ) -> messages.Published:
        """The result, from whichever process gets to tune. `device` is a physical device's serial. One that is due to
        be tuned again is returned as it is, unless this process can do that at once. So is an unfinished one, unless
        it `may_resume`. `tune` gets the results whose measurements it may use."""
        holder, pause, started = uuid.uuid4().hex, 0.01, time.monotonic()
        while True:
            with turns.taking(device) as alone:
                found = self.find(subject, usable)
                if found and not (found.retune and alone and (may_resume or not found.unfinished)):
                    return found
                if alone or time.monotonic() - started > _NEIGHBOUR_PATIENCE:
                    lease = self._ask(sharing.lease(subject, holder))
                    found = self._adopt(subject, lease.result, usable) if lease and lease.result else found
                    if found and not (lease.granted if lease else found.unfinished):
                        return found
                    if lease is None or lease.granted or lease.result:
                        if found:  # an operator who asks for a new tune wants new measurements
                            earlier = [found] if found.unfinished else []
                        else:
                            earlier = lease.earlier if lease else latest.read()
                        with self._renewing(subject, holder, lease.seconds if lease else 0):
                            tuned = tune(earlier)
                            doubt = tuned.doubt or (None if alone else "another tune held the device")
                            if not doubt:
                                latest.keep(tuned.result)
                                return self._publish(subject, tuned.result, usable, holder)
                        log.warning("%s at %s is tuned for this process only: %s", subject.set, subject.key, doubt)
                        self._ask(sharing.lease(subject, holder, release=True))
                        return tuned.result
            if time.monotonic() > deadline:
                raise errors.TuneTimeout(f"another process is still tuning {subject.set} at {subject.key}")
            time.sleep(pause)
            pause = min(1.5 * pause, _LONGEST_PAUSE)

    def _publish(
        self, subject: messages.Subject, result: messages.Published, usable: Usable, holder: str | None = None
    ) -> messages.Published:
        """If another was published first, that one is everybody's answer."""
        if standing := self._adopt(subject, self._ask(sharing.publish(subject, result.abridged(), holder)), usable):
            return standing
        self._resolver.local_cache.keep(_query(subject).name, _record(result) | {UNSHARED: True})
        return usable(result) or result

    def _adopt(
        self, subject: messages.Subject, result: messages.Published | None, usable: Usable
    ) -> messages.Published | None:
        if result and (adopted := usable(result)):
            self._resolver.local_cache.keep(_query(subject).name, _record(result))
            return adopted
        return None

    @contextmanager
    def _renewing(self, subject: messages.Subject, holder: str, seconds: float) -> Iterator[None]:
        done = threading.Event()

        def renew() -> None:
            while not done.wait(seconds / 4):
                self._ask(sharing.lease(subject, holder))

        if seconds:
            threading.Thread(target=renew, daemon=True).start()
        try:
            yield
        except BaseException:
            done.set()
            if seconds:
                self._ask(sharing.lease(subject, holder, release=True))
            raise
        finally:
            done.set()


def _query(subject: messages.Subject) -> Query:
    def fetch() -> Operation[Record | None]:
        result = yield from sharing.published(subject)
        return _record(result) if result else None

    return Query(record_name("functions", subject.set, subject.version, subject.device, subject.key), fetch)


def _record(result: messages.Published) -> Record:
    return result.model_dump(mode="json", exclude_defaults=True)


def _read(record: Record | None, usable: Usable = lambda result: result) -> messages.Published | None:
    with suppress(ValidationError):
        return usable(messages.Published.model_validate(record))
    return None
