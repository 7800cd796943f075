"""`triton.autotune`, with parallel compiling, the race, checking by agreement, and one tune for the fleet.

@shapetune.triton.autotune(configs=[...], key=["n"])
@triton.jit
def kernel(...): ...
"""

import logging
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import repeat
from typing import Any

import triton
from triton.runtime.autotuner import Autotuner as TritonAutotuner

from shapetune import local, messages
from shapetune.client import Client, Tuner, errors, forking
from shapetune.client.functions.arguments import Arguments
from shapetune.client.functions.bench import LocalBench
from shapetune.client.functions.fingerprint import Origin, fingerprint
from shapetune.client.functions.keys import key_text
from shapetune.client.functions.likeness import Precision
from shapetune.client.functions.timers import Prepare, timer_for
from shapetune.client.functions.trial import Trial, perturbed
from shapetune.devices import driver
from shapetune.devices.identity import cuda_hardware
from shapetune.tuning.plan import Plan

_DTYPE, _NONE = repeat("dtype"), repeat(None)
log = logging.getLogger("shapetune")


def autotune(
    configs: Sequence[Any],
    key: Sequence[str],
    prune_configs_by: dict[str, Any] | None = None,
    reset_to_zero: Iterable[str] | None = None,
    restore_value: Iterable[str] | None = None,
    pre_hook: Callable[..., Any] | None = None,
    post_hook: Callable[..., Any] | None = None,
    warmup: int | None = None,
    rep: int | None = None,
    use_cuda_graph: bool = False,
    do_bench: Callable[..., Any] | None = None,
    cache_results: bool = False,
    *,
    tuner: Tuner | None = None,
) -> Callable[[Any], "Autotuner"]:
    """Takes what `triton.autotune` takes. `warmup`, `rep`, `use_cuda_graph` and `cache_results` have no effect:
    the race decides how long to time, and results are always kept. `tuner` says where they are shared."""

    def decorate(fn: Any) -> Autotuner:
        hooks = {"pre_hook": pre_hook, "post_hook": post_hook, "prune_configs_by": prune_configs_by}
        return Autotuner(
            fn, fn.arg_names, configs, key, reset_to_zero, restore_value, **hooks, do_bench=do_bench, tuner=tuner
        )

    return decorate


@dataclass(frozen=True)
class _Field:
    """The configs that pruning left for one key, in the form that `Tuner.resolve` takes."""

    name: str
    version: str
    tunables: dict[str, Any]


