"""What a tuner's earlier tunes predict for its next one: the order of the race, and in time a shortlist."""

import re
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from shapetune.tuning.exploration import RACED_WHOLE
from shapetune.tuning.outcome import Outcome
from shapetune.tuning.plan import RacePlan
from shapetune.tuning.shortlist import Shortlist, times_of
from shapetune.tuning.tune import SMALL_FIELD

if TYPE_CHECKING:
    from shapetune.tuning.prediction import Predictor

_FEWEST_RACES = 8
_MOST_UNTOLD = 200
_WORTH_A_FIT = 1.0  # the seconds that a full race takes on average, since here the caller waits for each fit
_INTEGER = re.compile(r"(?<![\w.])\d+(?![\w.])")
_NAME = "#"  # the param of candidates whose other params are the same

Params = Callable[[str], Mapping[str, Any]]
Results = list[tuple[dict[str, Any], float | None]]


class SetHistory:
    """This process's tunes of one set on one device. The predictor is loaded only once it is worth asking."""

    def __init__(self) -> None:
        self._untold = deque[tuple[dict[str, int | str], Results]](maxlen=_MOST_UNTOLD)
        self._full_races, self._full_race_seconds = 0, 0.0
        self._predictor: Predictor | None = None
        self._lock = threading.Lock()

    def add(self, key: str, results: Results, full_race_seconds: float | None) -> None:
        self._untold.append((shape_of_key(key), results))
        if full_race_seconds is not None:
            self._full_races += 1
            self._full_race_seconds += full_race_seconds

    def ask(self, key: str, configs: Mapping[str, dict[str, Any]]) -> tuple[list[str], list[str]] | None:
        """The names as ranked, and the shortlist. A tune does not wait for another thread's fit."""
        is_worth_it = self._full_races >= _FEWEST_RACES and self._full_race_seconds >= _WORTH_A_FIT * self._full_races
        if not (is_worth_it and find_spec("sklearn") and self._lock.acquire(blocking=False)):
            return None
        try:
            from shapetune.tuning.prediction import Predictor

            self._predictor = predictor = self._predictor or Predictor()
            while self._untold:
                predictor.tell(*self._untold.popleft())
            shape, names = shape_of_key(key), {id(config): name for name, config in configs.items()}
            ranked, chosen = predictor.rank(shape, configs.values()), predictor.shortlist(shape, configs.values())
            return [names[id(config)] for config in ranked], [names[id(config)] for config in chosen]
        finally:
            self._lock.release()


@dataclass(frozen=True)
class Forecast:
    """A history, for the tune of one key."""

    history: SetHistory
    key: str
    may_shortlist: bool

    def arrange(self, plan: RacePlan, params: Params, reorder: bool) -> tuple[RacePlan, Shortlist | None]:
        answer = self.history.ask(self.key, _configs(plan, params)) if _is_predictable(plan) else None
        if answer is None:
            return plan, None
        ranked, chosen = answer
        entrants = tuple(name for name in ranked if name not in plan.baselines)
        plan = RacePlan(plan.baselines, (entrants, *plan.rounds[1:])) if reorder else plan
        return plan, Shortlist.of(plan, {entrants[0], *chosen}) if self.may_shortlist else None

    def learn(self, plan: RacePlan, params: Params, outcomes: Iterable[Outcome], seconds: float) -> None:
        if _is_predictable(plan):
            configs = _configs(plan, params)
            times = times_of([outcome for outcome in outcomes if outcome.name in configs])
            results = [(configs[name], times[name]) for name in times]
            self.history.add(self.key, results, seconds if len(times) == len(configs) else None)


def shape_of_key(key: str) -> dict[str, int | str]:
    """Each integer in a key's text is a size, and the rest of the text is one category."""
    sizes = {str(place): int(digits[:20]) for place, digits in enumerate(_INTEGER.findall(key))}
    return {**sizes, "": _INTEGER.sub("", key)}


def _is_predictable(plan: RacePlan) -> bool:
    return SMALL_FIELD < len(plan.first_round) <= RACED_WHOLE


def _configs(plan: RacePlan, params: Params) -> dict[str, dict[str, Any]]:
    configs = {name: dict(params(name)) for name in (*plan.baselines, *plan.rounds[0])}
    counts = Counter(frozenset(config.items()) for config in configs.values())
    return {name: own | {_NAME: name} if counts[frozenset(own.items())] > 1 else own for name, own in configs.items()}
