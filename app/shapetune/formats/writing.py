"""Files that we write: which format a name asks for, and a file that appears whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from shapetune.disk import atomic_write
from shapetune.formats import spreadsheet, t4
from shapetune.protocol.transfers import ExportFormat
from shapetune.spec.errors import SpecError

WRITERS: dict[ExportFormat, type[t4.T4Writer | spreadsheet.CsvWriter]] = {
    "t4": t4.T4Writer,
    "csv": spreadsheet.CsvWriter,
}
SUFFIXES: dict[str, ExportFormat] = {".json": "t4", ".t4": "t4", ".csv": "csv", ".h": "header", ".hpp": "header"}


def format_for(path: Path, given: ExportFormat | None) -> ExportFormat:
    chosen = given or SUFFIXES.get(path.suffix.lower())
    if chosen is None or chosen not in SUFFIXES.values():
        advice = "or name the format: t4, csv or header"
        raise SpecError("format", f"give {path.name} the suffix .json (for T4), .csv or .h, {advice}")
    return chosen


@contextmanager
def new_file(path: Path, encoding: str) -> Iterator[TextIO]:
    if os.path.lexists(path):
        raise SpecError("", f"{path} exists already; give a new name")
    try:
        with atomic_write(path, mode=0o666) as draft, draft.open("w", encoding=encoding, newline="") as file:
            yield file
    except OSError as error:
        raise SpecError("", f"cannot write {path}: {error.strerror}") from None
