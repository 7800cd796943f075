"""The tuned keys nearest to a shape, and what their winners suggest for it."""

import threading
import time
from dataclasses import dataclass, field

import numpy as np
import sqlalchemy as sa
from cachetools import LRUCache

from shapetune.protocol import messages
from shapetune.server.store import checks, sets, toolchains, winners
from shapetune.server.store.models import Winner
from shapetune.server.store.winners import Address
from shapetune.spec.problem import Problem
from shapetune.tuning.distance import Likeness

_MOST_KEYS = 20_000  # the latest, for each version and device
_MOST_CHARTED = 100_000
_KEYS_CONSULTED = 6
_NAMING = {"name", "tunable", "params"}
_CHART_SECONDS = 60.0  # an import, or a host whose clock is behind, adds keys that do not look new
_NEWER = (
    sa.select(Winner.key, Winner.problem, Winner.cold, Winner.updated_at)
    .where(Winner.version == sa.bindparam("version"), Winner.device.in_(sa.bindparam("devices")))
    .where(Winner.updated_at > sa.bindparam("since"))
    .order_by(Winner.updated_at.desc())
    .limit(_MOST_KEYS)
)


@dataclass(frozen=True)
class _Chart:
    keys: list[str] = field(default_factory=list)
    points: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    as_of: float = 0.0
    begun_at: float = field(default_factory=time.monotonic)


class Neighbours:
    """Keeps the shapes of tuned keys in memory, and reads only those that are new."""

    def __init__(self) -> None:
        self._charts = LRUCache[tuple[str, str, Likeness], _Chart](_MOST_CHARTED, lambda chart: len(chart.keys) + 10)
        self._lock = threading.Lock()

    def points(self, connection: sa.Connection, version: str, device: str, problem: Problem) -> np.ndarray:
        return self._chart(connection, version, device, likeness_for(problem)).points

    def nearest(
        self, connection: sa.Connection, version: str, device: str, problem: Problem, count: int
    ) -> list[tuple[str, winners.Stored]]:
        """Keys and their results. `problem` may be of another version of the set, or on another device."""
        likeness = likeness_for(problem)
        chart = self._chart(connection, version, device, likeness)
        if not chart.keys:
            return []
        distances = likeness.distances(chart.points, point_of(problem))
        keys = dict.fromkeys(chart.keys[index] for index in np.argsort(distances, kind="stable")[:count])
        return [(key, stored) for key in keys if (stored := winners.read(connection, Address(version, device, key)))]

    def offers(self, connection: sa.Connection, address: Address, problem: Problem) -> list[messages.Provisional]:
        """The candidates that are valid for this shape, as ranked, from this key before the toolchain or the set
        changed, and then from the nearest key outwards."""
        nearest = _before_a_change(connection, address, problem) + [
            ({"from_key": key}, stored)
            for key, stored in self.nearest(connection, address.version, address.device, problem, _KEYS_CONSULTED)
        ]
        if not nearest:
            return []
        faulty = {fault.candidate for fault in winners.faults(connection, address)}
        faulty |= {rejection.candidate for rejection in checks.rejections_at(connection, address)}
        variables = problem.kernel_set.spec.dtype_variables
        offers: dict[str, messages.Provisional] = {}
        for origin, stored in nearest:
            is_alike = all(stored.problem.get(name) == problem.values[name] for name in variables)
            for entry in stored.ranking if is_alike else ():
                is_new = entry.name not in offers.keys() | faulty
                if is_new and entry.name in problem.kernel_set.candidates and problem.would_race(entry.name):
                    offers[entry.name] = messages.Provisional.model_validate(entry.model_dump(include=_NAMING) | origin)
        return list(offers.values())

    def _chart(self, connection: sa.Connection, version: str, device: str, likeness: Likeness) -> _Chart:
        with self._lock:
            chart = self._charts.get((version, device, likeness))
        if chart is None or time.monotonic() - chart.begun_at > _CHART_SECONDS:
            chart = _Chart()
        devices = toolchains.sources(connection, version, device).valid
        rows = connection.execute(_NEWER, {"version": version, "devices": devices, "since": chart.as_of}).all()
        if rows:
            fresh = np.array([likeness.point(row.problem | {"": row.cold}) for row in rows])
            points = np.concatenate([fresh, chart.points]) if chart.keys else fresh
            chart = _Chart(
                ([row.key for row in rows] + chart.keys)[:_MOST_KEYS],
                points[:_MOST_KEYS],
                rows[0].updated_at,
                chart.begun_at,
            )
            with self._lock:
                self._charts[version, device, likeness] = chart
        return chart


def _before_a_change(
    connection: sa.Connection, address: Address, problem: Problem
) -> list[tuple[dict[str, str], winners.Stored]]:
    if stored := winners.outdated(connection, address):
        return [({"from_key": address.key, "from_device": stored.device}, stored)]
    current = sets.current_version(connection, name := problem.kernel_set.name)
    previous = sets.previous_version(connection, name) if current == address.version else current
    if previous and (stored := winners.read(connection, address._replace(version=previous))):
        return [({"from_key": address.key, "from_version": previous}, stored)]
    return []


def likeness_for(problem: Problem) -> Likeness:
    """The nameless setting is whether the cache is cold."""
    spec = problem.kernel_set.spec
    settings = ("", *(arg.name for arg in spec.scalars if arg.is_free))
    return Likeness(tuple(problem.kernel_set.dimensions), tuple(spec.dtype_variables), settings)


def point_of(problem: Problem) -> list[float]:
    return likeness_for(problem).point({**problem.values, "": problem.cold})
