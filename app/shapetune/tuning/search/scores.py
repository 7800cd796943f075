"""How much each candidate is worth trying, given those that are already in the batch."""

import math
from typing import Protocol

import numpy as np

from shapetune.tuning.search.process import GaussianProcess
from shapetune.tuning.search.values import Floats

# The log of the expected gain of a standard normal variable that leads by so much. Beyond the ends it goes on straight.
_LEADS = np.linspace(-12, 12, 481)
_LOG_GAINS = np.log([z * math.erfc(-z / 2**0.5) / 2 + math.exp(-z * z / 2) / math.tau**0.5 for z in _LEADS])
_REPULSION = 12.0
_OPPOSED = -0.3  # the cosine between four points that are as far apart as can be


class Scores(Protocol):
    def __call__(self) -> Floats: ...

    def take(self, index: int) -> None:
        """That candidate will be measured."""


class Lottery:
    """Before anything is known. Those that resemble one already drawn lose their chances, so the first few differ."""

    def __init__(self, log_chances: Floats, points: Floats, rng: np.random.Generator) -> None:
        self._scores = log_chances + rng.gumbel(size=len(log_chances))
        self._directions = points / (np.linalg.norm(points, axis=1, keepdims=True) + 1e-9)

    def __call__(self) -> Floats:
        return self._scores

    def take(self, index: int) -> None:
        cosines = self._directions @ self._directions[index]
        self._scores = self._scores - _REPULSION * np.maximum(cosines - _OPPOSED, 0) ** 2


class SpaceFilling:
    """Before anything is measured. Any one earlier tune may be the right one, so each should get a config it likes."""

    def __init__(self, opinions: Floats, trust: Floats) -> None:
        self._liking = np.exp((opinions - opinions.max(0)) / 2)
        self._trust, self._satisfied = trust, np.zeros(len(trust))

    def __call__(self) -> Floats:
        scores: Floats = (np.maximum(self._liking - self._satisfied, 0) + 1e-3 * self._liking) @ self._trust
        return scores

    def take(self, index: int) -> None:
        self._satisfied = np.maximum(self._satisfied, self._liking[index])


class Improvement:
    """The log of the expected improvement. What is taken is believed to turn out as predicted, which makes its
    surroundings less interesting. Picks widen the doubt by each of `optimisms` in turn."""

    def __init__(self, process: GaussianProcess, points: Floats, head_starts: Floats, optimisms: Floats) -> None:
        self._process, self._points, self._optimisms = process, points, optimisms
        means, self._variances, self._known = process.predict(points)
        self._leads = means + head_starts
        self._learned: list[Floats] = []

    def __call__(self) -> Floats:
        doubts = self._optimisms[len(self._learned) % len(self._optimisms)] * np.sqrt(self._variances)
        leads = self._leads / doubts
        beyond = leads - leads.clip(_LEADS[0], _LEADS[-1])
        scores: Floats = np.interp(leads, _LEADS, _LOG_GAINS) + beyond + np.log(doubts)
        return scores

    def take(self, index: int) -> None:
        covariances = self._process.kernel(self._points, self._points[index : index + 1])[:, 0]
        covariances -= self._known @ self._known[index]
        for earlier in self._learned:
            covariances -= earlier * earlier[index]
        self._learned.append(covariances / math.sqrt(self._variances[index] + self._process.noise))
        self._variances = np.maximum(self._variances - self._learned[-1] ** 2, 1e-6)
        self._leads = self._leads - max(0, self._leads[index])
