"""A shortlist's place in a tune, and the times that a predictor learns from one."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from shapetune.tuning.evidence import Rules
from shapetune.tuning.outcome import Outcome, Status
from shapetune.tuning.plan import RacePlan


@dataclass(frozen=True)
class Shortlist:
    """`others` are the rest of the first round. They become a round of their own, which is reached only if all of
    `names` fail."""

    names: tuple[str, ...]
    others: tuple[str, ...]

    @classmethod
    def of(cls, plan: RacePlan, chosen: Collection[str]) -> "Shortlist | None":
        """In the plan's order. None if it would leave nothing out."""
        others = tuple(name for name in plan.rounds[0] if name not in chosen)
        return cls(tuple(name for name in plan.rounds[0] if name in chosen), others) if others else None

    def applied_to(self, plan: RacePlan) -> RacePlan:
        return RacePlan(plan.baselines, (self.names, self.others, *plan.rounds[1:]))

    def spared(self, outcomes: Mapping[str, Outcome]) -> dict[str, Outcome]:
        """The outcomes of those that it kept from being timed. There are none if the rest were raced after all."""
        if all(outcomes[name].status.failed or outcomes[name].status is Status.SKIPPED for name in self.names):
            return {}
        unmeasured = (outcomes[name] for name in self.others if outcomes[name].status is Status.UNMEASURED)
        return {outcome.name: replace(outcome, detail="it was not on the shortlist") for outcome in unmeasured}


def times_of(outcomes: Sequence[Outcome]) -> dict[str, float | None]:
    """Of those that ran or failed. One that was stopped at a cutoff has no time on record, and is taken to be as slow
    as the slowest, and at least hopeless."""
    timed = [outcome.seconds for outcome in outcomes if outcome.seconds]
    stopped = max(*timed, Rules().hopeless_if_brief * min(timed)) if timed else None
    return {
        outcome.name: None if outcome.status.failed else outcome.seconds or stopped
        for outcome in outcomes
        if outcome.status not in (Status.UNMEASURED, Status.SKIPPED)
    }
