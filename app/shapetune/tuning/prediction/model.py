"""The fitted model: three sets of trees, each blind to a third of the full races.

Together they predict. Alone, each is audited on the full races that it never saw. They are fitted to the square root
of the log slowdown, which stretches the differences near the best and shrinks those among the hopeless."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from shapetune.tuning.prediction import shortlists
from shapetune.tuning.prediction.features import FeatureMap
from shapetune.tuning.prediction.observations import Floats, Indices, Observation, Point
from shapetune.tuning.prediction.shortlists import Audit, Picks, TrackRecord
from shapetune.tuning.prediction.trees import NODES, BoostedTrees, boost

MOST_ROWS = 12_000  # that are fitted
_FOLDS = 3
MOST_ROWS_OF_A_SHAPE = 128
_MOST_ROWS_AUDITED = 30_000
_ROWS_AT_ONCE = 2048
_CONTENDERS = 128
_SCENARIOS, _SCENARIO_TREES = 256, 40
_NEAR_THE_BEST = 0.5
_LEAST_ERROR = 0.03
_FULL_RACE_EVERY = 50
_LONGEST_GAP = 80  # shapes between full races
_FAR = 4.0


@dataclass(frozen=True)
class Fold:
    features: FeatureMap
    trees: BoostedTrees

    def leaves(self, shape: Point, configs: Sequence[Point]) -> Indices:
        batches = (configs[start : start + _ROWS_AT_ONCE] for start in range(0, len(configs), _ROWS_AT_ONCE))
        return np.concatenate([self.trees.leaves(self.features.rows(shape, batch)) for batch in batches])

    def scores(self, shape: Point, configs: Sequence[Point]) -> Floats:
        return self.trees.predict(self.leaves(shape, configs))


@dataclass(frozen=True)
class Experience:
    """What the observations covered: the ranges of the shapes' numbers, and each value of everything else."""

    ranges: dict[str, tuple[float, float]]
    shape_values: frozenset[tuple[str, object]]
    config_values: frozenset[tuple[str, object]]

    @classmethod
    def of(cls, observations: Sequence[Observation]) -> "Experience":
        pairs = {pair for each in observations if each.is_full for pair in each.shape}
        ranges: dict[str, tuple[float, float]] = {}
        for name, value in pairs:
            if isinstance(value, float):
                low, high = ranges.get(name, (value, value))
                ranges[name] = min(low, value), max(high, value)
        configs = {config for each in observations for config in each.configs}
        categories = frozenset(pair for pair in pairs if not isinstance(pair[1], float))
        return cls(dict(sorted(ranges.items())), categories, frozenset(pair for config in configs for pair in config))

    def covers(self, shape: Point) -> bool:
        for name, value in shape:
            if not isinstance(value, float) or name not in self.ranges:
                if (name, value) not in self.shape_values:
                    return False
                continue
            low, high = self.ranges[name]
            if not (low <= value <= high or low / _FAR < value < high * _FAR):
                return False
        return True


@dataclass(frozen=True)
class RankingModel:
    """`error` is how far its scores were off near the best, and `audits` are of the latest full races, oldest first."""

    folds: list[Fold]
    error: float
    audits: list[Audit]
    experience: Experience

    def scores(self, shape: Point, configs: Sequence[Point]) -> Floats:
        """The lowest is the likeliest to win."""
        scores: Floats = np.mean([fold.scores(shape, configs) for fold in self.folds], axis=0)
        return scores

    def audit(self, race: Observation) -> Audit:
        """For a full race that came after the fit."""
        return _audit(self.folds[0], race, self.scores(race.shape, race.configs), self.error)

    def shortlist(self, shape: Point, configs: Sequence[Point], record: TrackRecord) -> list[int] | None:
        """Places in `configs`, the likeliest first. None if the record does not vouch for a shortlist here."""
        if not 1 < len(configs) <= record.most_offered or not self.experience.covers(shape):
            return None
        scores = self.scores(shape, configs)
        picked = _picks(self.folds[0], shape, configs, scores, self.error).at(record.price)
        if picked is None:
            return None
        untried = (
            place for place, config in enumerate(configs) if not self.experience.config_values.issuperset(config)
        )
        places = sorted({*picked.tolist(), *untried}, key=lambda place: (scores[place], place))
        return places if shortlists.is_short(len(places), len(configs)) else None


