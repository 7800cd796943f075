"""Taking over every Triton autotuner of a program, by replacing methods of Triton's own class.

That reaches the autotuners that exist already, and subclasses, whose own `run` calls ours through `super()`. Nothing
heavy is imported here: Triton waits for the program to import it, and the SDK for a kernel that has configs to choose.
"""

import os
import sys
from collections.abc import Callable, Mapping
from functools import cache, partial, wraps
from pathlib import Path
from types import MethodType, ModuleType
from typing import Any

from shapetune.after_import import after_import
from shapetune.dynamo import hide_from_dynamo
from shapetune.triton import run_log, torch_hooks

_STARTUP_FOLDER = str(Path(__file__).absolute().with_name("startup"))
_OLDEST_TRITON = (3, 6)


def install() -> None:
    """Send every Triton autotuner through shapetune: those of this process, whenever they are made, and those of the
    Python processes that it starts from now on. It does not import Triton, and a second call changes nothing."""
    os.environ.update(for_children(os.environ))
    take_over()


def for_children(environment: Mapping[str, str]) -> dict[str, str]:
    """The variables that make a new Python call `take_over` as it starts."""
    given = environment.get("PYTHONPATH")
    others = [folder for folder in given.split(os.pathsep) if folder != _STARTUP_FOLDER] if given else []
    return {"PYTHONPATH": os.pathsep.join([_STARTUP_FOLDER, *others])}


@cache
def take_over() -> None:
    """In this process alone."""
    after_import("triton.runtime.autotuner", _replace_methods)
    after_import("shapetune.client.calls.events", run_log.listen)


@cache
def join_torch_compile() -> None:
    torch_hooks.narrow_compiled_kernels(_is_ours)
    for function in (run, with_grid):
        hide_from_dynamo(function)


def run(kernel: Any, /, *args: Any, grid: Any, warmup: bool = False, **kwargs: Any) -> Any:
    """`Autotuner.run`."""
    if len(kernel.configs) < 2:
        return launch_config(kernel, kernel.configs[0], grid, warmup, args, kwargs)
    dispatcher = getattr(kernel, "_shapetune", None)
    if dispatcher is None or dispatcher.kernel is not kernel:
        from shapetune.triton.dispatcher import dispatcher_of

        dispatcher = dispatcher_of(kernel)
    return dispatcher.first_call(grid, True, args, kwargs) if warmup else dispatcher.warm.launch(grid, *args, **kwargs)


def with_grid(kernel: Any, grid: Any) -> Callable[..., Any]:
    """`Autotuner.__getitem__`, which skips `run` unless a subclass or the program has replaced that."""
    if (dispatcher := getattr(kernel, "_shapetune", None)) is not None:
        warm, is_ours = dispatcher.warm, getattr(kernel.run, "__func__", None) is run
        if is_ours and warm.kernel is kernel and len(kernel.configs) > 1:
            return MethodType(warm.launch, grid)  # which is quicker to make and to call than a `partial`
    return partial(kernel.run, grid=grid, warmup=False)


def launch_config(
    kernel: Any, config: Any, grid: Any, warmup: bool, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """What Triton does once it has chosen."""
    kernel.best_config = config
    if config.pre_hook is not None:
        named = dict(zip(kernel.arg_names, args, strict=False), **kwargs, grid=grid, warmup=warmup)
        config.pre_hook(named | config.all_kwargs())
    return kernel.fn.run(*args, grid=grid, warmup=warmup, **kwargs, **config.all_kwargs())


def _is_ours(kernel: Any) -> bool:
    return any(vars(base).get("__getitem__") is with_grid for base in type(kernel).__mro__) and len(kernel.configs) > 1


def _replace_methods(module: ModuleType) -> None:
    version = sys.modules["triton"].__version__
    if tuple(map(int, version.split(".")[:2])) < _OLDEST_TRITON:
        problem = f"{sys.executable} has Triton {version}, so its kernels are not taken over. That needs 3.6 or later."
        print(f"shapetune: {problem}", file=sys.stderr)
        run_log.note(run_log.RunEvent("left out", reason=problem))
        return
    autotuner = module.Autotuner
    bench = autotuner._bench

    @wraps(bench)
    def noted_bench(kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
        if "_shapetune" not in vars(kernel):
            reason = f"{type(kernel).__name__}.run tunes by itself, and never calls Autotuner.run"
            run_log.note(run_log.RunEvent("unchecked", kernel.base_fn.__name__, reason=reason))
        return bench(kernel, *args, **kwargs)

    autotuner.run, autotuner.__getitem__, autotuner._bench = run, with_grid, noted_bench
    join_torch_compile()
