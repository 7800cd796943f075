"""The decorator, and the subclass of Triton's `Autotuner` that it makes."""

import inspect
import logging
import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from functools import cache, cached_property, partial
from typing import Any

import triton
from triton.runtime.autotuner import Autotuner as TritonAutotuner

from shapetune import local
from shapetune.client import Client, Tuner, errors, forking
from shapetune.client.calls.arguments import Arguments, leaves
from shapetune.client.calls.signature import SignatureReader, reader_for
from shapetune.client.calls.values import Compare, CompareOptions, valid_compare
from shapetune.client.functions.fingerprint import fingerprint
from shapetune.devices.cuda import driver
from shapetune.devices.identity import cuda_hardware
from shapetune.protocol import messages
from shapetune.spec.errors import unknown
from shapetune.triton.candidates import ConfigCandidates
from shapetune.triton.effects import effects_of

# Gives the config for one more call of a signature, and its settings. None means that it is time to choose again.
_Chosen = Callable[[], tuple[Any, dict[str, Any]] | None]
_MOST_SIGNATURES = 50_000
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
    compare: Compare | None = None,
    ignore: Iterable[str] = (),
    rtol: float | None = None,
    atol: float | None = None,
) -> Callable[[Any], "Autotuner"]:
    """Takes what `triton.autotune` takes. `warmup`, `rep`, `use_cuda_graph` and `cache_results` have no effect:
    the race decides how long to time, and results are always kept. `tuner` says where they are shared.

    Configs must agree on every tensor that they write, but for those named in `ignore`. `rtol` and `atol` replace the
    tolerance. `compare(got, expected)` replaces the comparison, or a dictionary has one for each tensor's name.
    """

    def decorate(fn: Any) -> Autotuner:
        hooks: dict[str, Any] = {"pre_hook": pre_hook, "post_hook": post_hook, "prune_configs_by": prune_configs_by}
        ignored = (ignore,) if isinstance(ignore, str) else tuple(ignore)
        for name in set(ignored) - set(fn.arg_names):
            raise errors.invalid_request("ignore", unknown("argument", name, fn.arg_names))
        ours: dict[str, Any] = {
            "tuner": tuner,
            "rules": CompareOptions(rtol, atol, valid_compare(compare, fn.arg_names), ignored),
        }
        return Autotuner(
            fn, fn.arg_names, configs, key, reset_to_zero, restore_value, **hooks, do_bench=do_bench, **ours
        )

    return decorate


