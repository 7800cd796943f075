"""One job, from its row to its result."""

import threading
import time
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial

import numpy as np
import sqlalchemy as sa

from shapetune import locks
from shapetune.protocol import messages
from shapetune.server.store import binaries, budgets, jobs, predictors, winners
from shapetune.server.store import history as store_history
from shapetune.server.store.jobs import JobRecord
from shapetune.server.store.neighbours import Neighbours
from shapetune.server.store.outages import retry_transaction
from shapetune.server.store.records import (
    OutcomeSummary,
    ProgressRecord,
    ProvisionalRecord,
    RankingEntry,
    TimingsRecord,
    dump_for_job,
    from_message,
)
from shapetune.server.worker import data, shortlisting
from shapetune.server.worker.bench import WorkerBench
from shapetune.server.worker.checkpoint import Checkpoint
from shapetune.server.worker.device_session import DeviceSession, Turn
from shapetune.server.worker.history import KeyHistory, recall, rejected
from shapetune.server.worker.result import JobResult, RankingBuilder, improves
from shapetune.server.worker.rounds import Rounds
from shapetune.server.worker.runner_session import ReferenceFailed
from shapetune.server.worker.training import Trainer
from shapetune.spec.errors import SpecError
from shapetune.spec.problem import Problem
from shapetune.spec.problem.coverage import Coverage
from shapetune.tuning.outcome import Outcome, Rejection, Status, why_all_failed
from shapetune.tuning.plan import RacePlan
from shapetune.tuning.race import CandidateState
from shapetune.tuning.shortlist import Shortlist
from shapetune.tuning.tune import TuneResult, tune

_MOST_PROVISIONALS = 3


