"""Choosing a config on the caller's own tensors, where shapetune has no ranking to go by."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import triton

from shapetune.client.calls.arguments import Arguments


def first_that_launches(configs: Sequence[Any], launch: Callable[[Any], Any], written: Callable[[], list[Any]]) -> Any:
    """What `launch` returns for the first config that it does not raise on, or else the first error.

    On a GPU, a config that cannot be compiled, loaded or launched has written nothing. The interpreter finds such
    faults only as it runs, so there the tensors that may be `written` are put back."""
    restore = _saved(written() if triton.knobs.runtime.interpret and len(configs) > 1 else [])
    failures = []
    try:
        for config in configs:
            try:
                return launch(config)
            except Exception as error:
                failures.append(error)
                restore()
        raise failures[0]
    finally:
        failures.clear()  # their tracebacks hold this frame, and the call's tensors


def timed_by_triton(kernel: Any, configs: Sequence[Any], call: Arguments, written: list[Any]) -> dict[Any, Any]:
    """Each config's timings, on a device that shapetune has no timer for."""
    restore, timings = _saved(written), {}
    kernel.nargs = dict(zip(kernel.arg_names, call.args, strict=False))
    try:
        for config in configs:
            try:
                timings[config] = kernel._bench(*call.args, config=config, **call.kwargs)
            finally:
                restore()
    finally:
        kernel.nargs = None  # or it would keep the call's tensors alive
    return timings


def _saved(tensors: Iterable[Any]) -> Callable[[], None]:
    """A function that restores their whole storages, since a kernel's pointers may reach past a view."""
    storages = (tensor.untyped_storage() for tensor in tensors if hasattr(tensor, "untyped_storage"))
    copies = [(storage, storage.clone()) for storage in {each.data_ptr(): each for each in storages}.values()]

    def restore() -> None:
        for storage, was in copies:
            storage.copy_(was)

    return restore
