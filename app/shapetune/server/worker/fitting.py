"""The process that fits one set's model and stores it. Its worker sends one line of JSON, and closes standard input
to stop it."""

import json
import os
import sys
import threading
import time
from collections.abc import Callable

import sqlalchemy as sa

from shapetune import locks
from shapetune.server.store import devices, measurements, predictors, sets
from shapetune.server.store.database import open_database
from shapetune.server.store.past_tunes import PastTune, past_tunes
from shapetune.spec.problem import Problem
from shapetune.tuning.prediction.model import fit
from shapetune.tuning.prediction.observations import Observation

_PATIENCE_SECONDS = 5.0  # a sweep of Python kernels times without a break


def fit_and_store(engine: sa.Engine, version: str, device: str, give_way: Callable[[], None] = lambda: None) -> None:
    with engine.connect() as connection:
        tally = predictors.tally_if_due(connection, version, device)
        kernel_set, properties = sets.Versions().get(connection, version), devices.properties(connection, device)
        if not (tally and kernel_set and properties):
            return
        tunes = past_tunes(connection, kernel_set, device)
    observations = [
        _observation(engine, Problem(kernel_set, properties, tune.values, tune.cold), tune) for tune in tunes
    ]
    model = fit(observations, seed=0, give_way=give_way)
    checked = {name for tune in tunes for name in tune.checked}
    with engine.begin() as connection:
        predictors.write(connection, version, device, tally, model, checked)


def _observation(engine: sa.Engine, problem: Problem, tune: PastTune) -> Observation:
    if tune.is_cut_short:
        return predictors.observation_of(problem, tune.times, is_full=False)
    if all(name in tune.times for name in problem.plan.first_round):
        return predictors.observation_of(problem, tune.times, is_full=True)
    with engine.connect() as connection:
        return predictors.race_of(problem, measurements.read(connection, tune.job))


class _Courtesy:
    """Waits while a worker times on the CPU, for a limited time in all. It holds no lock, so no tune waits for it."""

    def __init__(self) -> None:
        self._seconds_left = _PATIENCE_SECONDS

    def __call__(self) -> None:
        started = time.monotonic()
        while time.monotonic() - started < self._seconds_left and locks.is_timing_on_the_cpu():
            time.sleep(0.005)
        self._seconds_left -= time.monotonic() - started


def _end_with_the_worker() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    order = json.loads(sys.stdin.readline())
    threading.Thread(target=_end_with_the_worker, daemon=True).start()
    fit_and_store(open_database(order["url"], for_worker=True), order["version"], order["device"], _Courtesy())
