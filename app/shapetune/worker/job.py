"""One job, from its row to its stored result."""

import threading
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from shapetune import locks, messages
from shapetune.devices.protocol import ALIGNMENTS, SHIFT_BYTES
from shapetune.spec.coverage import Coverage
from shapetune.spec.problem import Problem
from shapetune.store import jobs, winners
from shapetune.tuning.bounds import roofline_share, round_limit
from shapetune.tuning.outcome import Outcome, Rejection, Status, why_all_failed
from shapetune.tuning.tune import tune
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
        self._binaries: dict[str, bytes] = {}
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
        winners.keep_binaries(connection, self._binaries)
        if self._force:
            winners.forgive(connection, self._address, [o.name for o in verdict.outcomes if o.samples])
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
            ranking = self._entries([result.outcomes[name] for name in result.ranking], coverage, bench)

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
        detail = None if ranking else why_all_failed(outcomes)
        return Verdict(ranking, None, outcomes, bench.casualties, detail, not ranking, timings)

    def _entries(self, ranked: list[Outcome], coverage: Coverage, bench: WorkerBench) -> list[messages.Winner]:
        """The first few, and after them only those that serve shapes which none before them does."""
        entries = []
        seen: set[object] = set()
        for place, outcome in enumerate(ranked):
            candidate = self._problem.kernel_set.candidates[outcome.name]
            restriction = coverage.restriction(candidate)
            is_an_answer = not {None, restriction} & seen
            seen.add(restriction)
            if outcome.seconds and (is_an_answer or place < _RUNNERS_UP):
                share = roofline_share(self._problem.bounds, outcome.seconds)
                entry = messages.Winner.of(
                    outcome,
                    tunable=candidate.kernel.name,
                    params=dict(candidate.params),
                    roofline=share and round(share, 4),
                    requires=[condition.text for condition in candidate.kernel.requires],
                    serves_key=restriction is None,
                    build=self._build(bench, candidate.name, is_an_answer),
                )
                entries.append(entry)
        return entries

    def _build(self, bench: WorkerBench, name: str, is_an_answer: bool) -> messages.Build | None:
        unit, binary = bench.binary(name)
        if unit.language == "python":
            return None
        self._binaries[binary.digest] = binary.code
        # NumPy aligns to 16 bytes only. Knowing that this will do spares clients a copy of every array.
        loose = is_an_answer and self._station.kind == "cpu" and bench.is_right_when_shifted(name)
        alignment = SHIFT_BYTES if loose else ALIGNMENTS[self._station.kind]
        return messages.Build(
            digest=binary.digest, symbols=list(binary.symbols), unit=unit.fingerprint, alignment=alignment
        )
