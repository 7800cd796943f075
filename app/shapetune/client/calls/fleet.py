"""One tune for the fleet: finding a result that exists, or earning the right to make it."""

import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from pydantic import ValidationError

from shapetune import messages
from shapetune.client import errors, operations, sharing, turns
from shapetune.client.calls.bench import Tuned
from shapetune.client.calls.first_calls import KeyChecks
from shapetune.client.link import Link
from shapetune.client.shelf import Shelf

T = TypeVar("T")
Usable = Callable[[messages.Published], messages.Published | None]  # gives what of a result may be used here
_LONGEST_PAUSE = 0.2
_NEIGHBOUR_PATIENCE = 60.0  # after which a process that holds the device is taken to be stuck
log = logging.getLogger("shapetune")


class Fleet:
    """With no `link`, or while the service is down, the processes of this host still share through the disk."""

    def __init__(self, link: Link | None, shelf: Shelf) -> None:
        self._link, self._shelf = link, shelf
        self._is_read_only = False

    def first_calls(self, subject: messages.Subject) -> KeyChecks:
        is_locked = self._shelf.locked(_record_name(subject)) is not None
        return KeyChecks(subject, subject.device, self._shelf, self._link, is_locked)

    def find(self, subject: messages.Subject, usable: Usable) -> messages.Published | None:
        """This never tunes, and waits for nobody's tune."""
        if locked := _read(self._shelf.locked(_record_name(subject)), usable):
            return locked
        if shared := self._adopt(subject, self._ask(sharing.published(subject)), usable):
            return shared
        cached = _read(self._shelf.cached(_record_name(subject)), usable)
        return cached and self._publish(subject, cached, usable)

    def obtain(
        self, subject: messages.Subject, usable: Usable, device: str, deadline: float, tune: Callable[[], Tuned]
    ) -> messages.Published:
        """The result, from whichever process gets to tune. `device` is a physical device's serial."""
        holder, pause, started = uuid.uuid4().hex, 0.01, time.monotonic()
        while True:
            with turns.taking(device) as alone:
                if found := self.find(subject, usable):
                    return found
                if alone or time.monotonic() - started > _NEIGHBOUR_PATIENCE:
                    lease = self._ask(sharing.lease(subject, holder))
                    if lease and (found := self._adopt(subject, lease.result, usable)):
                        return found
                    if lease is None or lease.granted or lease.result:
                        with self._renewing(subject, holder, lease.seconds if lease else 0):
                            tuned = tune()
                            doubt = tuned.doubt or (None if alone else "another tune held the device")
                            if not doubt:
                                return self._publish(subject, tuned.result, usable)
                        log.warning("%s at %s is tuned for this process only: %s", subject.set, subject.key, doubt)
                        self._ask(sharing.lease(subject, holder, release=True))
                        return tuned.result
            if time.monotonic() > deadline:
                raise errors.TuneTimeout(f"another process is still tuning {subject.set} at {subject.key}")
            time.sleep(pause)
            pause = min(1.5 * pause, _LONGEST_PAUSE)

    def _publish(self, subject: messages.Subject, result: messages.Published, usable: Usable) -> messages.Published:
        """If another was published first, that one is everybody's answer."""
        standing = self._adopt(subject, self._ask(sharing.publish(subject, result)), usable)
        return standing or self._adopt(subject, result, usable) or result

    def _adopt(
        self, subject: messages.Subject, result: messages.Published | None, usable: Usable
    ) -> messages.Published | None:
        record = result.model_dump(mode="json", exclude_defaults=True) if result else None
        if record and (adopted := _read(record, usable)):
            self._shelf.keep(_record_name(subject), record)
            return adopted
        return None

    def _ask(self, operation: operations.Operation[T]) -> T | None:
        try:
            return self._link.perform(operation) if self._link else None
        except errors.Unavailable:
            return None
        except errors.ServiceError as error:
            if error.status != 403 or not self._is_read_only:
                log.warning("shapetune goes on without its service: %s", error)
            self._is_read_only |= error.status == 403  # it can still read what others have published
            self._link = None if error.status == 401 else self._link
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


def _record_name(subject: messages.Subject) -> str:
    return f"functions {subject.set} {subject.version} {subject.device} {subject.key}"


def _read(record: object, usable: Usable) -> messages.Published | None:
    with suppress(ValidationError):
        return usable(messages.Published.model_validate(record))
    return None
