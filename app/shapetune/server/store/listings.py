"""Pages of sets, versions, winners and jobs."""

from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.orm import aliased

from shapetune.protocol import messages
from shapetune.server.store import toolchains, winners
from shapetune.server.store.models import JobRow, SetRow, SetVersionRow, TokenRow, WinnerRow

_LATER = aliased(SetVersionRow)
_HAS_A_LATER = sa.exists().where(
    _LATER.name == SetVersionRow.name, _LATER.functions, _LATER.created_at > SetVersionRow.created_at
)
IS_CURRENT = SetVersionRow.version.in_(sa.select(SetRow.version)) | (SetVersionRow.functions & ~_HAS_A_LATER)
_VERSIONS = sa.select(
    SetVersionRow.name,
    SetVersionRow.version,
    SetVersionRow.builtin,
    SetVersionRow.created_at,
    IS_CURRENT.label("current"),
    sa.case((SetVersionRow.functions, "functions"), else_="registered").label("kind"),
)
_TOKENS_NAME = (
    sa.select(sa.func.nullif(TokenRow.name, "")).where(TokenRow.id == JobRow.token).correlate(JobRow).scalar_subquery()
)
ASKED_BY = sa.func.coalesce(_TOKENS_NAME, JobRow.token).label("asked_by")


class Page(NamedTuple):
    limit: int
    offset: int = 0

    def of(self, query: sa.Select[*tuple[Any, ...]]) -> sa.Select[*tuple[Any, ...]]:
        return query.limit(self.limit).offset(self.offset)


def sets(connection: sa.Connection, page: Page) -> list[messages.SetVersion]:
    """Their current versions, by name. Of a client's functions, that is the latest."""
    query = _VERSIONS.where(IS_CURRENT).order_by(SetVersionRow.name, SetVersionRow.functions)
    return [messages.SetVersion(**row._asdict()) for row in connection.execute(page.of(query))]


def versions(connection: sa.Connection, name: str, page: Page) -> list[messages.SetVersion]:
    """The latest first."""
    query = _VERSIONS.where(SetVersionRow.name == name).order_by(SetVersionRow.created_at.desc(), SetVersionRow.version)
    return [messages.SetVersion(**row._asdict()) for row in connection.execute(page.of(query))]


def tuned_keys(connection: sa.Connection, version: str, device: str, page: Page) -> list[messages.TunedKey]:
    """In the order of their keys' text."""
    columns = (WinnerRow.key, WinnerRow.job, WinnerRow.cold, WinnerRow.problem, WinnerRow.updated_at)
    publisher = [WinnerRow.publication[name].as_string().label(name) for name in ("who", "token", "origin")]
    query = sa.select(*columns, *publisher, *winners.FIRST_ENTRY).order_by(WinnerRow.key)
    query = query.where(toolchains.served_on(connection, version, device))
    return [
        messages.TunedKey(
            key=row.key,
            job=row.job or None,
            publisher=None if row.job else messages.Publisher(**row._asdict()),
            cache="cold" if row.cold else "warm",
            timed_at=row.problem,
            winner=messages.Winner.model_validate(winners.first_entry(row)),
            updated_at=row.updated_at,
        )
        for row in connection.execute(page.of(query))
    ]


def jobs(
    connection: sa.Connection, page: Page, name: str | None = None, device: str | None = None, status: str | None = None
) -> list[messages.JobSummary]:
    """The latest first."""
    columns = (
        JobRow.status,
        JobRow.version,
        JobRow.device,
        JobRow.key,
        JobRow.winner,
        JobRow.detail,
        JobRow.created_at,
        JobRow.ended_at,
    )
    query = sa.select(JobRow.id.label("job"), SetVersionRow.name.label("set"), *columns, ASKED_BY).join(SetVersionRow)
    for column, value in ((SetVersionRow.name, name), (JobRow.device, device), (JobRow.status, status)):
        query = query.where(column == value) if value else query
    rows = connection.execute(page.of(query.order_by(JobRow.created_at.desc(), JobRow.id)))
    return [messages.JobSummary(**row._asdict()) for row in rows]
