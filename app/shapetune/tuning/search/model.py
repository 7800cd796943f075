"""What the times so far and the history say of configs not yet tried."""

import math

import numpy as np

from shapetune.tuning.search.features import Features
from shapetune.tuning.search.history import History
from shapetune.tuning.search.process import GaussianProcess
from shapetune.tuning.search.scores import Improvement
from shapetune.tuning.search.settings import SearchSettings
from shapetune.tuning.search.values import Floats, Rows, last_gain, most_telling, standings

_MOST_FITTED = 160
_HALF_LIFE = 80  # evaluations
_OPINION_JOINT = 0.1  # an opinion's prior weight in the kernel's joint part
# A model is least sure of the corners of a space, where a kernel is almost always far too small or too large.
_EXTREME = 0.4
# It keeps near the leader while that pays, and looks further afield the longer it does not.
_OPTIMISM_GAINED, _MOST_OPTIMISM_GAINED = 0.05, 2.0
_BOLDNESS = np.array([0.6, 1, 1.4, 2])  # times the optimism, for picks in turn: no one value suits every space


class Model:
    """Opinions enter twice: their weighted mean is what the process corrects, and each is one of its features."""

    def __init__(self, features: Features, history: History, settings: SearchSettings) -> None:
        self._features, self._history, self._settings = features, history, settings
        joint, additive = features.weights * history.relevance
        self._process = GaussianProcess(
            np.concatenate([features.aspects, len(features.weights) + np.arange(len(history.trust))]),
            np.concatenate([joint, _OPINION_JOINT * history.trust]),
            np.concatenate([settings.additive * additive, history.trust]),
        )
        self._fitted: Floats = np.zeros(0)

    def fit(self, rows: Rows, seconds: Floats) -> None:
        if np.array_equal(seconds, self._fitted):
            return
        # Weights move less as points add up, and each step costs more.
        news = max(1, len(seconds) - len(self._fitted))
        steps = min(8, 2 * news) if len(seconds) < 64 else min(8, math.ceil(news / 2))
        self._fitted = seconds
        chosen = most_telling(seconds, _MOST_FITTED)
        targets, opinions = standings(seconds[chosen]), self._history.opinions(rows[chosen])
        self._weights = self._history.weights(opinions, targets)
        advice = opinions @ self._weights + self.guesses(rows[chosen])
        self._offset, self._best = advice.mean(), targets.max()
        self._process.fit(np.hstack([self._features(rows[chosen]), opinions]), targets - advice + self._offset, steps)

    def guesses(self, rows: Rows) -> Floats:
        """What is expected of any kernel. The process corrects it, and it fades as measurements add up."""
        handicaps = self._settings.roundness * self._features.unround(rows) + _EXTREME * self._features.extreme(rows)
        return -handicaps / (1 + (len(self._fitted) / _HALF_LIFE) ** 2)

    def scores(self, rows: Rows) -> Improvement:
        opinions, told = self._history.opinions(rows), len(self._fitted)
        gained = min(_MOST_OPTIMISM_GAINED, _OPTIMISM_GAINED * (told - 1 - last_gain(self._fitted)))
        return Improvement(
            self._process,
            np.hstack([self._features(rows), opinions]),
            head_starts=opinions @ self._weights + self.guesses(rows) - self._offset - self._best,
            optimisms=(self._settings.optimism + gained) * np.roll(_BOLDNESS, -told),
        )
