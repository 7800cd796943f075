"""One tune of a set of functions, in this process."""

from collections.abc import Callable, Iterator
from typing import Any

from shapetune import messages
from shapetune.client import errors
from shapetune.client.functions.arguments import Arguments
from shapetune.client.functions.bench import LocalBench
from shapetune.client.functions.fingerprint import origin_of
from shapetune.client.functions.keys import key_text
from shapetune.client.functions.likeness import Precision, is_float
from shapetune.client.functions.timers import timer_for
from shapetune.client.functions.trial import Run, Trial, randomized
from shapetune.client.functions.tunable_set import TunableSet
from shapetune.devices.comparison import large_magnitude
from shapetune.tuning.bounds import round_limit


class Contest:
    def __init__(self, tunable_set: TunableSet, key: Any, call: Arguments) -> None:
        self._set, self._key, self._call = tunable_set, key, call
        self._subject = f"{tunable_set.name} at {key_text(key)}"
        self._plan = tunable_set.plan(key)
        functions = {name: tunable_set.tunables[name].function for name in self._plan.names}
        self._runs = {name: _as_run(function) for name, function in functions.items()}
        self._origins = {name: origin_of(function) for name, function in functions.items()}

    def run(self, deadline: float, on_the_call: bool = False) -> messages.Published:
        """With `on_the_call`, the set's input generator is passed over."""
        timed = self._call if on_the_call or not self._set.inputs else self._generated()
        precision = Precision.of(timed, self._set.rtol, self._set.atol, at_best="float64")
        trials = [self._decided(Trial(timed, precision))]
        # The call's own values may be all zeros, or never large, and later calls' will not be.
        trials += [] if len(trials[0].voted) == 1 else self._further_trials(timed, precision)

        bench = LocalBench(self._runs, trials, timer_for(timed), deadline)
        limit = round_limit(self._set.bounds(self._key, *timed.args, **timed.kwargs), 0)
        return bench.race(self._subject, self._plan, limit)

    def _generated(self) -> Arguments:
        assert self._set.inputs
        made = self._set.inputs(self._key, *self._call.args, **self._call.kwargs)
        return Arguments(made if isinstance(made, tuple) else (made,), self._call.kwargs)

    def _further_trials(self, timed: Arguments, precision: Precision) -> Iterator[Trial]:
        if self._set.inputs:
            yield self._decided(Trial(self._generated(), precision))
            return
        floats = [array for array in timed.arrays.values() if is_float(array)]
        ordinary = self._synthetic(timed, 1, precision, None) if floats else None
        if ordinary:
            yield ordinary
            large = self._synthetic(timed, large_magnitude([array.itemsize for array in floats]), precision, ordinary)
            if large and all(
                e.is_finite or not ordinary.expected.get(n, e).is_finite for n, e in large.expected.items()
            ):
                yield large

    def _synthetic(
        self, timed: Arguments, magnitude: float, precision: Precision, ordinary: Trial | None
    ) -> Trial | None:
        """None if random values are not this key's kind of input, or the reference refuses them."""
        source = randomized(timed, magnitude)
        where = f" (on random inputs up to {magnitude:g}; if those are not valid, give the set `inputs`)"
        trial = Trial(source, precision, where, ordinary)
        try:
            if key_text(self._set.key(*source.args, **source.kwargs)) != key_text(self._key):
                return None
            if self._set.reference:
                trial.follow(_as_run(self._set.reference))
                return trial
        except Exception:
            return None
        return self._decided(trial, strict=ordinary is None)

    def _decided(self, trial: Trial, strict: bool = True) -> Trial:
        if self._set.reference:
            try:
                trial.follow(_as_run(self._set.reference))
            except Exception as error:
                problem = f"the reference failed: {type(error).__name__}: {error}"
                raise errors.TuneFailed(f"{self._subject}: {problem}") from error
            return trial
        trial.vote(self._runs, self._origins)
        for label, words in trial.undecided.items() if strict else ():
            if not all(trial.is_random(self._runs[name], label) for name in trial.voted):
                raise errors.TuneFailed(
                    f"{self._subject}: the candidates disagree, with no majority, so give the set a reference: {words}"
                )
        return trial


def _as_run(function: Callable[..., Any]) -> Run:
    return lambda arguments: function(*arguments.args, **arguments.kwargs)
