"""Telling a file's kind by its contents, and reading the JSON in it."""

import gzip
import json
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from shapetune.formats.notes import Notes
from shapetune.protocol.transfers import HistoryFormat
from shapetune.spec.errors import SpecError

MAX_BYTES = 2**30
# Parsed, a value takes up to 70 bytes, however few it took in the file. A result has about 8 objects and 60 values.
MAX_OBJECTS = 8_000_000
MAX_VALUES = 64_000_000
_MAX_T1_BYTES = 2**20
_PIECE_BYTES = 2**20
_SQLITE, _GZIP = b"SQLite format 3\0", b"\x1f\x8b"
_EXPECTED = "T1 input (ConfigurationSpace), T4 results (results) or a Kernel Tuner cache (cache)"


def is_store(path: Path) -> bool:
    return _start_of(path) == _SQLITE


def read_document(path: Path, notes: Notes) -> tuple[Literal["t1"] | HistoryFormat, dict[str, Any]]:
    if is_store(path):
        raise SpecError(str(path), "this is a whole store, which only `shapetune import` reads, into a database")
    _check_size(path)
    try:
        document = _parsed(path, data := b"".join(_pieces(path)), notes)
    except MemoryError:
        raise SpecError(str(path), "there is not enough memory to read it") from None
    fields = document if isinstance(document, dict) else {}
    if fields.keys() & {"ConfigurationSpace", "KernelSpecification"}:
        if len(data) > _MAX_T1_BYTES:
            raise SpecError(str(path), f"T1 input may take {_MAX_T1_BYTES >> 20} MiB")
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


def _pieces(path: Path) -> Iterator[bytes]:
    try:
        with gzip.open(path) if _start_of(path).startswith(_GZIP) else path.open("rb") as file:
            while piece := file.read(_PIECE_BYTES):
                yield piece
    except (OSError, EOFError, zlib.error) as error:
        raise SpecError("", f"cannot read {path}: {error}") from None


def _check_size(path: Path) -> None:
    """Before any of it is kept. Marks inside text count too, which errs on the safe side."""
    size = objects = values = 0
    for piece in _pieces(path):
        size += len(piece)
        objects += piece.count(b"{") + piece.count(b"[")
        values += piece.count(b",")
        if size > MAX_BYTES:
            raise SpecError(str(path), f"it holds more than {MAX_BYTES >> 20} MiB")
        if objects > MAX_OBJECTS or values > MAX_VALUES:
            raise SpecError(
                str(path), f"it holds more than {MAX_OBJECTS:,} objects and lists, or {MAX_VALUES:,} values"
            )


def _parsed(path: Path, data: bytes, notes: Notes) -> Any:
    is_meant_as_json = ".json" in path.name.lower() or b"{" in data[:16]
    fault = "not valid JSON" if is_meant_as_json else "not a whole export of a store, and not valid JSON"
    try:
        return json.loads(data)
    except json.JSONDecodeError as error:
        if (document := _unclosed_cache(data, notes)) is not None:
            return document
        raise SpecError(f"{path}, line {error.lineno}, column {error.colno}", f"{fault}: {error.msg}") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise SpecError(f"{path}, line {line}", f"{fault}: it is not UTF-8 text") from None
    except (ValueError, RecursionError) as error:
        raise SpecError(str(path), f"{fault}: {error}") from None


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
