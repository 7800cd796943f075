"""`shapetune token` and `prune`, which work on the store itself, whether or not a service runs."""

import json
import sys

import click

from shapetune.cli import options
from shapetune.cli.report import date, show_table
from shapetune.cli.service_settings import settings_of, store_of
from shapetune.protocol.messages import Scope


@click.group()
def token() -> None:
    """Make, list and revoke tokens."""


@token.command("create")
@click.option("--scope", required=True, type=click.Choice(["read", "tune", "publish"]), help="Each has those before.")
@click.option("--name", default="", help="Who or what it is for.")
@options.data
@options.database
def create_token(scope: Scope, name: str, data: str | None, database: str | None) -> None:
    """Print a new token, which is stored only as a hash."""
    with store_of(settings_of(data=data, database=database), create=True) as store:
        identifier, secret = store.create_token(scope, name)
        print(f"Made token {identifier} in {store.engine.url.database}. It cannot be shown again.", file=sys.stderr)
        print(secret)


@token.command("list")
@options.data
@options.database
@options.as_json
def list_tokens(data: str | None, database: str | None, as_json: bool) -> None:
    """Show the tokens' ids, names and scopes."""
    with store_of(settings_of(data=data, database=database), create=False) as store:
        tokens = store.tokens()
    if as_json:
        print(json.dumps(tokens, indent=2))
    else:
        times = ("created_at", "revoked_at")
        show_table([row | {name: row[name] and date(row[name]) for name in times} for row in tokens])


@token.command("revoke")
@click.argument("id_or_token")
@options.data
@options.database
def revoke_token(id_or_token: str, data: str | None, database: str | None) -> None:
    """End a token, within a second in every service."""
    with store_of(settings_of(data=data, database=database), create=False) as store:
        store.revoke_token(id_or_token)


@click.command()
@click.option("--older-than", type=float, default=30, metavar="DAYS", help="Default: 30.")
@click.option("--versions", is_flag=True, help="Also replaced versions with no job since, and their winners.")
@click.option("--dry-run", is_flag=True, help="Only count.")
@options.data
@options.database
@options.as_json
def prune(
    older_than: float, versions: bool, dry_run: bool, data: str | None, database: str | None, as_json: bool
) -> None:
    """Delete old jobs, sweeps, misses and checks, and with --versions old versions."""
    with store_of(settings_of(data=data, database=database), create=False) as store:
        counts = store.prune(older_than, versions=versions, dry_run=dry_run)
    if as_json:
        print(json.dumps(counts))
    else:
        show_table([{"what": what, "to delete" if dry_run else "deleted": n} for what, n in counts.items()])
