"""`shapetune lock`: a lock file from the store, from other locks, or from both."""

import json
from collections.abc import Sequence
from pathlib import Path

import click

from shapetune.cli import options, session
from shapetune.cli.failure import BAD_INPUT, INCOMPLETE, Failure, note, printable
from shapetune.cli.interchange import client_on
from shapetune.client import recording
from shapetune.client.operations import locks
from shapetune.client.recording import RecordedCall
from shapetune.formats import lock_file
from shapetune.spec.errors import unknown

_MOST_NOTES = 20


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Click gives an option one value, and `--merge` takes every word up to the next option, as from `*.lock`."""
        words: list[str] = []
        is_merging = False
        for word in args:
            if word.startswith("-"):
                is_merging = word.partition("=")[0] == "--merge"
            elif is_merging and words[-1] != "--merge":
                words.append("--merge")
            words.append(word)
        return super().parse_args(ctx, words)


@click.command(cls=_Command)
@click.argument("file", type=click.Path(path_type=Path, readable=False))
@click.argument("sets", nargs=-1, metavar="[SET]...")
@click.option("--recorded", metavar="FILE", help="Only the keys in this recording, from `shapetune run --record`.")
@click.option("--complete", is_flag=True, help="Write nothing, and exit with 3, if a recorded key has no winner.")
@click.option("--merge", multiple=True, metavar="LOCK...", help="Add these locks. Alone, it does not read the store.")
@click.option("--device", help="cpu, cuda or an id. Default: every device that has results.")
@click.option("--version", help="Of each SET, or the word current or previous. Default: all that have results.")
@options.data
@options.database
@options.as_json
def lock(
    file: Path,
    sets: tuple[str, ...],
    recorded: str | None,
    complete: bool,
    merge: tuple[str, ...],
    device: str | None,
    version: str | None,
    data: str | None,
    database: str | None,
    as_json: bool,
) -> None:
    """Write the winners of each SET, or of all sets, to a lock FILE that programs run from with no service."""
    if version and (recorded or not sets):
        raise Failure("--version needs a SET, and a recording names its own versions", BAD_INPUT)
    if complete and recorded is None:
        raise Failure("--complete goes with --recorded", BAD_INPUT)
    with session.plain_errors():
        try:
            lock_file.ensure_replaceable(file)
        except OSError as error:
            raise Failure(f"cannot write {file}: {error.strerror}", BAD_INPUT) from None
        others = [lock_file.read_lock(Path(path)) for path in merge]
        calls = None if recorded is None else _calls(Path(recorded), sets)
        stored = None
        if not merge or any(given is not None for given in (sets or None, calls, device, data, database)):
            with client_on(data, database) as client, session.progress() as show:
                if calls and device:
                    calls = _moved(calls, {part.hardware for part in client.perform(locks.parts(None, device, None))})
                gathering = locks.gather(
                    sets, calls, device=device, version=version, on_progress=lambda n: show("reading keys", n, None)
                )
                stored = client.perform(gathering)
        merged, conflicts = lock_file.merge(others, stored)

    missing = [call for call in calls or () if locks.result_name(call) not in merged.records]
    _note_some(conflicts)
    _note_some([_no_winner(call) for call in missing])
    _note_some([f"{name} has no winners to lock" for name in sets if calls is None and not _has(merged, name)])
    if missing and complete:
        raise Failure(f"{len(missing):,} of the recorded keys have no winner, so {file} is not written", INCOMPLETE)
    if not (keys := locks.count_keys(merged)):
        advice = f"; `shapetune sweep --recorded {recorded}` tunes what was recorded" if recorded else ""
        raise Failure(f"there are no winners to lock, so {file} is not written{advice}")
    try:
        lock_file.write_lock(file, merged)
    except OSError as error:
        raise Failure(f"cannot write {file}: {error.strerror}", BAD_INPUT) from None

    if as_json:
        absent = [call.model_dump(include={"set", "version", "device", "key", "reason"}) for call in missing]
        counts = {"file": str(file), "keys": keys, "binaries": len(merged.binaries)}
        print(json.dumps(counts | {"missing": absent, "conflicts": conflicts}, indent=2))
    else:
        left = f" Recorded keys with no winner: {len(missing):,}." if missing else ""
        print(printable(f"Wrote {file}. Keys: {keys:,}. Binaries: {len(merged.binaries):,}.{left}"))


def _calls(path: Path, sets: Sequence[str]) -> list[RecordedCall]:
    calls = recording.read(path)
    names = {call.set for call in calls}
    if stranger := next((name for name in sets if name not in names), None):
        raise Failure(f"{path}: {unknown('set', stranger, names)}", BAD_INPUT)
    return [call for call in calls if not sets or call.set in sets]


def _moved(calls: list[RecordedCall], models: set[str]) -> list[RecordedCall]:
    """Onto the hardware that `--device` names, where `sweep --recorded --device` has tuned them."""
    if len(models) > 1 and any(call.device not in models for call in calls):
        raise Failure(f"the recording is of other hardware, so name one of {', '.join(sorted(models))}", BAD_INPUT)
    if len(models) != 1:
        return calls
    moved = (call.model_copy(update={"device": min(models)}) for call in calls)
    return list({locks.result_name(call): call for call in moved}.values())


def _has(lock: lock_file.Lock, name: str) -> bool:
    return any(record.startswith((f"winners {name} ", f"functions {name} ")) for record in lock.records)


def _no_winner(call: RecordedCall) -> str:
    why = f" (no worker can tune it: {call.reason[:300]})" if call.reason else ""
    return f"no winner yet for {call.set} at {call.key[:300]} on {call.device}{why}"


def _note_some(lines: Sequence[str]) -> None:
    for line in lines[:_MOST_NOTES]:
        note(line)
    if len(lines) > _MOST_NOTES:
        note(f"and {len(lines) - _MOST_NOTES:,} more, which --json lists")
