"""Importing other tuners' files, and exporting one set's results. These go through a service."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from shapetune import client as sdk
from shapetune.cli import session
from shapetune.cli.report import date, show_reply, show_table
from shapetune.client.operations import transfers
from shapetune.formats.reading import read_file, write_set
from shapetune.protocol.transfers import ExportFormat, Imported, ImportReport
from shapetune.tools.hosting import embedded


@dataclass(frozen=True)
class Interchange:
    """Its methods are the commands' work. The fields are the options that they all have."""

    data: str | None
    database: str | None
    as_json: bool

    def export(
        self,
        name: str,
        file: str,
        key: str | None,
        format: ExportFormat | None,
        device: str | None,
        version: str | None,
    ) -> None:
        with client_on(self.data, self.database) as client, session.progress() as progress:
            report = client.export(
                name,
                file,
                key=key,
                format=format,
                device=device,
                version=version,
                on_progress=lambda count: progress("writing results", count, None),
            )
        what = f"the measurements at {report.key}" if report.key else "the winners"
        form = "a header" if report.format == "header" else report.format.upper()
        words = f"Wrote {what} of {report.set} to {report.file} as {form}: {report.results:,} in all."
        show_reply(report, words, self.as_json)

    def print_header(self, name: str, device: str | None, version: str | None) -> None:
        with client_on(self.data, self.database) as client:
            text, keys = client.perform(transfers.header(name, device=device, version=version))
        print(json.dumps({"set": name, "results": keys, "header": text}, indent=2) if self.as_json else text.rstrip())

    def import_file(self, file: str, name: str | None, kernel: str | None, to: str | None) -> None:
        with session.plain_errors():
            reading = read_file(Path(file), name, Path(kernel) if kernel else None)
            if to:
                report = write_set(reading, Path(to))
            else:
                with client_on(self.data, self.database, may_be_new=True) as client:
                    report = client.perform(transfers.send(reading))
        lines = [_outcome(report), *(f"  {note.field}: {note.message}" for note in report.notes)]
        show_reply(report, "\n".join(lines), self.as_json)

    def list_imports(self, name: str | None) -> None:
        with client_on(self.data, self.database) as client:
            found = client.imports(name)
        if self.as_json:
            print(json.dumps([imported.model_dump() for imported in found], indent=2))
        elif found:
            show_table(list(map(_row, found)))
        else:
            print("No results have been imported.")

    def delete(self, import_id: str) -> None:
        with client_on(self.data, self.database) as client:
            deleted = client.delete_import(import_id)
        words = f"Deleted import {deleted.id}: {deleted.results:,} results for {deleted.set}."
        show_reply(deleted, words, self.as_json)


@contextmanager
def client_on(data: str | None, database: str | None, may_be_new: bool = False) -> Iterator[sdk.Client]:
    """The usual service; or one with no worker on the store that is named, beside any other that uses it."""
    if not (data or database):
        with session.client() as client:
            yield client
        return
    from shapetune.cli.service_settings import settings_of, store_of

    with store_of(settings := settings_of(data=data, database=database), may_be_new):
        # Not on its command line, where others could read a password.
        os.environ.update(SHAPETUNE_DATA=str(settings.data), SHAPETUNE_DATABASE=settings.database_url)
    with session.plain_errors(), embedded("none") as client:
        yield client


def _outcome(report: ImportReport) -> str:
    if history := report.history:
        size = f"{history.results:,} results ({history.failed:,} failed)"
        if not history.added:
            return f"Nothing added: {report.set} has these {size} already, as import {history.id}."
        return f"Imported {size} as {history.id}. They guide searches of {report.set}; none is a checked winner."
    if registration := report.registration:
        return f"Registered {report.set}, version {registration.version}: {registration.candidates:,} combinations."
    return f"Wrote the set {report.set} to {report.written}."


def _row(imported: Imported) -> dict[str, object]:
    shown = imported.model_dump(exclude={"params", "fastest", "created_at"})
    return shown | {"imported": date(imported.created_at)}
