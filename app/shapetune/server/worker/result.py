"""A job's result: building its ranking, and storing how it ended."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import sqlalchemy as sa

from shapetune.devices.protocol import ALIGNMENTS, SHIFT_BYTES
from shapetune.protocol import messages
from shapetune.server.store import binaries, budgets, checks, counters, jobs, measurements, winners
from shapetune.server.store.jobs import JobRecord
from shapetune.server.store.records import (
    BuildRecord,
    RankingEntry,
    SearchRecord,
    ShortlistRecord,
    TimingsRecord,
    dump_for_job,
    dump_search,
)
from shapetune.server.worker.bench import WorkerBench
from shapetune.server.worker.history import rejected
from shapetune.server.worker.publishing import publish_recorded
from shapetune.spec.candidates import Candidate
from shapetune.spec.problem import Problem
from shapetune.spec.problem.coverage import Coverage
from shapetune.spec.problem.resolve import resolve
from shapetune.spec.properties import LANGUAGES
from shapetune.tuning.bounds import roofline_share
from shapetune.tuning.outcome import Outcome, Rejection, why_all_failed

_RUNNERS_UP = 5


def improves(job: JobRecord, stored: winners.Stored) -> bool:
    """Does the job ask for more than the tune that is stored has done?"""
    return job.force or job.has_data or not stored.satisfies(budgets.capped(budgets.load(job.budget), job.max_seconds))


class RankingBuilder:
    """Turns checked candidates into a ranking's entries, and gathers in `binaries` the code that clients will run."""

    def __init__(self, problem: Problem, coverage: Coverage, bench: WorkerBench) -> None:
        self.binaries: dict[str, bytes] = {}
        self._problem, self._coverage, self._bench = problem, coverage, bench

    def ranking(self, ranked: Sequence[Outcome], baseline_seconds: float | None) -> list[RankingEntry]:
        """The first few, and after them only those that serve shapes which none before them does."""
        entries = []
        seen: set[object] = set()
        for place, outcome in enumerate(ranked):
            candidate = self._problem.kernel_set.candidates[outcome.name]
            restriction = self._coverage.restriction(candidate)
            is_an_answer = not {None, restriction} & seen
            seen.add(restriction)
            if outcome.seconds and (is_an_answer or place < _RUNNERS_UP):
                timed = messages.CandidateResult.of(outcome)  # rounded as the job's candidates are shown
                share = roofline_share(self._problem.bounds, outcome.seconds)
                entry = RankingEntry(
                    name=outcome.name,
                    tunable=candidate.kernel.name,
                    params=dict(candidate.params),
                    time_us=timed.time_us or 0.0,
                    spread=timed.spread,
                    roofline=share and round(share, 4),
                    speedup=baseline_seconds and round(baseline_seconds / outcome.seconds, 3),
                    optimization_factor=resolve(candidate, self._problem)[1].optimization_factor,
                    requires=[condition.text for condition in candidate.kernel.requires],
                    serves_key=restriction is None,
                    build=self.build(candidate.name, is_an_answer),
                )
                entries.append(entry)
        return entries

    def build(self, name: str, is_an_answer: bool) -> BuildRecord | None:
        candidate, kind = self._problem.kernel_set.candidates[name], self._problem.device.kind
        # A recorded call's winner is compiled by the program that made the call.
        if candidate.kernel.language == "python" or self._problem.kernel_set.spec.recorded:
            return None
        # NumPy aligns to 16 bytes only. Knowing that this will do spares clients a copy of every array.
        loose = is_an_answer and kind == "cpu" and self._bench.is_right_when_shifted(name)
        # A client's first-call check runs the reference. One built for a GPU worker's host may not suit the client's.
        reference = self._problem.reference
        is_native = reference.kernel.language in LANGUAGES[kind] and reference.kernel.language != "python"
        built = self._built(reference, ALIGNMENTS[kind], None) if is_native else None
        return self._built(candidate, SHIFT_BYTES if loose else ALIGNMENTS[kind], built)

    def _built(self, candidate: Candidate, alignment: int, reference: BuildRecord | None) -> BuildRecord:
        unit, binary = self._bench.binary(candidate)
        self.binaries[binary.digest] = binary.code
        symbols = list(binary.symbols)
        return BuildRecord(
            digest=binary.digest, symbols=symbols, unit=unit.fingerprint, alignment=alignment, reference=reference
        )


