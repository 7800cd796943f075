"""The predicted winners of a map's cells that have no tuned key."""

import threading
from collections.abc import Iterator, Mapping
from itertools import product
from typing import NamedTuple

import sqlalchemy as sa
from cachetools import LRUCache

from shapetune.server.dashboard.key_table import ABSENT
from shapetune.server.dashboard.tune_view import form_of
from shapetune.server.dashboard.winner_map import WinnerMap
from shapetune.server.service.names import Place
from shapetune.server.store import devices, winners
from shapetune.server.store.predictors import Predictions, WinnerTally
from shapetune.spec.errors import SpecError
from shapetune.spec.kernel_set import KernelSet
from shapetune.spec.problem.shapes import shape_of_key
from shapetune.tuning.key import format_key, parse_key

_MOST_CACHED = 20_000


class PredictedCell(NamedTuple):
    """`typed` fills the form that tunes the shape which it was predicted for."""

    key: str
    winner: str
    typed: Mapping[str, str]


class PredictedCells:
    """Each is kept until its model is replaced."""

    def __init__(self) -> None:
        self._predictions = Predictions()
        self._cached = LRUCache[tuple[Place, WinnerTally, str], PredictedCell | None](_MOST_CACHED)
        self._lock = threading.Lock()

    def of(
        self, connection: sa.Connection, place: Place, kernel_set: KernelSet, winner_map: WinnerMap
    ) -> dict[tuple[int, int], PredictedCell]:
        """By row and column. A cell is left out if the set takes no shape there."""
        predictor = self._predictions.get(connection, place.version, place.device) if winner_map.cells else None
        if predictor is None:
            return {}
        tuned = next(iter(winner_map.cells.values())).key
        example = winners.read(connection, winners.Address(place.version, place.device, tuned))
        device = devices.properties(connection, place.device)
        if not (example and device):
            return {}
        keyed = {name for field in kernel_set.key_fields.values() for name in field.names}
        unkeyed = {name: value for name, value in example.problem.items() if name not in keyed}

        def predict(fields: dict[str, str]) -> PredictedCell | None:
            try:
                problem = shape_of_key(kernel_set, device, fields, unkeyed)
                names = predictor.likeliest(problem) if problem and problem.layout else []
            except SpecError:
                return None
            return PredictedCell(problem.key, names[0], form_of(problem)) if problem and names else None

        cells = {}
        with self._lock:
            for spot, fields in _vacancies(winner_map, parse_key(tuned)):
                if (which := (place, predictor.tally, format_key(fields))) not in self._cached:
                    self._cached[which] = predict(fields)
                if cell := self._cached[which]:
                    cells[spot] = cell
        return cells


def _vacancies(winner_map: WinnerMap, held: Mapping[str, str]) -> Iterator[tuple[tuple[int, int], dict[str, str]]]:
    """A cell that stands for ranges is predicted at their upper ends."""
    x, y = winner_map.x, winner_map.y
    if x and y:
        for (row, down), (column, across) in product(enumerate(y.bands), enumerate(x.bands)):
            if (row, column) not in winner_map.cells:
                fields = {**held, x.name: across.last, y.name: down.last}
                yield (row, column), {name: value for name, value in fields.items() if value != ABSENT}
