"""Earlier tunes, each as a model that can give an opinion on any config of this search."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from shapetune.tuning.search.domain import Domain
from shapetune.tuning.search.features import Features
from shapetune.tuning.search.process import GaussianProcess
from shapetune.tuning.search.values import Config, Floats, Rows, checked, most_telling, row_keys, standings

Tune = Sequence[tuple[Config, float | None]]

_ENTRIES_READ, _ENTRIES_FITTED, _ENTRIES_COMPARED = 512, 112, 80
_STEPS = 10
_FAVOURITES = 16
_ORDINARY = 0.3  # the merit of a config that nothing is known of, at most; also the unit of opinions
_DECAY = 0.9  # of the trust in each tune, against the one before it in the list
_REMEMBERED = 100_000


class _Advisor:
    """One tune. A config's merit is its speed as a share of the best, squared, which makes the slow all alike."""

    def __init__(self, rows: Rows, seconds: Floats, features: Features, additive: float) -> None:
        merits = ((seconds.min() + 1e-30) / (seconds + 1e-30)) ** 2
        # A short tune that was itself well advised saw only good configs. The others are not taken to be as good.
        targets = (merits - min(merits.mean(), _ORDINARY)) / _ORDINARY
        self.process = GaussianProcess(features.aspects, features.weights, additive * features.weights, level=0)
        self.process.fit(features(rows), targets, _STEPS)
        # A tune that cannot predict its own entries will not predict ours. A tiny one cannot show that it can.
        skill = 1 - (self.process.left_out_errors**2).mean() / ((targets**2).mean() + 1e-9)
        self.credibility = max(float(skill), 0.5 * math.exp(-len(rows) / 12))
        self.favourites = rows[np.argsort(seconds, kind="stable")[:_FAVOURITES]]


class History:
    """`trust` has a weight for each usable tune, before anything is measured. They add up to 1 at most.

    `relevance` has the factors by which the tunes would change the aspects' joint and additive weights."""

    def __init__(self, tunes: Iterable[Tune], domain: Domain, features: Features, additive: float) -> None:
        translated = (_translate(tune, domain) for tune in tunes)
        advisors = [_Advisor(*tune, features, additive) for tune in translated if np.isfinite(tune[1]).any()]
        self._advisors = [advisor for advisor in advisors if advisor.credibility > 0.1]
        trust = np.array([advisor.credibility * _DECAY**index for index, advisor in enumerate(self._advisors)])
        self.trust: Floats = trust / max(1, trust.sum())
        self.favourites = [advisor.favourites for advisor in self._advisors]
        # Which params matter carries over between shapes and devices, even where their best values do not.
        lessons = (trust * advisor.process.learned for trust, advisor in zip(self.trust, self._advisors, strict=True))
        self.relevance: Floats = np.exp(sum(lessons, np.zeros((2, len(features.weights)))))
        self._features = features
        self._opinions: dict[bytes, bytes] = {}

    def opinions(self, rows: Rows) -> Floats:
        """A column for each tune; higher is faster."""
        if not self._advisors:
            return np.zeros((len(rows), 0), np.float32)
        if len(self._opinions) > _REMEMBERED:
            self._opinions.clear()
        keys = row_keys(rows)
        new = [index for index, key in enumerate(keys) if key not in self._opinions]
        if new:
            points = self._features(rows[new])
            opinions = np.column_stack([advisor.process.mean(points) for advisor in self._advisors]).astype(np.float32)
            self._opinions.update(zip([keys[index] for index in new], map(np.ndarray.tobytes, opinions), strict=True))
        return np.frombuffer(b"".join(map(self._opinions.__getitem__, keys)), np.float32).reshape(len(rows), -1)

    def weights(self, opinions: Floats, targets: Floats) -> Floats:
        """The trust in each tune, given how well it puts pairs of measured configs in order.

        A rival that tosses a coin takes the weight that no tune earns."""
        if not self._advisors:
            return self.trust
        chosen = most_telling(-targets, _ENTRIES_COMPARED)
        opinions, targets = opinions[chosen], targets[chosen]
        order = np.sign(targets[:, None] - targets).astype(np.float32)
        chances = (0.5 + 0.4 * np.tanh(order * (column[:, None] - column)) for column in opinions.T)
        evidence = np.array([np.log(2 * chance).sum() / len(targets) for chance in chances] + [0])
        weights = np.append(self.trust, 0.1) * np.exp(evidence - evidence.max())
        shares: Floats = weights[:-1] / weights.sum()
        return shares

    def confirmed(self, rows: Rows, seconds: Floats) -> float:
        """From 0 to 1: how far the measurements bear the history out."""
        chosen = most_telling(seconds, _ENTRIES_COMPARED)
        return float(self.weights(self.opinions(rows[chosen]), standings(seconds[chosen])).sum())


def _translate(tune: Tune, domain: Domain) -> tuple[Rows, Floats]:
    """Entries that land on one row keep the time of the one that needed least change, and then the best."""
    entries = list(tune)
    seconds = np.array([checked(seconds) for _, seconds in entries])
    found: dict[bytes, tuple[int, float, Rows]] = {}
    for index in most_telling(seconds, _ENTRIES_READ):
        if likeness := domain.likeness(entries[index][0]):
            row, changes = likeness
            entry = changes, seconds[index], row
            found[row.tobytes()] = min(found.get(row.tobytes(), entry), entry, key=lambda entry: entry[:2])
    seconds = np.array([seconds for _, seconds, _ in found.values()])
    chosen = most_telling(seconds, _ENTRIES_FITTED)
    return np.array([row for _, _, row in found.values()], np.int32)[chosen], seconds[chosen]
