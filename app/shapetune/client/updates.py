"""Following a service's pins, invalidations and re-tunes, away from any call's path."""

import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, Protocol, TypeVar

from shapetune.client import errors, forking
from shapetune.client.operations import Operation, sharing
from shapetune.protocol import messages

T = TypeVar("T")
POLL_SECONDS = 20.0


class Refreshable(Protocol):
    def refresh(self, updates: list[messages.Update] | None) -> None: ...


class Forgetful(Protocol):
    def forget(self) -> None: ...


class _Listeners(Generic[T]):
    """It keeps none of them alive, and threads may add to it while another goes through it."""

    def __init__(self) -> None:
        self._all: weakref.WeakValueDictionary[int, T] = weakref.WeakValueDictionary()

    def add(self, listener: T) -> None:
        self._all[id(listener)] = listener

    def _alive(self) -> list[T]:
        return [listener for reference in self._all.valuerefs() if (listener := reference()) is not None]


class CallCaches(_Listeners[Forgetful]):
    """Those that keep what each signature runs. One that stores a choice then compares `generation` with what it was
    before the choice was made, and forgets again if it has moved."""

    generation = 0

    def clear(self) -> None:
        self.generation += 1
        for cache in self._alive():
            cache.forget()


class Follower(_Listeners[Refreshable]):
    """Its thread starts with the first listener, and ends with the client."""

    def __init__(self, perform: Callable[[Operation[Any]], Any]) -> None:
        super().__init__()
        self._perform = perform
        self._revision: int | None = None  # all that the listeners know is at least this new
        self._is_started = False
        forking.watch(self)

    def start_afresh(self) -> None:
        self._lock, self._starting = threading.Lock(), threading.Lock()
        if self._is_started:
            threading.Thread(target=_keep_polling, args=(weakref.ref(self),), daemon=True).start()

    def add(self, listener: Refreshable) -> None:
        super().add(listener)
        with self._starting:
            if self._is_started:
                return
            with suppress(errors.ShapetuneError):
                self._revision = self._perform(sharing.updates(None)).revision
            self._is_started = True
            threading.Thread(target=_keep_polling, args=(weakref.ref(self),), daemon=True).start()

    def poll(self) -> None:
        with self._lock, suppress(errors.ShapetuneError):  # the next poll asks again from the same revision
            if listeners := self._alive():
                news: messages.Updates = self._perform(sharing.updates(self._revision))
                updates = None if self._revision is None else news.updates
                for listener in listeners if updates != [] else ():
                    listener.refresh(updates)
                self._revision = news.revision


def _keep_polling(reference: "weakref.ref[Follower]") -> None:
    with suppress(RuntimeError):  # its client has been closed
        while True:
            time.sleep(POLL_SECONDS)
            if (follower := reference()) is None:
                return
            follower.poll()
            del follower
