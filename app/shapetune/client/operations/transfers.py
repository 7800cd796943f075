"""The operations that import other tuners' files, and export our results."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shapetune.client import errors
from shapetune.client.local_cache import StrPath
from shapetune.client.operations import Operation, Request, get_set, locks, pages, parse, register, segment
from shapetune.formats.lock_file import Lock
from shapetune.protocol.transfers import (
    Added,
    ExportedResult,
    ExportFormat,
    ExportReport,
    ForeignHistory,
    Imported,
    ImportReport,
)
from shapetune.spec.errors import SpecError
from shapetune.spec.kernel_set import KernelSet
from shapetune.tuning.key import format_key

if TYPE_CHECKING:  # the formats load when they are used, since few programs use them
    from shapetune.formats.reading import Reading

_RESULTS_AT_ONCE = 1000


def import_file(
    file: StrPath, *, set: str | None = None, kernel: StrPath | None = None, to: StrPath | None = None
) -> Operation[ImportReport]:
    """Register T1 input as a set, or keep T4 results or a Kernel Tuner cache as history for a set's searches.

    The report's `notes` name what could not be honoured. For T1, `kernel` stands for its `KernelFile`, and `to`
    writes the set to that file instead of registering it.
    """
    from shapetune.formats.reading import read_file, write_set

    with _as_requests():
        reading = read_file(Path(file), set, Path(kernel) if kernel else None)
        if to:
            return write_set(reading, Path(to))
    return (yield from send(reading))


def send(reading: "Reading") -> Operation[ImportReport]:
    if isinstance(contents := reading.contents, ForeignHistory):
        added = parse(Added, (yield Request("POST", "/v1/imports", contents.model_dump(exclude_defaults=True))))
        return ImportReport(format=contents.format, set=added.set, history=added, notes=reading.notes)
    registration = yield from register(contents.document)
    return ImportReport(format="t1", set=registration.name, registration=registration, notes=reading.notes)


def imports(set: str | None = None, *, limit: int | None = None, offset: int = 0) -> Operation[list[Imported]]:
    """Imported histories, the latest first."""
    return (yield from pages(Imported, "/v1/imports", limit, offset, set=set))


def delete_import(id: str) -> Operation[Imported]:
    """Searches stop learning from it. Winners stay."""
    return parse(Imported, (yield Request("DELETE", f"/v1/imports/{segment(id)}")))


def export(
    set: str,
    file: StrPath,
    *,
    key: str | Mapping[str, Any] | None = None,
    format: ExportFormat | None = None,
    device: str | None = None,
    version: str | None = None,
    on_progress: Callable[[int], None] | None = None,
) -> Operation[ExportReport]:
    """Write a set's winners, or with `key` that key's measurements, to a new file: T4 for `.json`, or `.csv`.
    A `.h` is a header for C and C++, with the winners and a rule for other shapes."""
    from shapetune.formats.writing import WRITERS, format_for, new_file

    key = key if key is None or isinstance(key, str) else format_key(key)
    with _as_requests():
        format = format_for(Path(file), format)
        if key == "":
            raise SpecError("key", "it is empty; a key with no fields is written _")
        stored = yield from get_set(set, version=version)
        if format == "header":
            if key:
                raise SpecError("key", "a header is for all of a set's keys")
            with new_file(Path(file), "ascii") as output:
                text, keys = yield from header(set, device=device, version=stored.version)
                output.write(text)
            return ExportReport(format=format, file=str(file), set=set, version=stored.version, key=None, results=keys)
        kernel_set = None if stored.kind == "functions" else KernelSet.stored(stored.document, stored.version)
        path = f"/v1/exports/{segment(set)}" + (f"/{segment(key)}" if key else "")
        with new_file(Path(file), WRITERS[format].encoding) as output:
            writer, fetched = WRITERS[format](output, stored, kernel_set), 0
            while page := (
                yield from pages(ExportedResult, path, _RESULTS_AT_ONCE, fetched, device=device, version=stored.version)
            ):
                writer.write(page)
                # What `cuda` stands for may change as workers come and go.
                fetched, device = fetched + len(page), page[0].device
                if on_progress:
                    on_progress(fetched)
            writer.finish()
    return ExportReport(format=format, file=str(file), set=set, version=stored.version, key=key, results=writer.count)


def header(set: str, *, device: str | None = None, version: str | None = None) -> Operation[tuple[str, int]]:
    """A header's text, and how many tuned keys it has. With no `device`, a GPU comes before the CPU."""
    from shapetune.formats.header import header_text

    stored = yield from get_set(set, version=version)
    with _as_requests():
        if stored.kind == "functions":
            raise SpecError("set", f"{set} is a set of functions, and a header is for a registered set")
        parts = yield from locks.parts(set, device, stored.version)
        parts = [part for part in parts if part.hardware.startswith("cuda-")] or parts
        if not parts:
            raise SpecError("set", f"{set} has no winners{f' on {device}' if device else ''} to write a header from")
        if len(parts) > 1:
            raise SpecError("device", f"name one of {', '.join(part.hardware for part in parts)}")
        return header_text(Lock((yield from locks.records(parts[0]))), set, stored.version, parts[0].hardware)


@contextmanager
def _as_requests() -> Iterator[None]:
    try:
        yield
    except SpecError as error:
        raise errors.refusal(error) from None