class Autotuner(TritonAutotuner):  # type: ignore[misc]
    """`results` has each key's ranking, and `cache` and `best_config` mean what they do in Triton."""

    def __init__(self, *args: Any, tuner: Tuner | None, rules: CompareOptions, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.results: dict[tuple[Any, ...], messages.Published] = {}
        self.rules, self.own_do_bench = rules, self._do_bench
        self.has_own_hooks = self.user_defined_pre_hook or self.user_defined_post_hook
        parameters = inspect.signature(self.base_fn).parameters
        self.constants = {name for name, each in parameters.items() if "constexpr" in str(each.annotation)}
        self._tuner = tuner
        self._exact = {*self.keys, *(self.arg_names.index(name) for name in self.keys if name in self.arg_names)}
        self._read: SignatureReader = reader_for((), {})
        self._chosen: dict[Hashable, tuple[Any, dict[str, Any]]] = {}
        self._unchecked: dict[Hashable, _Chosen] = {}
        self._by_key: dict[tuple[Any, ...], tuple[ConfigCandidates, Any]] = {}  # and the config last put in `cache`
        forking.watch(self)

    def start_afresh(self) -> None:
        # Triton's pruning and hooks keep their state on `self`.
        self._lock, self.hook_lock = threading.RLock(), threading.RLock()

    def forget(self) -> None:
        """Choose anew for each signature, from the results as they now are."""
        self._chosen.clear()
        self._unchecked.clear()

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        return partial(self._launch, grid, False)

    def run(self, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        return self._launch(grid, warmup, *args, **kwargs)

    @cached_property
    def version(self) -> str:
        layers, layer = [], self.fn
        while layer is not self.base_fn:
            layers.append(getattr(layer, "values", None))  # of `triton.heuristics`
            layer = layer.fn
        hooks = [config.pre_hook for config in self.configs]
        options = (self.keys, self.reset_to_zero, self.restore_value, triton.knobs.runtime.interpret)
        source = (self.base_fn, self.base_fn.__annotations__, layers)
        parts, rules = (triton.__version__, source, hooks, options, self._do_bench), self.rules
        return fingerprint(
            parts if rules == CompareOptions() else (*parts, rules.rtol, rules.atol, rules.compare, rules.ignore)
        )

    def _launch(self, grid: Any, warmup: bool, /, *args: Any, **kwargs: Any) -> Any:
        try:
            chosen = self._chosen.get(self._read(*args, **kwargs))
        except Exception:  # another form of call
            chosen = None
        if chosen is None or not self.cache:  # clearing `cache` is how Triton's users ask for a fresh choice
            chosen = self._choose(grid, warmup, args, kwargs)
        config, settings = chosen
        self.best_config = config
        if config.pre_hook is not None:
            named = dict(zip(self.arg_names, args, strict=False), **kwargs, grid=grid, warmup=warmup)
            config.pre_hook(named | settings)
        return self.fn.run(*args, grid=grid, warmup=warmup, **kwargs, **settings)

    def _choose(
        self, grid: Any, warmup: bool, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Any, dict[str, Any]]:
        self._read = read = reader_for(args, kwargs, exact=self._exact)
        signature = read(*args, **kwargs)
        with self._lock:
            if not self.cache or len(self._chosen) + len(self._unchecked) >= _MOST_SIGNATURES:
                self.forget()
            if known := self._chosen.get(signature) or self._unchecked.get(signature, lambda: None)():
                return known
            call = Arguments(args, kwargs | {"grid": grid, "warmup": warmup}, self.arg_names)
            named = {name: value for name, value in call.by_name.items() if name in self.arg_names}
            dtypes = (str(value.dtype) for value in named.values() if hasattr(value, "dtype"))
            key = (*(named[name] for name in self.keys if name in named), *dtypes)
            return self._choose_for(key, signature, call)

    def _choose_for(self, key: tuple[Any, ...], signature: Hashable, call: Arguments) -> tuple[Any, dict[str, Any]]:
        is_new, (candidates, ours) = key not in self.cache, self._by_key.get(key, (None, None))
        if is_new:
            configs = self._pruned(call)
            candidates = ConfigCandidates(self, key, configs) if len(configs) > 1 and _is_supported(call) else None
        else:
            configs = [self.cache[key]]
        if call.kwargs["warmup"]:  # it compiles and does not run, so it decides nothing
            return configs[0], configs[0].all_kwargs()
        if candidates is None or not (is_new or self.cache[key] is ours):
            config = configs[0] if len(configs) == 1 else self._tuned_by_triton(configs, call)
            chosen = self._chosen[signature] = config, config.all_kwargs()
        else:
            chosen, is_final = self._tuned(candidates, key, signature, call)
            if not is_final:
                return chosen
        self.cache[key] = chosen[0]
        if is_new and len(configs) > 1:
            # Triton does this after it has tuned, so a first call has come to rely on it.
            self.pre_hook(call.by_name | chosen[1], reset_only=True)
            if triton.knobs.autotuning.print:
                print(f"shapetune chose for {self.base_fn.__name__}, with the key {key}: {chosen[0]}")
        return chosen

    def _tuned(
        self, candidates: ConfigCandidates, key: tuple[Any, ...], signature: Hashable, call: Arguments
    ) -> tuple[tuple[Any, dict[str, Any]], bool]:
        """What to run, and whether it is the key's answer or only safe for now."""
        chooser = (self._tuner or _default_tuner()).chooser
        chooser.caches.add(self)
        generation = chooser.caches.generation
        try:
            choice = chooser.choose(candidates, call)
        except errors.TuneFailed as failed:
            raise (failed.__cause__ or failed) from None  # as Triton would: what the first config raised
        except MemoryError as error:
            log.warning("%s is not tuned, for want of memory to keep its tensors in: %s", candidates.name, error)
            choice = None
        if triton.knobs.runtime.interpret:
            chooser.wait()  # the interpreter cannot run in two threads at once
        if choice is None:
            config = self._first_that_loads(list(candidates.tunables.values()), call)
            return (config, config.all_kwargs()), False
        if choice.name is None:
            raise choice.error or errors.TuneFailed(f"{candidates.name}: every config is wrong for this call")
        if result := chooser.known(candidates, call):
            self.results[key] = result
        config = candidates.tunables[choice.name]
        self._by_key[key], chosen = (candidates, config), (config, config.all_kwargs())
        if choice.is_settled:
            self._chosen[signature] = chosen
        elif later := choice.until_due(lambda: chosen, lambda: None):
            self._unchecked[signature] = later
        if chooser.caches.generation != generation:
            self.forget()
        return chosen, True

    def _pruned(self, call: Arguments) -> list[Any]:
        self.nargs: dict[str, Any] | None = dict(zip(self.arg_names, call.args, strict=False))
        try:
            return list(self.prune_configs(call.kwargs) if len(self.configs) > 1 else self.configs)
        finally:
            self.nargs = None  # or it would keep the call's tensors alive

    def _tuned_by_triton(self, configs: Sequence[Any], call: Arguments) -> Any:
        """On a device that shapetune has no timer for. Triton's benchmark runs on the caller's own tensors."""
        log.warning("%s is tuned by Triton itself on this device, unchecked and unshared", self.base_fn.__name__)
        has_hooks = self.has_own_hooks or any(config.pre_hook for config in configs)
        names = {*effects_of(self.base_fn).written, *self.reset_to_zero}
        values = (
            leaf for name, value in call.by_name.items() if has_hooks or name in names for _, leaf in leaves(value, "")
        )
        storages = [value.untyped_storage() for value in values if hasattr(value, "untyped_storage")]
        saved, timings = [storage.clone() for storage in storages], []
        self.nargs = dict(zip(self.arg_names, call.args, strict=False))
        try:
            for config in configs:
                try:
                    timings.append(self._bench(*call.args, config=config, **call.kwargs))
                finally:
                    for storage, was in zip(storages, saved, strict=True):
                        storage.copy_(was)
        finally:
            self.nargs = None
        return configs[timings.index(min(timings))]

    def _first_that_loads(self, configs: Sequence[Any], call: Arguments) -> Any:
        for config in configs[:-1]:
            with suppress(Exception):
                if compiled := self.fn.run(*call.args, **call.kwargs | {"warmup": True}, **config.all_kwargs()):
                    _ = compiled.run  # raises if it needs more shared memory than there is
                return config
        return configs[-1]


@cache
def _default_tuner() -> Tuner:
    return Tuner(Client() if local.has_service() else None)


def _is_supported(call: Arguments) -> bool:
    """An NVIDIA GPU, or the interpreter."""
    if not (gpu := call.gpu()):
        return bool(triton.knobs.runtime.interpret)
    with suppress(OSError):
        return gpu[1] < driver.device_count() and bool(cuda_hardware(gpu[1]))
    return False