class Autotuner(TritonAutotuner):  # type: ignore[misc]
    """`results` has each key's ranking, and `cache` and `best_config` mean what they do in Triton."""

    def __init__(self, *args: Any, tuner: Tuner | None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.results: dict[tuple[Any, ...], messages.Published] = {}
        self._tuner = tuner
        self._positions = [self.arg_names.index(name) for name in self.keys if name in self.arg_names]
        self._chosen: dict[tuple[Any, ...], tuple[Any, dict[str, Any]]] = {}
        self._device: Callable[[], object] = tuple
        forking.watch(self)

    def start_afresh(self) -> None:
        # Triton's pruning and hooks keep their state on `self`.
        self._lock, self._hook_lock = threading.RLock(), threading.RLock()

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        return partial(self._launch, grid, False)

    def run(self, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        return self._launch(grid, warmup, *args, **kwargs)

    def _launch(self, grid: Any, warmup: bool, /, *args: Any, **kwargs: Any) -> Any:
        count = len(args)
        signature = [args[index] for index in self._positions if index < count]
        signature += map(getattr, args, _DTYPE, _NONE)
        signature.append(self._device())
        if kwargs:
            signature += kwargs
            signature += map(kwargs.get, self.keys)
            signature += map(getattr, kwargs.values(), _DTYPE, _NONE)
        chosen = self._chosen.get(tuple(signature))
        if chosen is None or not self.cache:  # clearing `cache` is how Triton's users ask for a fresh choice
            chosen = self._choose(tuple(signature), grid, warmup, args, kwargs)
        config, settings = chosen
        self.best_config = config
        if config.pre_hook is not None:
            config.pre_hook(self._by_name(args, kwargs, grid=grid, warmup=warmup, **settings))
        return self.fn.run(*args, grid=grid, warmup=warmup, **kwargs, **settings)

    def _choose(
        self, signature: tuple[Any, ...], grid: Any, warmup: bool, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Any, dict[str, Any]]:
        named = {name: value for name, value in self._by_name(args, kwargs).items() if name in self.arg_names}
        dtypes = (str(value.dtype) for value in named.values() if hasattr(value, "dtype"))
        key = (*(named[name] for name in self.keys if name in named), *dtypes)
        with self._lock:
            if not self.cache:
                self._chosen.clear()
            if _has_several_models():
                self._device = triton.runtime.driver.active.get_current_device
            config = None if _has_several_models() else self.cache.get(key)
            if config is None:
                config, is_final = self._tune(key, args, kwargs | {"grid": grid, "warmup": warmup})
                if not is_final:
                    return config, config.all_kwargs()
            self.cache[key] = config
            self._chosen[signature] = (config, config.all_kwargs())
            return self._chosen[signature]

    def _tune(self, key: tuple[Any, ...], args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, bool]:
        """The config to run, and whether it is the key's answer or only safe for now."""
        self.nargs = dict(zip(self.arg_names, args, strict=False))
        configs = self.prune_configs(kwargs) if len(self.configs) > 1 else self.configs
        if len(configs) == 1 or kwargs["warmup"]:
            return configs[0], len(configs) == 1
        name, call = self.base_fn.__name__, Arguments(args, kwargs)
        try:
            by_name = _named(configs)
            # Pruning may look beyond the key, so who takes part is a part of what is shared.
            field = _Field(name, fingerprint((self._version, list(by_name))), by_name)
            if not (call.gpu() or triton.knobs.runtime.interpret) or (call.gpu() and not _gpu_models()):
                raise _Unsupported
            tuner = self._tuner or _default_tuner()
            result = tuner.resolve(field, _text(key), call, partial(self._race, field))
            if triton.knobs.runtime.interpret:
                tuner.wait()  # the interpreter cannot run in two threads at once
        except errors.TuneFailed as failed:
            raise (failed.__cause__ or failed) from None  # as Triton would: what the first config raised
        except (_Unsupported, errors.InvalidRequest, MemoryError, _out_of_memory()) as error:
            log.warning("%s is tuned by Triton itself, unchecked and unshared: %r", name, error)
            timings = [self._bench(*args, config=config, **kwargs) for config in configs]
            config, result = configs[timings.index(min(timings))], None
        else:
            config = by_name[result.winner.name] if result else self._first_that_loads(configs, args, kwargs)
            if result is None:
                return config, False
            self.results[key] = result
        # Triton does this after it has tuned, so a first call has come to rely on it.
        self.pre_hook(self._by_name(args, kwargs, **config.all_kwargs()), reset_only=True)
        if triton.knobs.autotuning.print:
            print(f"shapetune chose for {name}, with the key {key}: {config}")
        return config, True

    def _race(self, field: _Field, call: Arguments, deadline: float) -> messages.Published:
        self._compile(field.tunables.values(), call)
        runs = {name: partial(self._run_hooked, config) for name, config in field.tunables.items()}
        # tl.dot rounds float32 to TF32 for some tile sizes and not for others.
        precision = Precision.of(call, None, None, at_best="float16")
        # An output buffer may still hold the right answer from an earlier call, which would hide a config that
        # writes too little. Scaling every float down changes the answer and keeps the inputs valid.
        trials = [Trial(call, precision), Trial(perturbed(call), precision)]
        for trial in trials:
            trial.vote(runs, {name: Origin("the kernel", name) for name in runs})
        if len({name for trial in trials for name in trial.dissent}) == len(runs):
            for trial in trials:  # each is outvoted somewhere, which is what random outputs look like
                trial.abstain()
        if not trials[0].is_informative:
            log.warning("%s: its configs do not agree, so its winner is unchecked", field.name)

        timer = self._own_timer if self._do_bench else timer_for(call)
        bench = LocalBench(runs, trials, timer, deadline, lambda name, on: self._hooked(field.tunables[name], on))
        return bench.race(field.name, Plan((), (tuple(runs),)), None)

    def _compile(self, configs: Iterable[Any], call: Arguments) -> None:
        """On all cores. A config that fails here fails again, with its error, when it is run."""
        if triton.knobs.runtime.interpret:
            return
        with (
            suppress(Exception),
            ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool,
            triton.AsyncCompileMode(pool, ignore_errors=True),
        ):
            for config in configs:
                with suppress(Exception):
                    on = call.copy() if config.pre_hook else call  # a hook may set a descriptor's block, or write
                    if config.pre_hook:
                        config.pre_hook(self._by_name(on.args, on.kwargs, **config.all_kwargs()))
                    self.fn.run(*on.args, **on.kwargs | {"warmup": True}, **config.all_kwargs())

    def _run_hooked(self, config: Any, on: Arguments) -> None:
        with self._hooked(config, on) as launch:
            launch()

    @contextmanager
    def _hooked(self, config: Any, on: Arguments) -> Iterator[Callable[[], object]]:
        """The config's own hook runs on every launch, so it is timed. The tuner's hooks are not."""
        settings = config.all_kwargs()
        if conflicts := on.kwargs.keys() & config.kwargs.keys():
            raise ValueError(f"Conflicting meta-parameters: {', '.join(conflicts)} are set by the call and by a config")
        named = self._by_name(on.args, on.kwargs, **settings)

        def launch() -> None:
            if config.pre_hook:
                config.pre_hook(named)
            self.fn.run(*on.args, **on.kwargs, **settings)

        with self._hook_lock:
            self.pre_hook(named)
            try:
                yield launch
            except Exception as error:
                self.post_hook(named, exception=error)
                raise
            self.post_hook(named, exception=None)

    def _own_timer(self, prepare: Prepare) -> float:
        def run() -> None:
            with prepare() as launch:
                launch()

        return max(float(self._do_bench(run, quantiles=(0.5, 0.2, 0.8))[0]) / 1e3, 1e-9)

    def _first_that_loads(self, configs: Sequence[Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        for config in configs[:-1]:
            with suppress(Exception):
                if compiled := self.fn.run(*args, **kwargs | {"warmup": True}, **config.all_kwargs()):
                    _ = compiled.run  # raises if it needs more shared memory than there is
                return config
        return configs[-1]

    def _by_name(self, args: tuple[Any, ...], kwargs: dict[str, Any], /, **more: Any) -> dict[str, Any]:
        return {**dict(zip(self.arg_names, args, strict=False)), **kwargs, **more}

    @cached_property
    def _version(self) -> str:
        layers, layer = [], self.fn
        while layer is not self.base_fn:
            layers.append(getattr(layer, "values", None))  # of `triton.heuristics`
            layer = layer.fn
        hooks = [config.pre_hook for config in self.configs]
        options = (self.keys, self.reset_to_zero, self.restore_value, triton.knobs.runtime.interpret)
        source = (self.base_fn, self.base_fn.__annotations__, layers)
        return fingerprint((triton.__version__, source, hooks, options, self._do_bench))


class _Unsupported(Exception):
    """The arguments are on a device that shapetune cannot name."""


def _named(configs: Sequence[Any]) -> dict[str, Any]:
    names: dict[str, Any] = {}
    for config in configs:
        name = ",".join(f"{setting}={_text(value)}" for setting, value in config.all_kwargs().items())
        names[f"{name}#{len(names)}" if name in names else name] = config
    return names


def _text(value: Any) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(_text, value))})"
    return fingerprint(value) if callable(value) and not isinstance(value, type) else key_text(value)


@cache
def _default_tuner() -> Tuner:
    return Tuner(Client() if local.has_service() else None)


@cache
def _gpu_models() -> frozenset[str]:
    with suppress(OSError):
        return frozenset(cuda_hardware(ordinal).id for ordinal in range(driver.device_count()))
    return frozenset()


def _has_several_models() -> bool:
    return not triton.knobs.runtime.interpret and len(_gpu_models()) > 1


def _out_of_memory() -> type[Exception]:
    return getattr(sys.modules.get("torch"), "OutOfMemoryError", MemoryError)
