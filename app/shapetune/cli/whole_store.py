"""Exporting and importing a whole store. It moves through its database, whether or not a service runs."""

import argparse
import json
from pathlib import Path

from shapetune.cli.failure import BAD_INPUT, Failure
from shapetune.cli.report import show_table
from shapetune.cli.service_settings import settings_of, store_of
from shapetune.store import transfer


def run(options: argparse.Namespace) -> None:
    with store_of(settings_of(options), may_be_new=options.command == "import") as engine:
        try:
            if options.command == "export":
                counts = transfer.export_store(engine, Path(options.file))
                tables = {table: {"exported": count} for table, count in counts.items()}
            else:
                tallies = transfer.import_store(engine, Path(options.file))
                tables = {table: {"added": added, "there_already": kept} for table, (added, kept) in tallies.items()}
        except transfer.BadFile as error:
            raise Failure(str(error), BAD_INPUT) from None
    if options.json:
        print(json.dumps({"format": "store", "file": options.file, "tables": tables}, indent=2))
    else:
        show_table([{"table": t} | {k.replace("_", " "): n for k, n in row.items()} for t, row in tables.items()])
