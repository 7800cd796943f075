"""`shapetune tune`."""

import argparse
from contextlib import ExitStack, suppress
from typing import Any

from shapetune import client as sdk
from shapetune.cli import session
from shapetune.cli.arguments import arguments_of, arrays_of, document_in, words_of
from shapetune.cli.failure import FAILED, Failure
from shapetune.cli.report import show
from shapetune.spec.kernel_set import KernelSet


def run(options: argparse.Namespace) -> None:
    words, choices = words_of(options.arguments), session.tuning_choices(options)
    with session.plain_errors():
        document = document_in(options.set)
        with ExitStack() as stack:
            with session.progress() as progress:
                client, is_own = stack.enter_context(session.service(options.device))
                stored = session.stored_set(client, options.set, document, options.version)
                arguments = arguments_of(words, stored.document["args"], options.dtype)
                if arrays := arrays_of(words):
                    # With the scalars spelt out, `data` cannot be taken for one of them.
                    scalars = KernelSet.stored(stored.document, stored.version).spec.scalars
                    arguments = {arg.name: arg.value for arg in scalars if arg.is_free} | arguments | arrays
                    choices["data"] = True
                job = _tune(client, stored, arguments, choices, progress, cancel_if_interrupted=is_own)
            if options.json:
                print(job.model_dump_json(indent=2))
            else:
                show(session.output(), job, options.all)
    if job.status != "done":
        raise Failure(job.detail or job.status, FAILED)


def _tune(
    client: sdk.Client,
    stored: sdk.StoredSet,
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
        job = client.tune(
            stored.name, arguments, version=stored.version, timeout=None, on_progress=on_progress, **choices
        )
    except sdk.TuneFailed as failed:
        assert failed.job
        return failed.job
    except KeyboardInterrupt:
        # Left queued in the user's own store, it would run ahead of their next command.
        # Nobody else waits for a job with data, and its arrays go with it.
        if seen and (cancel_if_interrupted or seen[0].has_data):
            client.cancel(seen[0].job)
        raise
    if not job.candidates:
        with suppress(sdk.NotFound):
            return job.model_copy(update={"candidates": client.job(job.job).candidates})
    return job