def is_due_a_full_race(shape: Point, since_the_last: int, seed: int) -> bool:
    """A model that sees only its own picks stops learning. The draw is by the shape, so it needs no state."""
    return since_the_last >= _LONGEST_GAP or zlib.crc32(ascii((seed, shape)).encode()) % 1009 < 1009 / _FULL_RACE_EVERY


def fit(
    observations: Sequence[Observation], seed: int, give_way: Callable[[], None] = lambda: None
) -> RankingModel | None:
    """`observations` are of distinct shapes, the oldest first. None if they say nothing about any order. `give_way` is
    called every few milliseconds, and may wait."""
    chosen = _most_telling([each for each in observations if each.is_informative])
    if not chosen:
        return None
    seeds = np.random.SeedSequence(seed).generate_state(_FOLDS).tolist()
    thinned = [each.thinned(MOST_ROWS_OF_A_SHAPE) for each in chosen]
    full = [index for index, each in enumerate(chosen) if each.is_full]
    fold_of = {index: place % _FOLDS for place, index in enumerate(full)} if len(full) >= _FOLDS else {}
    seen = [[each for index, each in enumerate(thinned) if fold_of.get(index) != fold] for fold in range(_FOLDS)]
    folds = [_fit_fold(some, seed, give_way) for some, seed in zip(seen, seeds, strict=True)]

    audited: list[tuple[Fold, Observation, Floats]] = []
    for index in reversed(fold_of):
        has_enough = sum(len(scores) for *_, scores in audited) > _MOST_ROWS_AUDITED
        if len(audited) >= (2 * shortlists.FEWEST_RACES if has_enough else shortlists.RACES_RECORDED):
            break
        fold, race = folds[fold_of[index]], chosen[index]
        audited.append((fold, race, fold.scores(race.shape, race.configs)))
    errors = [(scores - np.sqrt(race.losses))[_near_the_best(scores)] for _, race, scores in audited]
    error = max(float(np.sqrt(np.mean(np.concatenate(errors) ** 2))) if errors else 1.0, _LEAST_ERROR)
    audits = [_audit(fold, race, scores, error) for fold, race, scores in reversed(audited)]
    return RankingModel(folds, error, audits, Experience.of(chosen))


def _most_telling(observations: Sequence[Observation]) -> list[Observation]:
    """Those that fit in `MOST_ROWS`, in their order: the latest full races, and then the latest others."""
    wanted = sorted(range(len(observations)), key=lambda index: (not observations[index].is_full, -index))
    rows = np.cumsum([min(len(observations[index].seconds), MOST_ROWS_OF_A_SHAPE) for index in wanted])
    return [observations[index] for index in sorted(wanted[: np.searchsorted(rows, MOST_ROWS, "right")])]


def _fit_fold(observations: Sequence[Observation], seed: int, give_way: Callable[[], None]) -> Fold:
    features = FeatureMap.of(observations)
    rows = np.concatenate([features.rows(each.shape, each.configs) for each in observations])
    targets = np.sqrt(np.concatenate([each.losses for each in observations]))
    shapes = np.repeat(np.arange(len(observations)), [len(each.seconds) for each in observations])
    return Fold(features, boost(rows, targets, shapes, seed, give_way))


def _near_the_best(scores: Floats) -> Indices:
    return np.flatnonzero(scores <= max(_NEAR_THE_BEST, scores.min()))


def _audit(fold: Fold, race: Observation, scores: Floats, error: float) -> Audit:
    return Audit.of(_picks(fold, race.shape, race.configs, scores, error), race.losses)


def _picks(fold: Fold, shape: Point, configs: Sequence[Point], scores: Floats, error: float) -> Picks:
    """A scenario moves each leaf at random, so configs that the trees cannot tell apart are wrong together."""
    places = np.argsort(scores, kind="stable")[:_CONTENDERS]
    leaves = fold.leaves(shape, [configs[place] for place in places])[:, :_SCENARIO_TREES]
    of_leaves, of_configs = _noise()
    noise = of_leaves[leaves].sum(axis=1) + of_configs[: len(places)]
    return Picks.greedy(places, (scores[places, None] + error * noise).clip(0) ** 2, len(configs))


@cache
def _noise() -> tuple[Floats, Floats]:
    """Together they have a variance of 1. A tenth is each config's own, since the trees may have missed something."""
    rng = np.random.RandomState(0)
    of_leaves = rng.normal(0, np.sqrt(0.9 / _SCENARIO_TREES), (_SCENARIO_TREES * NODES, _SCENARIOS))
    return of_leaves.astype(np.float32), rng.normal(0, np.sqrt(0.1), (_CONTENDERS, _SCENARIOS))
