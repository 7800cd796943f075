"""Samplers, which propose the next candidates of a round that is too big to race whole."""

import threading
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from shapetune.locks import Cancelled
from shapetune.spec.candidates import Candidate, split_name
from shapetune.spec.problem import Problem
from shapetune.spec.space import TUNABLE, space_of
from shapetune.tuning.key import read_value
from shapetune.tuning.outcome import Outcome
from shapetune.tuning.search import Search


class RoundCandidates:
    """A round's candidates, as configs: those that are listed, and a space for each tunable's families.

    Every long loop over them converts between names and configs, so that is where `cancel` is noticed."""

    def __init__(self, problem: Problem, planned: Sequence[str], cancel: threading.Event) -> None:
        self._candidates, self._cancel = problem.kernel_set.candidates, cancel
        self._tunables = {tunable.name: tunable for tunable in problem.kernel_set.spec.tunables}
        self.listed: list[str] = []
        families: dict[str, list[Candidate]] = defaultdict(list)
        for member in map(self._candidates.planned.__getitem__, planned):
            if member.is_family:
                families[member.kernel.name].append(member)
            else:
                self.listed.append(member.name)
        self.spaces = [
            space_of(among[0].kernel, problem.scope, among[0].kernel.requires, among) for among in families.values()
        ]

    def names(self, limit: int) -> list[str] | None:
        """All of them, or None if they are more than `limit`."""
        names = list(self.listed)
        for space in self.spaces:
            configs = space.listing(limit - len(names)) if len(names) <= limit else None
            if configs is None:
                return None
            names += map(self.name_of, configs)
        return names if len(names) <= limit else None

    def name_of(self, config: Mapping[str, Any]) -> str:
        if self._cancel.is_set():
            raise Cancelled
        return Candidate.of(self._tunables[config[TUNABLE]], config).name

    def config_of(self, name: str) -> dict[str, Any]:
        """The name may be from another version of the set, with params or values that this one lacks."""
        if self._cancel.is_set():
            raise Cancelled
        tunable, texts = split_name(name)
        values = {param: self._candidates.value(tunable, param, text) for param, text in texts.items()}
        return {TUNABLE: tunable} | {p: read_value(texts[p]) if value is None else value for p, value in values.items()}


class SearchSampler:
    """Proposes what a `Search` asks for, after the candidates in `first`."""

    def __init__(
        self, candidates: RoundCandidates, earlier: Sequence[Sequence[Outcome]], first: Sequence[str], seed: int
    ) -> None:
        self._candidates = candidates
        history = [[(candidates.config_of(name), seconds) for name, seconds in _times(tune)] for tune in earlier]
        self._search = Search([*map(candidates.config_of, candidates.listed), *candidates.spaces], history, seed)
        self._first = deque(first)
        self._taken: set[str] = set()

    @property
    def settled(self) -> bool:
        return self._search.settled

    @property
    def size(self) -> tuple[int, bool]:
        return self._search.size

    def ask(self, count: int) -> list[str]:
        names: list[str] = []
        while len(names) < count:
            if self._first:
                proposed = [self._first.popleft()]
            elif not (proposed := list(map(self._candidates.name_of, self._search.ask(count - len(names))))):
                break
            names += [name for name in proposed if name not in self._taken]
            self._taken.update(proposed)
        return names

    def tell(self, name: str, seconds: float | None) -> None:
        self._search.tell(self._candidates.config_of(name), seconds)

    def recall(self, known: Sequence[Outcome]) -> list[str]:
        """Tell it what is known already, and return those that are in this round."""
        members = []
        for name, seconds in _times(known):
            with suppress(ValueError):
                self.tell(name, seconds)
                members.append(name)
        self._taken.update(members)
        return members


class ListSampler:
    """Proposes every candidate, in order."""

    settled = False

    def __init__(self, names: Iterable[str]) -> None:
        self._waiting = deque(names)
        self.size = (len(self._waiting), True)

    def ask(self, count: int) -> list[str]:
        return [self._waiting.popleft() for _ in range(min(count, len(self._waiting)))]

    def tell(self, name: str, seconds: float | None) -> None:
        pass

    def recall(self, known: Sequence[Outcome]) -> list[str]:
        names = {outcome.name for outcome in known}
        members = [name for name in self._waiting if name in names]
        self._waiting = deque(name for name in self._waiting if name not in names)
        return members


def _times(outcomes: Sequence[Outcome]) -> list[tuple[str, float | None]]:
    """A run that was stopped has no time on record, and counts as the slowest."""
    slowest = max((outcome.seconds for outcome in outcomes if outcome.seconds), default=None)
    return [(outcome.name, None if outcome.status.failed else outcome.seconds or slowest) for outcome in outcomes]
