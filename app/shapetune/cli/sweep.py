"""`shapetune sweep` and `retune`."""

import argparse
import json
import re
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from shapetune import client as sdk
from shapetune.cli import session
from shapetune.cli.arguments import document_in, words_of
from shapetune.cli.failure import BAD_INPUT, Failure
from shapetune.cli.report import show_sweep
from shapetune.cli.shape_lists import alternatives, read_shapes, setting
from shapetune.spec.dtypes import is_dtype_variable
from shapetune.spec.errors import SpecError

_POLL_SECONDS = 0.5
_OUTAGE_SECONDS = 120.0


def run(options: argparse.Namespace) -> None:
    is_retune, choices = options.command == "retune", session.tuning_choices(options)
    if not is_retune and [bool(options.set), bool(options.follow), bool(options.cancel)].count(True) != 1:
        raise Failure("give one of a set, --follow ID and --cancel ID", BAD_INPUT)
    with session.plain_errors(), ExitStack() as stack:
        begin = _beginning(options, choices)
        with session.progress() as progress:
            client, is_own = stack.enter_context(session.service(options.device))
            if options.detach and is_own:
                raise Failure("--detach needs a running service; start one with shapetune serve", BAD_INPUT)
            sweep = begin(client)
            if not options.detach:
                sweep = _follow(client, sweep, progress, is_own)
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


def _beginning(options: argparse.Namespace, choices: dict[str, Any]) -> Callable[[sdk.Client], sdk.Sweep]:
    """Files are read now, so that a mistake in one shows before a service starts."""
    if options.command == "retune":
        return lambda client: client.start_retune(options.set, options.key, version=options.version, **choices)
    if not options.set:
        return lambda client: (
            client.cancel_sweep(options.cancel) if options.cancel else client.get_sweep(options.follow)
        )
    document = document_in(options.set)
    grid = {name: alternatives(name, text) for name, text in words_of(options.arguments).items()}
    shapes = read_shapes(Path(options.shapes)) if options.shapes else {}

    def begin(client: sdk.Client) -> sdk.Sweep:
        stored = session.stored_set(client, options.set, document, options.version)
        return _start(
            client, stored, shapes, grid, options.dtype, missed=options.missed, tuned_in=options.tuned_in, **choices
        )

    return begin


def _start(
    client: sdk.Client,
    stored: sdk.StoredSet,
    shapes: dict[str, dict[str, Any]],
    grid: dict[str, list[str]],
    dtype: str | None,
    **choices: Any,
) -> sdk.Sweep:
    arrays = {arg["name"]: arg["dtype"] for arg in stored.document["args"] if "shape" in arg}
    axes = {name: [setting(name, text, name in arrays) for text in texts] for name, texts in grid.items()}
    variables = {name for name in arrays.values() if is_dtype_variable(name)}
    if dtype and not variables and set(arrays.values()) != {dtype}:
        raise SpecError("--dtype", f"{stored.name} leaves no dtype open")
    defaults = dict.fromkeys(variables - grid.keys(), dtype) if dtype else {}
    rows = []
    for place, shape in shapes.items():
        try:
            rows.append(defaults | {name: setting(name, value, name in arrays) for name, value in shape.items()})
        except SpecError as error:
            raise SpecError(place, str(error)) from None
    if axes and not rows:
        axes |= {name: [value] for name, value in defaults.items()}
    try:
        return client.start_sweep(stored.name, rows, grid=axes, version=stored.version, **choices)
    except sdk.InvalidRequest as error:
        places = list(shapes)
        raise SpecError(
            "", re.sub(r"^(at )?shapes\[(\d+)\]\.?", lambda found: _place(places, found), str(error))
        ) from None


def _place(places: list[str], found: re.Match[str]) -> str:
    return places[int(found[2])] + (": " if found[0].endswith(".") else "")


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
