"""Whether a stored search answers a request with some budget."""

from shapetune import messages


def is_enough(search: messages.Searched | None, budget: messages.Effort) -> bool:
    """A search's winner does not answer a request for the whole space."""
    return budget != "exhaustive" or search is None or search.stopped in ("exhausted", "bound")
