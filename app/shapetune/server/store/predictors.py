"""The stored model of each set's tunes on a device. Workers fit it, and any process can use it with only NumPy."""

import threading
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import NamedTuple

import numpy as np
import sqlalchemy as sa
from cachetools import LRUCache

from shapetune.server.store import toolchains
from shapetune.server.store.database import insert
from shapetune.server.store.models import PredictorRow, WinnerRow
from shapetune.server.store.past_tunes import config_of, shape_of
from shapetune.server.store.winners import Address
from shapetune.spec.problem import Problem
from shapetune.tuning.outcome import Outcome, Status
from shapetune.tuning.prediction import storage
from shapetune.tuning.prediction.model import RankingModel
from shapetune.tuning.prediction.observations import Observation, Point, config_point, shape_point
from shapetune.tuning.prediction.shortlists import FEWEST_RACES, RACES_RECORDED, Audit, TrackRecord, earned
from shapetune.tuning.shortlist import times_of

_MOST_CACHED = 64
_MOST_RANKED = 256
_GROWTH, _FEWEST_NEW, _MOST_NEW = 0.2, 4, 200  # the new winners that call for a new fit
_OF_THE_SET = sa.and_(PredictorRow.version == sa.bindparam("set_version"), PredictorRow.device == sa.bindparam("on"))
_IS_USABLE = sa.and_(_OF_THE_SET, PredictorRow.format == storage.FORMAT)
_STATE = sa.select(PredictorRow.as_of, PredictorRow.tuned_keys, PredictorRow.audits).where(_IS_USABLE)
_WHOLE = sa.select(PredictorRow).where(_IS_USABLE)


class WinnerTally(NamedTuple):
    """How many keys have winners, and when the latest was stored."""

    tuned_keys: int
    as_of: float


@dataclass(frozen=True)
class SetPredictor:
    """A model, for a set's problems and its candidates' names. `checked` have passed every check at some key, and
    `audits` are of the full races since the fit."""

    model: RankingModel
    tally: WinnerTally
    checked: list[str]
    audits: list[Audit]

    @property
    def record(self) -> TrackRecord | None:
        """None until it has earned a shortlist."""
        return earned([*self.model.audits, *self.audits])

    def rank(self, problem: Problem, names: Sequence[str]) -> list[str]:
        """The likeliest to win first."""
        scores = self.model.scores(*points_of(problem, names)) if names else np.zeros(0)
        return [names[place] for place in np.argsort(scores, kind="stable")]

    def likeliest(self, problem: Problem, also: Sequence[str] = ()) -> list[str]:
        """The answers that could be given with no race: candidates that have been right somewhere, and `also`. Those
        of the plan's first round go first, as they would in a tune."""
        plan, planned = problem.plan, problem.kernel_set.candidates.planned
        leading = {*plan.baselines, *plan.first_round}
        known = [name for name in self.checked if name in leading][:_MOST_RANKED]
        ranked = self.rank(problem, list(dict.fromkeys([*also, *known])))
        return sorted(ranked, key=lambda name: name in planned and name not in leading)


def points_of(problem: Problem, names: Sequence[str]) -> tuple[Point, list[Point]]:
    candidates = problem.kernel_set.candidates
    return shape_point(shape_of(problem.kernel_set, problem.values, problem.cold)), [
        config_point(config_of(candidates[n])) for n in names
    ]


def observation_of(problem: Problem, times: Mapping[str, float | None], is_full: bool) -> Observation:
    shape, configs = points_of(problem, list(times))
    seconds = np.array([np.inf if each is None else each for each in times.values()])
    return Observation(shape, configs, seconds, is_full)


def race_of(problem: Problem, outcomes: Sequence[Outcome]) -> Observation:
    """It is full if it reached all of the first round. One of those that could not be launched counts as a failure."""
    entrants = set(problem.plan.first_round)
    unlaunchable = [each.name for each in outcomes if each.status is Status.SKIPPED and each.name in entrants]
    times = times_of(outcomes) | dict.fromkeys(unlaunchable)
    return observation_of(problem, times, is_full=entrants <= times.keys())


class Predictions:
    """Keeps the models in memory, and reads one again only when it has been replaced."""

    def __init__(self) -> None:
        self._cached = LRUCache[tuple[str, str], tuple[WinnerTally, SetPredictor | None]](_MOST_CACHED)
        self._lock = threading.Lock()

    def get(self, connection: sa.Connection, version: str, device: str) -> SetPredictor | None:
        where = {"set_version": version, "on": device}
        if (row := connection.execute(_STATE, where).first()) is None:
            return None
        with self._lock:
            cached, predictor = self._cached.get((version, device), (None, None))
        if cached != (tally := WinnerTally(row.tuned_keys, row.as_of)):
            predictor = _read(connection, where)
            with self._lock:
                self._cached[version, device] = tally, predictor
        return predictor and replace(predictor, audits=[Audit(**audit) for audit in row.audits])


def _read(connection: sa.Connection, where: Mapping[str, str]) -> SetPredictor | None:
    row = connection.execute(_WHOLE, where).first()
    if not (row and row.model):
        return None
    return SetPredictor(storage.load(row.model), WinnerTally(row.tuned_keys, row.as_of), row.checked, [])


def tally_if_due(connection: sa.Connection, version: str, device: str) -> WinnerTally | None:
    """None unless there are enough new winners to be worth a fit."""
    stored = connection.execute(_STATE, {"set_version": version, "on": device}).first()
    is_new = WinnerRow.updated_at > (stored.as_of if stored else 0)
    counts = sa.select(sa.func.count(), sa.func.count().filter(is_new), sa.func.max(WinnerRow.updated_at))
    total, new, latest = connection.execute(counts.where(toolchains.served_on(connection, version, device))).one()
    wanted = np.clip(_GROWTH * stored.tuned_keys, _FEWEST_NEW, _MOST_NEW) if stored else FEWEST_RACES
    imported = total - stored.tuned_keys if stored else 0  # these keep their old times
    return WinnerTally(total, latest) if max(new, imported) >= wanted else None


def write(
    connection: sa.Connection,
    version: str,
    device: str,
    tally: WinnerTally,
    model: RankingModel | None,
    checked: Collection[str],
) -> None:
    content = {"model": model and storage.dump(model), "checked": sorted(checked), "audits": []}
    fields = {**tally._asdict(), **content, "format": storage.FORMAT}
    statement = insert(connection, PredictorRow).values(version=version, device=device, **fields)
    connection.execute(statement.on_conflict_do_update(index_elements=["version", "device"], set_=fields))


def add_audit(connection: sa.Connection, address: Address, audit: Audit) -> None:
    where = {"set_version": address.version, "on": address.device}
    if stored := connection.execute(_STATE.with_for_update(), where).first():
        audits = [*stored.audits, asdict(audit)][-RACES_RECORDED:]
        connection.execute(sa.update(PredictorRow).where(_OF_THE_SET).values(audits=audits), where)
