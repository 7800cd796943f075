"""The tuned keys nearest to a shape, and what they and the set's predictor suggest for it."""

import threading
import time
from dataclasses import dataclass, field

import numpy as np
import sqlalchemy as sa
from cachetools import LRUCache

from shapetune.protocol import messages
from shapetune.server.store import checks, sets, toolchains, winners
from shapetune.server.store.models import WinnerRow
from shapetune.server.store.predictors import Predictions, SetPredictor
from shapetune.server.store.winners import Address
from shapetune.spec.problem import Problem
from shapetune.tuning.distance import ShapeMetric

_MOST_KEYS = 20_000  # the latest, for each version and device
_MOST_CACHED = 100_000
_KEYS_CONSULTED = 6
_MOST_PREDICTED = 8
_CACHE_SECONDS = 60.0  # an import, or a host whose clock is behind, adds keys that do not look new
_NEWER = (
    sa.select(WinnerRow.key, WinnerRow.problem, WinnerRow.cold, WinnerRow.updated_at)
    .where(WinnerRow.version == sa.bindparam("version"), WinnerRow.device.in_(sa.bindparam("devices")))
    .where(WinnerRow.updated_at > sa.bindparam("since"))
    .order_by(WinnerRow.updated_at.desc())
    .limit(_MOST_KEYS)
)


@dataclass(frozen=True)
class _Points:
    keys: list[str] = field(default_factory=list)
    points: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    as_of: float = 0.0
    begun_at: float = field(default_factory=time.monotonic)


class Neighbours:
    """Keeps the shapes of tuned keys in memory, and reads only those that are new."""

    def __init__(self) -> None:
        self.predictions = Predictions()
        self._cached_points = LRUCache[tuple[str, str, ShapeMetric], _Points](
            _MOST_CACHED, lambda known: len(known.keys) + 10
        )
        self._lock = threading.Lock()

    def points(self, connection: sa.Connection, version: str, device: str, problem: Problem) -> np.ndarray:
        return self._points(connection, version, device, metric_for(problem)).points

    def nearest(
        self, connection: sa.Connection, version: str, device: str, problem: Problem, count: int
    ) -> list[tuple[str, winners.Stored]]:
        """Keys and their results. `problem` may be of another version of the set, or on another device."""
        metric = metric_for(problem)
        known = self._points(connection, version, device, metric)
        if not known.keys:
            return []
        distances = metric.distances(known.points, point_of(problem))
        keys = dict.fromkeys(known.keys[index] for index in np.argsort(distances, kind="stable")[:count])
        return [(key, stored) for key in keys if (stored := winners.read(connection, Address(version, device, key)))]

    def provisionals(self, connection: sa.Connection, address: Address, problem: Problem) -> list[messages.Provisional]:
        """The candidates that are valid for this shape, as ranked, from this key before the toolchain or the set
        changed, and then as predicted. With no predictor yet, they go from the nearest key outwards."""
        earlier = _before_a_change(connection, address, problem)
        nearest = earlier + [
            ({"from_key": key}, stored)
            for key, stored in self.nearest(connection, address.version, address.device, problem, _KEYS_CONSULTED)
        ]
        if not nearest:
            return []
        faulty = {fault.candidate for fault in winners.faults(connection, address)}
        faulty |= {rejection.candidate for rejection in checks.rejections_at(connection, address)}
        variables = problem.kernel_set.spec.dtype_variables
        provisionals: dict[str, messages.Provisional] = {}
        for origin, stored in nearest:
            is_alike = all(stored.problem.get(name) == problem.values[name] for name in variables)
            for entry in stored.ranking if is_alike else ():
                is_new = entry.name not in provisionals.keys() | faulty
                if is_new and entry.name in problem.kernel_set.candidates and problem.would_race(entry.name):
                    naming = {"name": entry.name, "tunable": entry.tunable, "params": entry.params}
                    provisionals[entry.name] = messages.Provisional.model_validate(naming | origin)
        found = list(provisionals.values())
        own = [each for each in found if each.from_device or each.from_version]
        if len(own) < len(found) and (predictor := self.predictions.get(connection, address.version, address.device)):
            return own + _as_predicted(predictor, problem, found[len(own) :], faulty | {each.name for each in own})
        return found

    def _points(self, connection: sa.Connection, version: str, device: str, metric: ShapeMetric) -> _Points:
        with self._lock:
            known = self._cached_points.get((version, device, metric))
        if known is None or time.monotonic() - known.begun_at > _CACHE_SECONDS:
            known = _Points()
        devices = toolchains.sources(connection, version, device).valid
        rows = connection.execute(_NEWER, {"version": version, "devices": devices, "since": known.as_of}).all()
        if rows:
            fresh = np.array([metric.point(row.problem | {"": row.cold}) for row in rows])
            points = np.concatenate([fresh, known.points]) if known.keys else fresh
            known = _Points(
                ([row.key for row in rows] + known.keys)[:_MOST_KEYS],
                points[:_MOST_KEYS],
                rows[0].updated_at,
                known.begun_at,
            )
            with self._lock:
                self._cached_points[version, device, metric] = known
        return known


def _as_predicted(
    predictor: SetPredictor, problem: Problem, nearby: list[messages.Provisional], ruled_out: set[str]
) -> list[messages.Provisional]:
    names = [name for name in predictor.likeliest(problem, [each.name for each in nearby]) if name not in ruled_out]
    origin = {"from_key": nearby[0].from_key, "predicted": True}
    return [
        messages.Provisional.model_validate({"name": c.name, "tunable": c.kernel.name, "params": c.params, **origin})
        for c in map(problem.kernel_set.candidates.__getitem__, names[:_MOST_PREDICTED])
    ]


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


def metric_for(problem: Problem) -> ShapeMetric:
    """The nameless setting is whether the cache is cold."""
    spec = problem.kernel_set.spec
    settings = ("", *(arg.name for arg in spec.scalars if arg.is_free), *spec.layout_variables)
    return ShapeMetric(tuple(problem.kernel_set.dimensions), tuple(spec.dtype_variables), settings)


def point_of(problem: Problem) -> list[float]:
    return metric_for(problem).point({**problem.values, "": problem.cold})
