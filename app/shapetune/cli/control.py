"""`shapetune register`, `cancel`, `pin`, `unpin`, `invalidate` and `rollback`."""

import argparse
from pathlib import Path

from pydantic import BaseModel

from shapetune import client as sdk
from shapetune.cli import session
from shapetune.cli.failure import printable
from shapetune.spec.files import read_set


def run(options: argparse.Namespace) -> None:
    with session.plain_errors():
        document = read_set(Path(options.file)) if options.command == "register" else {}
        with session.service("none") as (client, _):
            if options.command == "register":
                registration = client.register(document, current=not options.stage)
                reply: BaseModel = registration
                words = f"{registration.name}: version {registration.version}, {registration.candidates:,} candidates"
            elif options.command == "cancel":
                reply = job = client.cancel(options.id)
                words = f"Job {job.job} is {job.status}."
            else:
                reply = change = _change(client, options)
                words = _SENTENCES[change.action].format(
                    **change.model_dump() | {"device": change.device or "any device"}
                )
    print(reply.model_dump_json(indent=2) if options.json else printable(words))


def _change(client: sdk.Client, options: argparse.Namespace) -> sdk.Change:
    if options.command == "rollback":
        return client.rollback(options.set, options.version)
    where = {"device": options.device, "version": options.version}
    if options.command == "pin":
        return client.pin(options.set, options.key, options.candidate, **where)
    if options.command == "unpin":
        return client.unpin(options.set, options.key, **where)
    return client.invalidate(options.set, options.key, all=options.all, **where)


_SENTENCES = {
    "rollback": "{set} is now at version {version}, in place of {replaced}.",
    "pin": "Pinned {detail} for {set} {key} on {device}.",
    "unpin": "Unpinned {detail} for {set} {key} on {device}.",
    "invalidate": "{set} on {device}: {detail}.",
}
