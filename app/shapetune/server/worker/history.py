"""What earlier tunes of a set tell the next one. It suggests an order, and spares known hangs and what
clients have rejected."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from shapetune.server.store import checks, winners
from shapetune.server.store.neighbours import Neighbours
from shapetune.server.store.predictors import SetPredictor
from shapetune.server.worker.shortlisting import is_predictable
from shapetune.spec.problem import Problem
from shapetune.tuning.outcome import Outcome, Status
from shapetune.tuning.plan import RacePlan

_NEIGHBOURS = 2


@dataclass(frozen=True)
class KeyHistory:
    predictor: SetPredictor | None
    favourites: Sequence[str]  # as it ranks the first round, and then what won at the nearest keys
    crashed_elsewhere: frozenset[str]  # these hung or crashed at some other shape
    known_failures: Mapping[str, Outcome]  # these would hang or crash here, or were wrong on a caller's data

    def rearrange(self, plan: RacePlan, reorder: bool) -> RacePlan:
        """A good first candidate lets the hopeless be stopped early. With bounds the order is the user's."""
        places = {name: index - len(self.favourites) for index, name in enumerate(self.favourites)}
        places |= dict.fromkeys(self.crashed_elsewhere, 1)

        def arrange(names: Sequence[str]) -> tuple[str, ...]:
            possible = [name for name in names if name not in self.known_failures]
            return tuple(sorted(possible, key=lambda name: places.get(name, 0)) if reorder else possible)

        return RacePlan(arrange(plan.baselines), tuple(filter(None, map(arrange, plan.rounds))))


def recall(
    connection: sa.Connection, neighbours: Neighbours, address: winners.Address, problem: Problem, force: bool
) -> KeyHistory:
    predictor = neighbours.predictions.get(connection, address.version, address.device)
    first_round = problem.plan.first_round
    favourites = predictor.rank(problem, first_round) if predictor and is_predictable(problem, first_round) else []
    nearest = neighbours.nearest(connection, address.version, address.device, problem, _NEIGHBOURS)
    favourites += [entry.name for _, stored in nearest for entry in stored.ranking]
    faults = winners.faults(connection, address)
    known_failures = {
        fault.candidate: Outcome(fault.candidate, fault.status, detail=f"remembered from {fault.key}: {fault.detail}")
        for fault in faults
        if not force and _would_recur(fault, address, problem)
    }
    known_failures |= rejected(connection, address)
    crashed = frozenset(fault.candidate for fault in faults)
    return KeyHistory(predictor, list(dict.fromkeys(favourites)), crashed, known_failures)


def rejected(connection: sa.Connection, address: winners.Address) -> dict[str, Outcome]:
    """A tune cannot clear these, since it lacks the data that they were wrong on."""
    return {
        rejection.candidate: Outcome(rejection.candidate, Status.WRONG_RESULT, detail=rejection.reason)
        for rejection in checks.rejections_at(connection, address)
    }


def _would_recur(fault: winners.RecordedFault, address: winners.Address, problem: Problem) -> bool:
    if fault.key == address.key:
        return True
    dims = problem.dims
    at_least_as_large = all(
        dims[name] >= fault.problem[name] if name in dims else problem.values.get(name) == fault.problem.get(name)
        for name in {*problem.values, *fault.problem}  # a row-major layout is absent
    )
    return fault.status == Status.TIMEOUT and at_least_as_large
