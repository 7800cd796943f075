"""The constants that `benchmarks/search_replay.py select` chooses among."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SearchSettings:
    # The model's doubt is widened this many times: fitted to few points, it is too sure of itself.
    optimism: float = 2.0
    # Taken off a config's log of expected improvement for each size that is not a power of two.
    roundness: float = 0.5
    # How much is put down to params that act alone, against params that act together.
    additive: float = 0.4
