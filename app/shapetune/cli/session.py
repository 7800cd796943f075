"""What the commands that are clients share: a service to talk to, its errors in plain words, and a progress bar."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from shapetune import client as sdk
from shapetune import local
from shapetune.cli.failure import BAD_INPUT, Failure, note
from shapetune.spec.errors import SpecError
from shapetune.tools.hosting import embedded

ShowProgress = Callable[[str, int, int | None], None]
_POLL_SECONDS = 0.5
_OUTAGE_SECONDS = 120.0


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
        connected, is_own = stack.enter_context(sdk.Client()), False
        if not os.environ.get("SHAPETUNE_URL"):
            try:
                connected.devices()
            except sdk.Unavailable:
                connected, is_own = stack.enter_context(embedded(device)), True
            _note_other_store(is_own)
        yield connected, is_own


@contextmanager
def for_sweeps(device: str | None, detach: bool) -> Iterator[tuple[sdk.Client, bool]]:
    with service(device) as (connected, is_own):
        if detach and is_own:
            raise Failure("--detach needs a running service; start one with shapetune serve", BAD_INPUT)
        yield connected, is_own


@contextmanager
def client(device: str | None = "none") -> Iterator[sdk.Client]:
    """For a command that tunes nothing. The service's errors become the command's."""
    with plain_errors(), service(device) as (connected, _):
        yield connected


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

        used = store_name(settings_of())
    if used != absent[0].store:
        note(f"the service on {absent[0].store} is not running, so this uses the store {used}")


def stage(job: sdk.Job) -> str:
    if not job.progress:
        return job.detail or job.status
    if not job.search:
        return f"{'racing' if job.progress.entered else 'compiling'} {job.progress.planned} candidates"
    leader = job.progress.best
    best = f"; best so far: {leader.name}, {leader.time_us:,.2f} us" if leader else ""
    return f"searching {'' if job.search.exact else 'about '}{job.search.candidates:,} candidates{best}"


def sweep_stage(*sweeps: sdk.Sweep) -> tuple[str, int, int]:
    total = sum(sweep.total for sweep in sweeps)
    ended = total - sum(sweep.counts.get("queued", 0) + sweep.counts.get("running", 0) for sweep in sweeps)
    # Of many, most only wait behind each other.
    detail = sweeps[0].detail if len(sweeps) == 1 or not ended else None
    return detail or f"{ended} of {total} shapes", ended, total


def follow(connected: sdk.Client, started: list[sdk.Sweep], show: ShowProgress, is_own: bool) -> list[sdk.Sweep]:
    """The sweeps, once they have ended. A sweep outlasts a restart of its service, and so does this."""
    sweeps, heard_at = list(started), time.monotonic()
    try:
        for place, sweep in enumerate(sweeps):
            while sweep.status == "running":
                show(*sweep_stage(*sweeps))
                try:
                    sweep, heard_at = connected.get_sweep(sweep.sweep, wait=_POLL_SECONDS), time.monotonic()
                except sdk.Unavailable:
                    if is_own or time.monotonic() - heard_at > _OUTAGE_SECONDS:
                        raise
                    sweep = sweep.model_copy(update={"detail": "waiting for the service to answer"})
                    time.sleep(_POLL_SECONDS)
                sweeps[place] = sweep
    except KeyboardInterrupt:
        # Of a recording's many sweeps, no one id would stop the rest.
        running, stops = [sweep.sweep for sweep in sweeps if sweep.status == "running"], is_own or len(sweeps) > 1
        for name in running if stops else ():
            connected.cancel_sweep(name)
        goes_on = f"it goes on; to stop it: shapetune sweep --cancel {sweeps[0].sweep}"
        note("the same command goes on from here" if stops else goes_on)
        raise
    return sweeps


@contextmanager
def progress() -> Iterator[ShowProgress]:
    """A bar on a terminal, and a line for each new stage in a log."""
    from rich.console import Console  # slow to import, and most commands show no progress
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    console = Console(stderr=True, markup=False, highlight=False, emoji=False)
    columns = (SpinnerColumn(), TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("starting", total=None)

        def show(stage: str, completed: int, total: int | None) -> None:
            if stage != bar.tasks[0].description and not console.is_terminal:
                console.print(stage, soft_wrap=True)
            bar.update(task, description=stage, completed=completed, total=total)

        yield show
