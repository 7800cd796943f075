"""The operations on sweeps and misses."""

import math
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from shapetune.client import errors
from shapetune.client.operations import (
    Operation,
    Request,
    body_of,
    dtype_name,
    form_of,
    pages,
    parse,
    patience_until,
    segment,
)
from shapetune.protocol import messages

Shapes = Iterable[Mapping[str, Any]]
Grid = Mapping[str, Iterable[Any]]
_PLANNING_SECONDS = 60.0


def start_sweep(
    set: str,
    shapes: Shapes = (),
    *,
    grid: Grid | None = None,
    missed: bool = False,
    tuned_in: str | None = None,
    keys: Iterable[str] | None = None,
    device: str | None = None,
    version: str | None = None,
    cache: messages.Cache | None = None,
    force: bool = False,
    budget: messages.BudgetChoice = None,
) -> Operation[messages.Sweep]:
    """Queue each of `shapes` at each point of `grid`, behind any request that waits, and return at once.

    Names are dimensions, dtype variables, scalars or arrays. `missed` adds the keys that were asked for and have
    no winner. `tuned_in` adds the shapes that a version's keys were timed at, or those of some `keys`.
    """
    fields = {
        "tuned_in": tuned_in,
        "keys": None if keys is None else list(keys),
        "shapes": [{name: _setting(name, value) for name, value in shape.items()} for shape in shapes],
        "grid": {name: [_setting(name, value) for value in _values(values)] for name, values in (grid or {}).items()},
    }
    options = {"missed": missed, "device": device, "version": version, "cache": cache, "force": force, "budget": budget}
    body = body_of(messages.SweepRequest, {"set": set, **fields, **options})
    return parse(messages.Sweep, (yield Request("POST", "/v1/sweeps", body, wait=_PLANNING_SECONDS)))


def sweep(
    set: str,
    shapes: Shapes = (),
    *,
    timeout: float | None = None,
    on_progress: Callable[[messages.Sweep], None] | None = None,
    **options: Any,
) -> Operation[messages.Sweep]:
    """`start_sweep`, and then wait for it to end. Jobs that failed are in its `counts`."""
    return (yield from follow((yield from start_sweep(set, shapes, **options)), timeout, on_progress))


def follow(
    state: messages.Sweep, timeout: float | None, on_progress: Callable[[messages.Sweep], None] | None
) -> Operation[messages.Sweep]:
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    while state.status == "running":
        if on_progress:
            on_progress(state)
        if not (patience := patience_until(deadline, on_progress is not None)):
            raise errors.TuneTimeout(f"sweep {state.sweep} is still running after {timeout} s")
        state = yield from get_sweep(state.sweep, wait=patience)
    return state


def get_sweep(sweep: str, *, wait: float = 0) -> Operation[messages.Sweep]:
    """A sweep's progress, after waiting up to `wait` seconds for it to end."""
    return parse(
        messages.Sweep, (yield Request("GET", f"/v1/sweeps/{segment(sweep)}", params={"wait": wait}, wait=wait))
    )


def sweep_shapes(sweep: str) -> Operation[list[messages.Swept]]:
    """Each shape with its job and winner, in the order of tuning."""
    return (yield from pages(messages.Swept, f"/v1/sweeps/{segment(sweep)}/shapes"))


def cancel_sweep(sweep: str) -> Operation[messages.Sweep]:
    """Cancel its unfinished jobs, but for those that a request or another sweep has joined."""
    return parse(messages.Sweep, (yield Request("DELETE", f"/v1/sweeps/{segment(sweep)}")))


def misses(
    set: str, *, device: str | None = None, limit: int | None = None, offset: int = 0
) -> Operation[list[messages.Miss]]:
    """Keys that were asked for and still have no winner, the most asked for first."""
    return (yield from pages(messages.Miss, f"/v1/misses/{segment(set)}", limit, offset, device=device))


def _values(values: Any) -> Iterable[Any]:
    return values if isinstance(values, Iterable) and not isinstance(values, str) else [values]


def _setting(name: str, value: Any) -> Any:
    is_dtype = isinstance(value, str | type) or "dtype" in type(value).__name__.lower()
    return dtype_name(value) if is_dtype else form_of(name, value)
