"""Keeps the stored models up to date, off the path of any job."""

import json
import logging
import os
import subprocess
import sys
import threading
import time
from collections.abc import MutableMapping

import sqlalchemy as sa
from cachetools import LRUCache, TTLCache

from shapetune import locks
from shapetune.server.logs import fields
from shapetune.server.store import outages, predictors
from shapetune.spec.kernel_set import KernelSet

_FEWEST_CANDIDATES = 3
_DELAY_SECONDS = 0.5  # a command's own worker ends sooner than that after a small tune
_LONGEST_FIT_SECONDS = 600.0
_RETRY_SECONDS = 600.0
_NICENESS = 10
log = logging.getLogger(__name__)


class Trainer:
    """Each fit runs in a process of its own, so the worker never loads the library nor waits for it."""

    def __init__(self, engine: sa.Engine) -> None:
        self.shortlists_in_a_row = LRUCache[str, int](1000)  # by version
        self._engine = engine
        self._wanted: dict[tuple[str, str], None] = {}
        self._failed: MutableMapping[tuple[str, str], bool] = TTLCache(1000, _RETRY_SECONDS)
        self._changed = threading.Condition()
        threading.Thread(target=self._serve, name="trainer", daemon=True).start()

    def consider(self, kernel_set: KernelSet, device: str) -> None:
        """Fit its model soon, if it has enough new winners."""
        if len(kernel_set.candidates) >= _FEWEST_CANDIDATES:
            self._want(kernel_set.version, device)

    def _want(self, version: str, device: str) -> None:
        with self._changed:
            self._wanted[version, device] = None
            self._changed.notify()

    def _serve(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._wanted)
            time.sleep(_DELAY_SECONDS)
            with self._changed:
                wanted, self._wanted = self._wanted, {}
            for version, device in wanted:
                try:
                    self._fit_if_due(version, device)
                except sa.exc.SQLAlchemyError as error:
                    outages.note(error)
                except (OSError, subprocess.SubprocessError) as error:
                    self._failed[version, device] = True
                    log.warning("a predictor could not be fitted", extra=fields(version=version, reason=str(error)))

    def _fit_if_due(self, version: str, device: str) -> None:
        if (version, device) in self._failed:
            return
        with self._engine.connect() as connection:
            if not predictors.tally_if_due(connection, version, device):
                return
        with locks.attempt(f"{device}.fitting") as is_ours:  # a host's identical GPUs share one model
            if is_ours:
                self._fit(version, device)
            else:
                self._want(version, device)

    def _fit(self, version: str, device: str) -> None:
        # Not in its arguments, where any user could read a database's password.
        order = {"url": self._engine.url.render_as_string(hide_password=False), "version": version, "device": device}
        command = [sys.executable, "-P", "-m", "shapetune.server.worker.fitting"]
        one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True, env=one_thread
        ) as process:
            os.setpriority(os.PRIO_PROCESS, process.pid, max(os.nice(0), _NICENESS))
            print(json.dumps(order), file=process.stdin, flush=True)
            if process.wait(_LONGEST_FIT_SECONDS):
                raise subprocess.CalledProcessError(process.returncode, command)
