"""Importing other tuners' files, and exporting one set's results. These go through a service."""

import argparse
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from shapetune import client as sdk
from shapetune.cli import session
from shapetune.cli.failure import BAD_INPUT, Failure, printable
from shapetune.cli.report import date, show_table
from shapetune.client.embedded import embedded_service
from shapetune.client.operations import transfers
from shapetune.formats.reading import read_file, write_set
from shapetune.protocol.transfers import Imported, ImportReport


def run(options: argparse.Namespace) -> None:
    with session.plain_errors():
        if options.command == "export":
            _export(options)
        elif options.file is not None:
            _import(options)
        elif options.kernel or options.to:
            raise Failure("--kernel and --to go with a file of T1 input", BAD_INPUT)
        elif options.list:
            _list(options)
        else:
            _delete(options)


def _export(options: argparse.Namespace) -> None:
    choices = {name: getattr(options, name) for name in ("key", "format", "device", "version")}
    with _client(options) as client, session.progress() as progress:
        report = client.export(
            options.set, options.file, **choices, on_progress=lambda count: progress("writing results", count, None)
        )
    what = f"the measurements at {report.key}" if report.key else "the winners"
    words = f"Wrote {what} of {report.set} to {report.file} as {report.format.upper()}: {report.results:,} in all."
    print(report.model_dump_json(indent=2) if options.json else printable(words))


def _import(options: argparse.Namespace) -> None:
    reading = read_file(Path(options.file), options.set, options.kernel and Path(options.kernel))
    if options.to:
        report = write_set(reading, Path(options.to))
    else:
        with _client(options, may_be_new=True) as client:
            report = client.perform(transfers.send(reading))
    lines = [_outcome(report), *(f"  {note.field}: {note.message}" for note in report.notes)]
    print(report.model_dump_json(indent=2) if options.json else printable("\n".join(lines)))


def _outcome(report: ImportReport) -> str:
    if history := report.history:
        size = f"{history.results:,} results ({history.failed:,} failed)"
        if not history.added:
            return f"Nothing added: {report.set} has these {size} already, as import {history.id}."
        return f"Imported {size} as {history.id}. They guide searches of {report.set}; none is a checked winner."
    if registration := report.registration:
        return f"Registered {report.set}, version {registration.version}: {registration.candidates:,} combinations."
    return f"Wrote the set {report.set} to {report.written}."


def _list(options: argparse.Namespace) -> None:
    with _client(options) as client:
        found = client.imports(options.set)
    if options.json:
        print(json.dumps([imported.model_dump() for imported in found], indent=2))
    elif found:
        show_table(list(map(_row, found)))
    else:
        print("No results have been imported.")


def _row(imported: Imported) -> dict[str, object]:
    shown = imported.model_dump(exclude={"params", "fastest", "created_at"})
    return shown | {"imported": date(imported.created_at)}


def _delete(options: argparse.Namespace) -> None:
    with _client(options) as client:
        deleted = client.delete_import(options.delete)
    words = f"Deleted import {deleted.id}: {deleted.results:,} results for {deleted.set}."
    print(deleted.model_dump_json(indent=2) if options.json else words)


@contextmanager
def _client(options: argparse.Namespace, may_be_new: bool = False) -> Iterator[sdk.Client]:
    """The usual service; or one with no worker on the store that is named, beside any other that uses it."""
    if not (options.data or options.database):
        with session.service("none") as (client, _):
            yield client
        return
    from shapetune.cli.service_settings import settings_of, store_of

    with store_of(settings := settings_of(options), may_be_new):
        # Not on its command line, where others could read a password.
        os.environ.update(SHAPETUNE_DATA=str(settings.data), SHAPETUNE_DATABASE=settings.database_url)
    with embedded_service("none") as address, sdk.Client(*address) as client:
        yield client
