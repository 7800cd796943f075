"""The decorator, and the subclass of Triton's `Autotuner` that it makes."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from triton.runtime.autotuner import Autotuner as TritonAutotuner

from shapetune.client import Tuner, errors
from shapetune.client.calls.values import Compare, CompareOptions, valid_compare
from shapetune.protocol import messages
from shapetune.spec.errors import unknown
from shapetune.triton import takeover
from shapetune.triton.dispatcher import Dispatcher, dispatcher_of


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
        hooks = (pre_hook, post_hook, prune_configs_by)
        ours: dict[str, Any] = {"tuner": tuner, "compare": compare, "ignore": ignore, "rtol": rtol, "atol": atol}
        return Autotuner(
            fn, fn.arg_names, configs, key, reset_to_zero, restore_value, *hooks, do_bench=do_bench, **ours
        )

    return decorate


class Autotuner(TritonAutotuner):  # type: ignore[misc]
    """It takes the arguments of Triton's class and those that `autotune` adds, and has Triton's attributes."""

    run, __getitem__ = takeover.run, takeover.with_grid

    def __init__(
        self,
        fn: Any,
        arg_names: Sequence[str],
        configs: Sequence[Any],
        key: Sequence[str],
        reset_to_zero: Iterable[str] | None,
        restore_value: Iterable[str] | None,
        pre_hook: Callable[..., Any] | None = None,
        post_hook: Callable[..., Any] | None = None,
        prune_configs_by: dict[str, Any] | None = None,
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
    ) -> None:
        ignored = (ignore,) if isinstance(ignore, str) else tuple(ignore)
        for name in set(ignored) - set(arg_names):
            raise errors.invalid_request("ignore", unknown("argument", name, arg_names))
        rules = CompareOptions(rtol, atol, valid_compare(compare, arg_names), ignored)
        hooks = (pre_hook, post_hook, prune_configs_by)
        super().__init__(fn, arg_names, configs, key, reset_to_zero, restore_value, *hooks, do_bench=do_bench)
        self._shapetune = Dispatcher(self, tuner, rules, is_taken_over=False)
        takeover.join_torch_compile()

    @property
    def results(self) -> dict[tuple[Any, ...], messages.Published]:
        """Each key's ranking."""
        return dispatcher_of(self).results

    @property
    def version(self) -> str:
        return dispatcher_of(self).version

    def forget(self) -> None:
        """Choose anew for each signature, from the results as they now are."""
        dispatcher_of(self).forget()