class TuneJob:
    """One attempt at a job. It runs in one thread, while another reports on it."""

    def __init__(
        self,
        engine: sa.Engine,
        device_session: DeviceSession,
        neighbours: Neighbours,
        trainer: Trainer,
        row: JobRecord,
        problem: Problem,
    ) -> None:
        self.row = row
        self.cancel = threading.Event()
        self.turn, self.has_had_its_turn = Turn(device_session.hardware.serial), False
        self._engine, self._device_session = engine, device_session
        self._neighbours, self._trainer, self._problem = neighbours, trainer, problem
        self._address = row.address
        self._budget = budgets.load(row.budget)
        self._states: dict[str, CandidateState] = {}
        self._search: tuple[Rounds, Checkpoint] | None = None
        self._started = time.perf_counter()
        self._data: dict[str, np.ndarray] | None = None
        self._incumbent: RankingEntry | None = None
        self._shortlist: Shortlist | None = None

    @property
    def can_pause(self) -> bool:
        """A search that has had a fair turn goes on later from its checkpoint."""
        search = self._search and self._search[0].current
        if not search or not search.is_running or len(search.entered) <= len(search.revisit):
            return False
        return self.turn.may_be_cut_short

    def report(self) -> bool:
        """Store its progress. Returns whether the job is still wanted of this worker."""
        states = list(self._states.values())
        entered, planned = len(states), len(self._problem.plan.names)
        if self._shortlist and entered <= (shortlisted := len(self._problem.plan.baselines + self._shortlist.names)):
            planned = shortlisted
        if self._search and (summary := self._search[0].summary):
            self._search[1].write(self._engine, self._states, summary)
            entered, planned = summary.evaluated, int(min(summary.candidates, self._search[0].budget.evaluations))
        leader = min((state for state in states if state.trusted and not state.rejection), key=_seconds, default=None)
        best = messages.CandidateResult.of(replace(leader.outcome(), status=Status.MEASURED)) if leader else None
        progress = ProgressRecord(entered, max(entered, planned), from_message(OutcomeSummary, best) if best else None)
        with self._engine.begin() as connection:
            return jobs.report(connection, self.row.id, self.row.holder, progress=dump_for_job(progress))

    def run(self) -> JobResult:
        if self.row.has_data:
            self._data = data.fetch(self._engine, self.row.id, self._problem.layout)
            if self._data is None:
                return JobResult(failure="worker", detail="its arrays are no longer in the store")
        with self.turn.taken(self.cancel):
            try:
                while not self._is_still_valid(result := self._run()):
                    self._states, self._search = {}, None
                if self._is_superseded(result):
                    raise locks.Cancelled  # it is queued again, and goes on with that winner as the one to beat
                return result
            except ReferenceFailed as error:
                detail = data.without_values(str(error)) if self._data else str(error)
                return JobResult(failure="reference", detail=detail, conclusive=error.conclusive)
            except SpecError as error:
                return JobResult(failure="set", detail=str(error), conclusive=True)

    def check_provisional(self) -> ProvisionalRecord | None:
        """Check what won at the nearest keys at this shape, as a winner is checked, and race nothing."""
        problem = self._problem
        provisionals = retry_transaction(
            self._engine, partial(self._neighbours.provisionals, address=self._address, problem=problem)
        )
        coverage = Coverage(problem)
        with (
            self.turn.taken(self.cancel),
            closing(WorkerBench(self._device_session, problem, coverage, self.cancel)) as bench,
            suppress(ReferenceFailed, SpecError),  # the tune will say so
        ):
            for provisional in provisionals[:_MOST_PROVISIONALS]:
                with suppress(Rejection):
                    bench.prepare([provisional.name])
                    bench.check(provisional.name, thorough=True)
                    builder = RankingBuilder(problem, coverage, bench)
                    build = builder.build(provisional.name, is_an_answer=True)
                    retry_transaction(self._engine, partial(binaries.keep, code_by_digest=builder.binaries))
                    return replace(from_message(ProvisionalRecord, provisional), checked=True, build=build)
        return None

    def _is_still_valid(self, result: JobResult) -> bool:
        """Not if clients have rejected meanwhile all that it would serve. Nor, for a job with data, if the key has
        gained a winner that this job did not race as the one to beat."""
        if result.winner is None:
            return True
        if self._data and self._has_unraced_winner(result.winner):
            return False
        return (
            result.without(retry_transaction(self._engine, partial(rejected, address=self._address))).winner is not None
        )

    def _is_superseded(self, result: JobResult) -> bool:
        """Has a search with a smaller budget, on an identical device, stored another winner meanwhile?"""
        return bool(result.search and result.ranking and self._has_unraced_winner(result.ranking[0]))

    def _has_unraced_winner(self, winner: RankingEntry) -> bool:
        """One that this job would replace, and has not raced."""
        stored = retry_transaction(self._engine, partial(winners.read, address=self._address))
        served = stored.winner_for(self._problem) if stored and improves(self.row, stored) else None
        return bool(served and served.name not in (winner.name, self._incumbent and self._incumbent.name))

    def _run(self) -> JobResult:
        row, problem = self.row, self._problem

        def read_history(connection: sa.Connection) -> tuple[winners.Stored | None, KeyHistory, Checkpoint]:
            history = recall(connection, self._neighbours, self._address, problem, row.force)
            stored = winners.read(connection, self._address)
            return stored, history, Checkpoint(connection, row, problem, stored)

        stored, history, checkpoint = retry_transaction(self._engine, read_history)
        self._incumbent = incumbent = stored.winner_for(problem) if stored else None
        if stored and incumbent and not improves(row, stored):
            return JobResult(cached=incumbent)  # a job for another shape of the key, or another budget, got there first
        problem.ensure_tunable()
        earlier = partial(
            store_history.earlier_tunes, neighbours=self._neighbours, address=self._address, problem=problem
        )
        fetch_earlier = partial(retry_transaction, self._engine, earlier)
        rounds = Rounds(problem, self._budget, history.known_failures, checkpoint.resumed, fetch_earlier, self.cancel)
        rounds.budget.seconds = min(rounds.budget.seconds, row.max_seconds)
        rounds.budget.spent_seconds, rounds.budget.spent_evaluations = checkpoint.spent
        self._search = rounds, checkpoint
        return self._race(history, rounds, checkpoint, incumbent.name if incumbent else None)

    def _race(self, history: KeyHistory, rounds: Rounds, checkpoint: Checkpoint, incumbent: str | None) -> JobResult:
        problem, candidates = self._problem, self._problem.kernel_set.candidates
        coverage = Coverage(problem)
        # Bounds know only the shape. On sparse data, say, the first candidate to meet them may be far from the best.
        limit = None if self._data else problem.time_limit
        bench = WorkerBench(
            self._device_session,
            problem,
            coverage,
            self.cancel,
            history.crashed_elsewhere,
            self.row.force,
            data=self._data,
        )
        with closing(bench):
            plan = history.rearrange(problem.plan, reorder=limit is None)
            self._shortlist = shortlist = self._choose_shortlist(history, plan, coverage)
            result = tune(
                shortlist.applied_to(plan) if shortlist else plan,
                bench,
                limit=limit,
                incumbent=incumbent if incumbent not in history.known_failures else None,
                restriction=lambda name: coverage.restriction(candidates[name]),
                open_round=rounds.open,
                states=self._states,
            )
            disturbance = bench.disturbance()
            checked = bench.how_checked() if result.ranking else "none"
            builder = RankingBuilder(problem, coverage, bench)
            baselines = (result.outcomes[name].seconds for name in problem.plan.baselines if name in result.outcomes)
            ranked = [result.outcomes[name] for name in result.ranking]
            ranking = builder.ranking(ranked, min(filter(None, baselines), default=None))

        spared = shortlist.spared(result.outcomes) if shortlist else {}
        outcomes = self._all_outcomes(replace(result, outcomes=result.outcomes | spared), history, checkpoint)
        in_a_row = self._trainer.shortlists_in_a_row
        in_a_row[self.row.version] = in_a_row.get(self.row.version, 0) + 1 if spared else 0
        if history.predictor and not (spared or disturbance or self._data):
            self._audit(history.predictor, outcomes)
        total = time.perf_counter() - self._started
        return JobResult(
            ranking,
            outcomes=outcomes,
            new_crashes={} if self._data else bench.new_crashes,  # the fault may lie in the arrays
            # If nothing is right on them, the fault may again lie in the arrays.
            wrong_on_data=list(bench.wrong_when_timed) if self._data and ranking else [],
            disturbance=disturbance if ranking else None,
            binaries=builder.binaries,
            failure=None if ranking else "candidates",
            detail=None if ranking else why_all_failed(outcomes),
            conclusive=not ranking,
            timings=TimingsRecord(
                total=total, compiling=bench.programs.seconds, running=bench.clock(), compiled=bench.programs.compiled
            ),
            search=rounds.summary,
            checked=checked,
            shortlist=shortlisting.summary(shortlist, history.predictor)
            if history.predictor and shortlist and spared
            else None,
        )

    def _choose_shortlist(self, history: KeyHistory, plan: RacePlan, coverage: Coverage) -> Shortlist | None:
        """Only for a request that leaves the effort to us. The shape says little of the times on a caller's arrays."""
        if not history.predictor or self._budget or self.row.force or self._data:
            return None
        since = self._trainer.shortlists_in_a_row.get(self.row.version, 0)
        return shortlisting.choose(history.predictor, history.favourites, self._problem, plan, coverage, since)

    def _audit(self, predictor: predictors.SetPredictor, outcomes: list[Outcome]) -> None:
        """A full race counts at once, so that a model which has gone wrong soon loses its shortlist."""
        if predictor.record or predictor.audits:
            race = predictors.race_of(self._problem, outcomes)
            if race.is_full and race.is_informative:
                audit = predictor.model.audit(race)
                retry_transaction(self._engine, partial(predictors.add_audit, address=self._address, audit=audit))

    def _all_outcomes(self, result: TuneResult, history: KeyHistory, checkpoint: Checkpoint) -> list[Outcome]:
        """Every listed candidate, and of the others those that were tried."""
        problem, planned = self._problem, self._problem.kernel_set.candidates.planned
        skipped = {name: Outcome(name, Status.SKIPPED, detail=why) for name, why in problem.skipped.items()}
        known = {**history.known_failures, **result.outcomes, **skipped}
        outcomes = {name: known[name] for name, member in planned.items() if name in skipped or not member.is_family}
        outcomes |= {name: outcome for name, outcome in history.known_failures.items() if problem.would_race(name)}
        least = result.outcomes[result.ranking[0]].seconds or 0 if result.ranking else 0
        for outcome in checkpoint.resumed:
            if outcome.seconds:  # from before an interruption, so it must not show as faster than the winner
                outcome = replace(outcome, status=Status.ELIMINATED, seconds=max(outcome.seconds, least))
            outcomes[outcome.name] = outcome
        outcomes |= {name: result.outcomes[name] for name in self._states}
        if self._search and self._search[0].current:  # in the order of evaluation, which shows its progress
            tried = [*(outcome.name for outcome in checkpoint.resumed), *self._states]
            outcomes = {name: outcomes[name] for name in tried} | outcomes
        return list(map(data.redacted, outcomes.values()) if self._data else outcomes.values())


def _seconds(state: CandidateState) -> float:
    return state.seconds
