"""A search's progress: each evaluation's time, and the best so far."""

import math
from dataclasses import dataclass

import sqlalchemy as sa

from shapetune.server.dashboard.scales import HEIGHT, WIDTH, LinearScale, LogScale
from shapetune.server.store import dashboard

_MOST_POINTS = 250


@dataclass(frozen=True)
class SearchChart:
    """Each of `points` is the fastest of `stride` evaluations. `gains` are those that beat all before them."""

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
