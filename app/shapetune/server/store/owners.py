"""The jobs that an embedded service was asked for.

A command's own service shares the store with others, and may run code unconfined, so its workers take only these
jobs, and no other service counts on them. Any other worker takes them too, so they outlast the command.
"""

import sqlalchemy as sa

from shapetune.server.store.models import IS_ACTIVE, JobRow

OPTION = "shapetune_owner"


def act_for(engine: sa.Engine, owner: str | None) -> None:
    """Whatever is done through this engine is done by that embedded service, or with None by an ordinary one."""
    engine.update_execution_options(**{OPTION: owner})


def of(connection: sa.Connection) -> str | None:
    owner: str | None = connection.get_execution_options().get(OPTION)
    return owner


def claim(connection: sa.Connection, which: sa.ColumnElement[bool]) -> bool:
    """Make these jobs the service's own, if it is an embedded one. Returns whether any was not so already."""
    if (owner := of(connection)) is None:
        return False
    unclaimed = sa.update(JobRow).where(IS_ACTIVE, which, ~JobRow.owners.contains(owner))
    return bool(connection.execute(unclaimed.values(owners=JobRow.owners + f"{owner} ")).rowcount)
