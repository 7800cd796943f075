"""Which configs of a recorded call vote on what is right."""

from collections.abc import Callable

from shapetune.spec.candidates import Candidate
from shapetune.spec.problem import Problem
from shapetune.tuning.outcome import Rejection, Status
from shapetune.verify.voting import Origin, voters

_ENOUGH = 5  # if some of the first choice fail, others are tried until there are this many
_MOST_TRIED = 64


class VoterList:
    """An even spread of the configs, without those that do not compile or run."""

    def __init__(self, problem: Problem) -> None:
        self._untried = dict(problem.kernel_set.candidates.planned)
        self._pending: list[Candidate] = []
        self._chosen: list[Candidate] = []
        self._failures: list[Rejection] = []

    def fill(self, compile: Callable[[list[Candidate]], None], try_alone: Callable[[Candidate], None]) -> None:
        """`try_alone` calls `exclude` for one that fails. If it raises, a later call goes on from there."""
        while self._pending or self._choose_more():
            compile(self._pending)
            try_alone(candidate := self._pending[0])
            if self._pending[:1] == [candidate]:
                self._chosen.append(self._pending.pop(0))

    def exclude(self, candidate: Candidate, why: Rejection) -> None:
        self._pending.remove(candidate)
        self._failures.append(Rejection(Status.RUNTIME_ERROR, f"no config runs; {candidate.name}: {why.detail}"))

    def chosen(self) -> list[Candidate]:
        """Raises `Rejection` if there is none."""
        if not self._chosen:
            raise self._failures[0]
        return self._chosen

    def _choose_more(self) -> bool:
        if self._untried and len(self._chosen) < _ENOUGH and len(self._failures) < _MOST_TRIED:
            self._pending = list(map(self._untried.pop, voters({name: Origin("", name) for name in self._untried})))
        return bool(self._pending)
