"""Telling a file's kind by its contents, and reading the JSON in it."""

import gzip
import json
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from shapetune.interchange.messages import HistoryFormat
from shapetune.interchange.notes import Notes
from shapetune.spec.errors import SpecError

MAX_BYTES = 2**30
_SQLITE, _GZIP = b"SQLite format 3\0", b"\x1f\x8b"
_EXPECTED = "T1 input (ConfigurationSpace), T4 results (results) or a Kernel Tuner cache (cache)"


def is_store(path: Path) -> bool:
    return _start_of(path) == _SQLITE


def read_document(path: Path, notes: Notes) -> tuple[Literal["t1"] | HistoryFormat, dict[str, Any]]:
    if is_store(path):
        raise SpecError(str(path), "this is a whole store, which only `shapetune import` reads, into a database")
    data = _contents(path)
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        if (document := _unclosed_cache(data, notes)) is None:
            raise SpecError("", f"{path} is not a whole export of a store, and not valid JSON: {error}") from None
    fields = document if isinstance(document, dict) else {}
    if fields.keys() & {"ConfigurationSpace", "KernelSpecification"}:
        return "t1", fields
    if "cache" in fields:
        return "kernel_tuner", fields
    if "results" in fields:
        return "t4", fields
    advice = "; a set of shapetune's own goes straight to `shapetune tune`" if "tunables" in fields else ""
    raise SpecError(str(path), f"expected an object with the fields of {_EXPECTED}{advice}")


def _start_of(path: Path) -> bytes:
    try:
        if not path.is_file():
            raise SpecError("", f"there is no file {path}")
        with path.open("rb") as file:
            return file.read(len(_SQLITE))
    except OSError as error:
        raise SpecError("", f"cannot read {path}: {error.strerror}") from None


def _contents(path: Path) -> bytes:
    try:
        with gzip.open(path) if _start_of(path).startswith(_GZIP) else path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise SpecError("", f"cannot read {path}: {error}") from None
    if len(data) > MAX_BYTES:
        raise SpecError(str(path), f"it holds more than {MAX_BYTES >> 20} MiB")
    return data


def _unclosed_cache(data: bytes, notes: Notes) -> dict[str, Any] | None:
    """Kernel Tuner appends a line for each result, and writes the last two braces only when its run ends."""
    if b'"cache"' not in data:
        return None
    whole_lines = data.rstrip().rpartition(b"\n")[0]
    for text, loss in ((data, ""), (whole_lines, ", and its last line, which is cut short, is left out")):
        with suppress(ValueError, RecursionError):
            document = json.loads(text.rstrip().removesuffix(b",") + b"}}")
            if isinstance(document, dict) and "cache" in document:
                notes.add("cache", f"it was left unclosed by a run that did not end{loss}")
                return document
    return None
