"""Where shapetune meets `torch.compile`, which reads an autotuner's configs and never calls its `run`.

PyTorch has no public way in, so these are its inner names. Each hook waits for the program to import its module.
"""

import copy
from collections.abc import Callable
from functools import partial, wraps
from types import MethodType, ModuleType
from typing import Any

from shapetune.after_import import after_import

IsOurs = Callable[[Any], bool]  # of a kernel: does shapetune choose among its configs?


def narrow_compiled_kernels(is_ours: IsOurs) -> None:
    """Have a graph hold the one config that shapetune chooses."""
    after_import("torch._higher_order_ops.triton_kernel_wrap", partial(_hook_tracing, is_ours))
    after_import("torch._library.triton", _hook_cache_key)


def _hook_tracing(is_ours: IsOurs, module: ModuleType) -> None:
    """Dynamo and `wrap_triton` both come here. They fold heuristics into the configs, prune them and find each one's
    grid, with guards on whatever that depends on. Only then is one config chosen, so those guards all hold."""
    trace = module.TritonHOPifier.call_triton_kernel

    @wraps(trace)
    def call_triton_kernel(tracer: Any, variable: Any, args: Any, kwargs: dict[str, Any], tx: Any) -> Any:
        if not is_ours(variable.kernel):
            return trace(tracer, variable, args, kwargs, tx)
        from shapetune.triton.graphs import TracedCall

        call = TracedCall(variable.kernel, tuple(args), dict(kwargs))

        def add_to_graph(final: Any, grids: list[Any], arguments: dict[str, Any], tx: Any) -> Any:
            if (place := call.choose(final.kernel.configs, grids)) is not None:
                kernel = _with_one_config(final.kernel, final.kernel.configs[place])
                final, grids = type(final)(kernel=kernel, kernel_idx=None, grid=final.grid), [grids[place]]
            return tracer.call_HOP(final, grids, arguments, tx)

        inner = copy.copy(tracer)  # it calls itself with new autotuners, which are not the program's
        inner.call_triton_kernel, inner.call_HOP = MethodType(trace, inner), add_to_graph
        return inner.call_triton_kernel(variable, args, kwargs, tx)

    module.TritonHOPifier.call_triton_kernel = call_triton_kernel


def _with_one_config(kernel: Any, config: Any) -> Any:
    from triton.runtime import Autotuner

    return Autotuner(kernel.fn, kernel.arg_names, [config], [], kernel.reset_to_zero, kernel.restore_value)


def _hook_cache_key(module: ModuleType) -> None:
    """Inductor's cache key has the graph's configs. AOTAutograd's is made before a `triton_op` is traced, and has only
    its kernels' source, so that cache would keep an earlier winner. It alone asks for an op's kernels. Every such op
    is kept out of it, since PyTorch reads an op's source to find its kernels, and misses some."""
    if (kernels_of := getattr(module, "get_triton_kernels_for_op", None)) is None:
        return

    @wraps(kernels_of)
    def unless_it_has_any(name: str) -> Any:
        if name in module.triton_ops_to_kernels:
            from torch._functorch._aot_autograd.autograd_cache import BypassAOTAutogradCache

            raise BypassAOTAutogradCache(f"shapetune may choose a config in {name}")
        return kernels_of(name)

    module.get_triton_kernels_for_op = unless_it_has_any  # type: ignore[attr-defined]
