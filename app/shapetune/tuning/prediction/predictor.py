"""The predictor: tell it the times at some shapes, and ask it about others."""

import reprlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from shapetune.tuning.prediction.model import MOST_ROWS_OF_A_SHAPE, RankingModel, fit, is_due_a_full_race
from shapetune.tuning.prediction.observations import (
    Observation,
    Point,
    Results,
    ShapeValues,
    config_point,
    listed,
    shape_point,
    timed_points,
)
from shapetune.tuning.prediction.shortlists import FEWEST_RACES, RACES_RECORDED, Audit, TrackRecord, earned
from shapetune.tuning.search.values import Config

C = TypeVar("C", bound=Config)

_MOST_SHAPES, _MOST_RESULTS = 4000, 400_000  # past these, the oldest are forgotten
_MOST_SHARED = 50_000
_GROWTH, _MOST_UNFITTED = 0.12, 2000  # the results that call for a new fit
_FULL = 0.6  # of the usual width of a full race; a shortlist has at most half of the configs


class Predictor:
    """Learns how one operation's configs rank across shapes, on one device.

    Its answers depend only on the seed and on what it has been told, and not on when it was asked.
    """

    def __init__(self, seed: int = 0) -> None:
        if not isinstance(seed, int | np.integer) or seed < 0:
            raise ValueError(f"the seed must be an integer that is not negative, not {reprlib.repr(seed)}")
        self._seed = int(seed)
        self._told: dict[Point, _Times] = {}
        self._shared: dict[Point, Point] = {}  # one copy of each config
        self._results = 0
        self._lesson = _Lesson([], self._seed)

    def tell(self, shape: ShapeValues, results: Results) -> None:
        """`results` has `(config, seconds)`, with None for a failure, for all configs or only for some. They add to
        what was told of this shape before, and a config that is told again is replaced."""
        point, fresh = shape_point(shape), dict(timed_points(results))
        if not fresh:
            return
        if len(self._shared) > _MOST_SHARED:
            self._shared.clear()
        self._told[point] = times = self._forget(point) if point in self._told else _Times(point)
        times.add({self._shared.setdefault(config, config): seconds for config, seconds in fresh.items()})
        self._results += len(times.seconds)
        while len(self._told) > _MOST_SHAPES or (self._results > _MOST_RESULTS and len(self._told) > 1):
            self._forget(next(iter(self._told)))
        self._lesson.add(times, len(fresh))
        if self._lesson.is_outdated:
            self._lesson = _Lesson([each.observation for each in self._told.values()], self._seed)

    def rank(self, shape: ShapeValues, configs: Iterable[C]) -> list[C]:
        """All of `configs`, the likeliest to be fastest first. With no history they keep their order."""
        point, offered = shape_point(shape), listed(configs, "configs")
        return [offered[place] for place in self._order(point, list(map(config_point, offered)))]

    def shortlist(self, shape: ShapeValues, configs: Iterable[C]) -> list[C]:
        """The configs that are worth timing, the likeliest first. That is all of them until its shortlists have lost
        under 1% in the full races that it was told, and all of them now and then after that."""
        point, offered = shape_point(shape), listed(configs, "configs")
        points, lesson = list(map(config_point, offered)), self._lesson
        order, chosen = self._order(point, points), None
        if lesson.model and (record := lesson.record()) and not self._is_due_a_full_race(point):
            chosen = lesson.model.shortlist(point, points, record)
        kept = {*chosen, order[0]} if chosen else set(order)
        return [offered[place] for place in order if place in kept]

    def _order(self, shape: Point, configs: Sequence[Point]) -> list[int]:
        """What was measured at this very shape outweighs the model."""
        model, told = self._lesson.model if configs else None, self._told.get(shape)
        scores = model.scores(shape, configs) if model else np.zeros(len(configs))
        order: list[int] = np.argsort(scores, kind="stable").tolist()
        times = told.seconds if told else {}
        order.sort(key=lambda place: times.get(configs[place]) == np.inf)
        measured = iter(sorted((p for p in order if configs[p] in times), key=lambda place: times[configs[place]]))
        return [next(measured) if configs[place] in times else place for place in order]

    def _is_due_a_full_race(self, shape: Point) -> bool:
        since = (count for count, each in enumerate(reversed(self._told.values())) if self._lesson.is_full(each))
        return is_due_a_full_race(shape, next(since, len(self._told)), self._seed)

    def _forget(self, shape: Point) -> "_Times":
        times = self._told.pop(shape)
        self._results -= len(times.seconds)
        return times


class _Times:
    """What has been told of one shape, perhaps a config at a time."""

    def __init__(self, shape: Point) -> None:
        self.shape, self.seconds = shape, dict[Point, float]()
        self._observation: Observation | None = None

    def add(self, seconds: dict[Point, float]) -> None:
        self.seconds |= seconds
        self._observation = None

    @property
    def observation(self) -> Observation:
        if self._observation is None:
            self._observation = Observation(self.shape, list(self.seconds), np.array(list(self.seconds.values())))
        return self._observation


class _Lesson:
    """The history at one moment, whose model is fitted when it is first needed, and the full races since then."""

    def __init__(self, observations: list[Observation], seed: int) -> None:
        self._observations, self._seed = observations, seed
        widths = sorted((len(each.seconds) for each in observations), reverse=True)
        # Nobody says which races were full, so they are taken to be those about as wide as the widest few.
        self._full_width = _FULL * min(widths[:FEWEST_RACES], default=0)
        self._rows, self._rows_since = sum(min(width, MOST_ROWS_OF_A_SHAPE) for width in widths), 0
        self._races_since: dict[Point, _Times] = {}
        self._audits: dict[Observation, Audit] = {}

    @property
    def is_outdated(self) -> bool:
        """Fits grow rarer as the history grows, so their total cost stays in proportion to it."""
        return self._rows_since >= min(_GROWTH * self._rows, _MOST_UNFITTED)

    def is_full(self, race: Observation | _Times) -> bool:
        return len(race.seconds) >= self._full_width

    def add(self, times: _Times, results: int) -> None:
        self._rows_since += min(results, MOST_ROWS_OF_A_SHAPE)
        if self.is_full(times):
            self._races_since[times.shape] = times

    @cached_property
    def model(self) -> RankingModel | None:
        return fit([replace(each, is_full=self.is_full(each)) for each in self._observations], self._seed)

    def record(self) -> TrackRecord | None:
        """The races since the fit count at once, so that a model which has gone wrong soon loses its shortlist."""
        if self.model is None:
            return None
        races = [times.observation for times in self._races_since.values()][-RACES_RECORDED:]
        self._audits = {race: self._audits.get(race) or self.model.audit(race) for race in races if race.is_informative}
        return earned([*self.model.audits, *self._audits.values()])
