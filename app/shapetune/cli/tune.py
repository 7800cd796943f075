"""`shapetune tune`."""

import argparse
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from shapetune import client as sdk
from shapetune.cli.arguments import arguments_of, document_in, words_of
from shapetune.cli.failure import BAD_INPUT, FAILED, Failure
from shapetune.cli.report import show
from shapetune.client.embedded import embedded_service
from shapetune.spec.errors import SpecError


def run(options: argparse.Namespace) -> None:
    words = words_of(options.arguments)
    try:
        document = document_in(options.set)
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
    arguments = arguments_of(words, stored.document["args"], options.dtype)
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
