"""Pages of sets, versions, winners and jobs."""

from typing import Any, NamedTuple

import sqlalchemy as sa

from shapetune import messages
from shapetune.store import winners
from shapetune.store.models import Job, Set, SetVersion, Winner

_VERSIONS = sa.select(
    SetVersion.name,
    SetVersion.version,
    SetVersion.builtin,
    SetVersion.created_at,
    Set.name.is_not(None).label("current"),
).outerjoin(Set, Set.version == SetVersion.version)


class Page(NamedTuple):
    limit: int
    offset: int = 0

    def of(self, query: sa.Select[*tuple[Any, ...]]) -> sa.Select[*tuple[Any, ...]]:
        return query.limit(self.limit).offset(self.offset)


def sets(connection: sa.Connection, page: Page) -> list[messages.SetVersion]:
    """Their current versions, by name."""
    query = _VERSIONS.where(Set.name.is_not(None)).order_by(SetVersion.name)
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
    query = sa.select(*columns, Winner.ranking[0].label("first"), whole).filter_by(version=version, device=device)
    query = query.order_by(Winner.key)
    return [
        messages.TunedKey(
            key=row.key,
            job=row.job,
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
    query = sa.select(Job.id.label("job"), SetVersion.name.label("set"), *columns).join(SetVersion)
    for column, value in ((SetVersion.name, name), (Job.device, device), (Job.status, status)):
        query = query.where(column == value) if value else query
    rows = connection.execute(page.of(query.order_by(Job.created_at.desc(), Job.id)))
    return [messages.JobSummary(**row._asdict()) for row in rows]
