"""A count of the changes that outdate a cached answer, and which keys the latest were about."""

import sqlalchemy as sa

from shapetune.protocol import messages
from shapetune.server.store.models import Revision, Update

_KEPT = 2000
_CURRENT = sa.select(Revision.count)
# Its row stays locked until the commit, so revisions become visible in their order.
_NEXT = sa.update(Revision).values(count=Revision.count + 1).returning(Revision.count)


def revision(connection: sa.Connection) -> int:
    return connection.execute(_CURRENT).scalar_one()


def outdate_answers(connection: sa.Connection, version: str | None = None, key: str | None = None) -> None:
    """With a `version`, running programs hear of it too: at `key`, or else at every key."""
    count = connection.execute(_NEXT).scalar_one()
    if version:
        connection.execute(sa.insert(Update), {"revision": count, "version": version, "key": key})
        connection.execute(sa.delete(Update).where(Update.revision <= count - _KEPT))


def updates(connection: sa.Connection, since: int | None) -> messages.Updates:
    now = revision(connection)
    if since is None:
        return messages.Updates(revision=now, updates=[])
    if not now - _KEPT <= since <= now:
        return messages.Updates(revision=now, updates=None)
    rows = connection.execute(sa.select(Update.version, Update.key).where(Update.revision > since).distinct())
    return messages.Updates(revision=now, updates=[messages.Update(**row._asdict()) for row in rows])
