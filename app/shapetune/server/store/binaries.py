"""The code of ranked candidates, by its SHA-256."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import sqlalchemy as sa

from shapetune.server.store import locking
from shapetune.server.store.database import insert_if_new
from shapetune.server.store.models import BinaryRow

_HOLD = sa.select(BinaryRow.digest).where(BinaryRow.digest == sa.bindparam("digest")).with_for_update(read=True)


def keep(connection: sa.Connection, code_by_digest: Mapping[str, bytes]) -> None:
    """Call it in the transaction that stores whatever names them: until that ends, `delete_unused` spares them."""
    for digest, code in code_by_digest.items():
        if not connection.scalar(_HOLD, {"digest": digest}):
            connection.execute(insert_if_new(connection, BinaryRow), {"digest": digest, "code": code})


def read(connection: sa.Connection, digest: str) -> bytes | None:
    return connection.scalar(sa.select(BinaryRow.code).where(BinaryRow.digest == digest))


def named_by(build: Mapping[str, Any] | None) -> list[str]:
    """The digests in the JSON of a `records.BuildRecord`, which is not loaded, since pruning reads them all."""
    return [build["digest"], *named_by(build.get("reference"))] if build else []


def delete_unused(
    connection: sa.Connection, digests: Collection[str], in_use: Callable[[sa.Connection], Collection[str]]
) -> int:
    """Those that no transaction is keeping, and that are not `in_use` once they are locked. Returns how many.

    On PostgreSQL only their rows are locked, so this waits for no reader, such as a dump, and holds none up.
    """
    locking.hold(connection, "binaries")
    free = sa.select(BinaryRow.digest).where(BinaryRow.digest.in_(digests)).with_for_update(skip_locked=True)
    unused = set(connection.scalars(free)).difference(in_use(connection))
    return connection.execute(sa.delete(BinaryRow).where(BinaryRow.digest.in_(unused))).rowcount
