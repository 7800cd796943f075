"""The race: one sample each, then round-robin passes among those still in it.

Checks cost more than samples, so only those that lead or could be served get one. Only a checked leader
eliminates, and when a leader fails, the final starts again with everyone that it had put out.

A disturbance can slow a run, but not speed it up. So those that were dropped on a sample or two get a second look
after the final, when it has likely passed, and a baseline is judged by its fastest samples.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from statistics import median
from typing import Protocol

from shapetune.tuning.evidence import Rules, gaps, spread
from shapetune.tuning.outcome import Outcome, Rejection, Sample, Status


class Bench(Protocol):
    """Where candidates run. All methods but `prepare` raise `Rejection` for a candidate's own fault."""

    def prepare(self, names: Sequence[str]) -> None:
        """These are about to be sampled, in this order."""

    def duplicate_of(self, name: str) -> str | None:
        """An earlier candidate that is the very same code, if there is one."""

    def sample(self, name: str, cutoff: float | None) -> Sample:
        """Time one run. It may be stopped after `cutoff` seconds."""

    def check(self, name: str, thorough: bool) -> None:
        """Compare with the reference: on one ordinary input, or on all that serving calls for."""

    def clock(self) -> float:
        """Seconds spent sampling and checking so far."""


@dataclass
class CandidateState:
    """One candidate's state in the race."""

    name: str
    samples: list[float] = field(default_factory=list)
    seconds: float = math.inf
    stopped_after: float = 0.0
    cost: float = 0.0
    trusted: bool = False  # has passed a check, so it may eliminate
    servable: bool = False  # has passed the thorough check since its last sample
    finalist: bool = False
    screened: float | None = None  # its time when it first entered a final
    had_second_look: bool = False
    duplicate_of: str | None = None
    rejection: Rejection | None = None

    @property
    def has_run(self) -> bool:
        return bool(self.samples or self.stopped_after or self.duplicate_of or self.rejection)

    @property
    def least_seconds(self) -> float:
        return min(self.samples, default=self.stopped_after)

    def reject(self, rejection: Rejection) -> None:
        """Without its traceback, which would keep the caller's arrays alive."""
        self.rejection = Rejection(rejection.status, rejection.detail)

    def outcome(self) -> Outcome:
        if self.rejection:
            return Outcome(self.name, self.rejection.status, detail=self.rejection.detail)
        if not self.samples:
            detail = f"stopped after {self.stopped_after * 1e6:.0f} us, far behind the leader"
            return Outcome(self.name, Status.ELIMINATED, detail=detail)
        status = Status.MEASURED if self.finalist and self.servable else Status.ELIMINATED
        return Outcome(self.name, status, self.seconds, spread(self.samples), tuple(self.samples), self.servable)


def outcome_of(name: str, states: Mapping[str, CandidateState]) -> Outcome:
    if duplicate_of := states[name].duplicate_of:
        shared = states[duplicate_of].outcome()
        return replace(shared, name=name, detail=shared.detail or f"same code as {duplicate_of}")
    return states[name].outcome()


_Defeat = tuple[CandidateState, CandidateState, float]  # the loser, its rival, and the log of their times' ratio


class _Restart(Exception):
    """A leader failed, so what it decided is void."""


