"""Whether a stored search has had as much as a budget allows."""

import math
from typing import Any

from shapetune.protocol import messages
from shapetune.protocol.budgets import limits_of
from shapetune.server.store.records import SearchRecord

_ROUNDING = 0.001  # of a stored search's seconds


def is_enough(search: SearchRecord | None, budget: messages.BudgetChoice) -> bool:
    """Would a search with this budget have stopped by now? With no search, every candidate was raced."""
    if search is None or search.stopped not in ("budget", "settled"):
        return True
    limits = limits_of(budget)
    is_spent = search.evaluated >= limits.evaluations or search.seconds + _ROUNDING >= limits.seconds
    return is_spent or (search.stopped == "settled" and limits.stop_early)


def capped(budget: messages.BudgetChoice, max_seconds: float) -> messages.BudgetChoice:
    """What a stored search must have had. An exhaustive one that met the cap is not finished, and goes on if asked."""
    if budget == "exhaustive" or limits_of(budget).seconds <= max_seconds:
        return budget
    return (budget or messages.Budget()).model_copy(update={"seconds": max_seconds})


def cap_notice(budget: messages.BudgetChoice, max_seconds: float, search: SearchRecord | None) -> str | None:
    """For a budget that names more seconds than the cap, or whose search ran into it."""
    seconds = limits_of(budget).seconds
    is_cut = search and search.seconds + _ROUNDING >= max_seconds and not is_enough(search, budget)
    if not (max_seconds < seconds < math.inf or is_cut):
        return None
    notice = f"the budget was capped at {max_seconds:g} s by the service's SHAPETUNE_MAX_SEARCH_SECONDS"
    return notice + "; ask again to try the remaining candidates" * (budget == "exhaustive")


def dump(budget: messages.BudgetChoice) -> dict[str, Any] | None:
    if budget == "exhaustive":
        return {"exhaustive": True}
    return budget.model_dump(include={"seconds", "evaluations", "stop_early"}) if budget else None


def load(stored: dict[str, Any] | None) -> messages.BudgetChoice:
    if stored is None:
        return None
    return "exhaustive" if "exhaustive" in stored else messages.Budget(**stored)
