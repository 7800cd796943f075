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
from shapetune import local
from shapetune.cli.failure import BAD_INPUT, Failure, printable
from shapetune.spec.errors import SpecError
from shapetune.tools.hosting import embedded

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
    """A client, and whether its service is this command's own. That one has no worker for the device `none`."""
    with ExitStack() as stack:
        client, is_own = stack.enter_context(sdk.Client()), False
        if not os.environ.get("SHAPETUNE_URL"):
            try:
                client.devices()
            except sdk.Unavailable:
                client, is_own = stack.enter_context(embedded(device)), True
            _note_other_store(is_own)
        yield client, is_own


def _note_other_store(is_own: bool) -> None:
    """While a service restarts, a command that was meant for it reaches another store."""
    notices = local.notices()
    live = [notice for notice in notices if notice.is_live]
    absent = [notice for notice in notices if notice not in live and os.path.exists(notice.data)]
    if not absent:
        return
    if live and not is_own:
        used = live[0].store
    else:
        from shapetune.cli.service_settings import settings_of, store_name

        used = store_name(settings_of(argparse.Namespace()))
    if used != absent[0].store:
        note = f"shapetune: the service on {absent[0].store} is not running, so this uses the store {used}"
        print(printable(note), file=sys.stderr)


def tuning_choices(options: argparse.Namespace) -> dict[str, Any]:
    limits = {name: value for name in ("seconds", "evaluations") if (value := getattr(options, name)) is not None}
    if limits and options.exhaustive:
        raise Failure(f"--exhaustive has no limit, so it does not go with --{min(limits)}", BAD_INPUT)
    given = {name: getattr(options, name) for name in ("device", "cache", "force") if name in options}
    return given | {"budget": "exhaustive" if options.exhaustive else limits or None}


def stage(job: sdk.Job) -> str:
    if not job.progress:
        return job.detail or job.status
    if not job.search:
        return f"{'racing' if job.progress.entered else 'compiling'} {job.progress.planned} candidates"
    leader = job.progress.best
    best = f"; best so far: {leader.name}, {leader.time_us:,.2f} us" if leader else ""
    return f"searching {'' if job.search.exact else 'about '}{job.search.candidates:,} candidates{best}"


def sweep_stage(sweep: sdk.Sweep) -> tuple[str, int, int]:
    ended = sweep.total - sweep.counts.get("queued", 0) - sweep.counts.get("running", 0)
    return sweep.detail or f"{ended} of {sweep.total} shapes", ended, sweep.total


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
