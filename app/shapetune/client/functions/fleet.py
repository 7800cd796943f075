"""One tune for the fleet: finding a result that exists, or earning the right to make it."""

import logging
import threading
import time
import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TypeVar

from pydantic import ValidationError

from shapetune import locks, messages
from shapetune.client import errors, operations
from shapetune.client.link import Link
from shapetune.client.shelf import Shelf

T = TypeVar("T")
_LONGEST_PAUSE = 0.2
_NEIGHBOUR_PATIENCE = 60.0  # after which a process that holds the device is taken to be stuck
log = logging.getLogger("shapetune")
_tuning = threading.local()


class Fleet:
    """With no `link`, or while the service is down, the processes of this host still share through the disk."""

    def __init__(self, link: Link | None, shelf: Shelf) -> None:
        self._link, self._shelf = link, shelf
        self._is_read_only = False

    def find(self, subject: messages.Subject, names: Collection[str]) -> messages.Published | None:
        """A result that ranks only `names`. This never tunes, and waits for nobody's tune."""
        if locked := _usable(self._shelf.locked(_record_name(subject)), names):
            return locked
        if shared := self._adopt(subject, self._ask(operations.published(subject)), names):
            return shared
        cached = _usable(self._shelf.cached(_record_name(subject)), names)
        return cached and self._publish(subject, cached, names)

    def obtain(
        self,
        subject: messages.Subject,
        names: Collection[str],
        device: str,
        deadline: float,
        tune: Callable[[], messages.Published],
    ) -> messages.Published:
        """The result, from whichever process gets to tune. `device` is a physical device's serial."""
        holder, pause, started = uuid.uuid4().hex, 0.01, time.monotonic()
        while True:
            with _alone_on(device) as alone:
                if found := self.find(subject, names):
                    return found
                if alone or time.monotonic() - started > _NEIGHBOUR_PATIENCE:
                    lease = self._ask(operations.lease(subject, holder))
                    if lease and (found := self._adopt(subject, lease.result, names)):
                        return found
                    if lease is None or lease.granted or lease.result:
                        with self._renewing(subject, holder, lease.seconds if lease else 0):
                            return self._publish(subject, tune(), names)
            if time.monotonic() > deadline:
                raise errors.TuneTimeout(f"another process is still tuning {subject.set} at {subject.key}")
            time.sleep(pause)
            pause = min(1.5 * pause, _LONGEST_PAUSE)

    def _publish(
        self, subject: messages.Subject, result: messages.Published, names: Collection[str]
    ) -> messages.Published:
        """If another was published first, that one is everybody's answer."""
        standing = self._adopt(subject, self._ask(operations.publish(subject, result)), names)
        return standing or self._adopt(subject, result, names) or result

    def _adopt(
        self, subject: messages.Subject, result: messages.Published | None, names: Collection[str]
    ) -> messages.Published | None:
        record = result.model_dump(mode="json", exclude_defaults=True) if result else None
        if record and (usable := _usable(record, names)):
            self._shelf.keep(_record_name(subject), record)
            return usable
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
                self._ask(operations.lease(subject, holder))

        if seconds:
            threading.Thread(target=renew, daemon=True).start()
        try:
            yield
        except BaseException:
            done.set()
            if seconds:
                self._ask(operations.lease(subject, holder, release=True))
            raise
        finally:
            done.set()


@contextmanager
def _alone_on(device: str) -> Iterator[bool]:
    """Two processes timing on one device would spoil both tunes. A candidate may itself need a tune."""
    if getattr(_tuning, "active", False):
        yield True
        return
    with ExitStack() as stack:
        alone = True
        with suppress(OSError):  # no folder for locks is no reason not to tune
            alone = stack.enter_context(locks.attempt(f"in-process-{device}"))
        _tuning.active = True
        try:
            yield alone
        finally:
            _tuning.active = False


def _record_name(subject: messages.Subject) -> str:
    return f"functions {subject.set} {subject.version} {subject.device} {subject.key}"


def _usable(record: object, names: Collection[str]) -> messages.Published | None:
    with suppress(ValidationError):
        result = messages.Published.model_validate(record)
        if all(entry.name in names for entry in result.ranking):
            return result
    return None
