"""`shapetune sweep` and `retune`."""

import argparse
import json
import math
import sys
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from shapetune import client as sdk
from shapetune.cli import session
from shapetune.cli.arguments import checked_choices, for_the_sdk, on_a_device, read_word, words_of
from shapetune.cli.failure import BAD_INPUT, Failure, printable
from shapetune.cli.given_set import GivenSet
from shapetune.cli.report import show_sweep
from shapetune.cli.shape_lists import alternatives, read_shapes
from shapetune.protocol import messages
from shapetune.spec.kernel_set import KernelSet
from shapetune.spec.problem.shape_text import default_dtypes
from shapetune.spec.problem.shapes import bind_sweep

_POLL_SECONDS = 0.5
_OUTAGE_SECONDS = 120.0


def run(options: argparse.Namespace) -> None:
    is_retune = options.command == "retune"
    if not is_retune and [bool(options.set), bool(options.follow), bool(options.cancel)].count(True) != 1:
        raise Failure("give one of a set, --follow ID and --cancel ID", BAD_INPUT)
    with session.plain_errors(), ExitStack() as stack:
        choices = checked_choices(options)
        given = GivenSet(options.set, options.version) if options.set and not is_retune else None
        with session.progress() as progress:
            client, is_own = stack.enter_context(session.service(options.device))
            if options.detach and is_own:
                raise Failure("--detach needs a running service; start one with shapetune serve", BAD_INPUT)
            if given:
                sweep = _start(client, given, options, choices)
            elif is_retune:
                sweep = client.start_retune(options.set, options.key, version=options.version, **choices)
            else:
                sweep = client.cancel_sweep(options.cancel) if options.cancel else client.get_sweep(options.follow)
            if not options.detach:
                sweep = _follow(client, sweep, progress, is_own)
        if given and 0 < sweep.total == sweep.counts.get("done"):
            given.make_current(client)
        elif given and given.waits_to_be_current(client):
            note = "it is stored, but is not the current version; `shapetune register` makes it so"
            print(f"shapetune: {printable(options.set)}: {note}", file=sys.stderr)
        swept = [] if options.detach else client.sweep_shapes(sweep.sweep)
        if options.json:
            print(json.dumps(sweep.model_dump() | {"shapes": [shape.model_dump() for shape in swept]}, indent=2))
        elif options.detach:
            print(sweep.sweep)
        else:
            show_sweep(session.output(), sweep, swept)
    is_awaited = not options.detach and (is_retune or not options.cancel)
    if is_awaited and (missing := sweep.total - sweep.counts.get("done", 0)):
        raise Failure(f"{missing} of {sweep.total} shapes {'failed' if is_retune else 'have no winner'}")


def _start(client: sdk.Client, given: GivenSet, options: argparse.Namespace, choices: dict[str, Any]) -> sdk.Sweep:
    kernel_set = given.read(client)
    shapes, grid = _shapes_and_grid(kernel_set, options)
    tuned_in = options.tuned_in and given.other_version(client, options.tuned_in)

    def bind() -> None:
        """As the service does, but with each shape's place in its file."""
        if shapes or grid:
            binding = partial(bind_sweep, kernel_set, shapes=shapes, grid=grid, cache=options.cache)
            on_a_device(client, options.device, kernel_set, binding)

    if given.is_a_file:
        bind()
    try:
        return client.start_sweep(
            kernel_set.name,
            [{name: for_the_sdk(value) for name, value in shape.items()} for shape in shapes.values()],
            grid={name: list(map(for_the_sdk, values)) for name, values in grid.items()},
            version=given.store(client),
            missed=options.missed,
            tuned_in=tuned_in,
            **choices,
        )
    except sdk.InvalidRequest:
        bind()
        raise


def _shapes_and_grid(
    kernel_set: KernelSet, options: argparse.Namespace
) -> tuple[dict[str, dict[str, Any]], dict[str, list[Any]]]:
    grid = {
        name: [read_word(kernel_set, name, text, options.dtype) for text in alternatives(name, texts)]
        for name, texts in words_of(options.arguments).items()
    }
    shapes: dict[str, dict[str, Any]] = {}
    if options.shapes:
        shapes, ignored = read_shapes(Path(options.shapes), kernel_set, grid.keys())
        if ignored:
            note = f"{kernel_set.name} has no use for these in {options.shapes}: {', '.join(ignored):.300}"
            print(f"shapetune: {printable(note)}", file=sys.stderr)
    if not (shapes or grid or options.missed or options.tuned_in):
        raise Failure("give a grid such as N=64..4096, --shapes, --missed or --tuned-in", BAD_INPUT)
    if (count := max(len(shapes), 1) * math.prod(map(len, grid.values()))) > messages.MAX_SWEEP:
        raise Failure(f"this makes {count} shapes, and a sweep may have {messages.MAX_SWEEP}", BAD_INPUT)
    # An array of the grid settles a dtype only if it has one at every point.
    point = {name: min(values, key=lambda v: isinstance(v, tuple) and bool(v[1])) for name, values in grid.items()}
    for shape in shapes.values():
        shape |= default_dtypes(kernel_set, shape | point, options.dtype)
    if grid and not shapes:
        grid |= {name: [dtype] for name, dtype in default_dtypes(kernel_set, point, options.dtype).items()}
    return shapes, grid


def _follow(client: sdk.Client, sweep: sdk.Sweep, progress: session.ShowProgress, is_own: bool) -> sdk.Sweep:
    """A sweep outlasts a restart of its service, and so does this."""
    heard_at = time.monotonic()
    try:
        while sweep.status == "running":
            progress(*session.sweep_stage(sweep))
            try:
                sweep, heard_at = client.get_sweep(sweep.sweep, wait=_POLL_SECONDS), time.monotonic()
            except sdk.Unavailable:
                if is_own or time.monotonic() - heard_at > _OUTAGE_SECONDS:
                    raise
                sweep = sweep.model_copy(update={"detail": "waiting for the service to answer"})
                time.sleep(_POLL_SECONDS)
    except KeyboardInterrupt:
        if is_own:
            client.cancel_sweep(sweep.sweep)
        advice = (
            "the same command goes on from here"
            if is_own
            else f"it goes on; to stop it: shapetune sweep --cancel {sweep.sweep}"
        )
        print(f"shapetune: {advice}", file=sys.stderr)
        raise
    return sweep