@dataclass
class JobResult:
    """How a job ended.

    A job that failed has a `failure`, which is its kind, and a `detail`. It is `conclusive` if it would again.
    After a `disturbance` the winner answers this job, and is not stored for others."""

    ranking: list[RankingEntry] = field(default_factory=list)
    cached: RankingEntry | None = None
    outcomes: Sequence[Outcome] = ()
    new_crashes: Mapping[str, Rejection] = field(default_factory=dict)
    wrong_on_data: Sequence[str] = ()
    disturbance: str | None = None
    binaries: Mapping[str, bytes] = field(default_factory=dict)
    failure: str | None = None
    detail: str | None = None
    conclusive: bool = False
    timings: TimingsRecord | None = None
    search: SearchRecord | None = None
    checked: messages.Checked = "none"
    shortlist: ShortlistRecord | None = None

    @property
    def winner(self) -> RankingEntry | None:
        return self.cached or next(iter(self.ranking), None)

    def store(self, connection: sa.Connection, row: JobRecord, problem: Problem | None) -> bool:
        """False if the job is no longer this worker's."""
        checks.lock(connection, row.version, row.key)
        job_result = self.without(rejected(connection, row.address))
        return job_result._store(connection, row, problem)

    def without(self, rejections: Mapping[str, Outcome]) -> "JobResult":
        """A client may have rejected a candidate while the tune ran."""
        if not rejections:
            return self
        outcomes = [rejections.get(outcome.name, outcome) for outcome in self.outcomes]
        ranking = [entry for entry in self.ranking if entry.name not in rejections]
        cached = self.cached if self.cached and self.cached.name not in rejections else None
        job_result = replace(self, ranking=ranking, outcomes=outcomes, cached=cached)
        if self.winner and not job_result.winner:
            job_result.failure, job_result.detail = "candidates", why_all_failed(list(rejections.values()))
        return job_result

    def _store(self, connection: sa.Connection, row: JobRecord, problem: Problem | None) -> bool:
        ending: dict[str, Any] = {"winner": dump_for_job(self.winner)} if self.winner else {}
        ending |= {"timings": dump_for_job(self.timings)} if self.timings else {}
        ending |= {"search": dump_search(self.search)} if self.search else {}
        ending |= {"shortlist": dump_for_job(self.shortlist)} if self.shortlist else {}
        ending |= {"search": None} if self.outcomes and not self.search else {}  # it was raced whole in the end
        detail = f"the winner is not stored, since {self.disturbance}" if self.disturbance else self.detail
        ending |= {"cached": self.cached is not None, "detail": detail, "conclusive": self.conclusive}
        if not jobs.end(connection, row.id, "failed" if self.failure else "done", row.holder, **ending):
            return False
        if problem and self.outcomes:
            self._store_the_tune(connection, row, problem)
        seconds = self.timings.total if self.timings else None
        counters.count_job(connection, row.device, self.failure or "done", seconds, self.outcomes)
        return True

    def _store_the_tune(self, connection: sa.Connection, row: JobRecord, problem: Problem) -> None:
        address = row.address
        if self.search or row.search:
            measurements.clear(connection, row.id)  # what its checkpoint wrote
        measurements.add(connection, row.id, self.outcomes)
        binaries.keep(connection, self.binaries)
        if row.force:
            winners.forgive(connection, address, [outcome.name for outcome in self.outcomes if outcome.samples])
        winners.record_faults(connection, address, problem, self.new_crashes)
        checks.reject_on_data(connection, problem.kernel_set.name, address, self.wrong_on_data, row.id, row.token)
        failed = {outcome.name for outcome in self.outcomes if outcome.status.failed}
        if self.disturbance:
            winners.merge(connection, address, row.id, problem, [], failed, False, None)
            return
        stored = winners.read(connection, address, lock=True)
        is_answered = stored and stored.winner_for(problem)
        replaces = row.force or row.has_data or bool(stored and is_answered and improves(row, stored))
        answer = winners.merge(
            connection, address, row.id, problem, self.ranking, failed, replaces, self.search, self.shortlist
        )
        if self.ranking and answer and answer != self.winner:  # an identical device answered this key meanwhile
            jobs.set_winner(connection, row.id, answer)
        if self.ranking and problem.kernel_set.spec.recorded:
            publish_recorded(connection, row, problem.kernel_set, self.ranking, self.outcomes, self.checked)
