"""Clients' results become winners, and running programs can follow changes to them."""

import hashlib
import json
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("set_versions", sa.Column("functions", sa.Boolean(), server_default=sa.false(), nullable=False))
    op.add_column("winners", sa.Column("publication", sa.JSON()))
    op.add_column("winners", sa.Column("token", sa.Text()))
    op.add_column("winners", sa.Column("size", sa.BigInteger()))
    op.create_index("published_by", "winners", ["token", "size"])
    op.create_table(
        "leases",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("holder", sa.Text(), nullable=False),
        sa.Column("until", sa.Double(), nullable=False, index=True),
    )
    op.create_table(
        "invalidated_results",
        sa.Column("digest", sa.Text(), primary_key=True),
        sa.Column("version", sa.Text(), nullable=False, index=True),
    )
    op.create_table(
        "updates",
        sa.Column("revision", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("version", sa.Text(), nullable=False),
        sa.Column("key", sa.Text()),
    )
    _move_results(op.get_bind())
    op.drop_table("shared_results")


def _move_results(connection: sa.Connection) -> None:
    schema = sa.MetaData()
    results, versions, devices, winners = (
        sa.Table(name, schema, autoload_with=connection)
        for name in ("shared_results", "set_versions", "devices", "winners")
    )
    known_versions, known_devices = set(), set(connection.scalars(sa.select(devices.c.id)))
    published = sa.select(results).where(results.c.published_at.is_not(None)).order_by(results.c.published_at)
    for row in connection.execute(published.execution_options(yield_per=100)):
        version = f"fn-{_digest([row.name, row.version])[:21]}"
        if version not in known_versions:
            known_versions.add(version)
            about = {"name": row.name, "document": {"version": row.version}, "created_at": row.published_at}
            connection.execute(versions.insert(), {"version": version, "builtin": False, "functions": True, **about})
        if row.device not in known_devices:
            known_devices.add(row.device)
            names = dict.fromkeys(("id", "name", "hardware"), row.device)
            connection.execute(devices.insert(), {**names, "toolchain": {}, "properties": {}, "last_started_at": 0})
        key = row.key if 0 < len(row.key.encode()) <= 1000 else f"{row.key[:200]}...{_digest(row.key)[:32]}"
        rest = {name: value for name, value in row.result.items() if name != "ranking"}
        connection.execute(
            winners.insert(),
            {"version": version, "device": row.device, "key": key, "problem": {}, "job": "", "cold": False}
            | {"ranking": row.result["ranking"], "updated_at": row.published_at}
            | {"publication": rest | ({} if key == row.key else {"key": row.key})},
        )


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
