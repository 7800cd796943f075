"""One tune in this process: which candidates it races or searches, and the result that it comes to."""

import logging
import os
import socket
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

from shapetune.client import errors
from shapetune.client.calls.bench import CompileQueue, LocalBench, OutOfTime, Tuned
from shapetune.client.calls.earlier import Earlier
from shapetune.client.calls.forecast import Forecast
from shapetune.client.calls.sampler import sampler_for, times_of
from shapetune.client.calls.trials import LocalCandidates
from shapetune.devices.identity import usable_cores
from shapetune.protocol import budgets, messages
from shapetune.tuning.evidence import Rules
from shapetune.tuning.exploration import Exploration, SearchBudget
from shapetune.tuning.outcome import Outcome, Status, why_all_failed
from shapetune.tuning.plan import RacePlan
from shapetune.tuning.race import CandidateState, Race
from shapetune.tuning.tune import SMALL_FIELD, TuneResult, tune
from shapetune.verify.voting import voters

_RUNNERS_UP = 16
_MOST_LISTED = 10_000
log = logging.getLogger("shapetune")


@dataclass(frozen=True)
class TuneTerms:
    """`rejected` says why some candidates are out already. `earlier` has results for this key whose measurements may
    be used again, and `history` those of other keys. With `on_the_call`, a set's input generator is passed over."""

    deadline: float
    rejected: Mapping[str, str]
    budget: messages.BudgetChoice = None
    earlier: Sequence[messages.Published] = ()
    history: Sequence[messages.Published] = ()
    on_the_call: bool = False
    forecast: Forecast | None = None


