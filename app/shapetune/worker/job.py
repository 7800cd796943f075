"""One job, from its row to its stored result."""

import threading
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from shapetune import messages
from shapetune.spec.coverage import Coverage
from shapetune.spec.problem import Problem
from shapetune.store import jobs, winners
from shapetune.tuning.bounds import roofline_share, round_limit
from shapetune.tuning.outcome import Outcome, Rejection, Status, gist
from shapetune.tuning.tune import tune
from shapetune.worker import locks
from shapetune.worker.bench import ReferenceFailed, WorkerBench
from shapetune.worker.history import History, recall
from shapetune.worker.station import Station

_RUNNERS_UP = 5


@dataclass
class Verdict:
    """With no `ranking` and no `cached` winner the job has failed, and `detail` says why."""

    ranking: list[messages.Winner] = field(default_factory=list)
    cached: messages.Winner | None = None
    outcomes: Sequence[Outcome] = ()
    casualties: dict[str, Rejection] = field(default_factory=dict)
    detail: str | None = None
    conclusive: bool = False
    timings: messages.Timings | None = None


class TuneJob:
    def __init__(self, engine: sa.Engine, station: Station, row: sa.Row[Any], problem: Problem) -> None:
        self.id: str = row.id
        self.cancel = threading.Event()
        self._engine, self._station, self._problem = engine, station, problem
        self._address = winners.Address(row.version, row.device, row.key)
        self._force: bool = row.force
        self._bench: WorkerBench | None = None
        self._started = time.perf_counter()

    @property
    def progress(self) -> messages.Progress:
        return messages.Progress(
            entered=self._bench.entered if self._bench else 0, planned=len(self._problem.plan.names)
        )

    def run(self) -> Verdict:
        with locks.holding_device(self._station.hardware.serial, self.cancel):
            with self._engine.connect() as connection:
                stored = winners.read(connection, self._address)
                incumbent = winners.answer(stored.ranking, self._problem) if stored else None
                if incumbent and not self._force:  # a job for another shape of the key got there first
                    return Verdict(cached=incumbent)
                history = recall(connection, self._address, self._problem, self._force)
            try:
                return self._race(history, incumbent.name if incumbent else None)
            except ReferenceFailed as error:
                return Verdict(detail=str(error), conclusive=error.conclusive)

    def store(self, connection: sa.Connection, verdict: Verdict) -> None:
        done = bool(verdict.ranking or verdict.cached)
        ending = {
            "cached": verdict.cached is not None,
            "detail": verdict.detail,
            "conclusive": verdict.conclusive,
            "timings": verdict.timings and verdict.timings.model_dump(),
        }
        expected = verdict.cached or next(iter(verdict.ranking), None)
        winner = expected and expected.model_dump()
        if not jobs.end(connection, self.id, "done" if done else "failed", **ending, winner=winner):
            return
        if not verdict.outcomes:
            return
        jobs.add_measurements(connection, self.id, verdict.outcomes)
        winners.record_faults(connection, self._address, self._problem, verdict.casualties)
        failed = {outcome.name for outcome in verdict.outcomes if outcome.status.failed}
        answer = winners.merge(connection, self._address, self.id, self._problem, verdict.ranking, failed, self._force)
        if done and answer and answer != expected:  # an identical device answered this key meanwhile
            jobs.set_winner(connection, self.id, answer)

    def _race(self, history: History, incumbent: str | None) -> Verdict:
        problem, candidates = self._problem, self._problem.kernel_set.candidates
        coverage = Coverage(problem)
        limit = round_limit(problem.bounds, problem.device.launch_overhead)
        self._bench = WorkerBench(self._station, problem, coverage, self.cancel, history.suspects, self._force)
        with closing(self._bench) as bench:
            result = tune(
                history.rearrange(problem.plan, reorder=limit is None),
                bench,
                limit=limit,
                incumbent=incumbent,
                restriction=lambda name: coverage.restriction(candidates[name]),
            )

        planned = set(problem.plan.names)
        known = {name: outcome for name, outcome in history.doomed.items() if name in planned} | result.outcomes
        outcomes = [
            known.get(name) or Outcome(name, Status.SKIPPED, detail=problem.exclusions.get(name, "negative priority"))
            for name in candidates
        ]
        timings = messages.Timings(
            total=time.perf_counter() - self._started,
            compiling=bench.compile_seconds,
            running=bench.clock(),
            compiled=bench.compiled,
        )
        ranking = self._entries([known[name] for name in result.ranking], coverage)
        detail = None if ranking else _why_all_failed(outcomes)
        return Verdict(ranking, None, outcomes, bench.casualties, detail, not ranking, timings)

    def _entries(self, ranked: list[Outcome], coverage: Coverage) -> list[messages.Winner]:
        """The first few, and after them only those that serve shapes which none before them does."""
        entries = []
        seen: set[object] = set()
        for place, outcome in enumerate(ranked):
            candidate = self._problem.kernel_set.candidates[outcome.name]
            restriction = coverage.restriction(candidate)
            if outcome.seconds and (place < _RUNNERS_UP or not {None, restriction} & seen):
                share = roofline_share(self._problem.bounds, outcome.seconds)
                entries.append(
                    messages.Winner(
                        name=candidate.name,
                        tunable=candidate.kernel.name,
                        params=dict(candidate.params),
                        time_us=jobs.microseconds(outcome.seconds),
                        spread=outcome.spread and round(outcome.spread, 4),
                        roofline=share and round(share, 4),
                        requires=[condition.text for condition in candidate.kernel.requires],
                        serves_key=restriction is None,
                    )
                )
            seen.add(restriction)
        return entries


def _why_all_failed(outcomes: Sequence[Outcome]) -> str:
    failures = [outcome for outcome in outcomes if outcome.status.failed]
    if not failures:
        return "no candidate serves this shape on this device"
    counts = ", ".join(f"{count} {status}" for status, count in Counter(f.status for f in failures).items())
    return f"every candidate failed ({counts}); {failures[0].name}: {gist(failures[0].detail or '')}"
