"""A set of functions at one key: how it is tuned in this process, and how its first calls are checked."""

import sys
from collections.abc import Callable, Collection, Container, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from shapetune.client import arrays
from shapetune.client.calls import random_state
from shapetune.client.calls.arguments import Arguments, is_float
from shapetune.client.calls.bench import CompileQueue, LocalBench, Tuned, timer_for
from shapetune.client.calls.copies import Copy
from shapetune.client.calls.local_tune import LocalTune, TuneTerms
from shapetune.client.calls.signature import signature_text
from shapetune.client.calls.trials import CallTrials, LocalCandidates, Unfit
from shapetune.client.calls.values import CompareOptions, real_dtype
from shapetune.client.functions.fingerprint import fingerprint, origin_of
from shapetune.client.functions.keys import key_text, ranged_key
from shapetune.client.functions.params import params_of
from shapetune.client.functions.tunable_set import TunableSet
from shapetune.client.recording import RecordedCall
from shapetune.protocol import messages
from shapetune.tuning.bounds import round_limit
from shapetune.tuning.plan import make_plan
from shapetune.tuning.ranges import Ranged
from shapetune.verify.first_call import Finding
from shapetune.verify.inputs import MOST_ARRAYS, NEAR_ONE, Pattern, Values, finite_patterns, large_magnitude

_ADVICE = "if those are not valid, give the set `inputs`"


