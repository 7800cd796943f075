"""When gains have dried up. `benchmarks/search_replay.py stop` measures what stopping there loses."""

import math

import numpy as np

from shapetune.tuning.search.values import Floats

_GAIN = 1.03  # less is within the noise of single samples
# Evaluations without a gain, for six params: with no history, and with one that the measurements bear out.
_PATIENCE, _ADVISED_PATIENCE = 84, 24
_BORNE_OUT = 0.9
_EARLY = 8


def has_settled(seconds: Floats, params: int, confirmed: float) -> bool:
    """`seconds` are in the order of telling. `confirmed` is from 0 to 1."""
    best = seconds.min()
    last_gain = int(np.argmax(seconds <= _GAIN * best))
    patience = _PATIENCE
    if confirmed >= _BORNE_OUT:
        # A late gain is one that the history missed, and it may have missed more.
        patience = min(patience, _ADVISED_PATIENCE + 2 * max(0, last_gain - _EARLY))
    return bool(best < math.inf) and len(seconds) - last_gain >= patience * math.sqrt(max(params, 3) / 6)
