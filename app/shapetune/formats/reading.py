"""One file of any kind that can be imported, as what it becomes: a set or a history."""

import json
from dataclasses import dataclass
from pathlib import Path

from shapetune.formats import kernel_tuner, t4
from shapetune.formats.files import read_document
from shapetune.formats.history import as_word, history_of
from shapetune.formats.notes import Notes
from shapetune.formats.t1.conversion import Conversion, convert, set_name
from shapetune.formats.writing import new_file
from shapetune.protocol.transfers import ForeignHistory, ImportReport
from shapetune.spec.errors import SpecError


@dataclass(frozen=True)
class Reading:
    contents: Conversion | ForeignHistory
    notes: Notes


def read_file(path: Path, name: str | None = None, kernel_file: Path | None = None) -> Reading:
    """`name` is the set's. Left out, it is the kernel's, or that of the set that was exported."""
    notes = Notes()
    kind, document = read_document(path, notes)
    try:
        if kind == "t1":
            return Reading(convert(document, path, name, kernel_file, notes), notes)
        if kernel_file:
            raise SpecError("", "these are results, and only T1 input takes a kernel file")
        table = (t4 if kind == "t4" else kernel_tuner).read(document, notes)
        if not name and not isinstance(table.name, str):
            raise SpecError("", "it does not say which set its results are for; name one with --set")
        name = name or (table.name if kind == "t4" else set_name(table.name))
        return Reading(history_of(table, notes, set=name, format=kind, file=as_word(path.name)), notes)
    except SpecError as error:
        raise SpecError(str(path), str(error)) from None


def write_set(reading: Reading, path: Path) -> ImportReport:
    """T1 input as a set's file, to edit and to tune."""
    if not isinstance(conversion := reading.contents, Conversion):
        raise SpecError("", "these are results, and only T1 input can be written as a set")
    if path.suffix.lower() != ".json":
        raise SpecError(str(path), "the set is written as JSON, so its name must end in .json")
    with new_file(path, "utf-8") as file:
        print(json.dumps(conversion.for_a_file_in(path.parent), indent=2), file=file)
    return ImportReport(format="t1", set=conversion.document["name"], written=str(path), notes=reading.notes)
