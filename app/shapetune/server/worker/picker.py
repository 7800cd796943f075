"""Jobs for a worker that may run only some. The queue would hand it any, so it picks them from the store."""

import logging
import threading
from collections.abc import Callable

import sqlalchemy as sa

from shapetune.server.store import jobs, outages
from shapetune.server.store.queue import Producer

_POLL_SECONDS = 0.5
log = logging.getLogger(__name__)


class Picker:
    """Runs the device's jobs that match `which`, one at a time, in their order."""

    def __init__(
        self, engine: sa.Engine, queue: Producer, device: str, which: sa.ColumnElement[bool], run: Callable[[str], None]
    ) -> None:
        self._engine, self._queue, self._device, self._which, self._run = engine, queue, device, which, run
        self._woken = threading.Event()
        threading.Thread(target=self._serve, name="picker", daemon=True).start()

    def wake(self) -> None:
        self._woken.set()

    def _serve(self) -> None:
        while True:
            self._woken.clear()
            try:
                if self._run_the_next():
                    continue
            except sa.exc.SQLAlchemyError as error:
                outages.note(error)
            except Exception:
                log.exception("the worker failed")
            self._woken.wait(_POLL_SECONDS)

    def _run_the_next(self) -> bool:
        with self._engine.connect() as connection:
            row = jobs.first_in_line(connection, self._device, self._which)
        if row:
            self._run(row.id)
            if row.queue_entry:
                self._queue.cancel(row.queue_entry)  # there may never be another worker to use it up
        return row is not None
