"""A search's measurements, stored as they come, so that an interruption loses none."""

import threading
from collections.abc import Mapping

import sqlalchemy as sa

from shapetune import messages
from shapetune.spec.problem import Problem
from shapetune.store import jobs, measurements
from shapetune.store.models import Row
from shapetune.tuning.race import Lane, outcome_of
from shapetune.tuning.tune import SMALL_FIELD
from shapetune.worker.data import redacted


class Journal:
    """`resumed` is what this job measured in an earlier attempt, or else a cancelled job for the same shape."""

    def __init__(self, connection: sa.Connection, row: Row, problem: Problem) -> None:
        self._job, self._worker, self._has_data = row.id, row.worker, row.has_data
        self._lock = threading.Lock()
        self.resumed = measurements.read(connection, row.id) if row.search else []
        self._written = {outcome.name for outcome in self.resumed}
        may_search = len(problem.kernel_set.candidates) > SMALL_FIELD
        if not row.search and may_search and (cancelled := jobs.interrupted(connection, row.slot, problem)):
            # A forced tune gives failures another chance.
            self.resumed = [o for o in measurements.read(connection, cancelled) if not (row.force and o.status.failed)]

    def write(self, engine: sa.Engine, lanes: Mapping[str, Lane], search: messages.Searched) -> None:
        with self._lock:
            # A commit that seemed to fail may have gone through, so after one everything is written anew.
            written, self._written = self._written, set()
            fresh = {outcome.name: outcome for outcome in self.resumed if outcome.name not in written}
            fresh |= {
                name: outcome_of(name, lanes) for name in list(lanes) if name not in written and lanes[name].has_run
            }
            outcomes = map(redacted, fresh.values()) if self._has_data else fresh.values()
            with engine.begin() as connection:
                if jobs.keep_search(connection, self._job, self._worker, search):
                    if not written:
                        measurements.clear(connection, self._job)
                    measurements.add(connection, self._job, outcomes, first_position=len(written))
            written.update(fresh)
            self._written = written
