"""`shapetune tune`."""

import argparse
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from shapetune import client as sdk
from shapetune.cli.failure import BAD_INPUT, FAILED, Failure
from shapetune.cli.report import show
from shapetune.client.embedded import embedded_service
from shapetune.spec.dtypes import is_dtype_variable
from shapetune.spec.errors import SpecError, unknown
from shapetune.spec.files import SUFFIXES, read_set


def run(options: argparse.Namespace) -> None:
    words = _words(options.arguments)
    try:
        path = Path(options.set)
        is_file = path.suffix.lower() in SUFFIXES or os.sep in options.set
        document = read_set(path) if is_file else None
        with ExitStack() as stack:
            with _progress() as update:
                running = _running_service()
                client = stack.enter_context(
                    running or sdk.Client(*stack.enter_context(embedded_service(options.device)))
                )
                job = _tune(client, options, document, words, update, cancel_if_interrupted=not running)
            if options.json:
                print(job.model_dump_json(indent=2))
            else:
                show(Console(width=None if sys.stdout.isatty() else 200), job, options.all)
    except (SpecError, sdk.InvalidRequest, sdk.NotFound) as error:
        raise Failure(str(error), BAD_INPUT) from None
    except sdk.ShapetuneError as error:
        raise Failure(str(error)) from None
    if job.status != "done":
        raise Failure(job.detail or job.status, FAILED)


def _running_service() -> sdk.Client | None:
    client = sdk.Client()
    if not os.environ.get("SHAPETUNE_URL"):
        try:
            client.devices()
        except sdk.Unavailable:
            client.close()
            return None
    return client


def _tune(
    client: sdk.Client,
    options: argparse.Namespace,
    document: dict[str, Any] | None,
    words: dict[str, str],
    update: Callable[[sdk.Job], None],
    cancel_if_interrupted: bool,
) -> sdk.Job:
    name, version = options.set, None
    if document:
        registration = client.register(document)
        name, version = registration.name, registration.version
    stored = client.get_set(name, version=version)
    arguments = _arguments(words, stored.document["args"], options.dtype)
    seen: list[sdk.Job] = []

    def on_progress(job: sdk.Job) -> None:
        seen[:] = [job]
        update(job)

    choices = {"device": options.device, "cache": options.cache, "force": options.force}
    try:
        job = client.tune(name, arguments, version=stored.version, timeout=None, on_progress=on_progress, **choices)
    except sdk.TuneFailed as failed:
        assert failed.job
        return failed.job
    except KeyboardInterrupt:
        # Left queued in the user's own store, it would run ahead of their next command.
        if seen and cancel_if_interrupted:
            client.cancel(seen[0].job)
        raise
    if not job.candidates:
        with suppress(sdk.NotFound):
            return job.model_copy(update={"candidates": client.job(job.job).candidates})
    return job


def _words(arguments: list[str]) -> dict[str, str]:
    words: dict[str, str] = {}
    for argument in arguments:
        name, _, value = (part.strip() for part in argument.partition("="))
        if not name or not value:
            raise Failure(f"expected NAME=VALUE, such as a=512x256, not {argument!r}", BAD_INPUT)
        if name in words:
            raise Failure(f"{name} is given twice", BAD_INPUT)
        words[name] = value
    return words


def _arguments(words: dict[str, str], args: list[dict[str, Any]], dtype: str | None) -> dict[str, Any]:
    """`x=1000` is a shape or a number, whichever the set declares."""
    declared = {arg["name"]: arg for arg in args}
    is_open = {arg["name"]: is_dtype_variable(arg["dtype"]) for arg in args if "shape" in arg}
    arguments: dict[str, Any] = {}
    for name, text in words.items():
        if name not in declared:
            raise SpecError("", unknown("argument", name, declared))
        if name not in is_open:
            arguments[name] = _number(name, text)
            continue
        sizes, _, own_dtype = text.partition(":")
        try:
            shape = [int(size) for size in re.split("[xX,*\u00d7]", sizes.strip("()[], "))]
        except ValueError:
            raise SpecError(name, f"expected a shape such as 512x256, not {sizes!r}") from None
        # In a set with no open dtype, --dtype goes to every array, so that a wrong one is refused.
        applies = is_open[name] or not any(is_open.values())
        arguments[name] = sdk.Shape(shape, own_dtype or (dtype if applies else None))
    return arguments


def _number(name: str, text: str) -> float:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    raise SpecError(name, f"expected a number, not {text!r}")


@contextmanager
def _progress() -> Iterator[Callable[[sdk.Job], None]]:
    """A bar on a terminal, and a line for each new stage in a log."""
    console = Console(stderr=True, markup=False, highlight=False)
    columns = (SpinnerColumn(), TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("starting", total=None)

        def update(job: sdk.Job) -> None:
            progress, stage = job.progress, job.detail or job.status
            if progress:
                stage = f"{'racing' if progress.entered else 'compiling'} {progress.planned} candidates"
                bar.update(task, completed=progress.entered, total=progress.planned + 1)
            if stage != bar.tasks[0].description and not console.is_terminal:
                console.print(stage)
            bar.update(task, description=stage)

        yield update
