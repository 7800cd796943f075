"""What a worker does about jobs that no live worker may take: it moves them to its device, or refuses them."""

import logging
import time

import sqlalchemy as sa

from shapetune.server.logs import fields
from shapetune.server.store import sets, stranded
from shapetune.server.worker.device_session import DeviceSession
from shapetune.spec.problem import Problem
from shapetune.spec.properties import Properties

# A worker that went before this one started was probably replaced by it, unless they are starting together.
# One that went since then gets longer, as it may only be restarting.
_START_SECONDS, _RESTART_SECONDS = 10.0, 60.0
_LONGEST_PASS = 0.5  # heartbeats wait for it
log = logging.getLogger(__name__)


class Adoption:
    """The worker may run the jobs that match `which`. With a `refusal`, that is why it runs no others."""

    def __init__(
        self, engine: sa.Engine, device_session: DeviceSession, which: sa.ColumnElement[bool], refusal: str | None
    ) -> None:
        self._engine, self._which, self._refusal = engine, which, refusal
        self._device, self._hardware = device_session.device_id, device_session.hardware.id
        self._versions = sets.Versions()
        self._started = time.monotonic()

    def adopt(self, properties: Properties) -> bool:
        """Returns whether any job was moved here."""
        if (absence := self._absence()) is None:
            return False
        with self._engine.connect() as connection:
            rows = stranded.of_other_toolchains(connection, self._device, self._hardware, absence, self._which)
        moved, deadline = 0, time.monotonic() + _LONGEST_PASS
        for row in rows:
            with self._engine.begin() as connection:
                kernel_set = self._versions.get(connection, row.version)
                assert kernel_set
                problem = Problem(kernel_set, properties, row.problem, row.cold)
                moved += stranded.move(connection, row, self._device, problem)
            if time.monotonic() > deadline:
                break
        if moved:
            log.info("took over another toolchain's jobs", extra=fields(device=self._device, jobs=moved))
        return bool(moved)

    def refuse(self) -> bool:
        """Returns whether any job was failed."""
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
