"""`shapetune token`."""

import argparse
import json
import sys

from shapetune.cli.report import date, show_table
from shapetune.cli.service_settings import settings_of, store_of


def run(options: argparse.Namespace) -> None:
    with store_of(settings_of(options), create=options.action == "create") as store:
        if options.action == "create":
            identifier, token = store.create_token(options.scope, options.name)
            print(f"Made token {identifier} in {store.engine.url.database}. It cannot be shown again.", file=sys.stderr)
            print(token)
        elif options.action == "revoke":
            store.revoke_token(options.id)
        elif options.json:
            print(json.dumps(store.tokens(), indent=2))
        else:
            times = ("created_at", "revoked_at")
            show_table([row | {name: row[name] and date(row[name]) for name in times} for row in store.tokens()])
