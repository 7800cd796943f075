"""One task that watches the store for the whole process: for jobs that end, and answers that go stale."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import sqlalchemy as sa

from shapetune.protocol import messages
from shapetune.server.api.response_cache import ResponseCache
from shapetune.server.store import devices, jobs, outages, revisions
from shapetune.server.store.notifier import Subscription

T = TypeVar("T")
_POLL_SECONDS = 0.2
_STALE_SECONDS = 3.0
_UPKEEP_SECONDS = 5.0


class Watcher:
    """It also calls `upkeep` every few seconds, in a thread."""

    def __init__(
        self,
        engine: sa.Engine,
        subscription: Subscription,
        responses: ResponseCache,
        upkeep: Callable[[], None] = lambda: None,
    ) -> None:
        self._upkeep = upkeep
        self.devices: list[messages.Device] = []
        self._engine, self._subscription, self._responses = engine, subscription, responses
        self._state: object = None
        self._waiters: dict[str, set[asyncio.Future[messages.Job | None]]] = defaultdict(set)
        self._notified = asyncio.Event()
        self._refreshing = asyncio.Lock()
        self.is_closed = False
        self._listed_at = 0.0

    @property
    def is_ready(self) -> bool:
        """Has the database answered lately?"""
        return not self.is_closed and time.monotonic() - self._listed_at < _STALE_SECONDS

    async def run(self) -> None:
        subscription = self._subscription

        def hear() -> None:
            subscription.drain()
            self._notified.set()

        asyncio.get_running_loop().add_reader(subscription.fileno(), hear)
        upkeep = asyncio.create_task(self._keep_up())
        try:
            while True:
                # Not `wait_for`, which in Python 3.11 loses a cancellation that comes as the wait ends.
                with suppress(TimeoutError):
                    async with asyncio.timeout(_POLL_SECONDS):
                        await self._notified.wait()
                self._notified.clear()
                try:
                    await self.refresh(with_devices=time.monotonic() - self._listed_at >= _POLL_SECONDS)
                except sa.exc.SQLAlchemyError as error:
                    self._responses.clear()  # there is no telling what has changed
                    outages.note(error)
        finally:
            upkeep.cancel()
            asyncio.get_running_loop().remove_reader(subscription.fileno())

    async def _keep_up(self) -> None:
        while True:
            try:
                await asyncio.to_thread(self._upkeep)
            except sa.exc.SQLAlchemyError as error:
                outages.note(error)
            await asyncio.sleep(_UPKEEP_SECONDS)

    async def refresh(self, with_devices: bool = False) -> None:
        """After this, no cached answer is older than the call."""
        async with self._refreshing:
            ended, revision, listing = await asyncio.to_thread(self._read, list(self._waiters), with_devices)
            if listing is not None:
                self.devices, self._listed_at = listing, time.monotonic()
            # Which devices are alive decides what `cpu` and `cuda` stand for.
            state = (revision, [(device.id, device.workers > 0) for device in self.devices])
            if state != self._state:
                self._state = state
                self._responses.clear()
        for job in ended:
            self._release(job.job, job)

    async def write(self, change: Callable[..., T], *arguments: Any) -> T:
        """Make a change in a thread, and then refresh, so that this process sees its own write at once."""
        result = await asyncio.to_thread(change, *arguments)
        await self.refresh()
        return result

    async def ended(self, job: str, seconds: float) -> messages.Job | None:
        """The job once it has ended, or None if that takes longer."""
        if seconds <= 0 or self.is_closed:
            return None
        waiter: asyncio.Future[messages.Job | None] = asyncio.get_running_loop().create_future()
        self._waiters[job].add(waiter)
        try:
            return await asyncio.wait_for(waiter, seconds)
        except TimeoutError:
            return None
        finally:
            self._waiters[job].discard(waiter)
            if not self._waiters[job]:
                del self._waiters[job]

    def close(self) -> None:
        """Answer those who wait now, so that they do not hold up a shutdown."""
        self.is_closed = True
        for job in list(self._waiters):
            self._release(job, None)

    def _release(self, job: str, result: messages.Job | None) -> None:
        for waiter in self._waiters.get(job, ()):
            if not waiter.done():
                waiter.set_result(result)

    def _read(
        self, awaited: list[str], with_devices: bool
    ) -> tuple[list[messages.Job], int, list[messages.Device] | None]:
        with self._engine.connect() as connection:
            names = jobs.ended_among(connection, awaited) if awaited else []
            ended = [job for name in names if (job := jobs.read(connection, name))]
            # The revision is read after the jobs, so that it covers whatever they replaced.
            return ended, revisions.revision(connection), devices.listing(connection) if with_devices else None
