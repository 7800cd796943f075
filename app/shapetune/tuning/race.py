"""The race: one sample each, then round-robin passes among those still in it.

Checks cost more than samples, so only those that lead or could be served get one. Only a checked leader
eliminates, and when a leader fails, the final starts again with everyone that it had put out.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from statistics import median
from typing import Protocol

from shapetune.tuning.evidence import Rules, gaps, spread
from shapetune.tuning.outcome import Outcome, Rejection, Sample, Status

_RECONSIDERED = 5.0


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
    duplicate_of: str | None = None
    rejection: Rejection | None = None

    @property
    def has_run(self) -> bool:
        return bool(self.samples or self.stopped_after or self.duplicate_of or self.rejection)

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


class _Restart(Exception):
    """A leader failed, so what it decided is void."""


class Race:
    def __init__(self, bench: Bench, rules: Rules, states: dict[str, CandidateState]) -> None:
        self.states = states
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
        """Sample it again, and keep only the faster: a disturbance can slow a run, but not speed it up."""
        if state.samples and self._sample(state):
            state.seconds = min(state.samples)
            state.samples[:] = [state.seconds]

    def reconsider(self, state: CandidateState) -> None:
        """Sample it twice more if it is behind, but not far. Its first sample counts no more."""
        leader = min(other.seconds for other in self.running() or [state])
        if (
            state.samples
            and not state.rejection
            and self._rules.cutoff(leader) < state.seconds < _RECONSIDERED * leader
        ):
            state.samples.clear()
            _ = self._sample(state) and self._sample(state)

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
                winner = self._run_final(contenders, incumbent, sum(state.cost for state in states))
                if self.verify(winner):
                    return winner
                # Its siblings may share the fault, and each would cost a final to find.
                self._wary = True
        return None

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

    def _run_final(self, contenders: list[CandidateState], incumbent: str | None, screening: float) -> CandidateState:
        rules = self._rules
        deadline = self._bench.clock() + max(rules.final_seconds, screening)
        beaten: list[tuple[CandidateState, CandidateState, float]] = []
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
                    beaten.append((state, leader, gap.likely))
                else:
                    raise _Restart
            if over or (len(contenders) == 1 and passes >= rules.min_passes):
                break

        leader.finalist = True
        leader.seconds = median(leader.samples[-passes:])
        # Losers ran in fewer passes, so their times are stated through the ratio at which they lost.
        for state, rival, behind in reversed(beaten):
            state.seconds = rival.seconds * math.exp(behind)
        return contenders[-1]  # the leader, or the incumbent that it could not shake off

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
