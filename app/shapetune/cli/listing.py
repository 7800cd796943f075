"""`shapetune devices`, `sets`, `winners`, `jobs`, `misses` and `changes`: a page of them, or one in full."""

import json
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import click
from pydantic import BaseModel

from shapetune import client as sdk
from shapetune.cli import options, session
from shapetune.cli.failure import BAD_INPUT, Failure, printable
from shapetune.cli.report import date, microseconds, show_job, show_table
from shapetune.protocol.messages import ACTIVE, Device, JobStatus, StoredSet
from shapetune.spec.candidates import count
from shapetune.spec.errors import unknown
from shapetune.spec.kernel_set import KernelSet
from shapetune.tuning.key import format_key
from shapetune.tuning.outcome import gist

M = TypeVar("M", bound=BaseModel)
_limit = click.option("--limit", type=click.IntRange(1), default=50, metavar="N", help="Rows to list. Default: 50.")
_offset = click.option("--offset", type=click.IntRange(0), default=0, metavar="N", help="Rows to pass over.")


def _show_page(
    fetch: Callable[..., Sequence[M]], row: Callable[[M], dict[str, Any]], limit: int, offset: int, as_json: bool
) -> None:
    items = fetch(limit=limit + 1, offset=offset)
    if as_json:
        print(json.dumps([item.model_dump(mode="json") for item in items[:limit]], indent=2))
    elif items:
        show_table([row(item) for item in items[:limit]])
    else:
        print("None.")
    if len(items) > limit:
        print(f"There are more: --offset {offset + limit}", file=sys.stderr)


@click.command()
@click.argument("wanted", required=False, metavar="[DEVICE]")
@_limit
@_offset
@options.as_json
def devices(wanted: str | None, limit: int, offset: int, as_json: bool) -> None:
    """List the devices, or show one."""

    def row(device: Device) -> dict[str, Any]:
        return device.model_dump(include={"id", "name", "workers", "confined"})

    with session.client(device=None) as client:  # a service of the command's own knows a device by its worker
        if not wanted:
            return _show_page(client.devices, row, limit, offset, as_json)
        known = client.devices()
    found = next((device for device in known if wanted in (device.id, device.hardware, device.kind)), None)
    if not found:
        raise Failure(unknown("device", wanted, (device.id for device in known)), BAD_INPUT)
    if as_json:
        return print(found.model_dump_json(indent=2))
    facts = found.model_dump(exclude={"toolchain", "properties"}) | found.toolchain | found.properties
    return show_table([{"fact": name, "value": value} for name, value in facts.items()])


@click.command()
@click.argument("name", required=False, metavar="[SET]")
@options.version
@click.option("--versions", is_flag=True, help="List its versions.")
@_limit
@_offset
@options.as_json
def sets(name: str | None, version: str | None, versions: bool, limit: int, offset: int, as_json: bool) -> None:
    """List the sets, or show one."""

    def row(entry: sdk.SetVersion) -> dict[str, Any]:
        notes = ["current"] * (entry.current and bool(name)) + ["built in"] * entry.builtin
        notes += ["functions"] * (entry.kind == "functions")
        return {"name": entry.name, "version": entry.version, "stored": date(entry.created_at), "": ", ".join(notes)}

    with session.client() as client:
        if versions or not name:
            return _show_page(partial(client.versions, name) if name else client.sets, row, limit, offset, as_json)
        stored = client.get_set(name, version=version)
        return print(stored.model_dump_json(indent=2)) if as_json else _show_set(stored)


def _show_set(stored: StoredSet) -> None:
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


@click.command()
@options.set_name
@click.argument("key", required=False)
@options.device
@options.version
@_limit
@_offset
@options.as_json
def winners(
    name: str, key: str | None, device: str | None, version: str | None, limit: int, offset: int, as_json: bool
) -> None:
    """List a set's tuned keys, or show the ranking of one KEY, such as M=512,N=256,T=float32."""

    def row(winner: sdk.Winner) -> dict[str, Any]:
        notes = ["pinned"] * winner.pinned + [f"requires {text}" for text in winner.requires if not winner.serves_key]
        return {"time (us)": microseconds(winner), "candidate": winner.name, "": ", ".join(notes)}

    def key_row(tuned: sdk.TunedKey) -> dict[str, Any]:
        publisher = {"published by": _publisher(tuned.publisher)} if tuned.publisher else {}
        return {"key": tuned.key} | row(tuned.winner) | publisher

    with session.client() as client:
        if not key:
            fetch = partial(client.winners, name, device=device, version=version)
            return _show_page(fetch, key_row, limit, offset, as_json)
        ranking = client.ranking(name, key, device=device, version=version)
    if ranking is None:
        raise Failure(f"{name} has no winner for {key}")
    if as_json:
        return print(ranking.model_dump_json(indent=2))
    origin = f"timed at {format_key(ranking.timed_at)} in job {ranking.job}"
    origin = f"published by {_publisher(ranking.publisher)}" if ranking.publisher else origin
    print(printable(f"{ranking.set} {ranking.key} on {ranking.device}, {origin}"))
    return show_table(list(map(row, ranking.ranking)))


def _publisher(publisher: sdk.Publisher) -> str:
    return f"{publisher.who or 'an unknown token'}, from {publisher.origin}"


@click.command()
@click.argument("job_id", required=False, metavar="[JOB]")
@click.option("--set", "name", help="Only this set's.")
@click.option("--device", help="Only this device's.")
@click.option("--status", type=click.Choice(["queued", "running", "done", "failed", "cancelled"]))
@click.option("--all", "show_all", is_flag=True, help="List every candidate of the job, with whole logs.")
@_limit
@_offset
@options.as_json
def jobs(
    job_id: str | None,
    name: str | None,
    device: str | None,
    status: JobStatus | None,
    show_all: bool,
    limit: int,
    offset: int,
    as_json: bool,
) -> None:
    """List the latest jobs, or show one."""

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

    with session.client() as client:
        if not job_id:
            return _show_page(partial(client.jobs, name, device=device, status=status), row, limit, offset, as_json)
        job = client.job(job_id)
    if as_json:
        return print(job.model_dump_json(indent=2))
    show_job(job, show_all)
    if job.status in ACTIVE and job.provisional:
        origin = "as predicted" if job.provisional.predicted else f"from {job.provisional.from_key}"
        print(f"Provisional: {job.provisional.name}, {origin}")
    return None if job.winner else print(printable(f"{job.status.capitalize()}: {job.detail or session.stage(job)}"))


@click.command()
@options.set_name
@options.device
@_limit
@_offset
@options.as_json
def misses(name: str, device: str | None, limit: int, offset: int, as_json: bool) -> None:
    """List the keys that were asked for and have no winner."""

    def row(miss: sdk.Miss) -> dict[str, Any]:
        return {"key": miss.key, "asked": miss.count, "shape": format_key(miss.shape) if miss.shape else "unknown"}

    with session.client() as client:
        _show_page(partial(client.misses, name, device=device), row, limit, offset, as_json)


@click.command()
@click.argument("name", required=False, metavar="[SET]")
@_limit
@_offset
@options.as_json
def changes(name: str | None, limit: int, offset: int, as_json: bool) -> None:
    """List who changed what is served."""

    def row(change: sdk.Change) -> dict[str, Any]:
        return {"when": date(change.at)} | change.model_dump(
            include={"who", "action", "set", "version", "key", "detail"}
        )

    with session.client() as client:
        _show_page(partial(client.changes, name), row, limit, offset, as_json)
