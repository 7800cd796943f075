"""What side-by-side samples say, and the rule for when they have said enough.

Samples are compared only within a pass, in which each contender ran once. A device that changes speed then
spoils one pass at most, and order statistics ignore that one.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median, quantiles


@dataclass(frozen=True)
class Rules:
    """The stopping rule. `benchmarks/stopping_rule.py` replays recorded GPU noise through it."""

    # A first sample this many times the leader's is hopeless. Brief runs are noisier and cheap to repeat.
    hopeless: float = 1.35
    hopeless_if_brief: float = 2.0
    brief_seconds: float = 200e-6
    # How far behind a contender must be in both of two passes. The margin shrinks to -tie as passes add up.
    first_margin: float = 0.15
    tie: float = 0.005
    confidence: float = 2.2
    min_passes: int = 3
    final_passes: int = 5
    max_passes: int = 60
    # After `final_passes`, a final may go on for this long, or for as long as the first samples took.
    final_seconds: float = 0.2
    incumbent_margin: float = 0.02
    # Second looks go on for this long, or for this share of the first samples' time, after the last that was of use.
    second_look_seconds: float = 0.005
    second_look_share: float = 0.05
    # A baseline gets the fewest samples unless they are long, and the most while they cost next to nothing.
    baseline_samples: tuple[int, int] = (3, 8)
    long_seconds: float = 0.1

    def is_clearly_faster(self, seconds: float, other: float) -> bool:
        return seconds * (1 + self.first_margin) < other

    def slowed_at_most(self, seconds: float) -> float:
        """What a disturbance can make of a run: it shares a core, and waits out another process's time slice."""
        return 2 * seconds + 5e-3

    def baseline_needs_more(self, samples: Sequence[float], is_late: bool) -> bool:
        fewest, most = self.baseline_samples
        return len(samples) < (fewest if is_late else most) and min(samples, default=0) < self.long_seconds

    def cutoff(self, leader_seconds: float) -> float:
        brief = leader_seconds < self.brief_seconds
        return leader_seconds * (self.hopeless_if_brief if brief else self.hopeless)

    def margin(self, passes: int) -> float:
        return (self.first_margin + self.tie) / (passes - 1) ** 2 - self.tie


@dataclass(frozen=True)
class Gap:
    """How far behind the leader a contender is, as logarithms of time ratios."""

    likely: float
    at_least: float


def gaps(samples: Sequence[Sequence[float]], confidence: float) -> list[Gap]:
    """`samples[contender][pass]` -> each contender's gap. The leader's is zero."""
    logs = [[math.log(seconds) for seconds in row] for row in samples]
    if len(logs) == 1:
        return [Gap(0, 0)]
    levels = [median(column) for column in zip(*logs, strict=True)]
    scores = [median(x - level for x, level in zip(row, levels, strict=True)) for row in logs]
    best = min(scores)
    leader = logs[scores.index(best)]
    # The sign test's lower confidence limit for a median.
    rank = max(0, int((len(levels) - confidence * math.sqrt(len(levels))) / 2))
    return [
        Gap(score - best, sorted(x - y for x, y in zip(row, leader, strict=True))[rank])
        for score, row in zip(scores, logs, strict=True)
    ]


def spread(samples: Sequence[float]) -> float | None:
    """The interquartile range over the median."""
    if len(samples) < 2:
        return None
    low, middle, high = quantiles(samples, method="inclusive")
    return (high - low) / middle
