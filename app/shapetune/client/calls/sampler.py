"""The sampler for a list of functions or configs that is too long to race whole."""

import random
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from importlib.util import find_spec
from typing import Any

from shapetune.protocol import messages
from shapetune.tuning.exploration import Sampler

_REPEAT = "#"  # the param that tells apart candidates whose other params are the same


def sampler_for(
    params: Mapping[str, Mapping[str, Any]], history: Sequence[messages.Published], first: Sequence[str]
) -> Sampler:
    """`params` are each candidate's. `history` has tunes of other keys. Those in `first` are proposed first."""
    if find_spec("threadpoolctl"):
        return _Modelled(params, history, first)
    return _Shuffled([*first, *random.Random(0).sample(list(params), len(params))])


def times_of(outcomes: Iterable[messages.CandidateResult]) -> list[tuple[str, float | None]]:
    """None for one that failed."""
    timed = (each for each in outcomes if each.time_us or each.status.failed)
    return [(each.name, each.time_us / 1e6 if each.time_us and not each.status.failed else None) for each in timed]


class _Shuffled:
    """For the base install, which lacks what the search needs."""

    settled = False

    def __init__(self, names: Iterable[str]) -> None:
        self._waiting = dict.fromkeys(names)

    def ask(self, count: int) -> list[str]:
        names = list(self._waiting)[:count]
        for name in names:
            del self._waiting[name]
        return names

    def tell(self, name: str, seconds: float | None) -> None:
        self._waiting.pop(name, None)


class _Modelled:
    def __init__(
        self, params: Mapping[str, Mapping[str, Any]], history: Sequence[messages.Published], first: Sequence[str]
    ) -> None:
        from shapetune.tuning.search import Search  # which most programs never need

        seen: Counter[frozenset[Any]] = Counter()
        self._configs: dict[str, dict[str, Any]] = {}
        for name, own in params.items():
            self._configs[name] = {**own, _REPEAT: seen[items := frozenset(own.items())]}
            seen[items] += 1
        self._names = {frozenset(config.items()): name for name, config in self._configs.items()}
        tunes = [
            [(self._configs[name], seconds) for name, seconds in times_of(result.candidates) if name in params]
            for result in history
        ]
        self._search = Search(self._configs.values(), tunes)
        self._first, self._taken = _Shuffled(first), set[str]()

    @property
    def settled(self) -> bool:
        return self._search.settled

    def ask(self, count: int) -> list[str]:
        names = self._first.ask(count)
        self._taken.update(names)
        while len(names) < count and (configs := self._search.ask(count - len(names))):
            proposed = (self._names[frozenset(config.items())] for config in configs)
            names += [name for name in proposed if name not in self._taken]
        return names

    def tell(self, name: str, seconds: float | None) -> None:
        self._first.tell(name, seconds)
        self._search.tell(self._configs[name], seconds)
