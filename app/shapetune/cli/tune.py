"""`shapetune tune`, and `explain`, which shows what a tune would do."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import click

from shapetune import client as sdk
from shapetune.cli import options, session
from shapetune.cli.arguments import (
    GivenSet,
    arguments_of,
    arrays_of,
    checked_choices,
    on_a_device,
    read_shape,
    words_of,
)
from shapetune.cli.failure import FAILED, Failure
from shapetune.cli.report import show_job
from shapetune.client.upload import Upload
from shapetune.spec.kernel_set import KernelSet
from shapetune.spec.problem import Problem
from shapetune.spec.problem.shapes import bind_named
from shapetune.spec.properties import Properties
from shapetune.tuning.key import format_key

_NAMED = 6


@click.command()
@click.argument("set_or_file")
@options.words
@options.dtype
@options.device
@options.version
@options.cache
@options.force
@options.budget
@click.option("--all", "show_all", is_flag=True, help="List every candidate, with whole logs.")
@options.as_json
def tune(
    set_or_file: str,
    words: tuple[str, ...],
    dtype: str | None,
    device: str | None,
    version: str | None,
    cache: str | None,
    force: bool,
    seconds: float | None,
    evaluations: int | None,
    exhaustive: bool,
    show_all: bool,
    as_json: bool,
) -> None:
    """Tune a set for one shape, and show the ranking.

    SET_OR_FILE is a registered set's name, or a .toml or .json file. The shape is given as M=512, T=float16,
    alpha=2.5, a=512x256 or x=1000:float16, or as x=@x.npy to tune on that array.
    """
    with session.plain_errors(), ExitStack() as stack:
        texts = words_of(words)
        choices = checked_choices(seconds, evaluations, exhaustive, device=device, cache=cache, force=force)
        given = GivenSet(set_or_file, version)
        with session.progress() as progress:
            client, is_own = stack.enter_context(session.service(device))
            kernel_set = given.read(client)
            named = read_shape(kernel_set, texts, dtype)
            problem = on_a_device(client, device, kernel_set, partial(_tunable, kernel_set, named, cache))
            arguments = arguments_of(problem, named)
            if arrays := _to_send(kernel_set, texts):
                # With the scalars spelt out, `data` cannot be taken for one of them.
                scalars = {arg.name: arg.value for arg in kernel_set.spec.scalars if arg.is_free}
                arguments, choices["data"] = scalars | arguments | arrays, True
            choices["version"] = given.store(client)
            job = _tune(client, kernel_set.name, arguments, choices, progress, cancel_if_interrupted=is_own)
        if job.status == "done":
            given.make_current(client)
        if as_json:
            print(job.model_dump_json(indent=2))
        else:
            show_job(job, show_all)
    if job.status != "done":
        raise Failure(job.detail or job.status, FAILED)


def _tunable(kernel_set: KernelSet, named: dict[str, Any], cache: str | None, device: Properties) -> Problem:
    problem = bind_named(kernel_set, device, named, cache)
    problem.ensure_a_candidate(device.kind)
    problem.ensure_tunable()
    return problem


def _to_send(kernel_set: KernelSet, words: dict[str, str]) -> dict[str, Any]:
    """The inputs that are given as files. An output's file supplies only its shape."""
    inputs = {arg.name for arg in kernel_set.spec.arrays if arg.role in ("in", "inout")}
    arrays = arrays_of({name: text for name, text in words.items() if name in inputs})
    Upload(arrays)  # which refuses too much, before the set is stored
    return arrays


def _tune(
    client: sdk.Client,
    name: str,
    arguments: dict[str, Any],
    choices: dict[str, Any],
    progress: session.ShowProgress,
    cancel_if_interrupted: bool,
) -> sdk.Job:
    seen: list[sdk.Job] = []

    def on_progress(job: sdk.Job) -> None:
        seen[:] = [job]
        progress(session.stage(job), *((job.progress.entered, job.progress.planned + 1) if job.progress else (0, None)))

    try:
        job = client.tune(name, arguments, timeout=None, on_progress=on_progress, **choices)
    except sdk.TuneFailed as failed:
        assert failed.job
        return failed.job
    except KeyboardInterrupt:
        # A job that some other token asked for first goes on. Nobody else waits for one with data.
        if seen and ((cancel_if_interrupted and seen[0].asked_by == "service") or seen[0].has_data):
            client.cancel(seen[0].job)
        raise
    if not job.candidates:
        with suppress(sdk.NotFound):
            return job.model_copy(update={"candidates": client.job(job.job).candidates})
    return job


@click.command()
@click.argument("set_or_file")
@options.words
@options.dtype
@options.device
@options.version
@click.option("--all", "show_all", is_flag=True, help="List every candidate.")
@options.as_json
def explain(
    set_or_file: str,
    words: tuple[str, ...],
    dtype: str | None,
    device: str | None,
    version: str | None,
    show_all: bool,
    as_json: bool,
) -> None:
    """Show the key and the plan for one shape, and run nothing. The set and the shape are given as for tune."""
    with session.plain_errors():
        texts, given = words_of(words), GivenSet(set_or_file, version)
        with session.service(device) as (client, _):
            kernel_set = given.read(client)
            named = read_shape(kernel_set, texts, dtype)
            problem = on_a_device(client, device, kernel_set, partial(bind_named, kernel_set, named=named))
            version = given.store(client)
            plan = client.plan(kernel_set.name, arguments_of(problem, named), device=device, version=version)
    print(plan.model_dump_json(indent=2) if as_json else "\n".join(_plan_lines(kernel_set.name, plan, show_all)))


def _plan_lines(name: str, plan: sdk.Plan, everything: bool) -> list[str]:
    def listed(heading: str, names: Sequence[str]) -> list[str]:
        shown = names if everything else names[:_NAMED]
        rest = [f"and {len(names) - len(shown)} more (--all lists them)"] * (len(names) > len(shown))
        return ["", heading, *(f"  {line}" for line in [*shown, *rest])]

    lines = [f"{name} at {format_key(plan.shape)} on {plan.device}", f"Key: {plan.key}"]
    if plan.groups:
        lines.append("Groups' priorities: " + ", ".join(f"{group} {rank}" for group, rank in plan.groups.items()))
    if plan.time_limit_us:
        lines.append(f"A checked candidate under {plan.time_limit_us:,.2f} us ends its round.")
    if plan.baselines:
        lines += listed("Baselines, always measured:", plan.baselines)
    for number, (names, is_searched) in enumerate(zip(plan.rounds, plan.searched, strict=True), 1):
        when = ", if all before it fail" * (number > 1)
        lines += listed(f"Round {number}, {'searched' if is_searched else 'raced whole'}{when}:", names)
    by_reason = defaultdict(list)
    for candidate, reason in plan.skipped.items():
        by_reason[reason].append(candidate)
    for reason, names in by_reason.items():
        lines += listed(f"Skipped ({reason}):", names)
    return lines + ["", "No candidate serves this shape."] * (not plan.rounds and not plan.baselines)
