"""The record of who changed what is served."""

import time
import uuid
from typing import NamedTuple

import sqlalchemy as sa

from shapetune.protocol import messages
from shapetune.server.store.listings import Page
from shapetune.server.store.models import ChangeRow


class Actor(NamedTuple):
    token: str
    who: str


def record(
    connection: sa.Connection, actor: Actor, action: messages.Action, name: str, **about: str | None
) -> messages.Change:
    """In the transaction of the change itself. `about` has any more of `messages.Change`'s fields."""
    row = {"at": time.time(), **actor._asdict(), "action": action, **about}
    connection.execute(sa.insert(ChangeRow).values(id=uuid.uuid4().hex, name=name, **row))
    return messages.Change.model_validate(row | {"set": name})


def latest(connection: sa.Connection, page: Page, name: str | None = None) -> list[messages.Change]:
    query = (
        sa.select(ChangeRow)
        .where(ChangeRow.name == name if name else sa.true())
        .order_by(ChangeRow.at.desc(), ChangeRow.id)
    )
    return [messages.Change(**row._asdict(), set=row.name) for row in connection.execute(page.of(query))]
