"""What the commands that tune share: a service to talk to, the set, and a progress bar."""

import argparse
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from shapetune import client as sdk
from shapetune.cli.failure import BAD_INPUT, Failure
from shapetune.client.embedded import embedded_service
from shapetune.spec.errors import SpecError

ShowProgress = Callable[[str, int, int | None], None]


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except (SpecError, sdk.InvalidRequest, sdk.NotFound) as error:
        raise Failure(str(error), BAD_INPUT) from None
    except sdk.ShapetuneError as error:
        raise Failure(str(error)) from None


@contextmanager
def service(device: str | None) -> Iterator[tuple[sdk.Client, bool]]:
    """A client, and whether its service is this command's own."""
    with ExitStack() as stack:
        client, is_own = stack.enter_context(sdk.Client()), False
        if not os.environ.get("SHAPETUNE_URL"):
            try:
                client.devices()
            except sdk.Unavailable:
                client, is_own = stack.enter_context(sdk.Client(*stack.enter_context(embedded_service(device)))), True
        yield client, is_own


def stored_set(client: sdk.Client, name: str, document: dict[str, Any] | None) -> sdk.StoredSet:
    if document is None:
        return client.get_set(name)
    registration = client.register(document)
    return client.get_set(registration.name, version=registration.version)


def tuning_choices(options: argparse.Namespace) -> dict[str, Any]:
    limits = {name: value for name in ("seconds", "evaluations") if (value := getattr(options, name)) is not None}
    if limits and options.exhaustive:
        raise Failure(f"--exhaustive has no limit, so it does not go with --{min(limits)}", BAD_INPUT)
    budget = "exhaustive" if options.exhaustive else limits or None
    return {"device": options.device, "cache": options.cache, "force": options.force, "budget": budget}


def output() -> Console:
    return Console(width=None if sys.stdout.isatty() else 200)


@contextmanager
def progress() -> Iterator[ShowProgress]:
    """A bar on a terminal, and a line for each new stage in a log."""
    console = Console(stderr=True, markup=False, highlight=False, emoji=False)
    columns = (SpinnerColumn(), TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("starting", total=None)

        def show(stage: str, completed: int, total: int | None) -> None:
            if stage != bar.tasks[0].description and not console.is_terminal:
                console.print(stage, soft_wrap=True)
            bar.update(task, description=stage, completed=completed, total=total)

        yield show
