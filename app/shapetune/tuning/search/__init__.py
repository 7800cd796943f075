"""Model-guided search, for spaces too big to race whole.

search = Search(Space({"BM": [16, 32, 64], "BN": [16, 32, 64]}, [lambda BM, BN: BM * BN <= 1024]))
while not search.settled:
    for config in search.ask(4):
        search.tell(config, measure(config))
"""

from shapetune.tuning.search.condition import Condition
from shapetune.tuning.search.search import Search
from shapetune.tuning.search.space import Space

__all__ = ["Condition", "Search", "Space"]
