"""Locks on things that have no row to lock."""

import hashlib
import json

import sqlalchemy as sa

from shapetune.server.store.models import RevisionRow

_WRITE_NOTHING = sa.delete(RevisionRow).where(sa.false())


def hold(connection: sa.Connection, *names: str) -> None:
    """Keep out whoever asks for the same names, until the transaction ends."""
    if connection.dialect.name == "postgresql":
        number = int(hashlib.sha256(json.dumps(names).encode()).hexdigest()[:15], 16)
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(sa.literal(number, sa.BigInteger))))
    else:
        connection.execute(_WRITE_NOTHING)  # any write takes SQLite's one lock
