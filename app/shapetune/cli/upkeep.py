"""`shapetune export`, `import` and `prune`. They work on the database itself, whether or not a service runs."""

import argparse
import time
from pathlib import Path

from shapetune.cli.failure import BAD_INPUT, Failure
from shapetune.cli.report import show_table
from shapetune.cli.service_settings import settings_of, store_of
from shapetune.store import pruning, transfer


def run(options: argparse.Namespace) -> None:
    settings = settings_of(options)
    if options.command == "prune" and not 0 <= options.older_than < float("inf"):
        raise Failure("--older-than takes a number of days, 0 or more", BAD_INPUT)
    with store_of(settings, may_be_new=options.command == "import") as engine:
        try:
            if options.command == "export":
                counts = transfer.export_store(engine, Path(options.file))
                show_table([{"table": table, "exported": count} for table, count in counts.items()])
            elif options.command == "import":
                tallies = transfer.import_store(engine, Path(options.file))
                show_table(
                    [{"table": t, "added": added, "there already": kept} for t, (added, kept) in tallies.items()]
                )
            else:
                before = max(0, time.time() - options.older_than * 86400)
                counts = pruning.prune(engine, before, options.versions, options.dry_run)
                heading = "to delete" if options.dry_run else "deleted"
                show_table([{"what": what, heading: count} for what, count in counts.items()])
        except transfer.BadFile as error:
            raise Failure(str(error), BAD_INPUT) from None
