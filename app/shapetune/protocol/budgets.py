"""What a budget allows a search, on a worker and in a client's own process."""

import math
from typing import NamedTuple

from shapetune.protocol import messages
from shapetune.tuning.exploration import RACED_WHOLE
from shapetune.tuning.tune import SMALL_FIELD

DEFAULT_SECONDS = 60.0
# Small batches teach sooner, and two for each core keep the compilers busy.
_BATCH_PER_CORE, _SMALLEST_BATCH, _LARGEST_BATCH = 2, 4, 32


class Limits(NamedTuple):
    seconds: float
    evaluations: float
    stop_early: bool


def limits_of(budget: messages.BudgetChoice) -> Limits:
    if budget == "exhaustive":
        return Limits(math.inf, math.inf, stop_early=False)
    given = budget or messages.Budget()
    seconds = given.seconds or (math.inf if given.evaluations else DEFAULT_SECONDS)
    return Limits(seconds, given.evaluations or messages.MAX_EVALUATIONS, given.stop_early)


def most_raced_whole(budget: messages.BudgetChoice) -> int:
    """A round with more candidates than this is searched."""
    if not isinstance(budget, messages.Budget):
        return RACED_WHOLE
    return SMALL_FIELD if budget.seconds else min(RACED_WHOLE, budget.evaluations or RACED_WHOLE)


def batch_size(cores: int) -> int:
    """How many candidates a search asks for at once."""
    return min(max(_BATCH_PER_CORE * cores, _SMALLEST_BATCH), _LARGEST_BATCH)
