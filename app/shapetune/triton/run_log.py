"""What becomes of each key in the processes of one `shapetune run`, kept in a file for its summary.

An event is written as it happens, so a process that is killed loses none.
"""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

VARIABLE = "SHAPETUNE_RUN_LOG"


class RunEvent(NamedTuple):
    """A Python that cannot be taken over is "left out", unless it has "no triton" to take over."""

    kind: Literal["hit", "tune", "untuned", "unchecked", "rejected", "left out", "no triton"]
    kernel: str = ""
    config: str = ""
    reason: str = ""


def note(event: RunEvent) -> None:
    """In one write, so that it does not mix with another process's. The run may have ended, and its file be gone."""
    if path := os.environ.get(VARIABLE):
        with suppress(OSError), open(path, "ab", buffering=0) as file:
            file.write(json.dumps(event._asdict()).encode() + b"\n")


def read(path: Path) -> list[RunEvent]:
    found = []
    with suppress(OSError), open(path, "rb") as file:
        for line in file:
            with suppress(ValueError):  # cut short by a full disk
                found.append(RunEvent(**json.loads(line)))
    return found
