"""Which of a tune's rounds are raced whole and which are searched, and what the searches came to."""

import os
import secrets
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar

from shapetune.protocol import budgets, messages
from shapetune.server.store.records import SearchRecord
from shapetune.server.worker.samplers import ListSampler, RoundCandidates, SearchSampler
from shapetune.spec.errors import SpecError
from shapetune.spec.problem import Problem
from shapetune.tuning.evidence import Rules
from shapetune.tuning.exploration import Exploration, SearchBudget
from shapetune.tuning.outcome import Outcome
from shapetune.tuning.tune import SMALL_FIELD

_REVISITED = 8


class Rounds:
    """Opens a tune's rounds.

    `resumed` was measured before an interruption. `earlier` fetches the tunes to learn from."""

    seed: ClassVar[int | None] = None  # of every search in this process, which otherwise draws its own

    def __init__(
        self,
        problem: Problem,
        budget_choice: messages.BudgetChoice,
        known_failures: Mapping[str, Outcome],
        resumed: Sequence[Outcome],
        earlier: Callable[[], list[list[Outcome]]],
        cancel: threading.Event,
    ) -> None:
        self._problem, self._budget_choice, self._known_failures = problem, budget_choice, known_failures
        self._resumed, self._earlier, self._cancel = resumed, earlier, cancel
        self.budget = SearchBudget(*budgets.limits_of(budget_choice))
        self.current: Exploration | None = None
        self._searches: list[tuple[Exploration, set[str], tuple[int, bool]]] = []
        self._earlier_tunes = 0

    @property
    def summary(self) -> SearchRecord | None:
        """May be read from another thread."""
        if not (searches := list(self._searches)):
            return None
        evaluated = sum(len(recalled.union(list(search.entered))) for search, recalled, _ in searches)
        candidates, exact = sum(size[0] for *_, size in searches), all(size[1] for *_, size in searches)
        stopped = searches[-1][0].stopped if not searches[-1][0].is_running else None
        return SearchRecord(
            evaluated=evaluated,
            candidates=max(candidates, evaluated),
            exact=exact,
            seconds=round(self.budget.spent_seconds, 3),
            earlier_tunes=self._earlier_tunes,
            stopped="exhausted" if stopped and exact and evaluated >= candidates else stopped,
        )

    def open(self, planned: Sequence[str]) -> Sequence[str] | Exploration:
        candidates = RoundCandidates(self._problem, planned, self._cancel)
        names = candidates.names(budgets.most_raced_whole(self._budget_choice))
        if names is not None:
            return [name for name in names if name not in self._known_failures]
        sampler = (
            self._list_sampler(candidates) if self._budget_choice == "exhaustive" else self._search_sampler(candidates)
        )
        recalled = set(sampler.recall([*self._known_failures.values(), *self._resumed]))
        timed = sorted((o.seconds, o.name) for o in self._resumed if o.seconds and o.name in recalled)
        cores = len(os.sched_getaffinity(0))
        search = Exploration(
            sampler,
            self.budget,
            batch=budgets.batch_size(cores),
            overlap=self._problem.device.kind == "cuda",  # nothing compiles while the CPU is timed
            revisit=[name for _, name in timed[:_REVISITED]],
        )
        if isinstance(sampler, ListSampler):
            search.batch, search.slack, search.finalists = 16 * cores, Rules().hopeless_if_brief, sampler.size[0]
        self._searches.append((search, recalled, sampler.size))
        self.current = search
        return search

    def _list_sampler(self, candidates: RoundCandidates) -> ListSampler:
        names = candidates.names(messages.MAX_EVALUATIONS)
        if names is None:
            raise SpecError(
                "budget", f"an exhaustive round may have {messages.MAX_EVALUATIONS} candidates, and this has more"
            )
        return ListSampler(names)

    def _search_sampler(self, candidates: RoundCandidates) -> SearchSampler:
        earlier = self._earlier()
        self._earlier_tunes = len(earlier)
        # Under a bound the plan's order is the author's advice on who will meet it.
        first = candidates.listed[:SMALL_FIELD] if self._problem.bounds else []
        return SearchSampler(candidates, earlier, first, seed=secrets.randbits(32) if self.seed is None else self.seed)
