"""`shapetune prune`."""

import argparse
import json
import time

from shapetune.cli.failure import BAD_INPUT, Failure
from shapetune.cli.report import show_table
from shapetune.cli.service_settings import settings_of, store_of
from shapetune.store import pruning


def run(options: argparse.Namespace) -> None:
    if not 0 <= options.older_than < float("inf"):
        raise Failure("--older-than takes a number of days, 0 or more", BAD_INPUT)
    before = max(0, time.time() - options.older_than * 86400)
    with store_of(settings_of(options), may_be_new=False) as engine:
        counts = pruning.prune(engine, before, options.versions, options.dry_run)
    if options.json:
        print(json.dumps(counts))
    else:
        show_table([{"what": what, "to delete" if options.dry_run else "deleted": n} for what, n in counts.items()])