class FunctionCandidates:
    is_shared = True

    def __init__(self, tunable_set: TunableSet, key: Any) -> None:
        self.name, self.version, self.tunables = tunable_set.name, tunable_set.version, tunable_set.tunables
        self.key = key_text(key)
        self._set, self._key = tunable_set, key

    @property
    def common_version(self) -> str:
        return self._set.common_version

    def tune(self, call: Arguments, terms: TuneTerms) -> Tuned:
        subject, generates = f"{self.name} at {self.key}", self._set.inputs is not None
        timed, compiler = self._generated(call) if generates and not terms.on_the_call else call, CompileQueue()

        @contextmanager
        def open_bench(candidates: LocalCandidates) -> Iterator[LocalBench]:
            with closing(CallTrials(subject, candidates, timed, "give the set a reference")) as trials:
                # The call's own values may be all zeros, or never large, and later calls' will not be.
                can_compare = trials.begin()
                if can_compare and generates:
                    other = self._generated(call)
                    trials.add(lambda: other, "", private=True)
                elif can_compare:
                    self._add_synthetic(trials, timed)
                with closing(LocalBench(candidates, trials, timer_for(timed), terms.rejected, compiler)) as bench:
                    yield bench

        plan, limit = (
            self._set.plan(self._key),
            round_limit(self._set.bounds(self._key, *timed.args, **timed.kwargs), 0),
        )
        tune = LocalTune(subject, terms, plan, self._set.digests, self._params, open_bench, compiler, limit)
        return replace(tune.run(self._candidates), is_on_the_call=timed is call)

    def check(self, call: Arguments, ranked: Sequence[str]) -> Finding:
        return self._candidates.check(call, ranked) if self.can_check(call) else Finding(ranked[0], is_checked=False)

    def can_check(self, call: Arguments) -> bool:
        return not self._set.inputs or call.can_be_copied()

    def ranged(self, extents: Container[int], call: Arguments | None = None) -> Ranged | None:
        """Keys share a range only if their plans are the same, since a priority may rule a function out."""
        ranged, tunables = ranged_key(self._key, extents, self._set.common_version), list(self.tunables.values())
        if not ranged or not any(tunable.memberships for tunable in tunables):
            return ranged
        return replace(ranged, key=f"{ranged.key} plan {fingerprint(make_plan(tunables, self._key).rounds)[:8]}")

    def recorded(self, call: Arguments, subject: messages.Subject) -> RecordedCall:
        reason = "a Python function's code stays in its program"
        return RecordedCall(kind="functions", **dict(subject), signature=signature_text(call.by_name), reason=reason)

    def next_untuned(self, declined: Collection[str]) -> str | None:
        """What to run while there is no result: None for the reference, or if none is left."""
        names = () if self._set.reference else self._set.plan(self._key).names
        return next((name for name in names if name not in declined), None)

    @contextmanager
    def undoing(self, call: Arguments, needed: bool) -> Iterator[Callable[[], bool]]:
        """Around a run on the caller's own arguments. Gives a function that puts them back if it can, and says so."""
        writes = self._set.writes
        is_known = writes.seen is not None
        if (
            not needed
            or writes.is_read_only
            or call.has_other_state
            or arrays.is_capturing()
            or (call.large and not is_known)
        ):
            yield lambda: writes.is_read_only
            return
        blocks = (
            b for b in call.blocks if not is_known or any(label in (writes.seen or ()) for label in call.labels(b))
        )
        copies = [Copy.in_place(block) for block in blocks]

        was_undone = False

        def undo() -> bool:
            nonlocal was_undone
            was_undone = True
            for copy in copies:
                copy.scan()
                copy.restore()
            return True

        yield undo
        if not is_known and not was_undone:
            writes.seen = {label for copy in copies if copy.scan() for label in call.labels(copy.block)}

    def needs_the_foreground(self, call: Arguments) -> bool:
        """In the background, its draws would come out of the caller's own sequence of random numbers."""
        candidates = self._candidates
        with random_state.preserved() as has_drawn, closing(candidates.buffers(call)) as buffers:
            with suppress(Exception):
                buffers.run(candidates.reference or next(iter(candidates.runs.values())))
            return has_drawn()

    @cached_property
    def _candidates(self) -> LocalCandidates:
        tunable_set = self._set
        names = tunable_set.plan(self._key).names
        reference = tunable_set.reference and tunable_set.run_of(tunable_set.reference)
        # Other ranks would wait for ever in a collective that is given another dtype.
        distributed = sys.modules.get("torch.distributed")
        tunable_set.writes.may_widen = not (distributed and distributed.is_available() and distributed.is_initialized())
        return LocalCandidates(
            {name: tunable_set.run_of(tunable_set.tunables[name].function) for name in names},
            {name: origin_of(tunable_set.tunables[name].function) for name in names},
            reference,
            CompareOptions(tunable_set.rtol, tunable_set.atol, tunable_set.compare),
            tunable_set.writes,
        )

    def _params(self, name: str) -> dict[str, Any]:
        return params_of(self.tunables[name])

    def _generated(self, call: Arguments) -> Arguments:
        assert self._set.inputs
        made = self._set.inputs(self._key, *call.args, **call.kwargs)
        return Arguments(made if isinstance(made, tuple) else (made,), call.kwargs, self._set.argument_names)

    def _add_synthetic(self, trials: CallTrials, call: Arguments) -> None:
        floats = {label: real_dtype(array) for label, array in call.arrays.items() if is_float(array)}
        drawn = Values()
        make = partial(self._with_values, call)
        if ordinary := trials.add(partial(make, drawn), f" (with {drawn}; {_ADVICE})") if floats else None:
            magnitude = large_magnitude(floats.values())
            masks = (Values(Pattern.MASKED, array=label) for label in list(floats)[:MOST_ARRAYS])
            for values in [Values(Pattern.LARGE, magnitude), *finite_patterns(magnitude), *masks]:
                trials.add_hard(make, values, ordinary, _ADVICE)
        # A first call at 0 or 1 is checked in its turn, but one at 1e-8 stands for every other value.
        for label in [label for label, value in call.by_name.items() if isinstance(value, float)][:MOST_ARRAYS]:
            other = call.replacing({label: type(call.by_name[label])(NEAR_ONE)})
            trials.add(partial(self._with_values, other, drawn), f" (at {label}={NEAR_ONE}; {_ADVICE})")

    def _with_values(self, call: Arguments, values: Values) -> Arguments:
        other = call.with_floats(values)
        with suppress(Exception):
            if key_text(self._set.key(*other.args, **other.kwargs)) == self.key:
                return other
        raise Unfit
