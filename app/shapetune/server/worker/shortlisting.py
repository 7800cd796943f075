"""Which of a tune's first round are timed: all of them, or the predictor's shortlist."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from shapetune.server.store.predictors import SetPredictor, points_of
from shapetune.server.store.records import ShortlistRecord
from shapetune.spec.problem import Problem
from shapetune.spec.problem.coverage import Coverage
from shapetune.tuning.exploration import RACED_WHOLE
from shapetune.tuning.outcome import Outcome, Status
from shapetune.tuning.plan import RacePlan
from shapetune.tuning.prediction.model import is_due_a_full_race


@dataclass(frozen=True)
class Shortlist:
    """`others` are the rest of the first round. They become a round of their own, which is reached only if all of
    `names` fail."""

    names: tuple[str, ...]
    others: tuple[str, ...]
    record: ShortlistRecord

    def applied_to(self, plan: RacePlan) -> RacePlan:
        return RacePlan(plan.baselines, (self.names, self.others, *plan.rounds[1:]))

    def spared(self, outcomes: Mapping[str, Outcome]) -> dict[str, Outcome]:
        """The outcomes of those that it kept from being timed. There are none if the rest were raced after all."""
        if all(outcomes[name].status.failed or outcomes[name].status is Status.SKIPPED for name in self.names):
            return {}
        unmeasured = (outcomes[name] for name in self.others if outcomes[name].status is Status.UNMEASURED)
        return {outcome.name: replace(outcome, detail="it was not on the shortlist") for outcome in unmeasured}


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
    record, entrants = predictor.record, plan.rounds[0] if plan.rounds else ()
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
    chosen = {ranked[0], general, *(offered[place] for place in places)}
    names = tuple(name for name in entrants if name in chosen)
    others = tuple(name for name in entrants if name not in chosen)
    summary = ShortlistRecord(len(names), len(entrants), round(record.loss, 5), record.races)
    return Shortlist(names, others, summary) if others else None
