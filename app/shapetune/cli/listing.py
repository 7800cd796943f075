"""`shapetune devices`, `sets`, `winners`, `jobs`, `misses` and `changes`: a page of them, or one in full."""

import argparse
import json
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from pydantic import BaseModel

from shapetune import client as sdk
from shapetune.cli import session
from shapetune.cli.failure import Failure, printable
from shapetune.cli.report import date, microseconds, show, show_table
from shapetune.protocol.messages import ACTIVE
from shapetune.spec.candidates import count
from shapetune.spec.errors import unknown
from shapetune.spec.kernel_set import KernelSet
from shapetune.tuning.key import format_key
from shapetune.tuning.outcome import gist

M = TypeVar("M", bound=BaseModel)


def run(options: argparse.Namespace) -> None:
    with session.plain_errors(), session.service(None if options.command == "devices" else "none") as (client, _):
        _COMMANDS[options.command](client, options)


def _page(options: argparse.Namespace, fetch: Callable[..., Sequence[M]], row: Callable[[M], dict[str, Any]]) -> None:
    items = fetch(limit=options.limit + 1, offset=options.offset)
    if options.json:
        print(json.dumps([item.model_dump(mode="json") for item in items[: options.limit]], indent=2))
    elif items:
        show_table([row(item) for item in items[: options.limit]])
    else:
        print("None.")
    if len(items) > options.limit:
        print(f"There are more: --offset {options.offset + options.limit}", file=sys.stderr)


def _devices(client: sdk.Client, options: argparse.Namespace) -> None:
    if not options.id:
        return _page(options, client.devices, lambda d: d.model_dump(include={"id", "name", "workers", "confined"}))
    devices = client.devices()
    found = [device for device in devices if options.id in (device.id, device.hardware, device.kind)]
    if not found:
        raise sdk.NotFound(unknown("device", options.id, (device.id for device in devices)), 404)
    if options.json:
        return print(found[0].model_dump_json(indent=2))
    facts = found[0].model_dump(exclude={"toolchain", "properties"}) | found[0].toolchain | found[0].properties
    return show_table([{"fact": name, "value": value} for name, value in facts.items()])


def _sets(client: sdk.Client, options: argparse.Namespace) -> None:
    def row(entry: sdk.SetVersion) -> dict[str, Any]:
        notes = ["current"] * (entry.current and bool(options.name)) + ["built in"] * entry.builtin
        notes += ["functions"] * (entry.kind == "functions")
        return {"name": entry.name, "version": entry.version, "stored": date(entry.created_at), "": ", ".join(notes)}

    if options.versions or not options.name:
        return _page(options, partial(client.versions, options.name) if options.name else client.sets, row)
    stored = client.get_set(options.name, version=options.version)
    if options.json:
        return print(stored.model_dump_json(indent=2))
    if stored.kind == "functions":
        return print(printable(f"{stored.name}, version {stored.version}\nIts code is in the programs that call it."))
    spec = KernelSet.stored(stored.document).spec
    print(printable(f"{stored.name}, version {stored.version}\n{spec.description}".strip()), end="\n\n")
    shapes = [arg.shape is not None and f"[{', '.join(size.text for size in arg.shape)}]" for arg in spec.args]
    show_table(
        [
            {
                "argument": arg.name,
                "dtype": arg.dtype,
                "shape or value": shape or getattr(arg.value, "text", arg.value),
                "role": arg.role,
            }
            for arg, shape in zip(spec.args, shapes, strict=True)
        ]
    )
    print()
    return show_table(
        [
            {
                "tunable": t.name,
                "language": t.language,
                "candidates": count(t),
                "params": "baseline" if t.baseline else " ".join(t.params),
            }
            for t in spec.tunables
        ]
    )


def _winners(client: sdk.Client, options: argparse.Namespace) -> None:
    def row(winner: sdk.Winner) -> dict[str, Any]:
        notes = ["pinned"] * winner.pinned + [f"requires {text}" for text in winner.requires if not winner.serves_key]
        return {"time (us)": microseconds(winner), "candidate": winner.name, "": ", ".join(notes)}

    def key_row(tuned: sdk.TunedKey) -> dict[str, Any]:
        publisher = {"published by": _publisher(tuned.publisher)} if tuned.publisher else {}
        return {"key": tuned.key} | row(tuned.winner) | publisher

    where = {"device": options.device, "version": options.version}
    if not options.key:
        return _page(options, partial(client.winners, options.set, **where), key_row)
    ranking = client.ranking(options.set, options.key, **where)
    if ranking is None:
        raise Failure(f"{options.set} has no winner for {options.key}")
    if options.json:
        return print(ranking.model_dump_json(indent=2))
    origin = f"timed at {format_key(ranking.timed_at)} in job {ranking.job}"
    origin = f"published by {_publisher(ranking.publisher)}" if ranking.publisher else origin
    print(printable(f"{ranking.set} {ranking.key} on {ranking.device}, {origin}"))
    return show_table(list(map(row, ranking.ranking)))


def _publisher(publisher: sdk.Publisher) -> str:
    return f"{publisher.who or 'an unknown token'}, from {publisher.origin}"


def _jobs(client: sdk.Client, options: argparse.Namespace) -> None:
    def row(job: sdk.JobSummary) -> dict[str, Any]:
        result = job.winner.name if job.winner else gist(job.detail or "")[:80]
        return {
            "job": job.job,
            "asked": date(job.created_at),
            "set": job.set,
            "key": job.key,
            "status": job.status,
            "result": result,
        }

    if not options.id:
        return _page(options, partial(client.jobs, options.set, device=options.device, status=options.status), row)
    job = client.job(options.id)
    if options.json:
        return print(job.model_dump_json(indent=2))
    show(session.output(), job, options.all)
    if job.status in ACTIVE and job.provisional:
        print(f"Provisional: {job.provisional.name}, from {job.provisional.from_key}")
    return None if job.winner else print(printable(f"{job.status.capitalize()}: {job.detail or session.stage(job)}"))


def _misses(client: sdk.Client, options: argparse.Namespace) -> None:
    def row(miss: sdk.Miss) -> dict[str, Any]:
        return {"key": miss.key, "asked": miss.count, "shape": format_key(miss.shape) if miss.shape else "unknown"}

    _page(options, partial(client.misses, options.set, device=options.device), row)


def _changes(client: sdk.Client, options: argparse.Namespace) -> None:
    def row(change: sdk.Change) -> dict[str, Any]:
        return {"when": date(change.at)} | change.model_dump(
            include={"who", "action", "set", "version", "key", "detail"}
        )

    _page(options, partial(client.changes, options.set), row)


_COMMANDS = {
    "devices": _devices,
    "sets": _sets,
    "winners": _winners,
    "jobs": _jobs,
    "misses": _misses,
    "changes": _changes,
}
