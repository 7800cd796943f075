"""`shapetune sweep` and `retune`."""

import json
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import click

from shapetune import client as sdk
from shapetune.cli import options, session
from shapetune.cli.arguments import GivenSet, checked_choices, for_the_sdk, on_a_device, read_word, words_of
from shapetune.cli.failure import BAD_INPUT, Failure, note
from shapetune.cli.recorded import sweep_recorded
from shapetune.cli.report import show_sweep
from shapetune.cli.shape_lists import alternatives, read_shapes
from shapetune.protocol import messages
from shapetune.spec.kernel_set import KernelSet
from shapetune.spec.problem.shape_text import default_dtypes
from shapetune.spec.problem.shapes import bind_sweep

_detach = click.option("--detach", is_flag=True, help="Print the sweep's id, and leave it running.")


@dataclass(frozen=True)
class _ShapeSources:
    """The options that say which shapes to sweep."""

    words: tuple[str, ...]
    dtype: str | None
    file: str | None
    missed: bool
    tuned_in: str | None


@click.command()
@click.argument("set_or_file", required=False)
@options.words
@click.option("--shapes", metavar="FILE", help="A CSV table or a JSON list, of dimensions or arrays by name.")
@click.option("--missed", is_flag=True, help="Add the keys that were asked for and have no winner.")
@click.option("--recorded", metavar="FILE", help="Tune the calls that `shapetune run --record` wrote, and no set.")
@click.option("--tuned-in", metavar="VERSION", help="Add the shapes that this version, or previous, has tuned.")
@options.dtype
@options.device
@options.version
@options.cache
@options.force
@options.budget
@_detach
@click.option("--follow", metavar="ID", help="Wait for a sweep that was started before.")
@click.option("--cancel", metavar="ID", help="Cancel one.")
@options.as_json
def sweep(
    set_or_file: str | None,
    words: tuple[str, ...],
    shapes: str | None,
    missed: bool,
    recorded: str | None,
    tuned_in: str | None,
    dtype: str | None,
    device: str | None,
    version: str | None,
    cache: str | None,
    force: bool,
    seconds: float | None,
    evaluations: int | None,
    exhaustive: bool,
    detach: bool,
    follow: str | None,
    cancel: str | None,
    as_json: bool,
) -> None:
    """Tune a grid or a file of shapes, behind any request that waits.

    SET_OR_FILE is a registered set's name, or a .toml or .json file. A grid is given as M=64,100, N=64..4096 (which
    doubles), K=100..500+50 or T=float32,float16.
    """
    if [bool(set_or_file), bool(recorded), bool(follow), bool(cancel)].count(True) != 1:
        raise Failure("give one of a set, --recorded FILE, --follow ID and --cancel ID", BAD_INPUT)
    if recorded and (shapes or missed or tuned_in or dtype or version or cache):
        raise Failure("a recording says which sets and shapes to tune, and how", BAD_INPUT)
    with session.plain_errors():
        choices = checked_choices(seconds, evaluations, exhaustive, device=device, cache=cache, force=force)
        if recorded:
            sweep_recorded(Path(recorded), choices, detach, as_json)
            return
        given = GivenSet(set_or_file, version) if set_or_file else None

        def start(client: sdk.Client) -> sdk.Sweep:
            if given:
                return _start(client, given, _ShapeSources(words, dtype, shapes, missed, tuned_in), choices)
            return client.cancel_sweep(cancel) if cancel else client.get_sweep(follow or "")

        with _running(start, device, detach) as (client, result):
            if given and 0 < result.total == result.counts.get("done"):
                given.make_current(client)
            elif given and given.waits_to_be_current(client):
                note(f"{set_or_file}: it is stored, but is not the current version; `shapetune register` makes it so")
            _show(client, result, detach, as_json)
    if not (detach or cancel):
        _ensure_done(result, "have no winner")


