"""Pages of sets, versions, winners and jobs."""

from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.orm import aliased

from shapetune.protocol import messages
from shapetune.server.store import toolchains, winners
from shapetune.server.store.models import Job, Set, SetVersion, Token, Winner

_LATER = aliased(SetVersion)
_HAS_A_LATER = sa.exists().where(
    _LATER.name == SetVersion.name, _LATER.functions, _LATER.created_at > SetVersion.created_at
)
IS_CURRENT = SetVersion.version.in_(sa.select(Set.version)) | (SetVersion.functions & ~_HAS_A_LATER)
_VERSIONS = sa.select(
    SetVersion.name,
    SetVersion.version,
    SetVersion.builtin,
    SetVersion.created_at,
    IS_CURRENT.label("current"),
    sa.case((SetVersion.functions, "functions"), else_="registered").label("kind"),
)
_TOKENS_NAME = sa.select(sa.func.nullif(Token.name, "")).where(Token.id == Job.token).correlate(Job).scalar_subquery()
ASKED_BY = sa.func.coalesce(_TOKENS_NAME, Job.token).label("asked_by")


class Page(NamedTuple):
    limit: int
    offset: int = 0

    def of(self, query: sa.Select[*tuple[Any, ...]]) -> sa.Select[*tuple[Any, ...]]:
        return query.limit(self.limit).offset(self.offset)


def sets(connection: sa.Connection, page: Page) -> list[messages.SetVersion]:
    """Their current versions, by name. Of a client's functions, that is the latest."""
    query = _VERSIONS.where(IS_CURRENT).order_by(SetVersion.name, SetVersion.functions)
    return [messages.SetVersion(**row._asdict()) for row in connection.execute(page.of(query))]


def versions(connection: sa.Connection, name: str, page: Page) -> list[messages.SetVersion]:
    """The latest first."""
    query = _VERSIONS.where(SetVersion.name == name).order_by(SetVersion.created_at.desc(), SetVersion.version)
    return [messages.SetVersion(**row._asdict()) for row in connection.execute(page.of(query))]


def tuned_keys(connection: sa.Connection, version: str, device: str, page: Page) -> list[messages.TunedKey]:
    """In the order of their keys' text."""
    # A whole ranking is slow to decode, and is needed only to find a pin in it.
    whole = sa.case((Winner.pinned.is_not(None), Winner.ranking)).label("ranking")
    columns = (Winner.key, Winner.job, Winner.cold, Winner.problem, Winner.pinned, Winner.updated_at)
    publisher = [Winner.publication[name].as_string().label(name) for name in messages.Publisher.model_fields]
    query = sa.select(*columns, *publisher, Winner.ranking[0].label("first"), whole).order_by(Winner.key)
    query = query.where(toolchains.served_on(connection, version, device))
    return [
        messages.TunedKey(
            key=row.key,
            job=row.job or None,
            publisher=None if row.job else messages.Publisher(**row._asdict()),
            cache="cold" if row.cold else "warm",
            timed_at=row.problem,
            winner=messages.Winner(**winners.as_served(row.ranking or [row.first], row.pinned)[0]),
            updated_at=row.updated_at,
        )
        for row in connection.execute(page.of(query))
    ]


def jobs(
    connection: sa.Connection, page: Page, name: str | None = None, device: str | None = None, status: str | None = None
) -> list[messages.JobSummary]:
    """The latest first."""
    columns = (Job.status, Job.version, Job.device, Job.key, Job.winner, Job.detail, Job.created_at, Job.ended_at)
    query = sa.select(Job.id.label("job"), SetVersion.name.label("set"), *columns, ASKED_BY).join(SetVersion)
    for column, value in ((SetVersion.name, name), (Job.device, device), (Job.status, status)):
        query = query.where(column == value) if value else query
    rows = connection.execute(page.of(query.order_by(Job.created_at.desc(), Job.id)))
    return [messages.JobSummary(**row._asdict()) for row in rows]
