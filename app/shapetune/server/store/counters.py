"""Totals over all workers, for `/metrics`."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import sqlalchemy as sa

from shapetune.server.store import models
from shapetune.server.store.database import insert
from shapetune.server.store.models import IS_ACTIVE, JobRow
from shapetune.tuning.outcome import Outcome

TUNE_SECONDS = (0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0, float("inf"))


@dataclass(frozen=True)
class CounterValue:
    device: str
    name: str
    label: str
    value: float


@dataclass(frozen=True)
class QueueDepth:
    """How many unfinished `jobs` a device has of one status and priority, and when the `oldest` was made."""

    device: str
    status: str
    priority: int
    jobs: int
    oldest: float


def count_job(
    connection: sa.Connection, device: str, ending: str, seconds: float | None = None, outcomes: Iterable[Outcome] = ()
) -> None:
    """`ending` is `done`, or the kind of failure."""
    totals: dict[tuple[str, str], float] = {("jobs", ending): 1}
    totals |= Counter(("candidate_failures", o.status.value) for o in outcomes if o.status.failed)
    if seconds is not None:
        bucket = TUNE_SECONDS[bisect_left(TUNE_SECONDS, seconds)]
        totals |= {("tune_seconds", str(bucket)): 1, ("tune_seconds", "sum"): seconds}
    if "add_to_counter" not in connection.info:  # making a statement costs more than running it
        statement = insert(connection, models.CounterRow)
        connection.info["add_to_counter"] = statement.on_conflict_do_update(
            index_elements=["device", "name", "label"],
            set_={"value": models.CounterRow.value + statement.excluded.value},
        )
    # Sorted, so that workers take the rows' locks in one order.
    rows = [
        {"device": device, "name": name, "label": label, "value": totals[name, label]} for name, label in sorted(totals)
    ]
    connection.execute(connection.info["add_to_counter"], rows)


def totals(connection: sa.Connection) -> list[CounterValue]:
    return [CounterValue(**row._asdict()) for row in connection.execute(sa.select(models.CounterRow))]


def queue_depths(connection: sa.Connection) -> list[QueueDepth]:
    groups = (JobRow.device, JobRow.status, JobRow.priority)
    columns = (sa.func.count().label("jobs"), sa.func.min(JobRow.created_at).label("oldest"))
    rows = connection.execute(sa.select(*groups, *columns).where(IS_ACTIVE).group_by(*groups))
    return [QueueDepth(**row._asdict()) for row in rows]
