"""From a call of a Triton autotuner, ours or one that is taken over, to the config that runs."""

import copy
import inspect
import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any, cast

import triton
from triton.runtime import KernelInterface

from shapetune import local
from shapetune.client import Client, Tuner, arrays, errors, forking
from shapetune.client.calls.arguments import Arguments
from shapetune.client.calls.chooser import Chooser
from shapetune.client.calls.first_calls import Choice
from shapetune.client.calls.values import CompareOptions
from shapetune.client.functions.fingerprint import fingerprint
from shapetune.devices.cuda import driver
from shapetune.devices.identity import cuda_hardware
from shapetune.devices.triton.binding import is_constexpr
from shapetune.protocol import messages
from shapetune.triton import run_log, untuned
from shapetune.triton.candidates import ConfigCandidates
from shapetune.triton.takeover import launch_config
from shapetune.triton.warm import WarmCalls

Key = tuple[Any, ...]  # Triton's own
_RETRY_SECONDS = 1.0  # between looks for the result of a key that runs untuned
# Later releases skip the benchmark, and the reset that follows it, when pruning leaves one config.
_RESETS_A_LONE_CONFIG = triton.__version__.startswith("3.6.")
_DEFAULT_RULES = CompareOptions()
log = logging.getLogger("shapetune")


@dataclass(eq=False)
class _KeyState:
    """`entry` is what we have put in the kernel's `cache`. Anything else there is the program's own choice."""

    key: Key
    configs: list[Any]  # that pruning left
    entry: Any = None
    has_launched: bool = False
    is_current: bool = False  # whether `entry` has been set since results last changed
    safe: Any = None  # the config that ran untuned
    has_given_up: bool = False
    candidates: ConfigCandidates | None = None


def dispatcher_of(kernel: Any) -> "Dispatcher":
    found: Dispatcher = vars(kernel).get("_shapetune") or vars(kernel).setdefault("_shapetune", Dispatcher(kernel))
    if found.kernel is not kernel:  # `copy.copy` has made it
        found = kernel._shapetune = found.for_copy(kernel, lambda value: value)
    return found


