"""Times as a model takes them. A failure is infinitely slow, so regions that fail are shunned like slow ones."""

import math

import numpy as np

from shapetune.tuning.search.values import Floats, Indices


def checked(seconds: float | None) -> float:
    if seconds is None:
        return math.inf
    if not 0 <= seconds < math.inf:
        raise ValueError(f"seconds must be finite and not negative, or None for a failure, not {seconds!r}")
    return float(seconds)


def most_telling(seconds: Floats, count: int) -> Indices:
    """A fit's cost grows with the cube of its points. These are the fastest, the latest, and an even spread."""
    if len(seconds) <= count:
        return np.arange(len(seconds))
    by_time = np.argsort(seconds, kind="stable")
    fastest, others = np.split(by_time, [count * 2 // 5])
    is_late = others >= len(seconds) - count // 4
    early = others[~is_late]
    spread = np.linspace(0, len(early) - 1, count - len(fastest) - is_late.sum()).astype(np.intp)
    return np.sort(np.concatenate([fastest, others[is_late], early[spread]]))


def standings(seconds: Floats) -> Floats:
    """Ranks with a mean of 0 and a spread of 1, the fastest highest. Outliers and cut-off runs cannot distort them."""
    ordered = np.sort(seconds)
    ranks = np.searchsorted(ordered, seconds, "left") + np.searchsorted(ordered, seconds, "right")
    standardised: Floats = (ranks.mean() - ranks) / (ranks.std() or 1)
    return standardised
