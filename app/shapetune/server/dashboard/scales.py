"""A chart's axes: from a value to its place, and the values worth a label."""

import math
from collections.abc import Collection
from dataclasses import dataclass

WIDTH, HEIGHT = 440, 200  # of the area inside the axes
_MOST_TICKS = 6


@dataclass(frozen=True)
class LinearScale:
    """From 0 to `high`, for counts."""

    high: int
    length: float

    def __call__(self, value: float) -> float:
        return round(self.length * value / self.high, 1)

    @property
    def ticks(self) -> range:
        steps = (factor * 10**power for power in range(len(str(self.high)) + 1) for factor in (1, 2, 5))
        return range(0, self.high + 1, next(step for step in steps if self.high < step * _MOST_TICKS))


@dataclass(frozen=True)
class LogScale:
    low: float
    high: float
    start: float
    end: float

    @classmethod
    def around(cls, values: Collection[float], margin: float, start: float, end: float) -> "LogScale":
        return cls(min(values) / margin, max(values) * margin, start, end)

    def __call__(self, value: float) -> float:
        share = math.log(value / self.low) / math.log(self.high / self.low)
        return round(self.start + share * (self.end - self.start), 1)

    @property
    def ticks(self) -> list[float]:
        """The finest round values of which there are few enough."""
        powers = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)) + 1)
        for factors in ((1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8), (1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,)):
            ticks = [tick for p in powers for factor in factors if self.low <= (tick := factor * 10.0**p) <= self.high]
            if len(ticks) <= _MOST_TICKS:
                return ticks
        return ticks[:: math.ceil(len(ticks) / _MOST_TICKS)]
