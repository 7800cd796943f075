"""Single flight: work that many threads want at once, such as a tune, is done by one of them."""

import logging
import os
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, wait
from contextvars import copy_context
from typing import Any, Literal, TypeVar, cast, get_args

from shapetune.client import errors, forking

T = TypeVar("T")
OnMiss = Literal["wait", "fallback", "fail"]
_RETRY_SECONDS = 30.0
log = logging.getLogger("shapetune")


def valid_on_miss(choice: OnMiss | None) -> OnMiss:
    """None stands for the default: `SHAPETUNE_ON_MISS`, or else "wait"."""
    field = "SHAPETUNE_ON_MISS" if choice is None else "on_miss"
    chosen = os.environ.get(field) or "wait" if choice is None else choice
    if chosen not in get_args(OnMiss):
        raise errors.InvalidRequest(f"{field} must be 'wait', 'fallback' or 'fail', not {chosen!r}")
    return cast(OnMiss, chosen)


class SingleFlight:
    def __init__(self) -> None:
        forking.watch(self)

    def start_afresh(self) -> None:
        self._lock = threading.Lock()
        self._running: dict[Hashable, Future[Any]] = {}
        self._failed_until: dict[Hashable, float] = {}

    def is_handled(self, name: Hashable) -> bool:
        """Is it under way, or did it fail in the background a moment ago?"""
        return name in self._running or self._failed_until.get(name, 0) > time.monotonic()

    def join(self, name: Hashable, work: Callable[[], T], timeout: float | None) -> T:
        """Do the work, or wait for the thread that is doing it."""
        future, is_ours = self._claim(name)
        if is_ours:
            self._run(name, future, work)
        elif not wait([future], timeout).done:
            raise errors.TuneTimeout(f"another thread is still tuning after {timeout} s")
        result: T = future.result()
        return result

    def launch(self, name: Hashable, work: Callable[[], object]) -> None:
        """Do the work in the background, unless it is being done."""

        def logged() -> object:
            try:
                return work()
            except Exception as error:
                log.warning("a background tune failed: %s", error)
                now = time.monotonic()
                self._failed_until = {n: t for n, t in list(self._failed_until.items()) if t > now}
                self._failed_until[name] = now + _RETRY_SECONDS
                raise

        future, is_ours = self._claim(name)
        if is_ours:
            # In the caller's context, which holds such things as Triton's allocator.
            threading.Thread(target=copy_context().run, args=(self._run, name, future, logged), daemon=True).start()

    def finish(self, timeout: float | None) -> bool:
        return not wait(list(self._running.values()), timeout).not_done

    def _claim(self, name: Hashable) -> tuple[Future[Any], bool]:
        ours: Future[Any] = Future()
        with self._lock:
            future = self._running.setdefault(name, ours)
        return future, future is ours

    def _run(self, name: Hashable, future: Future[Any], work: Callable[[], object]) -> None:
        try:
            result = work()
        except BaseException as error:
            self._running.pop(name, None)
            future.set_exception(error)
        else:
            self._running.pop(name, None)
            future.set_result(result)
