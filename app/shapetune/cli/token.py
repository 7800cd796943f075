"""`shapetune token`."""

import argparse
import json
import sys
from datetime import UTC, datetime

from shapetune.cli.failure import BAD_INPUT, Failure
from shapetune.cli.report import show_table
from shapetune.cli.service_settings import settings_of, store_of
from shapetune.store import bell, tokens

_LONGEST_NAME = 200


def run(options: argparse.Namespace) -> None:
    settings = settings_of(options)
    if options.action == "create" and not (options.name.isprintable() and len(options.name) <= _LONGEST_NAME):
        raise Failure(f"--name takes up to {_LONGEST_NAME} printable characters", BAD_INPUT)
    with store_of(settings, may_be_new=options.action == "create") as engine:
        if options.action == "create":
            with engine.begin() as connection:
                identifier, token = tokens.create(connection, options.scope, options.name)
            print(f"Made token {identifier} in {engine.url.database}. It cannot be shown again.", file=sys.stderr)
            print(token)
        elif options.action == "revoke":
            with engine.begin() as connection:
                if not (options.id.isprintable() and tokens.revoke(connection, options.id.strip())):
                    raise Failure("there is no such token; shapetune token list shows their ids", BAD_INPUT)
            bell.bells_for(engine, settings.data).ring(bell.API)
        else:
            with engine.connect() as connection:
                rows = [
                    {**row._asdict(), **_dates(row.created_at, row.revoked_at)} for row in tokens.listing(connection)
                ]
            if options.json:
                print(json.dumps(rows, indent=2))
            else:
                show_table(rows)


def _dates(created: float, revoked: float | None) -> dict[str, str | None]:
    times = {"created_at": created, "revoked_at": revoked}
    return {name: f"{datetime.fromtimestamp(at, UTC):%Y-%m-%dT%H:%M:%SZ}" if at else None for name, at in times.items()}
