"""A recording: a file with a line of JSON for each key that a program has called, for workers to tune later."""

import os
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from shapetune.client import errors
from shapetune.protocol import messages
from shapetune.spec.errors import invalid

_MOST_LINE_BYTES = 2**23


class RecordedCall(BaseModel, frozen=True, defer_build=True):
    """The first call of one key. `device` is the caller's hardware id.

    A registered set's call has the `shape` to tune. A Triton kernel's has a `document`: a set that replays the call,
    and whose winner is published under this key. A call that no worker can replay has a `reason` instead."""

    format: Literal[1] = 1
    kind: Literal["set", "triton", "functions"]
    set: str
    version: str
    device: str
    key: str
    signature: str = ""  # its shapes, strides, dtypes and integers
    shape: dict[str, Any] | None = None
    document: dict[str, Any] | None = None
    reason: str | None = None

    @property
    def subject(self) -> messages.Subject:
        return messages.Subject(set=self.set, version=self.version, device=self.device, key=self.key)


def is_on() -> bool:
    """While it is, nothing is tuned."""
    return bool(os.environ.get("SHAPETUNE_RECORD"))


def allows_indices() -> bool:
    """May the contents of integer tensors leave this process?"""
    return os.environ.get("SHAPETUNE_RECORD_INDICES") == "1"


def write(call: RecordedCall) -> None:
    """Append it in one write, so that it does not mix with the lines of other processes."""
    with open(os.environ["SHAPETUNE_RECORD"], "ab", buffering=0) as file:
        file.write(call.model_dump_json(exclude_none=True).encode() + b"\n")


def read(path: Path) -> list[RecordedCall]:
    """One call for each key, in the order of the file: the first that can be replayed, if any can."""
    calls: dict[tuple[str, ...], RecordedCall] = {}
    try:
        with open(path, encoding="utf-8-sig") as file:
            for number, line in enumerate(iter(lambda: file.readline(_MOST_LINE_BYTES), ""), 1):
                if call := _parsed(line, f"{path}, line {number}"):
                    # A registered set's key may need a tune for each group of shapes that other candidates serve.
                    key = (call.set, call.version, call.device, call.key, call.signature if call.shape else "")
                    if key not in calls or (calls[key].reason and not call.reason):
                        calls[key] = call
    except (OSError, UnicodeError) as error:
        raise errors.InvalidRequest(f"cannot read the recording {path}: {error}") from None
    return list(calls.values())


def _parsed(line: str, where: str) -> RecordedCall | None:
    if len(line) == _MOST_LINE_BYTES:
        raise errors.InvalidRequest(f"{where} has over {_MOST_LINE_BYTES:,} characters, so it is no recorded call")
    try:
        return RecordedCall.model_validate_json(line) if line.strip() else None
    except ValidationError as error:
        raise errors.InvalidRequest(f"{where} is not a recorded call: {invalid(error.errors())}") from None
