"""Kernel Tuner's strategies, replayed on a recording with their defaults. The best on the GPU spaces is the first.

Repeats and invalid configs cost it nothing, and it starts again if it ends before the cap.
"""

import random
import warnings

import numpy as np

from benchmarks.search_spaces import CAP, evaluations

QUICK = "dual_annealing", "genetic_algorithm"
STRATEGIES = *QUICK, "hybrid_vndx"
_MOST_STARTS = 200


class _Ended(Exception):
    pass


class _Runner:
    """Stands in for Kernel Tuner's runner, and looks times up."""

    def __init__(self, recording):
        self._recording = recording
        self.seen = {}

    def add_strategy_time(self, seconds):
        pass

    def run(self, points, options):
        return [self._result(dict(zip(self._recording.configs[0], point, strict=True))) for point in points]

    def _result(self, config):
        from kernel_tuner.util import RuntimeFailedConfig

        seconds = self._recording.seconds(config)
        self.seen.setdefault(tuple(config.values()), (config, seconds))
        if self._recording.is_reached(seconds) or len(self.seen) >= CAP:
            raise _Ended
        return config | ({"__error__": RuntimeFailedConfig()} if seconds is None else {"time": 1e3 * seconds})


def counts(recording, seeds, strategy=STRATEGIES[0]):
    """Evaluations to come close enough to the best, for each seed."""
    from kernel_tuner.interface import Options, strategy_map
    from kernel_tuner.searchspace import Searchspace
    from kernel_tuner.util import TuningBudget

    params = {name: sorted({config[name] for config in recording.configs}) for name in recording.configs[0]}
    valid = {tuple(config.values()) for config in recording.configs}

    def is_valid(*values):
        return (tuple(values[0][name] for name in params) if isinstance(values[0], dict) else values) in valid

    def count(seed):
        random.seed(seed)
        np.random.seed(seed)
        runner = _Runner(recording)
        try:
            for _ in range(_MOST_STARTS):
                options = Options(
                    tune_params=params,
                    objective=["time"],
                    objective_higher_is_better=[False],
                    strategy_options=Options(max_fevals=CAP),
                    budget=TuningBudget(),
                    verbose=False,
                )
                strategy_map[strategy].tune(space, runner, options)
        except _Ended:
            pass
        return evaluations(recording, runner.seen.values())

    with warnings.catch_warnings(action="ignore"):
        space = Searchspace(params, is_valid, max_threads=2**31)
        return list(map(count, seeds))
