"""A count of the changes that outdate a cached answer, and which keys the latest were about."""

import sqlalchemy as sa

from shapetune.protocol import messages
from shapetune.server.store.models import RevisionRow, UpdateRow

_KEPT = 2000
_CURRENT = sa.select(RevisionRow.count)
# Its row stays locked until the commit, so revisions become visible in their order.
_NEXT = sa.update(RevisionRow).values(count=RevisionRow.count + 1).returning(RevisionRow.count)


def revision(connection: sa.Connection) -> int:
    return connection.execute(_CURRENT).scalar_one()


def outdate_answers(connection: sa.Connection, version: str | None = None, key: str | None = None) -> None:
    """With a `version`, running programs hear of it too: at `key`, or else at every key."""
    count = connection.execute(_NEXT).scalar_one()
    if version:
        connection.execute(sa.insert(UpdateRow), {"revision": count, "version": version, "key": key})
        connection.execute(sa.delete(UpdateRow).where(UpdateRow.revision <= count - _KEPT))


def updates(connection: sa.Connection, since: int | None) -> messages.Updates:
    now = revision(connection)
    if since is None:
        return messages.Updates(revision=now, updates=[])
    if not now - _KEPT <= since <= now:
        return messages.Updates(revision=now, updates=None)
    rows = connection.execute(sa.select(UpdateRow.version, UpdateRow.key).where(UpdateRow.revision > since).distinct())
    return messages.Updates(revision=now, updates=[messages.Update(**row._asdict()) for row in rows])
