"""A Triton kernel's configs at one key: how they are tuned in this process, and how a first call is checked."""

from collections.abc import Callable, Container, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import triton

from shapetune.client import errors
from shapetune.client.calls.arguments import Arguments, is_float, leaves
from shapetune.client.calls.bench import CompileQueue, LocalBench, Timer, Tuned, timer_for
from shapetune.client.calls.buffers import Writes
from shapetune.client.calls.local_tune import LocalTune, TuneTerms
from shapetune.client.calls.trials import CallTrials, LocalCandidates
from shapetune.client.functions.fingerprint import fingerprint
from shapetune.client.functions.keys import Exact, key_text, ranged_key
from shapetune.client.functions.params import plain_params
from shapetune.client.recording import RecordedCall
from shapetune.devices.cuda.errors import as_memory_error
from shapetune.devices.identity import usable_cores
from shapetune.devices.protocol import Prepare
from shapetune.protocol import messages
from shapetune.triton import recording
from shapetune.triton.effects import effects_of
from shapetune.tuning.plan import RacePlan
from shapetune.tuning.ranges import Ranged
from shapetune.verify.first_call import Finding
from shapetune.verify.inputs import NEAR_ONE, Values
from shapetune.verify.voting import Origin

if TYPE_CHECKING:
    from shapetune.triton.dispatcher import Dispatcher

_ADVICE = "if that output is meant to differ by config, pass ignore=[its name] or compare="


