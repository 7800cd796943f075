"""A round that is too big to race whole: a sampler names batches, and each entrant gets a few samples."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from shapetune.tuning.race import Bench, CandidateState, Race

RACED_WHOLE = 128  # the most candidates in a round that is not searched
# More samples of a promising candidate cost far less than compiling others that the noise led to.
_CHEAP_TO_RETAKE, _WORTH_RETAKING = 0.01, 3.0
_LAST_LOOKS = 3
Stop = Literal["settled", "budget", "exhausted", "bound"]


class Sampler(Protocol):
    def ask(self, count: int) -> list[str]:
        """Candidates that it has neither named nor been told of. None once there are no more."""

    def tell(self, name: str, seconds: float | None) -> None:
        """None for one that failed."""

    @property
    def settled(self) -> bool:
        """Have the gains dried up?"""


@dataclass
class SearchBudget:
    """What a tune's searches may spend between them, and what they have spent."""

    seconds: float = math.inf
    evaluations: float = math.inf
    stop_early: bool = True
    spent_seconds: float = 0.0
    spent_evaluations: int = 0

    @property
    def is_spent(self) -> bool:
        return self.spent_seconds >= self.seconds or self.spent_evaluations >= self.evaluations


@dataclass
class Exploration:
    """`revisit` was measured before an interruption, and is paid for. With `overlap`, the next batch compiles
    while this one is timed. A run is stopped at `slack` times the leader's, later than in a race, since a sampler
    learns from the slow ones too. A search leaves hundreds near its leader, so only `finalists` then race."""

    sampler: Sampler
    budget: SearchBudget
    batch: int
    overlap: bool = False
    revisit: Sequence[str] = ()
    slack: float = 4.0
    finalists: int = 16
    entered: list[str] = field(default_factory=list)
    stopped: Stop | None = None
    is_running: bool = True
    _leader: float = math.inf
    _waiting: list[str] = field(default_factory=list)

    def run(self, race: Race, bench: Bench, limit: float | None) -> CandidateState | None:
        """Until it stops, or a candidate short-circuits under `limit`. It may then be run on."""
        self.stopped, self.is_running = None, True
        shortcut = self._run(race, bench, limit)
        for _ in range(0 if shortcut else _LAST_LOOKS):
            self._look_again(
                race, sorted(self.entered, key=lambda name: race.states[name].seconds)[: 2 * self.finalists]
            )
        self.is_running = False
        return shortcut

    def _run(self, race: Race, bench: Bench, limit: float | None) -> CandidateState | None:
        since = time.monotonic()
        if not self.entered:
            self._waiting = list(self.revisit)
            bench.prepare(self._waiting)
        while True:
            while len(self._waiting) <= self.batch * self.overlap and self._is_worthwhile() and self._refill(bench):
                pass
            if not self._waiting:
                return None
            name = self._waiting.pop(0)
            state = self._evaluate(race, name)
            if is_new := name not in self.revisit:
                self.budget.spent_evaluations += 1
                self.budget.spent_seconds += time.monotonic() - since
            since = time.monotonic()
            if limit is not None and race.confirm(state, limit):
                self.stopped = "bound"
                return state
            if is_new and self.budget.spent_seconds >= self.budget.seconds and self._leader < math.inf:
                self.stopped = "budget"
                return None

    def _is_worthwhile(self) -> bool:
        if not (self.entered or self._waiting):
            return True  # a round gets one batch, whatever the earlier ones spent
        if self.stopped == "exhausted":
            return False
        is_settled = self.budget.stop_early and self._leader < math.inf and self.sampler.settled
        self.stopped = "budget" if self.budget.is_spent or not self._room() else "settled" if is_settled else None
        return self.stopped is None

    def _room(self) -> int:
        promised = self.budget.spent_evaluations + sum(name not in self.revisit for name in self._waiting)
        return int(max(0, min(self.batch, self.budget.evaluations - promised)))

    def _refill(self, bench: Bench) -> bool:
        names = self.sampler.ask(self._room() or self.batch)
        if not names:
            self.stopped = "exhausted"
            return False
        bench.prepare(names)
        self._waiting += names
        return True

    def _evaluate(self, race: Race, name: str) -> CandidateState:
        cutoff = self._leader * self.slack if self._leader < math.inf else None
        state = race.states.get(name) or race.first_sample(name, cutoff)
        self.entered.append(name)
        self._tell(race, name)
        if len(self.entered) % self.batch == 0:
            # The batch before too: a disturbance can last through one batch, and seldom lasts through two.
            self._look_again(race, self.entered[-2 * self.batch :])
        return state

    def _look_again(self, race: Race, names: Sequence[str]) -> None:
        for name in names:
            state = race.states[name]
            if not state.rejection and state.seconds < min(_CHEAP_TO_RETAKE, self._leader * _WORTH_RETAKING):
                race.retake(state)
                self._tell(race, name)

    def _tell(self, race: Race, name: str) -> None:
        timed = race.states[race.states[name].duplicate_of or name]
        # A new leader is checked at once, or kernels that skip their work would draw the search to them.
        is_ahead = not timed.rejection and timed.seconds < self._leader
        if is_ahead and (timed.trusted or race.verify(timed)):
            self._leader = timed.seconds
        self.sampler.tell(name, None if timed.rejection else timed.seconds if timed.samples else timed.stopped_after)
