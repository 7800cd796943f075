"""Exporting and importing a whole store. It moves through its database, whether or not a service runs."""

import argparse
import json
import sys

from shapetune.cli.report import show_table
from shapetune.cli.service_settings import settings_of, store_of


def run(options: argparse.Namespace) -> None:
    with store_of(settings_of(options), create=options.command == "import") as store:
        if options.command == "export":
            tables = {table: {"exported": count} for table, count in store.export(options.file).items()}
        else:
            tallies = store.import_file(options.file, tokens=options.tokens)
            if not options.tokens:
                print("Tokens were left out. To let them work here, import again with --tokens.", file=sys.stderr)
            tables = {table: {"added": added, "there_already": kept} for table, (added, kept) in tallies.items()}
    if options.json:
        print(json.dumps({"format": "store", "file": options.file, "tables": tables}, indent=2))
    else:
        show_table([{"table": t} | {k.replace("_", " "): n for k, n in row.items()} for t, row in tables.items()])