class Dispatcher:
    """What shapetune keeps for one `kernel`, whose other attributes it lends to `ConfigCandidates`.

    The user of a kernel that `is_taken_over` cannot say how its configs may differ, so it raises only where Triton
    would."""

    def __init__(
        self,
        kernel: Any,
        tuner: Tuner | None = None,
        rules: CompareOptions = _DEFAULT_RULES,
        is_taken_over: bool = True,
    ) -> None:
        self.kernel, self.rules = kernel, rules
        self.results: dict[Key, messages.Published] = {}
        self._tuner, self._is_taken_over = tuner, is_taken_over
        self.warm = WarmCalls(kernel, self.first_call)
        self._states: dict[Key, _KeyState] = {}
        self._noted: set[tuple[str, Key]] = set()
        self._has_warned = False
        self._versions: dict[tuple[Any, ...], str] = {}
        forking.watch(self)

    def start_afresh(self) -> None:
        # Triton's pruning and hooks keep their state on the kernel.
        self._lock, self.hook_lock = threading.RLock(), threading.RLock()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.kernel, name)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Dispatcher":
        return self.for_copy(copy.deepcopy(self.kernel, memo), partial(copy.deepcopy, memo=memo))

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process chooses for itself."""
        return Dispatcher, (None, self._tuner, self.rules, self._is_taken_over)

    def for_copy(self, kernel: Any, copied: Callable[[Any], Any]) -> "Dispatcher":
        """It knows which entries of the copy's `cache` are ours, and so goes on checking first calls."""
        twin = Dispatcher(kernel, self._tuner, self.rules, self._is_taken_over)
        twin.results = dict(self.results)
        for state in list(self._states.values()):
            key, configs, entry = copied((state.key, state.configs, state.entry))
            twin._states[key] = _KeyState(key, configs, entry, state.has_launched)
        return twin

    @property
    def version(self) -> str:
        return self._version([config.pre_hook for config in self.kernel.configs])

    @property
    def common_version(self) -> str:
        """The same whatever configs it has."""
        return self._version([])

    def _version(self, hooks: list[Any]) -> str:
        kernel, rules = self.kernel, self.rules
        if known := self._versions.get(identity := (*kernel.keys, *hooks)):
            return known
        if triton.knobs.runtime.interpret:
            _rewrite(kernel.fn, set())
        layers = [getattr(layer, "values", None) for layer in self._layers()]  # of `triton.heuristics`
        options = (kernel.keys, kernel.reset_to_zero, kernel.restore_value, triton.knobs.runtime.interpret)
        source = (kernel.base_fn, kernel.base_fn.__annotations__, layers)
        parts: tuple[Any, ...] = (triton.__version__, source, hooks, options, self.own_do_bench)
        parts += () if rules == _DEFAULT_RULES else (rules.rtol, rules.atol, rules.compare, rules.ignore)
        return self._versions.setdefault(identity, fingerprint(parts))

    @property
    def own_do_bench(self) -> Any:
        """Not the one that Triton makes from `warmup`, `rep` and `use_cuda_graph`: the race decides how to time."""
        kernel = self.kernel
        is_tritons = kernel.num_warmups is not None or kernel.num_reps is not None or kernel.use_cuda_graph
        return None if is_tritons else kernel._do_bench

    @property
    def has_own_hooks(self) -> bool:
        return bool(self.kernel.user_defined_pre_hook or self.kernel.user_defined_post_hook)

    @cached_property
    def constants(self) -> set[str]:
        parameters = inspect.signature(self.kernel.base_fn).parameters
        return {name for name, each in parameters.items() if is_constexpr(each)}

    def forget(self) -> None:
        """Choose anew for each signature, from the results as they now are."""
        self.warm.clear()
        for state in list(self._states.values()):
            state.is_current = False

    def first_call(self, grid: Any, warmup: bool, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Of a signature, or since anything changed."""
        kernel = self.kernel
        if len(kernel.configs) < 2:
            return launch_config(kernel, kernel.configs[0], grid, warmup, args, kwargs)
        call = Arguments(args, kwargs | {"grid": grid, "warmup": warmup}, kernel.arg_names)
        launch = partial(launch_config, kernel, grid=grid, warmup=warmup, args=args, kwargs=kwargs)
        with self._lock:
            key = self.key_of(call)
            if config := self.programs_choice(key):
                self._remember(call, key, config)
            elif (state := self._state(key, call)).entry is None and warmup:  # it only compiles, so it decides nothing
                return untuned.first_that_launches(state.configs, launch, list)
            elif warmup:
                config = state.entry
            elif len(state.configs) == 1 or not is_supported(call):
                config = self._without_a_race(state, call)
            else:
                config, reason = self._ranked(state, call)
                if config is None:
                    return self._launch_untuned(state, call, launch, reason)
        return launch(config)

    def key_of(self, call: Arguments) -> Key:
        named = {name: value for name, value in call.by_name.items() if name in self.kernel.arg_names}
        dtypes = (str(value.dtype) for value in named.values() if hasattr(value, "dtype"))
        return (*(named[name] for name in self.kernel.keys if name in named), *dtypes)

    def programs_choice(self, key: Key) -> Any:
        """The config that the program itself has put in `cache`, or None."""
        entry, state = self.kernel.cache.get(key), self._states.get(key)
        return None if state and state.entry is entry else entry

    def pruned(self, call: Arguments) -> list[Any]:
        kernel = self.kernel
        with self._lock:
            kernel.nargs = dict(zip(kernel.arg_names, call.args, strict=False))
            try:
                configs = list(kernel.prune_configs(call.kwargs))
            finally:
                kernel.nargs = None  # or it would keep the call's tensors alive
        if len(configs) > 1 and (conflicts := call.kwargs.keys() & configs[0].kwargs.keys()):
            raise ValueError(f"Conflicting meta-parameters: {', '.join(conflicts)} are set by the call and by a config")
        return configs

    def _state(self, key: Key, call: Arguments) -> _KeyState:
        state = self._states.get(key)
        if state and state.entry is self.kernel.cache.get(key):
            return state
        if state:  # deleting an entry is how Triton's users ask for a fresh choice
            self.forget()
        state = self._states[key] = _KeyState(key, self.pruned(call))
        return state

    def _candidates(self, state: _KeyState) -> ConfigCandidates:
        state.candidates = state.candidates or ConfigCandidates(self, state.key, state.configs)
        return state.candidates

    def _written(self, state: _KeyState, call: Arguments) -> list[Any]:
        with suppress(Exception):  # a kernel whose code cannot be followed may write anything
            return [call.arrays[label] for label in self._candidates(state).written(call)]
        return list(call.arrays.values())

    def _without_a_race(self, state: _KeyState, call: Arguments) -> Any:
        """For a lone config, or on a device that shapetune has no timer for."""
        if state.entry is None and len(state.configs) == 1:
            state.entry = self.kernel.cache[state.key] = state.configs[0]
        elif state.entry is None:
            self.warn("unchecked", "Triton itself tunes it on this device, and the result is not shared")
            started = time.perf_counter()
            timings = untuned.timed_by_triton(self.kernel, state.configs, call, self._written(state, call))
            self._enter(state, min(timings, key=timings.__getitem__), timings, started, is_hit=False)
        self._reset(state, call, state.entry)
        state.has_launched = True
        self._remember(call, state.key, state.entry)
        return state.entry

    def _ranked(self, state: _KeyState, call: Arguments) -> tuple[Any, str]:
        """The config that serves this call, or else None and why the call runs untuned."""
        if state.has_given_up:
            return None, ""
        chooser, started = self.chooser(), time.perf_counter()
        generation = chooser.caches.generation
        try:
            candidates = self._candidates(state)
            was_known = state.entry is None and not state.has_launched and bool(chooser.known(candidates, call))
            choice = self._choice(candidates, call)
        except MemoryError as error:
            return None, f"there is no memory to keep its tensors in: {error}"
        except errors.NotTuned:  # the user has asked for this, with `on_miss`
            raise
        except Exception as error:
            if not self._is_taken_over:
                # As Triton would: what the first config raised.
                raise (isinstance(error, errors.TuneFailed) and error.__cause__) or error from None
            state.has_given_up = True
            return None, reason_for(error, self.kernel.base_fn.__name__)
        if choice is None:
            return None, ""
        config = candidates.tunables[cast(str, choice.name)]
        if result := chooser.known(candidates, call):
            self.results[state.key] = result
            if result.checked == "none":
                self.note("unchecked", "its configs could not be compared with each other")
        if not state.is_current or state.entry not in _ranking(candidates, result):
            # It stays while it is ranked, or signatures that need different configs would evict each other.
            is_hit = was_known or chooser.tune_seconds(candidates, call) is None
            self._enter(state, config, _timings(candidates, result), started, is_hit)
        self._reset(state, call, config)
        state.has_launched = True
        if still_serves := choice.until_due(lambda: True, lambda: False):
            self._remember(call, state.key, config, None if choice.is_settled else still_serves)
        if chooser.caches.generation != generation:
            self.forget()
        return config, ""

    def wait_for_the_interpreter(self) -> None:
        """It cannot run in two threads at once, so a tune in the background has to end first."""
        if triton.knobs.runtime.interpret:
            self.chooser().wait(here_only=True)

    def _choice(self, candidates: ConfigCandidates, call: Arguments) -> Choice | None:
        """One that names a config, or None if the call is to run untuned."""
        choice = self.chooser().choose(candidates, call)
        self.wait_for_the_interpreter()
        if choice and choice.name is None:
            raise choice.error or errors.TuneFailed(f"{candidates.name}: every config is wrong for this call")
        return choice

    def _launch_untuned(self, state: _KeyState, call: Arguments, launch: Callable[[Any], Any], reason: str) -> Any:
        def attempt(config: Any) -> Any:
            self._reset(state, call, config)
            returned = launch(config)
            state.safe, state.has_launched = config, True
            return returned

        chooser, started = self.chooser(), time.perf_counter()
        is_tuning = not chooser.wait(0)
        result = None
        with suppress(Exception):  # whatever stopped the tune
            result = chooser.known(self._candidates(state), call)
        configs = self._safest_first(state, result) if state.has_given_up else state.configs
        configs = sorted(configs, key=lambda config: config is not state.safe)
        returned = untuned.first_that_launches(configs, attempt, partial(self._written, state, call))
        (self.warn if reason else self.note)("untuned", reason, state.key)
        if state.has_given_up or chooser.never_tunes:  # no tune will follow
            if state.entry is None:
                self._enter(state, state.safe, {state.safe: [math.inf] * 3}, started, is_hit=False)
                state.is_current = False
            self._remember(call, state.key, state.safe)
        elif not (result or arrays.is_capturing()):
            until = time.monotonic() + _RETRY_SECONDS
            self._remember(
                call,
                state.key,
                state.safe,
                lambda: time.monotonic() < until and not (is_tuning and chooser.wait(0)),
            )
        return returned

    def _safest_first(self, state: _KeyState, result: messages.Published | None) -> list[Any]:
        """Those that have passed a check on other calls, then in the author's order, and last any that has failed."""
        if not (candidates := state.candidates) or not (latest := result or self.results.get(state.key)):
            return state.configs
        ranked = _ranking(candidates, result)
        failed = [candidates.tunables.get(each.name) for each in latest.candidates if each.status.failed]
        failed += _ranking(candidates, latest)  # those that are ranked no more have failed a first call
        return ranked + sorted((each for each in state.configs if each not in ranked), key=failed.__contains__)

    def chooser(self) -> Chooser:
        chooser = (self._tuner or _default_tuner()).chooser
        chooser.caches.add(self)
        return chooser

    def _reset(self, state: _KeyState, call: Arguments, config: Any) -> None:
        """Triton does this after it has tuned, so a key's first call has come to rely on it."""
        if not state.has_launched and (len(state.configs) > 1 or _RESETS_A_LONE_CONFIG):
            self.kernel.pre_hook(call.by_name | config.all_kwargs(), reset_only=True)

    def _remember(self, call: Arguments, key: Key, config: Any, still_serves: Any = None) -> None:
        kwargs = {name: value for name, value in call.kwargs.items() if name not in ("grid", "warmup")}
        self.warm.remember(call.args, kwargs, key, config, still_serves)

    def _enter(self, state: _KeyState, config: Any, timings: dict[Any, Any], started: float, is_hit: bool) -> None:
        """Put a key's config in `cache`, and for its first, leave and say what Triton does after a tune."""
        kernel, is_first = self.kernel, state.entry is None
        state.entry = kernel.cache[state.key] = config
        state.is_current = True
        if not is_first:
            return
        kernel.configs_timings, kernel.bench_time = timings, time.perf_counter() - started
        if listener := getattr(triton.knobs.autotuning, "listener", None):  # Triton 3.6 has none
            *_, jit = self._layers()
            duration = None if is_hit else kernel.bench_time
            listener(
                fn=jit, key=state.key, best_config=config, configs_timings=timings, duration=duration, cache_hit=is_hit
            )
        if triton.knobs.autotuning.print:
            print(f"shapetune chose for {kernel.base_fn.__name__}, with the key {state.key}: {config}")

    def note(self, kind: run_log.Kind, reason: str = "", key: Key = ()) -> bool:
        """For the summary of `shapetune run`. False if that has been noted already."""
        if is_new := (kind, key) not in self._noted:
            self._noted.add((kind, key))
            run_log.note(run_log.RunEvent(kind, self.kernel.base_fn.__name__, reason=reason))
        return is_new

    def warn(self, kind: run_log.Kind, reason: str, key: Key = ()) -> None:
        """Once for the kernel, since a model's many lengths are each a key."""
        if self.note(kind, reason, key) and not self._has_warned:
            self._has_warned = True
            log.warning("%s runs %s: %s", self.kernel.base_fn.__name__, kind, reason)

    def _layers(self) -> Iterator[Any]:
        """From the autotuner's `fn` down to the JIT function."""
        layer = self.kernel.fn
        while layer is not self.kernel.base_fn:
            yield layer
            layer = layer.fn


def _rewrite(function: Any, seen: set[int]) -> None:
    """The interpreter adds its own globals, such as `math`, to a module when it first rewrites a kernel of that module.
    They count in a version, so that is done now for the kernel and its helpers, and not whenever one happens to run."""
    while isinstance(function, KernelInterface) and not hasattr(function, "rewrite"):
        function = function.fn
    if isinstance(function, KernelInterface) and id(function) not in seen:
        seen.add(id(function))
        function.rewrite()
        for name in function.fn.__code__.co_names:
            _rewrite(function.fn.__globals__.get(name), seen)


def _ranking(candidates: ConfigCandidates, result: messages.Published | None) -> list[Any]:
    return [candidates.tunables[each.name] for each in result.ranking] if result else []


def _timings(candidates: ConfigCandidates, result: messages.Published | None) -> dict[Any, Sequence[float]]:
    """As Triton has them: three quantiles in milliseconds, infinite for a config that failed. We keep the median."""
    outcomes = [each for each in result.candidates if not each.status.failed] if result else []
    times = {each.name: each.time_us for each in outcomes} | {
        each.name: each.time_us for each in (result.ranking if result else [])
    }
    return {config: [(times.get(name) or math.inf) / 1e3] * 3 for name, config in candidates.tunables.items()}


def reason_for(error: Exception, name: str) -> str:
    """Without the advice to pass `ignore=`, which only a kernel's author can follow."""
    text = str(error) if isinstance(error, errors.ShapetuneError) else f"{type(error).__name__}: {error}"
    return text.removeprefix(f"{name}: ").partition("; if that output is meant")[0]


@cache
def _default_tuner() -> Tuner:
    return Tuner(Client() if local.has_service() else None)


def is_supported(call: Arguments) -> bool:
    """An NVIDIA GPU, or the interpreter."""
    if not (gpu := call.gpu()):
        return bool(triton.knobs.runtime.interpret)
    with suppress(OSError):
        return gpu[1] < driver.device_count() and bool(cuda_hardware(gpu[1]))
    return False