@dataclass(frozen=True)
class LocalTune:
    """`digests` identify the candidates' code, and `params` gives what a search may learn of one from the others.
    `open_bench` sets up the trials. A checked candidate under `limit` seconds ends its round."""

    subject: str
    terms: TuneTerms
    plan: RacePlan
    digests: Mapping[str, str]
    params: Callable[[str], Mapping[str, Any]]
    open_bench: Callable[[LocalCandidates], AbstractContextManager[LocalBench]]
    compiler: CompileQueue
    limit: float | None = None

    def run(self, candidates: LocalCandidates) -> Tuned:
        """Those that an earlier tune ran are left out, but for its leaders, unless that proves to be unsafe."""
        earlier = Earlier.of(self.terms.earlier, self.digests)
        if leaders := earlier.leaders(candidates.runs.keys() - self.terms.rejected.keys()):
            if not candidates.reference and not earlier.is_unfinished:
                if tuned := self._with_few_voters(candidates, earlier, leaders):
                    return tuned
                earlier = earlier.without(Status.WRONG_RESULT)  # the majority may be another now
            with suppress(errors.TuneFailed):
                tuned = self._attempt(candidates, earlier)
                if not _failures(tuned).keys() >= set(leaders):
                    return tuned
        return self._attempt(candidates, Earlier())

    def _with_few_voters(self, candidates: LocalCandidates, earlier: Earlier, leaders: Sequence[str]) -> Tuned | None:
        """The former winner was in the majority. If all that run agree with it, the rest need not vote again."""
        if len(leaders) < 2 or not earlier.known[leaders[0]].checked:
            return None
        with suppress(errors.TuneFailed):
            tuned = self._attempt(replace(candidates, origins={n: candidates.origins[n] for n in leaders}), earlier)
            failures = _failures(tuned)
            new = {status for name, status in failures.items() if name not in earlier.known}
            if failures.keys().isdisjoint(leaders) and Status.WRONG_RESULT not in new:
                return tuned
        return None

    def _attempt(self, candidates: LocalCandidates, earlier: Earlier) -> Tuned:
        voting = [] if candidates.reference else voters(candidates.origins)
        whole = len(self.plan.names) <= budgets.most_raced_whole(self.terms.budget) and not earlier.known
        plan, shortlist, forecast = self.plan, None, None if earlier.known else self.terms.forecast
        if forecast and whole:
            plan, shortlist = forecast.arrange(plan, self.params, reorder=self.limit is None)
        started = time.monotonic()
        self.compiler.add([*voting, *(plan.baselines + shortlist.names if shortlist else plan.names if whole else ())])
        plan = shortlist.applied_to(plan) if shortlist else plan
        for name in voting:
            self.compiler.ensure(name)
        states: dict[str, CandidateState] = {}
        open_round = partial(self._open, earlier, SearchBudget(*budgets.limits_of(self.terms.budget)))
        with self.open_bench(candidates) as bench:
            bench.set_deadline(self.terms.deadline, known=earlier.known)
            is_unfinished = False
            try:
                result = tune(plan, bench, limit=self.limit, open_round=open_round, states=states)
            except OutOfTime:
                is_unfinished, result = True, self._best_so_far(bench, states)
            if not result.ranking:
                failure = f"{self.subject}: {why_all_failed(list(result.outcomes.values()))}"
                raise errors.TuneFailed(failure) from bench.first_error
            doubt = bench.doubt()
            if forecast and not (doubt or is_unfinished):
                forecast.learn(self.plan, self.params, result.outcomes.values(), time.monotonic() - started)
            if shortlist and not is_unfinished:
                result = replace(result, outcomes=result.outcomes | shortlist.spared(result.outcomes))
            return Tuned(self._published(result, earlier, bench.checked, is_unfinished), doubt)

    def _open(self, earlier: Earlier, budget: SearchBudget, planned: Sequence[str]) -> Sequence[str] | Exploration:
        choice = self.terms.budget
        leaders = earlier.leaders(set(planned) - self.terms.rejected.keys())
        is_large = choice != "exhaustive" and len(planned) > budgets.most_raced_whole(choice)
        untried = [name for name in planned if name not in earlier.known]
        if not is_large:
            return [*leaders, *untried]
        if leaders and earlier.is_final:  # what that search passed over is passed over again
            untried = [name for name in untried if name not in earlier.unreached]
            if len(untried) <= budgets.most_raced_whole(choice):
                return [*leaders, *untried]
        known = [earlier.known[name] for name in planned if name in earlier.known]
        # Under a bound the plan's order is the author's advice on who will meet it.
        first = untried[:SMALL_FIELD] if self.limit is not None else []
        sampler = sampler_for({name: self.params(name) for name in planned}, self.terms.history, first)
        for name, seconds in times_of(known):
            sampler.tell(name, seconds)
        if leaders and earlier.is_unfinished:
            budget.spent_evaluations += len(known)
            if budget.is_spent or (budget.stop_early and sampler.settled):
                return leaders  # only the final was cut short
        return Exploration(sampler, budget, budgets.batch_size(usable_cores()), revisit=leaders)

    def _best_so_far(self, bench: LocalBench, states: dict[str, CandidateState]) -> TuneResult:
        """The fastest that passes every check, and the next such for a first call to fall back on."""
        race = Race(bench, Rules(), states)
        timed = sorted((state for state in race.running() if state.samples), key=lambda state: state.seconds)
        ranking = [state.name for state in islice(filter(race.verify, timed), 2)]
        outcomes = {name: Outcome(name, Status.UNMEASURED, detail="the tune timed out") for name in self.plan.names}
        outcomes |= {name: state.outcome() for name, state in states.items() if state.has_run}
        outcomes |= {name: replace(outcomes[name], status=Status.MEASURED) for name in ranking}
        log.warning("%s: the tune timed out, so the best so far serves, and a later tune goes on", self.subject)
        return TuneResult(outcomes, tuple(ranking))

    def _published(
        self, result: TuneResult, earlier: Earlier, checked: messages.Checked, is_unfinished: bool
    ) -> messages.Published:
        ranked = (result.outcomes[name] for name in result.ranking[:_RUNNERS_UP])
        listed = [
            (earlier.carried(name) if outcome.status is Status.UNMEASURED else None)
            or messages.CandidateResult.of(outcome)
            for name, outcome in result.outcomes.items()
        ]
        if len(listed) > budgets.most_raced_whole(None):  # those that are cut from a long list should tell least
            listed = sorted(listed, key=lambda each: each.status is Status.UNMEASURED)[:_MOST_LISTED]
        return messages.Published(
            origin=f"{socket.gethostname()}:{os.getpid()}",
            checked=checked,
            ranking=[messages.Winner.of(outcome, tunable=outcome.name, params={}) for outcome in ranked],
            candidates=listed,
            retune=is_unfinished,
            unfinished=is_unfinished,
            digests=[self.digests[each.name] for each in listed],
        )


def _failures(tuned: Tuned) -> dict[str, Status]:
    return {each.name: each.status for each in tuned.result.candidates if each.status.failed}
