"""What only the dashboard asks of the store."""

from collections.abc import Collection, Sequence

import sqlalchemy as sa

from shapetune import messages
from shapetune.store import toolchains, winners
from shapetune.store.listings import Page
from shapetune.store.models import IS_ACTIVE, Job, Measurement, Row, SetVersion, Sweep, SweepJob, Winner
from shapetune.tuning.outcome import Status

_FAILURES = [status for status in Status if status.failed]
_PASSED_OVER = [Status.UNMEASURED, Status.SKIPPED]
_PART = sa.case(
    (Measurement.seconds.is_not(None), "timed"), (Measurement.status.in_(_FAILURES), "failed"), else_="untimed"
)


def front_of_the_queue(connection: sa.Connection, limit: int) -> Sequence[Row]:
    """The jobs that run, and then those that are next."""
    order = (Job.status != "running", Job.priority, Job.created_at)
    front = sa.select(Job.id).where(IS_ACTIVE).order_by(*order).limit(limit).correlate(None)
    return connection.execute(
        sa.select(Job, SetVersion.name).join(SetVersion).where(Job.id.in_(front)).order_by(*order)
    ).all()


def latest_ended(connection: sa.Connection, limit: int) -> Sequence[Row]:
    """By when they were asked for, which has an index."""
    ended = sa.select(Job.id.label("job"), SetVersion.name.label("set"), Job).join(SetVersion)
    return connection.execute(ended.where(Job.ended_at.is_not(None)).order_by(Job.created_at.desc()).limit(limit)).all()


def latest_sweeps(connection: sa.Connection, limit: int) -> list[str]:
    """Their ids, the unfinished ones first."""
    # The queue is short beside the history, so the search starts from the queue.
    waiting = sa.select(SweepJob.sweep).where(SweepJob.job.in_(sa.select(Job.id).where(IS_ACTIVE)))
    has_work = Sweep.id.in_(waiting) & ~Sweep.cancelled
    latest = sa.select(Sweep.id).order_by(has_work.desc(), Sweep.created_at.desc()).limit(limit)
    return list(connection.scalars(latest))


def winners_by_device(connection: sa.Connection, version: str) -> dict[str, tuple[int, float]]:
    """How many each device has, and when the last of them changed."""
    columns = (Winner.device, sa.func.count(), sa.func.max(Winner.updated_at))
    rows = connection.execute(sa.select(*columns).where(Winner.version == version).group_by(Winner.device))
    return {device: (count, changed_at) for device, count, changed_at in rows}


def latest_keys(connection: sa.Connection, version: str, device: str, limit: int | None) -> list[str]:
    """Without a limit they come in any order, which an index alone can give."""
    keys = sa.select(Winner.key).where(toolchains.served_on(connection, version, device))
    return list(connection.scalars(keys.order_by(Winner.updated_at.desc()).limit(limit) if limit else keys).all())


def winners_at(
    connection: sa.Connection, version: str, device: str, keys: Collection[str]
) -> dict[str, tuple[str, messages.Winner]]:
    """Each key's job, and the entry that it serves first."""
    columns = (Winner.key, Winner.job, Winner.ranking, Winner.pinned)
    served = toolchains.served_on(connection, version, device)
    rows = connection.execute(sa.select(*columns).where(served, Winner.key.in_(keys)))
    return {row.key: (row.job, messages.Winner(**winners.as_served(row.ranking, row.pinned)[0])) for row in rows}


def tally(connection: sa.Connection, job: str) -> Sequence[Row]:
    """How many candidates have each status, in each of the parts: `timed`, `failed` and `untimed`."""
    parts = sa.select(_PART.label("part"), Measurement.status).where(Measurement.job == job).subquery()
    return connection.execute(sa.select(parts, sa.func.count().label("candidates")).group_by(*parts.c)).all()


def candidates(connection: sa.Connection, job: str, part: str, winner: str | None, page: Page) -> Sequence[Row]:
    """The winner first, then by time, and those that never ran last."""
    order = [Measurement.seconds, Measurement.status.in_(_PASSED_OVER), Measurement.position]
    order = [Measurement.candidate != winner, *order] if winner else order
    rows = sa.select(Measurement).where(Measurement.job == job, _PART.in_([part])).order_by(*order)
    return connection.execute(page.of(rows)).all()


def evaluations(connection: sa.Connection, job: str, stride: int) -> Sequence[Row]:
    """A search's evaluations in runs of `stride`: each run's last number, its best time, and its failures."""
    tried = (
        sa.select((Measurement.position // stride).label("run"), Measurement.position, Measurement.seconds)
        .add_columns(sa.case((Measurement.status.in_(_FAILURES), 1), else_=0).label("failed"))
        .where(Measurement.job == job, Measurement.status.not_in(_PASSED_OVER))
        .subquery()
    )
    columns = (
        (sa.func.max(tried.c.position) + 1).label("number"),
        sa.func.min(tried.c.seconds).label("seconds"),
        sa.func.sum(tried.c.failed).label("failures"),
    )
    return connection.execute(sa.select(*columns).group_by(tried.c.run).order_by(tried.c.run)).all()
