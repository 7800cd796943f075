"""The charts of a tune's page, which are its roofline and its search's progress, and their scales."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

import sqlalchemy as sa

from shapetune.server.store import dashboard
from shapetune.spec.errors import SpecError
from shapetune.spec.problem import Problem

WIDTH, HEIGHT = 440, 200  # of the area inside the axes
_MOST_TICKS = 6
_KINDS = {"peak_bytes": "memory", "peak_ops": "compute"}
_MOST_POINTS = 250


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
    """From `low` at the position `start` to `high` at `end`."""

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


@dataclass(frozen=True)
class Limit:
    """One bound. It does not `hold` if it is the memory's, and the arrays stay in the cache."""

    formula: str
    kind: str
    holds: bool
    work: float
    peak: float
    achieved: float

    @property
    def share(self) -> float:
        return self.achieved / self.peak


@dataclass(frozen=True)
class RooflineChart:
    """Operations a second against operations a byte. The two roofs meet at the `ridge`."""

    x: LogScale
    y: LogScale
    memory: Limit
    compute: Limit
    intensity: float
    ridge: float


@dataclass(frozen=True)
class Roofline:
    """How near a time comes to the set's bounds."""

    limits: list[Limit]
    chart: RooflineChart | None


def roofline(problem: Problem, seconds: float) -> Roofline | None:
    try:
        every_bound = zip(problem.kernel_set.spec.bounds, replace(problem, cold=True).bounds, strict=True)
    except SpecError:  # in a bound that the tune had no need to work out
        return None
    limits = [
        Limit(
            formula=stated.ops_count.text,
            kind=next((kind for peak, kind in _KINDS.items() if peak in stated.throughput.names), "stated"),
            holds=bound in problem.bounds,
            work=bound.ops_count,
            peak=bound.throughput,
            achieved=bound.ops_count / seconds,
        )
        for stated, bound in every_bound
        if (bound.ideal_time() or 0) > 0
    ]
    nearest = {limit.kind == "memory": limit for limit in sorted(limits, key=lambda limit: limit.share)}
    return Roofline(limits, _roofline_chart(nearest[True], nearest[False]) if len(nearest) == 2 else None)


def _roofline_chart(memory: Limit, compute: Limit) -> RooflineChart | None:
    if not all(1e-30 < value < 1e30 for limit in (memory, compute) for value in (limit.work, limit.peak)):
        return None  # a set may state any number, and ratios of these would overflow
    intensity, ridge = compute.work / memory.work, compute.peak / memory.peak
    x = LogScale.around([intensity, ridge], 6, 0, WIDTH)
    y = LogScale.around([x.low * memory.peak, compute.peak, compute.achieved], 1.7, HEIGHT, 0)
    return RooflineChart(x, y, memory, compute, intensity, ridge)


@dataclass(frozen=True)
class SearchChart:
    """A search's progress. Each of `points` is the fastest of `stride` evaluations. `gains` are those that beat
    all before them."""

    x: LinearScale
    y: LogScale
    stride: int
    points: list[tuple[int, float]]
    gains: list[tuple[int, float]]
    failures: list[int]


def search_chart(connection: sa.Connection, job: str, tried: int) -> SearchChart | None:
    """None until something has been timed."""
    stride = math.ceil(max(tried, 1) / _MOST_POINTS)
    runs = dashboard.evaluations(connection, job, stride)
    points = [(run.number, run.seconds) for run in runs if run.seconds]
    if not points:
        return None
    gains = points[:1]
    for number, seconds in points:
        if seconds < gains[-1][1]:
            gains.append((number, seconds))
    y = LogScale.around([seconds for _, seconds in points], 1.2, HEIGHT, 0)
    failures = [run.number for run in runs if run.failures]
    return SearchChart(LinearScale(runs[-1].number, WIDTH), y, stride, points, gains, failures)
