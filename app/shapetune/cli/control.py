"""The commands that change what is served, and `compare`, which says whether a new version should be."""

from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import click

from shapetune import client as sdk
from shapetune.cli import options, session
from shapetune.cli.arguments import GivenSet
from shapetune.cli.failure import BAD_INPUT, FAILED, INCOMPLETE, Failure
from shapetune.cli.report import microseconds, show_reply, show_table
from shapetune.spec.files import names_a_file, read_set

_SENTENCES = {
    "rollback": "{set} is now at version {version}, in place of {replaced}.",
    "pin": "Pinned {detail} for {set} {key} on {device}.",
    "unpin": "Unpinned {detail} for {set} {key} on {device}.",
    "invalidate": "{set} on {device}: {detail}.",
}


@click.command()
@click.argument("file")
@click.option("--stage", is_flag=True, help="Leave the current version as it is.")
@options.as_json
def register(file: str, stage: bool, as_json: bool) -> None:
    """Store a set's file as its current version."""
    with session.plain_errors():
        document = read_set(Path(file))
    with session.client() as client:
        stored = client.register(document, current=not stage)
    show_reply(stored, f"{stored.name}: version {stored.version}, {stored.candidates:,} candidates", as_json)


@click.command()
@click.argument("job_id", metavar="JOB")
@options.as_json
def cancel(job_id: str, as_json: bool) -> None:
    """Cancel a job."""
    with session.client() as client:
        job = client.cancel(job_id)
    show_reply(job, f"Job {job.job} is {job.status}.", as_json)


@click.command()
@options.set_name
@click.argument("key")
@click.argument("candidate", required=False)
@options.device
@options.version
@options.as_json
def pin(name: str, key: str, candidate: str | None, device: str | None, version: str | None, as_json: bool) -> None:
    """Serve one of a key's ranked candidates, whatever later tunes find.

    KEY is such as M=512,N=256,T=float32. With no CANDIDATE, the winner is pinned.
    """
    with session.client() as client:
        _show(client.pin(name, key, candidate, device=device, version=version), as_json)


@click.command()
@options.set_name
@click.argument("key")
@options.device
@options.version
@options.as_json
def unpin(name: str, key: str, device: str | None, version: str | None, as_json: bool) -> None:
    """Serve a key's fastest candidate again. KEY is such as M=512,N=256,T=float32."""
    with session.client() as client:
        _show(client.unpin(name, key, device=device, version=version), as_json)


@click.command()
@options.set_name
@click.argument("key", required=False)
@click.option("--all", "every_key", is_flag=True, help="Every key that is not pinned.")
@options.device
@options.version
@options.as_json
def invalidate(
    name: str, key: str | None, every_key: bool, device: str | None, version: str | None, as_json: bool
) -> None:
    """Drop a key's result, so that the next request tunes it. KEY is such as M=512,N=256,T=float32."""
    with session.client() as client:
        _show(client.invalidate(name, key, all=every_key, device=device, version=version), as_json)


@click.command()
@options.set_name
@click.argument("version", required=False)
@options.as_json
def rollback(name: str, version: str | None, as_json: bool) -> None:
    """Make a stored VERSION of a set the current one. By default it is the one that the current one replaced."""
    with session.client() as client:
        _show(client.rollback(name, version), as_json)


def _show(change: sdk.Change, as_json: bool) -> None:
    fields = change.model_dump() | {"device": change.device or "any device"}
    show_reply(change, _SENTENCES[change.action].format(**fields), as_json)


@click.command()
@click.argument("set_or_file")
@click.argument("old", required=False)
@click.argument("new", required=False)
@click.option("--tune", is_flag=True, help="First tune the new version at the old one's shapes.")
@click.option("--threshold", type=float, default=5, metavar="PERCENT", help="Default: 5.")
@options.device
@options.as_json
def compare(
    set_or_file: str, old: str | None, new: str | None, tune: bool, threshold: float, device: str | None, as_json: bool
) -> None:
    """Compare two versions key by key, and exit with 1 if the new one is slower.

    For a set's name, OLD is by default the previous version, and NEW the current one. A file is the new version, and
    is not made current; OLD is then by default the current one.
    """
    if new and names_a_file(set_or_file):
        raise Failure("a file is the new version, so give at most the old one", BAD_INPUT)
    with session.plain_errors(), ExitStack() as stack:
        given = GivenSet(set_or_file, new)
        with session.progress() as progress:
            client, _ = stack.enter_context(session.service(device if tune else "none"))
            comparison = client.compare(
                given.name,
                old or (client.get_set(given.name).version if given.is_a_file else "previous"),
                given.store(client),
                device=device,
                threshold=threshold / 100,
                tune=tune,
                on_progress=lambda sweep: progress(*session.sweep_stage(sweep)),
            )
    counts = Counter(key.verdict for key in comparison.keys)
    if as_json:
        print(comparison.model_dump_json(indent=2))
    else:
        print(f"{comparison.set}: from {comparison.old} to {comparison.new}")
        show_table([_row(key) for key in sorted(comparison.keys, key=lambda key: -(key.ratio or 0))])
    if counts["slower"]:
        raise Failure(f"{counts['slower']} of {counts.total()} keys are slower", FAILED)
    if not counts:
        raise Failure(f"version {comparison.old} has no winner to compare with", INCOMPLETE)
    if counts["missing"]:
        advice = "their tunes failed, or the set no longer takes them" if tune else "--tune tunes them"
        raise Failure(
            f"{counts['missing']} of {counts.total()} keys have no new winner at the same shape; {advice}", INCOMPLETE
        )


def _row(key: sdk.KeyComparison) -> dict[str, object]:
    times = {
        "old (us)": microseconds(key.old),
        "new (us)": microseconds(key.new),
        "ratio": key.ratio and f"{key.ratio:.2f}x",
    }
    return {"key": key.key, **times, "verdict": key.verdict, "new winner": key.new and key.new.name}