class Race:
    def __init__(
        self, bench: Bench, rules: Rules, states: dict[str, CandidateState], baselines: Collection[str] = ()
    ) -> None:
        self.states = states
        self._baselines = baselines
        self._bench = bench
        self._rules = rules
        self._first_cutoff: float | None = None
        self._wary = False

    def enter(self, name: str) -> CandidateState:
        """Take a candidate's first sample, which is stopped if it falls far behind the fastest so far."""
        state = self.first_sample(name, self._first_cutoff)
        if state.samples:
            self._first_cutoff = min(self._first_cutoff or math.inf, self._rules.cutoff(state.seconds))
        return state

    def first_sample(self, name: str, cutoff: float | None) -> CandidateState:
        """Take a candidate's first sample, which sets no cutoff."""
        state = self.states[name] = CandidateState(name)
        try:
            state.duplicate_of = self._bench.duplicate_of(name)
        except Rejection as rejection:
            state.reject(rejection)
        if not (state.duplicate_of or state.rejection):
            self._sample(state, cutoff)
        return state

    def running(self) -> list[CandidateState]:
        return [state for state in self.states.values() if not state.rejection and not state.duplicate_of]

    def retake(self, state: CandidateState) -> None:
        """Sample it again, and go by its fastest."""
        if state.samples and not state.rejection and self._sample(state):
            state.seconds = state.least_seconds

    def confirm(self, state: CandidateState, limit: float) -> bool:
        """Is it right, and under `limit` again?"""
        if state.seconds > limit or not (self._sample(state) and self._sample(state)):
            return False
        return state.seconds <= limit and self.verify(state)

    def verify(self, state: CandidateState) -> bool:
        """Make it servable, or reject it."""
        return state.servable or self._check(state, thorough=True)

    def settle(self, states: Sequence[CandidateState], incumbent: str | None = None) -> CandidateState | None:
        """The fastest of `states` that is right. The incumbent wins unless it is clearly beaten."""
        while contenders := self._contenders(states, incumbent):
            with suppress(_Restart):
                screening = sum(state.cost for state in states)
                defeats: list[_Defeat] = []
                winner = self._run_final(contenders, incumbent, screening, defeats)
                if late := self._second_looks(states, winner, screening):
                    defeats = [defeat for defeat in defeats if all(defeat[0] is not state for state in late)]
                    winner = self._run_final([winner, *late], incumbent, screening, defeats)
                winner = self._against_baselines(states, winner)
                if self.verify(winner):
                    return winner
                # Its siblings may share the fault, and each would cost a final to find.
                self._wary = True
        return None

    def restate(self, winner: CandidateState) -> None:
        """Put the times of those that reached no final on the winner's scale, since the device may have slowed."""
        timed = [state for state in self.running() if state.samples]
        raced = [state for state in timed if state.screened]
        fastest = min(state.seconds for state in raced)
        drift = max(1, fastest / min(state.screened or math.inf for state in raced))
        for state in timed:
            if state.name in self._baselines and state is not winner:
                # No speed-up is claimed that rests on a baseline's slow samples.
                if self._rules.is_clearly_faster(state.least_seconds, state.seconds):
                    state.seconds = state.least_seconds
                state.seconds = max(state.seconds, fastest)
            elif not state.screened:
                state.seconds = max(state.seconds * drift, winner.seconds)

    def _contenders(self, states: Sequence[CandidateState], incumbent: str | None) -> list[CandidateState]:
        while alive := [state for state in states if not state.rejection]:
            leader = min(alive, key=lambda state: state.seconds)
            cutoff = self._rules.cutoff(leader.seconds) if leader.samples else None
            # Those stopped for a cutoff that no one left can keep get another run.
            owed = [
                state
                for state in alive
                if not state.samples and (state.name == incumbent or state.stopped_after < (cutoff or math.inf))
            ]
            if leader.samples and len(alive) > 1 and not self._trust(leader):
                continue
            if not owed:
                return [state for state in alive if state.seconds <= (cutoff or 0) or state.name == incumbent]
            self._sample(owed[0], None if owed[0].name == incumbent else cutoff)
        return []

    def _run_final(
        self, contenders: list[CandidateState], incumbent: str | None, screening: float, defeats: list[_Defeat]
    ) -> CandidateState:
        """`defeats` has those of an earlier final, and gains this one's."""
        rules = self._rules
        deadline = self._bench.clock() + max(rules.final_seconds, screening)
        for state in contenders:
            state.screened = state.screened or state.seconds
        passes = 1
        while True:
            passes += 1
            contenders = self._run_pass(contenders, reverse=passes % 2 == 0)
            standing = gaps([state.samples[-passes:] for state in contenders], rules.confidence)
            rows = sorted(zip(contenders, standing, strict=True), key=lambda row: row[1].likely)
            leader = rows[0][0]
            final = passes >= rules.final_passes
            over = passes >= rules.max_passes or (final and self._bench.clock() > deadline)
            contenders = [leader]
            for state, gap in rows[1:]:
                if state.name == incumbent:
                    out = final and gap.at_least > rules.incumbent_margin
                else:
                    out = over or gap.at_least > rules.margin(passes)
                state.finalist = passes >= rules.min_passes
                if not out:
                    contenders.append(state)
                elif self._trust(leader):
                    defeats.append((state, leader, gap.likely))
                else:
                    raise _Restart
            if over or (len(contenders) == 1 and passes >= rules.min_passes):
                break

        leader.finalist = True
        leader.seconds = median(leader.samples[-passes:])
        # Losers ran in fewer passes, so their times are stated through the ratio at which they lost.
        for state, rival, behind in reversed(defeats):
            state.seconds = rival.seconds * math.exp(behind)
        return contenders[-1]  # the leader, or the incumbent that it could not shake off

    def _second_looks(
        self, states: Sequence[CandidateState], winner: CandidateState, screening: float
    ) -> list[CandidateState]:
        """Those that the final misjudged or never saw. Each earlier sample that proves slow buys time for more."""
        rules, clock = self._rules, self._bench.clock
        owed = [state for state in states if not (state is winner or state.rejection or state.had_second_look)]
        late: dict[str, CandidateState] = {}

        def look(state: CandidateState, cutoff: float | None) -> bool:
            """Did it do better than was thought?"""
            stated, state.had_second_look = state.seconds, True
            if not self._sample(state, cutoff):
                if state.rejection and state.trusted:
                    raise _Restart
                return False
            seconds = state.samples[-1]
            is_faster = rules.is_clearly_faster(seconds, stated)
            state.seconds = seconds if is_faster else stated
            if (is_faster or not state.screened) and not rules.is_clearly_faster(winner.seconds, seconds):
                late[state.name] = state
            return is_faster or state.name in late

        for state in owed:
            deadline = clock() + rules.second_look_seconds
            while state.name in self._baselines and rules.baseline_needs_more(state.samples, clock() > deadline):
                look(state, None if state.samples else rules.cutoff(winner.seconds))
                if state.rejection or not state.samples:
                    break

        allowance = max(rules.second_look_seconds, rules.second_look_share * screening)
        deadline = clock() + allowance
        doubted = (state for state in owed if not (state.finalist or state.name in self._baselines))
        for state in sorted(doubted, key=lambda state: (len(state.samples) > 1, state.least_seconds)):
            is_worth_it = state.least_seconds < min(rules.slowed_at_most(winner.seconds), deadline - clock())
            if is_worth_it and look(state, rules.cutoff(winner.seconds)):
                deadline = clock() + allowance
        return [state for state in late.values() if not state.rejection]

    def _against_baselines(self, states: Sequence[CandidateState], winner: CandidateState) -> CandidateState:
        """A library that uses every core loses a final at a busy moment. It wins all the same if it has twice been
        clearly faster than the winner ever was."""
        for state in states:
            if state.name in self._baselines and not state.rejection and len(state.samples) > 1:
                seconds = sorted(state.samples)[1]
                if self._rules.is_clearly_faster(seconds, winner.least_seconds):
                    state.seconds, state.screened, state.finalist = seconds, state.screened or seconds, True
                    winner = state
        return winner

    def _run_pass(self, contenders: list[CandidateState], reverse: bool) -> list[CandidateState]:
        for state in reversed(contenders) if reverse else contenders:
            if not self._sample(state) and state.trusted:
                raise _Restart
        if survivors := [state for state in contenders if not state.rejection]:
            return survivors
        raise _Restart

    def _sample(self, state: CandidateState, cutoff: float | None = None) -> bool:
        started = self._bench.clock()
        try:
            sample = self._bench.sample(state.name, cutoff)
        except Rejection as rejection:
            state.reject(rejection)
            return False
        state.servable = False
        state.cost = self._bench.clock() - started
        if sample.stopped:
            state.stopped_after = max(sample.seconds, cutoff or 0)
            return False
        state.samples.append(sample.seconds)
        state.seconds = median(state.samples)
        return True

    def _trust(self, state: CandidateState) -> bool:
        return state.trusted or self._check(state, thorough=self._wary)

    def _check(self, state: CandidateState, thorough: bool) -> bool:
        try:
            self._bench.check(state.name, thorough)
        except Rejection as rejection:
            state.reject(rejection)
            return False
        state.trusted = True
        state.servable = thorough
        return True
