"""When gains have dried up. `benchmarks/search_replay.py stop` measures what that costs."""

import numpy as np

from shapetune.tuning.search.values import Floats


def has_settled(seconds: Floats, params: int, advised: float) -> bool:
    best = np.minimum.accumulate(seconds)
    last_gain = int(np.argmax(best <= 1.03 * best[-1]))
    return bool(np.isfinite(best[-1])) and len(seconds) - last_gain >= (4 if advised > 0.8 else 14) * max(4, params)
