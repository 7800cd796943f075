"""Which of a tune's first round are timed: all of them, or the predictor's shortlist."""

from collections.abc import Sequence

from shapetune.server.store.predictors import SetPredictor, points_of
from shapetune.server.store.records import ShortlistRecord
from shapetune.spec.problem import Problem
from shapetune.spec.problem.coverage import Coverage
from shapetune.tuning.exploration import RACED_WHOLE
from shapetune.tuning.plan import RacePlan
from shapetune.tuning.prediction.model import is_due_a_full_race
from shapetune.tuning.shortlist import Shortlist


def is_predictable(problem: Problem, names: Sequence[str]) -> bool:
    """A larger round is searched, and a search has a model of its own."""
    planned = problem.kernel_set.candidates.planned
    return len(names) <= RACED_WHOLE and not any(planned[name].is_family for name in names)


def choose(
    predictor: SetPredictor,
    favourites: Sequence[str],
    problem: Problem,
    plan: RacePlan,
    coverage: Coverage,
    since_a_full_race: int,
) -> Shortlist | None:
    """None for a full race. `favourites` are as the predictor ranks them. `plan` is the problem's, less known failures,
    and the shortlist keeps its order."""
    record, entrants = predictor.record, plan.first_round
    ranked, candidates = [name for name in favourites if name in entrants], problem.kernel_set.candidates
    if not (record and ranked and set(entrants) <= set(problem.plan.rounds[0]) and is_predictable(problem, entrants)):
        return None
    offered = [*plan.baselines, *entrants]
    shape, configs = points_of(problem, offered)
    if is_due_a_full_race(shape, since_a_full_race, seed=0):
        return None
    if (places := predictor.model.shortlist(shape, configs, record)) is None:
        return None
    # The likeliest is timed even beside a baseline, and so is one that can answer for the key's other shapes.
    general = next((name for name in ranked if coverage.restriction(candidates[name]) is None), ranked[0])
    return Shortlist.of(plan, {ranked[0], general, *(offered[place] for place in places)})


def summary(shortlist: Shortlist, predictor: SetPredictor) -> ShortlistRecord:
    record, timed = predictor.record, len(shortlist.names)
    assert record
    return ShortlistRecord(timed, timed + len(shortlist.others), round(record.loss, 5), record.races)