@click.command()
@options.set_name
@click.argument("key", required=False)
@options.device
@options.version
@options.budget
@_detach
@options.as_json
def retune(
    name: str,
    key: str | None,
    device: str | None,
    version: str | None,
    seconds: float | None,
    evaluations: int | None,
    exhaustive: bool,
    detach: bool,
    as_json: bool,
) -> None:
    """Tune a KEY again, such as M=512,N=256,T=float32, or every tuned key, while its winner is still served."""
    with session.plain_errors():
        choices = checked_choices(seconds, evaluations, exhaustive, device=device)

        def start(client: sdk.Client) -> sdk.Sweep:
            return client.start_retune(name, key, version=version, **choices)

        with _running(start, device, detach) as (client, result):
            _show(client, result, detach, as_json)
    if not detach:
        _ensure_done(result, "failed")


@contextmanager
def _running(
    start: Callable[[sdk.Client], sdk.Sweep], device: str | None, detach: bool
) -> Iterator[tuple[sdk.Client, sdk.Sweep]]:
    """Starts a sweep, and waits for its end unless it is to `detach`. The service stays up for the block."""
    with ExitStack() as stack:
        with session.progress() as progress:
            client, is_own = stack.enter_context(session.for_sweeps(device, detach))
            started = start(client)
            result = started if detach else session.follow(client, [started], progress, is_own)[0]
        yield client, result


def _show(client: sdk.Client, sweep: sdk.Sweep, detach: bool, as_json: bool) -> None:
    swept = [] if detach else client.sweep_shapes(sweep.sweep)
    if as_json:
        print(json.dumps(sweep.model_dump() | {"shapes": [shape.model_dump() for shape in swept]}, indent=2))
    elif detach:
        print(sweep.sweep)
    else:
        show_sweep(sweep, swept)


def _ensure_done(sweep: sdk.Sweep, otherwise: str) -> None:
    if missing := sweep.total - sweep.counts.get("done", 0):
        raise Failure(f"{missing} of {sweep.total} shapes {otherwise}")


def _start(client: sdk.Client, given: GivenSet, sources: _ShapeSources, choices: dict[str, Any]) -> sdk.Sweep:
    kernel_set = given.read(client)
    shapes, grid = _shapes_and_grid(kernel_set, sources)
    tuned_in = sources.tuned_in and given.other_version(client, sources.tuned_in)

    def bind() -> None:
        """As the service does, but with each shape's place in its file."""
        if shapes or grid:
            binding = partial(bind_sweep, kernel_set, shapes=shapes, grid=grid, cache=choices["cache"])
            on_a_device(client, choices["device"], kernel_set, binding)

    if given.is_a_file:
        bind()
    try:
        return client.start_sweep(
            kernel_set.name,
            [{name: for_the_sdk(value) for name, value in shape.items()} for shape in shapes.values()],
            grid={name: list(map(for_the_sdk, values)) for name, values in grid.items()},
            version=given.store(client),
            missed=sources.missed,
            tuned_in=tuned_in,
            **choices,
        )
    except sdk.InvalidRequest:
        bind()
        raise


def _shapes_and_grid(
    kernel_set: KernelSet, sources: _ShapeSources
) -> tuple[dict[str, dict[str, Any]], dict[str, list[Any]]]:
    grid = {
        name: [read_word(kernel_set, name, text, sources.dtype) for text in alternatives(name, texts)]
        for name, texts in words_of(sources.words).items()
    }
    shapes: dict[str, dict[str, Any]] = {}
    if sources.file:
        shapes, ignored = read_shapes(Path(sources.file), kernel_set, grid.keys())
        if ignored:
            note(f"{kernel_set.name} has no use for these in {sources.file}: {', '.join(ignored):.300}")
    if not (shapes or grid or sources.missed or sources.tuned_in):
        raise Failure("give a grid such as N=64..4096, --shapes, --missed or --tuned-in", BAD_INPUT)
    if (count := max(len(shapes), 1) * math.prod(map(len, grid.values()))) > messages.MAX_SWEEP:
        raise Failure(f"this makes {count} shapes, and a sweep may have {messages.MAX_SWEEP}", BAD_INPUT)
    # An array of the grid settles a dtype only if it has one at every point.
    point = {name: min(values, key=lambda v: isinstance(v, tuple) and bool(v[1])) for name, values in grid.items()}
    for shape in shapes.values():
        shape |= default_dtypes(kernel_set, shape | point, sources.dtype)
    if grid and not shapes:
        grid |= {name: [dtype] for name, dtype in default_dtypes(kernel_set, point, sources.dtype).items()}
    return shapes, grid
