"""The constants that `benchmarks/search_replay.py select` chooses among."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SearchSettings:
    # The model's doubt is widened this many times at first, and more for each evaluation that brings no gain.
    optimism: float = 0.8
    # How much worse a config is expected to be if its sizes are not powers of two, in the spread of the targets.
    roundness: float = 0.4
    # How much is put down to params that act alone, against params that act together.
    additive: float = 0.6
