"""`shapetune export` and `import`.

A whole store moves through its database, which takes the server extra. One set's results go through a service, in
`interchange.py`, which takes the SDK. Each is imported only when it is needed.
"""

import json
import sys
from pathlib import Path

import click

from shapetune.cli import options
from shapetune.cli.failure import BAD_INPUT, Failure
from shapetune.cli.report import show_table
from shapetune.formats.files import is_store
from shapetune.formats.writing import SUFFIXES
from shapetune.protocol.transfers import ExportFormat
from shapetune.spec.errors import SpecError


@click.command()
@click.argument("file")
@click.option("--set", "name", metavar="NAME", help="Write this set's winners, and not the whole store.")
@click.option("--key", help="Write this key's measurements instead, such as M=512,N=256.")
@click.option("--format", type=click.Choice(["t4", "csv", "header"]), help="Default: by the file's suffix.")
@options.device
@options.version
@options.data
@options.database
@options.as_json
def export(
    file: str,
    name: str | None,
    key: str | None,
    format: ExportFormat | None,
    device: str | None,
    version: str | None,
    data: str | None,
    database: str | None,
    as_json: bool,
) -> None:
    """Write the whole store to a new FILE, or with --set one set's results, as T4 (.json), CSV (.csv) or a header
    for C and C++ (.h). `export SET --format header` prints that header."""
    if name is None and format == "header" and key is None and not file.endswith((".h", ".hpp")):
        from shapetune.cli.interchange import Interchange

        Interchange(data, database, as_json).print_header(file, device, version)
        return
    if name is not None:
        from shapetune.cli.interchange import Interchange

        Interchange(data, database, as_json).export(name, file, key, format, device, version)
        return
    is_for_results = SUFFIXES.keys() & {suffix.lower() for suffix in Path(file).suffixes[-2:]}
    if reason := _first_given(key=key, format=format, device=device, version=version) or (is_for_results and file):
        advice = "name it with --set, or export the whole store to a name such as store.db"
        raise Failure(f"{reason} is for one set's results: {advice}", BAD_INPUT)
    _show_tables(file, _export_store(file, data, database), as_json)


@click.command("import")
@click.argument("file", required=False)
@click.option("--list", "list_imports", is_flag=True, help="Show the results that have been imported.")
@click.option("--delete", metavar="ID", help="Delete one import of results.")
@click.option("--set", "name", metavar="NAME", help="The set that it is, or is for. Default: its kernel's name.")
@click.option("--kernel", metavar="FILE", help="For T1: the kernel's code, in place of its KernelFile.")
@click.option("--to", metavar="FILE", help="For T1: write the set to a .json file, and register nothing.")
@click.option("--tokens", is_flag=True, help="For your own store: keep its tokens and queued jobs.")
@options.data
@options.database
@options.as_json
def import_file(
    file: str | None,
    list_imports: bool,
    delete: str | None,
    name: str | None,
    kernel: str | None,
    to: str | None,
    tokens: bool,
    data: str | None,
    database: str | None,
    as_json: bool,
) -> None:
    """Read an exported store, a T1 set, or T4 or Kernel Tuner results.

    The contents of FILE tell its kind. JSON may be gzipped.
    """
    if [file is not None, list_imports, delete is not None].count(True) != 1:
        raise Failure("give one of a file, --list and --delete ID", BAD_INPUT)
    if file is not None and _is_a_store(file):
        if option := _first_given(set=name, kernel=kernel, to=to):
            raise Failure(f"{file} is a whole store, so it does not go with {option}", BAD_INPUT)
        _show_tables(file, _import_store(file, tokens, data, database), as_json)
        return
    if tokens:
        raise Failure("--tokens is for the export of a whole store", BAD_INPUT)
    if file is None and (kernel or to):
        raise Failure("--kernel and --to go with a file of T1 input", BAD_INPUT)
    from shapetune.cli.interchange import Interchange

    interchange = Interchange(data, database, as_json)
    if file is not None:
        interchange.import_file(file, name, kernel, to)
    elif delete is not None:
        interchange.delete(delete)
    else:
        interchange.list_imports(name)


def _first_given(**values: str | None) -> str | None:
    return next((f"--{name}" for name, value in values.items() if value is not None), None)


def _is_a_store(file: str) -> bool:
    try:
        return is_store(Path(file))
    except SpecError as error:
        raise Failure(str(error), BAD_INPUT) from None


def _export_store(file: str, data: str | None, database: str | None) -> dict[str, dict[str, int]]:
    from shapetune.cli.service_settings import settings_of, store_of

    with store_of(settings_of(data=data, database=database), create=False) as store:
        return {table: {"exported": count} for table, count in store.export(file).items()}


def _import_store(file: str, tokens: bool, data: str | None, database: str | None) -> dict[str, dict[str, int]]:
    from shapetune.cli.service_settings import settings_of, store_of

    with store_of(settings_of(data=data, database=database), create=True) as store:
        tallies = store.import_file(file, tokens=tokens)
    if not tokens:
        print("Tokens were left out. To let them work here, import again with --tokens.", file=sys.stderr)
    return {table: {"added": added, "there_already": kept} for table, (added, kept) in tallies.items()}


def _show_tables(file: str, tables: dict[str, dict[str, int]], as_json: bool) -> None:
    if as_json:
        print(json.dumps({"format": "store", "file": file, "tables": tables}, indent=2))
    else:
        show_table([{"table": t} | {k.replace("_", " "): n for k, n in row.items()} for t, row in tables.items()])
