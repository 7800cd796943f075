"""The race: one sample each, then round-robin passes among those still in it.

Checks cost more than samples, so only those that lead or could be served get one. Only a checked leader
eliminates, and when a leader fails, the heat starts again with everyone that it had put out.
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

    def twin(self, name: str) -> str | None:
        """An earlier candidate that is the very same code, if there is one."""

    def sample(self, name: str, cutoff: float | None) -> Sample:
        """Time one run. It may be stopped after `cutoff` seconds."""

    def check(self, name: str, thorough: bool) -> None:
        """Compare with the reference: on one ordinary input, or on all that serving calls for."""

    def clock(self) -> float:
        """Seconds spent sampling and checking so far."""


@dataclass
class Lane:
    """One candidate's state in the race."""

    name: str
    samples: list[float] = field(default_factory=list)
    seconds: float = math.inf
    stopped_after: float = 0.0
    cost: float = 0.0
    trusted: bool = False  # has passed a check, so it may eliminate
    servable: bool = False  # has passed the thorough check since its last sample
    finalist: bool = False
    twin: str | None = None
    rejection: Rejection | None = None

    @property
    def has_run(self) -> bool:
        return bool(self.samples or self.stopped_after or self.twin or self.rejection)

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


def outcome_of(name: str, lanes: Mapping[str, Lane]) -> Outcome:
    if twin := lanes[name].twin:
        shared = lanes[twin].outcome()
        return replace(shared, name=name, detail=shared.detail or f"same code as {twin}")
    return lanes[name].outcome()


class _Restart(Exception):
    """A leader failed, so what it decided is void."""


