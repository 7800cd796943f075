"""`shapetune sweep --recorded`: a sweep for each Triton call of a recording, and one for each set's calls."""

import json
from collections import Counter, defaultdict
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from shapetune import client as sdk
from shapetune.cli import session
from shapetune.cli.failure import Failure, printable
from shapetune.cli.report import show_table
from shapetune.client import recording, replay
from shapetune.client.operations import sharing
from shapetune.client.recording import RecordedCall
from shapetune.protocol import messages
from shapetune.tuning.outcome import gist


@dataclass(frozen=True)
class _Row:
    """`status` is a job's, or `stored`, or `in process` for a call that no worker can replay."""

    set: str
    key: str
    status: str
    winner: str | None = None
    time_us: float | None = None
    detail: str | None = None

    @classmethod
    def won(cls, name: str, key: str, status: str, winner: messages.Winner) -> "_Row":
        return cls(name, key, status, winner.name, winner.time_us)


def sweep_recorded(path: Path, choices: dict[str, Any], detach: bool, as_json: bool) -> None:
    """`choices` has the `device` that replaces the recorded one, if any does, and `force` and `budget`."""
    calls = recording.read(path)
    with session.progress() as progress, session.for_sweeps(choices["device"], detach) as (client, is_own):
        sweeps = _RecordedSweeps(client, choices)
        sweeps.start(calls, progress)
        rows = None if detach else sweeps.finish(progress, is_own)
    if rows is None:
        print("\n".join(sweep.sweep for sweep, _ in sweeps.started))
        return
    _show(rows, as_json)
    if failed := sum(row.status in ("failed", "cancelled") for row in rows):
        raise Failure(f"{failed} of {len(rows)} recorded keys have no winner")


class _RecordedSweeps:
    def __init__(self, client: sdk.Client, choices: dict[str, Any]) -> None:
        self.started: list[tuple[sdk.Sweep, messages.Subject | None]] = []  # with where a Triton call's result goes
        self._client, self._device, self._devices = client, choices["device"], client.devices()
        self._force, self._budget = choices["force"], choices.get("budget")
        self._rows: list[_Row] = []

    def start(self, calls: list[RecordedCall], progress: session.ShowProgress) -> None:
        """A call that cannot be started costs only itself."""
        groups: dict[tuple[object, ...], list[RecordedCall]] = defaultdict(list)
        for place, call in enumerate(calls):
            groups[(call.set, call.version, call.device) if call.shape is not None else (place,)].append(call)
        for done, group in enumerate(groups.values()):
            progress("sending the recorded calls", done, len(groups))
            try:
                self._start_triton(group[0]) if group[0].shape is None else self._start_set(group)
            except (sdk.NotTuned, sdk.InvalidRequest, sdk.NotFound) as error:
                self._rows += [_Row(call.set, call.key, "failed", detail=str(error)) for call in group]

    def finish(self, progress: session.ShowProgress, is_own: bool) -> list[_Row]:
        ended = session.follow(self._client, [sweep for sweep, _ in self.started], progress, is_own)
        for sweep, (_, subject) in zip(ended, self.started, strict=True):
            for shape in self._client.sweep_shapes(sweep.sweep):
                name, key = (subject.set, subject.key) if subject else (sweep.set, shape.key)
                result = self._client.perform(sharing.published(subject)) if subject else shape
                if shape.status == "done" and result and result.winner:
                    self._rows.append(_Row.won(name, key, "stored" if shape.cached else "done", result.winner))
                else:
                    status = "failed" if shape.status == "done" else shape.status
                    self._rows.append(_Row(name, key, status, detail=shape.detail or "its result was not published"))
        return sorted(self._rows, key=lambda row: (row.set, row.key))

    def _start_set(self, calls: list[RecordedCall]) -> None:
        first, shapes = calls[0], [call.shape or {} for call in calls]
        for start in range(0, len(shapes), messages.MAX_SWEEP):
            part, device = shapes[start : start + messages.MAX_SWEEP], self._device or first.device
            self.started.append((self._sweep(first.set, first.version, part, device, self._force), None))

    def _start_triton(self, call: RecordedCall) -> None:
        client, subject = self._client, call.subject
        worker = replay.worker_for(self._devices, self._device, call) if call.document and self._device else None
        subject = subject.model_copy(update={"device": worker.hardware}) if worker else subject
        standing = client.perform(sharing.published(subject))
        if standing and not (call.document and (self._force or standing.retune)):
            self._rows.append(_Row.won(call.set, call.key, "stored", standing.winner))
            return
        if not call.document:
            self._rows.append(_Row(call.set, call.key, "in process", detail=call.reason))
            return
        worker = worker or replay.worker_for(self._devices, call.device, call)
        if standing:  # a published result gives way only to a tune that was asked for
            version = messages.function_version(call.set, call.version)
            client.start_retune(call.set, call.key, device=subject.device, version=version)
        stored = client.register(call.document, current=False)
        sweep = self._sweep(stored.name, stored.version, [{}], worker.id, self._force or bool(standing))
        if sweep.status == "done" and not client.perform(sharing.published(subject)):
            # The set has its winner or its failure from before, but the result was invalidated or never made.
            sweep = self._sweep(stored.name, stored.version, [{}], worker.id, force=True)
        self.started.append((sweep, subject))

    def _sweep(self, name: str, version: str, shapes: list[dict[str, Any]], device: str, force: bool) -> sdk.Sweep:
        return self._client.start_sweep(name, shapes, version=version, device=device, force=force, budget=self._budget)


def _show(rows: list[_Row], as_json: bool) -> None:
    if as_json:
        print(json.dumps(list(map(asdict, rows)), indent=2))
        return
    show_table(
        [
            {
                "kernel": row.set,
                "key": row.key if len(row.key) <= 60 else f"{row.key[:57]}...",
                "status": row.status,
                "time (us)": row.time_us and f"{row.time_us:,.2f}",
                "winner": row.winner or gist(row.detail or ""),
            }
            for row in rows
        ]
    )
    counts = [f"{count} {status}" for status, count in Counter(row.status for row in rows).items()]
    print(printable(", ".join(counts) or "The recording has no calls."))
