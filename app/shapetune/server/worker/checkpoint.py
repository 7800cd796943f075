"""A search's measurements, stored as they come, so that an interruption loses none."""

import threading
from collections.abc import Mapping

import sqlalchemy as sa

from shapetune.server.store import budgets, jobs, measurements, winners
from shapetune.server.store.jobs import JobRecord
from shapetune.server.store.records import SearchRecord
from shapetune.server.worker.data import redacted
from shapetune.spec.problem import Problem
from shapetune.tuning.outcome import Status
from shapetune.tuning.race import CandidateState, outcome_of
from shapetune.tuning.tune import SMALL_FIELD


class Checkpoint:
    """A search's measurements in the store.

    `resumed` is what is known at this shape, and `spent` the seconds and evaluations that count against the budget.

    A job goes on from its own earlier attempt, or else from a search that was interrupted, or else from the `stored`
    search that it is to extend. A budget is for the whole search, so what that one spent counts too."""

    def __init__(
        self, connection: sa.Connection, row: JobRecord, problem: Problem, stored: winners.Stored | None
    ) -> None:
        self._job, self._worker, self._has_data = row.id, row.holder, row.has_data
        self._lock = threading.Lock()
        self.resumed = measurements.read(connection, row.id) if row.search else []
        self._written = {outcome.name for outcome in self.resumed}
        self.spent: tuple[float, int] = _spent(row)
        if row.search or row.has_data:
            return
        may_search = len(problem.kernel_set.candidates) > SMALL_FIELD
        if may_search and (interrupted := jobs.interrupted(connection, row)):
            # A forced tune gives failures another chance.
            known = measurements.read(connection, interrupted)
            self.resumed = [outcome for outcome in known if not (row.force and outcome.status.failed)]
        elif stored and not row.force and (earlier := _search_to_extend(connection, row, stored)):
            known = measurements.read(connection, earlier.id)
            self.resumed = [o for o in known if o.status not in (Status.UNMEASURED, Status.SKIPPED)]
            # An exhaustive search has no budget to use up, and gets the whole cap each time that it is asked for.
            self.spent = (0, 0) if budgets.load(row.budget) == "exhaustive" else _spent(earlier)

    def write(self, engine: sa.Engine, states: Mapping[str, CandidateState], search: SearchRecord) -> None:
        with self._lock:
            # A commit that seemed to fail may have gone through, so after one everything is written anew.
            written, self._written = self._written, set()
            fresh = {outcome.name: outcome for outcome in self.resumed if outcome.name not in written}
            fresh |= {
                name: outcome_of(name, states) for name in list(states) if name not in written and states[name].has_run
            }
            outcomes = map(redacted, fresh.values()) if self._has_data else fresh.values()
            with engine.begin() as connection:
                if jobs.keep_search(connection, self._job, self._worker, search):
                    if not written:
                        measurements.clear(connection, self._job)
                    measurements.add(connection, self._job, outcomes, first_position=len(written))
            written.update(fresh)
            self._written = written


def _search_to_extend(connection: sa.Connection, row: JobRecord, stored: winners.Stored) -> JobRecord | None:
    """Times at another shape of the key, or on a caller's arrays, do not compare. They only give a warm start."""
    earlier = jobs.row_of(connection, stored.job) if stored.search else None
    is_alike = (
        earlier
        and earlier.search
        and not earlier.has_data
        and (earlier.problem, earlier.cold) == (row.problem, row.cold)
    )
    return earlier if is_alike else None


def _spent(row: JobRecord) -> tuple[float, int]:
    return (row.search["seconds"], row.search["evaluated"]) if row.search else (0, 0)
