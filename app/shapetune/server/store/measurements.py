"""What became of each candidate in a job. A search writes these as it goes, and all jobs when they end."""

from collections.abc import Iterable

import sqlalchemy as sa

from shapetune.server.store.models import MeasurementRow
from shapetune.server.store.winners import storable
from shapetune.tuning.outcome import Outcome, Status

_OF_THE_JOB = MeasurementRow.job == sa.bindparam("job")
_READ = sa.select(MeasurementRow).where(_OF_THE_JOB).order_by(MeasurementRow.position)
_TRIED = (
    sa.select(MeasurementRow.candidate, MeasurementRow.status, MeasurementRow.seconds)
    .where(_OF_THE_JOB, MeasurementRow.status.not_in([Status.UNMEASURED, Status.SKIPPED]))
    .order_by(MeasurementRow.seconds.nulls_last())
    .limit(sa.bindparam("limit"))
)
_ADD = sa.insert(MeasurementRow)
_CLEAR = sa.delete(MeasurementRow).where(_OF_THE_JOB)


def add(connection: sa.Connection, job: str, outcomes: Iterable[Outcome], first_position: int = 0) -> None:
    rows = [
        {
            **{name: getattr(outcome, name) for name in ("status", "seconds", "spread", "samples", "checked")},
            "job": job,
            "position": position,
            "candidate": outcome.name,
            "detail": outcome.detail and storable(outcome.detail),
        }
        for position, outcome in enumerate(outcomes, first_position)
    ]
    if rows:
        connection.execute(_ADD, rows)


def clear(connection: sa.Connection, job: str) -> None:
    connection.execute(_CLEAR, {"job": job})


def read(connection: sa.Connection, job: str) -> list[Outcome]:
    rows = connection.execute(_READ, {"job": job})
    return [Outcome(m.candidate, Status(m.status), m.seconds, m.spread, m.samples, m.checked, m.detail) for m in rows]


def tried(connection: sa.Connection, job: str, limit: int) -> list[Outcome]:
    """Those that ran or failed, the fastest first, with only their statuses and times."""
    rows = connection.execute(_TRIED, {"job": job, "limit": limit})
    return [Outcome(row.candidate, Status(row.status), row.seconds) for row in rows]
