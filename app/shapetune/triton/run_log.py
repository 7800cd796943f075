"""What becomes of each key in the processes of one `shapetune run`, kept in a file for its summary.

An event is written as it happens, so a process that is killed loses none.
"""

import json
import os
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from shapetune.client.calls.events import Event

VARIABLE = "SHAPETUNE_RUN_LOG"
Kind = Literal["hit", "tuned", "sent", "recorded", "rejected", "untuned", "unchecked", "left out", "no triton"]


class RunEvent(NamedTuple):
    """A Python that cannot be taken over is "left out", unless it has "no triton" to take over."""

    kind: Kind
    kernel: str = ""
    config: str = ""
    reason: str = ""


def note(event: RunEvent) -> None:
    """In one write, so that it does not mix with another process's. The run may have ended, and its file be gone."""
    if path := os.environ.get(VARIABLE):
        with suppress(OSError), open(path, "ab", buffering=0) as file:
            file.write(json.dumps(event._asdict()).encode() + b"\n")


def listen(events: ModuleType) -> None:
    """To the SDK's events, once the program has imported their module."""
    if _note_the_sdks not in events.listeners:
        events.listeners.append(_note_the_sdks)


def _note_the_sdks(event: "Event") -> None:
    if event.kind != "rejected":
        note(RunEvent(event.kind, event.subject.set))
    for name, reason in event.rejected.items():
        note(RunEvent("rejected", event.subject.set, name, reason))


def read(path: Path) -> list[RunEvent]:
    found = []
    with suppress(OSError), open(path, "rb") as file:
        for line in file:
            with suppress(ValueError):  # cut short by a full disk
                found.append(RunEvent(**json.loads(line)))
    return found
