"""`shapetune prune`."""

import argparse
import json

from shapetune.cli.report import show_table
from shapetune.cli.service_settings import settings_of, store_of


def run(options: argparse.Namespace) -> None:
    with store_of(settings_of(options), create=False) as store:
        counts = store.prune(options.older_than, versions=options.versions, dry_run=options.dry_run)
    if options.json:
        print(json.dumps(counts))
    else:
        show_table([{"what": what, "to delete" if options.dry_run else "deleted": n} for what, n in counts.items()])
