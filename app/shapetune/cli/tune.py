"""`shapetune tune`."""

import argparse
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from shapetune import client as sdk
from shapetune.cli import session
from shapetune.cli.arguments import arguments_of, arrays_of, checked_choices, on_a_device, read_shape, words_of
from shapetune.cli.failure import FAILED, Failure
from shapetune.cli.given_set import GivenSet
from shapetune.cli.report import show
from shapetune.client.upload import Upload
from shapetune.spec.kernel_set import KernelSet
from shapetune.spec.problem import Problem
from shapetune.spec.problem.shapes import bind_named
from shapetune.spec.properties import Properties


def run(options: argparse.Namespace) -> None:
    with session.plain_errors(), ExitStack() as stack:
        words, choices = words_of(options.arguments), checked_choices(options)
        given = GivenSet(options.set, options.version)
        with session.progress() as progress:
            client, is_own = stack.enter_context(session.service(options.device))
            kernel_set = given.read(client)
            named = read_shape(kernel_set, words, options.dtype)
            problem = on_a_device(
                client, options.device, kernel_set, partial(_tunable, kernel_set, named, options.cache)
            )
            arguments = arguments_of(problem, named)
            if arrays := _to_send(kernel_set, words):
                # With the scalars spelt out, `data` cannot be taken for one of them.
                scalars = {arg.name: arg.value for arg in kernel_set.spec.scalars if arg.is_free}
                arguments, choices["data"] = scalars | arguments | arrays, True
            choices["version"] = given.store(client)
            job = _tune(client, kernel_set.name, arguments, choices, progress, cancel_if_interrupted=is_own)
        if job.status == "done":
            given.make_current(client)
        if options.json:
            print(job.model_dump_json(indent=2))
        else:
            show(session.output(), job, options.all)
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
