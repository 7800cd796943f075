"""From a queued job to its result. The worker runs no user code itself: confined children do."""