class ConfigCandidates:
    """The configs that pruning left. A call's `kwargs` have its `grid` and `warmup` too."""

    def __init__(self, kernel: "Dispatcher", key: tuple[Any, ...], configs: Sequence[Any]) -> None:
        self.name = kernel.base_fn.__name__
        self.tunables: dict[str, Any] = {}
        self.is_shared = True
        self.key = self._text(key)
        for config in configs:
            name = ",".join(f"{setting}={self._text(value)}" for setting, value in config.all_kwargs().items())
            self.tunables[f"{name}#{len(self.tunables)}" if name in self.tunables else name] = config
        # Pruning may look beyond the key, so who takes part is a part of what is shared.
        self.version = fingerprint((kernel.version, list(self.tunables)))
        self._kernel, self._key, self._effects = kernel, key, effects_of(kernel.base_fn)

    @property
    def common_version(self) -> str:
        return self._kernel.common_version

    def tune(self, call: Arguments, terms: TuneTerms) -> Tuned:
        candidates = self._candidates(call)
        try:
            return self._tune(candidates, call, terms)
        except (MemoryError, RuntimeError) as error:
            if not isinstance(as_memory_error(error), MemoryError) or candidates.writes.in_place:
                raise
        return self._tune(self._candidates(call, in_place=True), call, terms)

    def check(self, call: Arguments, ranked: Sequence[str]) -> Finding:
        if not self.can_check(call):
            return Finding(ranked[0], is_checked=False)
        return self._candidates(call).check(call, ranked)

    def can_check(self, call: Arguments) -> bool:
        return not self._writes_unseen(call)  # which a run too many might change

    def ranged(self, extents: Container[int], call: Arguments | None = None) -> Ranged | None:
        """A constexpr stays exact, since each of its values is other code."""
        kernel = self._kernel
        names = [name for name in kernel.keys if name in kernel.arg_names and (not call or name in call.by_name)]
        constants = {place for place, name in enumerate(names) if name in kernel.constants}
        parts = (self._sizes_in(value, place in constants) for place, value in enumerate(self._key))
        return ranged_key(tuple(parts), extents, self.common_version)

    def recorded(self, call: Arguments, subject: messages.Subject) -> RecordedCall:
        line = recording.describe(self._kernel, self.tunables, self._digests(), call, subject)
        reason = "its key or its configs hold an object that means nothing to another process"
        return line if self.is_shared else line.model_copy(update={"document": None, "reason": reason})

    def needs_the_foreground(self, call: Arguments) -> bool:
        """A table of addresses leads to the caller's own tensors, not to a snapshot of them."""
        return self._effects.makes_pointers or self._writes_unseen(call)

    def written(self, call: Arguments) -> list[str]:
        """The labels of the tensors that a run may change."""
        kernel = self._kernel
        has_hooks = kernel.has_own_hooks or any(config.pre_hook for config in self.tunables.values())
        names = {*self._effects.written, *kernel.reset_to_zero, *kernel.restore_value}
        names = set(call.by_name) if has_hooks or self._writes_unseen(call) else names & call.by_name.keys()
        return [label for name in names for label, _ in leaves(call.by_name[name], name) if label in call.arrays]

    def _tune(self, candidates: LocalCandidates, call: Arguments, terms: TuneTerms) -> Tuned:
        compiler = CompileQueue(partial(self._compile, candidates, call))

        @contextmanager
        def open_bench(candidates: LocalCandidates) -> Iterator[LocalBench]:
            with closing(CallTrials(self.name, candidates, call, _ADVICE)) as trials:
                # An output buffer may still hold the right answer from an earlier call, which would hide a config that
                # writes too little. Scaling every float down changes the answer and keeps the inputs valid.
                if trials.begin() and not candidates.writes.in_place:
                    large = (block for block in call.large if all(map(is_float, block.members)))
                    zeros = {label: 0 for block in large for label in call.labels(block)}  # no room to scale these
                    trials.add(partial(self._scaled, call, Values().seed), " (on scaled inputs)", zeros, private=True)
                timer = Timer(self._own_timer) if self._kernel.own_do_bench else timer_for(call)
                with closing(LocalBench(candidates, trials, timer, terms.rejected, compiler, self._hooked)) as bench:
                    yield bench

        plan = RacePlan((), (tuple(self.tunables),))
        tuned = LocalTune(self.name, terms, plan, self._digests(), self._params, open_bench, compiler).run(candidates)
        if tuned.result.checked == "agreement" and self._writes_unseen(call):
            return replace(tuned, result=tuned.result.model_copy(update={"checked": "partial"}))
        return tuned

    def _digests(self) -> dict[str, str]:
        """By which a later version of the kernel knows each config that it has kept."""
        return {name: fingerprint((self.common_version, name, each.pre_hook)) for name, each in self.tunables.items()}

    def _candidates(self, call: Arguments, in_place: bool = False) -> LocalCandidates:
        effects = self._effects
        return LocalCandidates(
            {name: partial(self._run, name) for name in self.tunables},
            {name: Origin("the kernel", name) for name in self.tunables},
            None,
            replace(self._kernel.rules, at_best=effects.finest_rounding, beyond_views=True),
            Writes(self.written(call), in_place or self.needs_the_foreground(call), may_widen=False),
            effects.draws_random,
        )

    def _writes_unseen(self, call: Arguments) -> bool:
        """Does some store's address come from no tensor among the arguments?"""

        def is_tensor(name: str) -> bool:
            value = call.by_name.get(name)  # an optional output that is None is not stored to
            return value is None or any(label in call.arrays for label, _ in leaves(value, name))

        settings = {name for config in self.tunables.values() for name in config.kwargs}
        return any(not any(map(is_tensor, store - settings)) for store in self._effects.stores)

    def _scaled(self, call: Arguments, seed: int) -> Arguments:
        """A float scalar of 1e-8 would hide a term, so those that neither the key nor the compiler sees change too."""
        fixed = {*self._kernel.keys, *self._kernel.constants}
        floats = {name: NEAR_ONE for name, value in call.by_name.items() if type(value) is float and name not in fixed}
        return call.scaled(seed).replacing(floats)

    def _params(self, name: str) -> dict[str, Any]:
        return plain_params(self.tunables[name].all_kwargs())

    def _compile(self, candidates: LocalCandidates, call: Arguments, names: Sequence[str]) -> None:
        """On all cores. A config that fails here fails again, with its error, when it is run."""
        if triton.knobs.runtime.interpret:
            return
        with (
            suppress(Exception),
            closing(candidates.buffers(call)) as buffers,
            ThreadPoolExecutor(usable_cores()) as pool,
            triton.AsyncCompileMode(pool, ignore_errors=True),
        ):
            for name, config in ((name, self.tunables[name]) for name in names):
                with suppress(Exception):
                    # A hook may set a descriptor's block, or write.
                    on = buffers.ready(candidates.runs[name]) if config.pre_hook else call
                    if config.pre_hook:
                        config.pre_hook(on.by_name | config.all_kwargs())
                    self._kernel.fn.run(*on.args, **on.kwargs | {"warmup": True}, **config.all_kwargs())

    def _run(self, name: str, on: Arguments) -> None:
        with self._hooked(name, on) as launch:
            launch()

    @contextmanager
    def _hooked(self, name: str, on: Arguments) -> Iterator[Callable[[], object]]:
        """The config's own hook runs on every launch, so it is timed. The tuner's hooks are not."""
        config, kernel = self.tunables[name], self._kernel
        settings = config.all_kwargs()
        if conflicts := on.kwargs.keys() & config.kwargs.keys():
            raise ValueError(f"Conflicting meta-parameters: {', '.join(conflicts)} are set by the call and by a config")
        named = on.by_name | settings

        def launch() -> None:
            if config.pre_hook:
                config.pre_hook(named)
            kernel.fn.run(*on.args, **on.kwargs, **settings)

        if not kernel.has_own_hooks:  # Triton's would keep a third copy for `restore_value`
            kernel.pre_hook(named, reset_only=True)
            yield launch
            return
        with kernel.hook_lock:
            kernel.pre_hook(named)
            try:
                yield launch
            except Exception as error:
                kernel.post_hook(named, exception=error)
                raise
            kernel.post_hook(named, exception=None)

    def _own_timer(self, prepare: Prepare) -> float:
        def run() -> None:
            with prepare() as launch:
                launch()

        return max(float(self._kernel.own_do_bench(run, quantiles=(0.5, 0.2, 0.8))[0]) / 1e3, 1e-9)

    def _sizes_in(self, value: Any, is_constant: bool) -> Any:
        """The value, with all but the integers that may be sizes written out."""
        if isinstance(value, tuple):
            return tuple(self._sizes_in(each, is_constant) for each in value)
        return value if isinstance(value, int | np.integer) and not is_constant else Exact(self._text(value))

    def _text(self, value: Any) -> str:
        if isinstance(value, tuple):
            return f"({', '.join(map(self._text, value))})"
        try:
            return fingerprint(value) if callable(value) and not isinstance(value, type) else key_text(value)
        except errors.InvalidRequest:
            self.is_shared = False
            return f"{type(value).__name__} {hash(value) if value.__hash__ else id(value)}"