class Race:
    def __init__(self, bench: Bench, rules: Rules, lanes: dict[str, Lane]) -> None:
        self.lanes = lanes
        self._bench = bench
        self._rules = rules
        self._pace: float | None = None
        self._wary = False

    def enter(self, name: str) -> Lane:
        """Take a candidate's first sample, which is stopped if it falls far behind the fastest so far."""
        lane = self.scout(name, self._pace)
        if lane.samples:
            self._pace = min(self._pace or math.inf, self._rules.cutoff(lane.seconds))
        return lane

    def scout(self, name: str, cutoff: float | None) -> Lane:
        """Take a candidate's first sample, which sets no pace."""
        lane = self.lanes[name] = Lane(name)
        try:
            lane.twin = self._bench.twin(name)
        except Rejection as rejection:
            lane.reject(rejection)
        if not (lane.twin or lane.rejection):
            self._sample(lane, cutoff)
        return lane

    def running(self) -> list[Lane]:
        return [lane for lane in self.lanes.values() if not lane.rejection and not lane.twin]

    def retake(self, lane: Lane) -> None:
        """Sample it again, and keep only the faster: a disturbance can slow a run, but not speed it up."""
        if lane.samples and self._sample(lane):
            lane.seconds = min(lane.samples)
            lane.samples[:] = [lane.seconds]

    def reconsider(self, lane: Lane) -> None:
        """Sample it twice more if it is behind, but not far. Its first sample counts no more."""
        leader = min(other.seconds for other in self.running() or [lane])
        if lane.samples and not lane.rejection and self._rules.cutoff(leader) < lane.seconds < _RECONSIDERED * leader:
            lane.samples.clear()
            _ = self._sample(lane) and self._sample(lane)

    def confirm(self, lane: Lane, limit: float) -> bool:
        """Is it right, and under `limit` again?"""
        if lane.seconds > limit or not (self._sample(lane) and self._sample(lane)):
            return False
        return lane.seconds <= limit and self.verify(lane)

    def verify(self, lane: Lane) -> bool:
        """Make it servable, or reject it."""
        return lane.servable or self._check(lane, thorough=True)

    def settle(self, lanes: Sequence[Lane], incumbent: str | None = None) -> Lane | None:
        """The fastest of `lanes` that is right. The incumbent wins unless it is clearly beaten."""
        while contenders := self._contenders(lanes, incumbent):
            with suppress(_Restart):
                winner = self._heat(contenders, incumbent, sum(lane.cost for lane in lanes))
                if self.verify(winner):
                    return winner
                # Its siblings may share the fault, and each would cost a heat to find.
                self._wary = True
        return None

    def _contenders(self, lanes: Sequence[Lane], incumbent: str | None) -> list[Lane]:
        while alive := [lane for lane in lanes if not lane.rejection]:
            leader = min(alive, key=lambda lane: lane.seconds)
            cutoff = self._rules.cutoff(leader.seconds) if leader.samples else None
            # Those stopped for a pace that no one left can keep get another run.
            owed = [
                lane
                for lane in alive
                if not lane.samples and (lane.name == incumbent or lane.stopped_after < (cutoff or math.inf))
            ]
            if leader.samples and len(alive) > 1 and not self._trust(leader):
                continue
            if not owed:
                return [lane for lane in alive if lane.seconds <= (cutoff or 0) or lane.name == incumbent]
            self._sample(owed[0], None if owed[0].name == incumbent else cutoff)
        return []

    def _heat(self, contenders: list[Lane], incumbent: str | None, screening: float) -> Lane:
        rules = self._rules
        deadline = self._bench.clock() + max(rules.heat_seconds, screening)
        beaten: list[tuple[Lane, Lane, float]] = []
        passes = 1
        while True:
            passes += 1
            contenders = self._run_pass(contenders, reverse=passes % 2 == 0)
            standing = gaps([lane.samples[-passes:] for lane in contenders], rules.confidence)
            rows = sorted(zip(contenders, standing, strict=True), key=lambda row: row[1].likely)
            leader = rows[0][0]
            final = passes >= rules.final_passes
            over = passes >= rules.max_passes or (final and self._bench.clock() > deadline)
            contenders = [leader]
            for lane, gap in rows[1:]:
                if lane.name == incumbent:
                    out = final and gap.at_least > rules.incumbent_margin
                else:
                    out = over or gap.at_least > rules.margin(passes)
                lane.finalist = passes >= rules.min_passes
                if not out:
                    contenders.append(lane)
                elif self._trust(leader):
                    beaten.append((lane, leader, gap.likely))
                else:
                    raise _Restart
            if over or (len(contenders) == 1 and passes >= rules.min_passes):
                break

        leader.finalist = True
        leader.seconds = median(leader.samples[-passes:])
        # Losers ran in fewer passes, so their times are stated through the ratio at which they lost.
        for lane, rival, behind in reversed(beaten):
            lane.seconds = rival.seconds * math.exp(behind)
        return contenders[-1]  # the leader, or the incumbent that it could not shake off

    def _run_pass(self, contenders: list[Lane], reverse: bool) -> list[Lane]:
        for lane in reversed(contenders) if reverse else contenders:
            if not self._sample(lane) and lane.trusted:
                raise _Restart
        if survivors := [lane for lane in contenders if not lane.rejection]:
            return survivors
        raise _Restart

    def _sample(self, lane: Lane, cutoff: float | None = None) -> bool:
        started = self._bench.clock()
        try:
            sample = self._bench.sample(lane.name, cutoff)
        except Rejection as rejection:
            lane.reject(rejection)
            return False
        lane.servable = False
        lane.cost = self._bench.clock() - started
        if sample.stopped:
            lane.stopped_after = max(sample.seconds, cutoff or 0)
            return False
        lane.samples.append(sample.seconds)
        lane.seconds = median(lane.samples)
        return True

    def _trust(self, lane: Lane) -> bool:
        return lane.trusted or self._check(lane, thorough=self._wary)

    def _check(self, lane: Lane, thorough: bool) -> bool:
        try:
            self._bench.check(lane.name, thorough)
        except Rejection as rejection:
            lane.reject(rejection)
            return False
        lane.trusted = True
        lane.servable = thorough
        return True
