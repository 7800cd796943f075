"""Finding the jobs that would otherwise never end. Each worker does it for its device, after each heartbeat."""

import logging
import time

import sqlalchemy as sa

from shapetune.server.logs import fields
from shapetune.server.store import devices, sets, stranded
from shapetune.server.store.queue_entries import QueueEntries
from shapetune.server.worker.device_session import DeviceSession
from shapetune.spec.problem import Problem
from shapetune.spec.properties import Properties

# A worker that went before this one started was probably replaced by it, unless they are starting together.
# One that went since then gets longer, as it may only be restarting.
_START_SECONDS, _RESTART_SECONDS = 10.0, 60.0
_LONGEST_PASS = 0.5  # heartbeats wait for it
log = logging.getLogger(__name__)


class Recovery:
    """The worker may run the jobs that match `which`. With a `refusal`, that is why it runs no others.
    Each method returns whether it changed any job."""

    def __init__(
        self,
        engine: sa.Engine,
        entries: QueueEntries,
        device_session: DeviceSession,
        which: sa.ColumnElement[bool],
        refusal: str | None,
    ) -> None:
        self._engine, self._entries, self._which, self._refusal = engine, entries, which, refusal
        self._device, self._hardware = device_session.device_id, device_session.hardware.id
        self._versions = sets.Versions()
        self._started = time.monotonic()

    def reclaim(self, idle_worker: str | None) -> bool:
        """Queue again the jobs of dead workers, and any that the store thinks `idle_worker` is running."""
        with self._engine.begin() as connection:
            dead = devices.dead_workers(connection)
            reclaimed = self._entries.reclaim(connection, self._device, idle_worker)
        if dead:
            # A worker may die between taking an entry and starting its job.
            taken = self._entries.queue.taken_by(dead)
            with self._engine.begin() as connection:
                reclaimed |= self._entries.reissue(connection, taken)
            self._entries.queue.cancel(taken)
            with self._engine.begin() as connection:
                devices.forget_workers(connection, dead)
        if reclaimed:
            log.warning("took back a dead worker's jobs", extra=fields(device=self._device))
        return reclaimed

    def move_stranded(self, properties: Properties) -> bool:
        """Move to this device the jobs of the same hardware under another toolchain, whose workers are gone."""
        if (absence := self._absence()) is None:
            return False
        with self._engine.connect() as connection:
            found = stranded.of_other_toolchains(connection, self._device, self._hardware, absence, self._which)
        moved, deadline = 0, time.monotonic() + _LONGEST_PASS
        for job in found:
            with self._engine.begin() as connection:
                kernel_set = self._versions.get(connection, job.version)
                assert kernel_set
                problem = Problem(kernel_set, properties, job.problem, job.cold)
                moved += stranded.move(connection, job, self._device, problem)
            if time.monotonic() > deadline:
                break
        if moved:
            log.info("took over another toolchain's jobs", extra=fields(device=self._device, jobs=moved))
        return bool(moved)

    def fail_refused(self) -> bool:
        """Fail the jobs that this worker refuses, if no other is there to run them."""
        if not self._refusal or (absence := self._absence()) is None:
            return False
        with self._engine.begin() as connection:
            refused = stranded.refuse(connection, self._device, absence, ~self._which, self._refusal)
        if refused:
            log.warning("refused uploaded code", extra=fields(device=self._device, jobs=refused))
        return bool(refused)

    def _absence(self) -> float | None:
        """For how many seconds another worker must have been away. None while it is too soon to tell."""
        uptime = time.monotonic() - self._started
        return min(uptime, _RESTART_SECONDS) if uptime > _START_SECONDS else None
