"""Keys that were asked for when they had no winner."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import sqlalchemy as sa

from shapetune.server.store import toolchains
from shapetune.server.store.database import insert
from shapetune.server.store.models import MissRow, WinnerRow

MOST_KEPT = 100_000


@dataclass
class Tally:
    count: int = 0
    shape: Mapping[str, Any] | None = None


class MissedKey(NamedTuple):
    key: str
    times: int
    shape: dict[str, Any] | None


def add(connection: sa.Connection, tallies: Mapping[tuple[str, str, str], Tally]) -> None:
    """By set, device and key."""
    statement = insert(connection, MissRow)
    fresh = statement.excluded
    shape = sa.func.coalesce(fresh.shape, MissRow.shape)
    upsert = statement.on_conflict_do_update(
        index_elements=["name", "device", "key"],
        set_={"count": MissRow.count + fresh["count"], "shape": shape, "last_at": fresh.last_at},
    )
    rows = [
        {"name": name, "device": device, "key": key, **vars(tallies[name, device, key]), "last_at": time.time()}
        for name, device, key in sorted(tallies)
    ]
    connection.execute(upsert, rows)


def trim(connection: sa.Connection) -> None:
    """Forget those that were asked for longest ago."""
    oldest_kept = (
        sa.select(MissRow.last_at).order_by(MissRow.last_at.desc()).offset(MOST_KEPT).limit(1).scalar_subquery()
    )
    connection.execute(sa.delete(MissRow).where(MissRow.last_at <= oldest_kept))


def unanswered(
    connection: sa.Connection, name: str, version: str, device: str, limit: int, offset: int
) -> list[MissedKey]:
    """The most asked for first."""
    is_tuned = sa.exists().where(toolchains.served_on(connection, version, device), WinnerRow.key == MissRow.key)
    query = sa.select(MissRow.key, MissRow.count, MissRow.shape).filter_by(name=name, device=device)
    query = query.where(~is_tuned).order_by(MissRow.count.desc(), MissRow.key).limit(limit).offset(offset)
    return [MissedKey(*row) for row in connection.execute(query)]
