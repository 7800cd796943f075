"""The arrays that a caller sent for one job. They are in the database, since workers share nothing else with the API,
and in chunks, so that no statement needs much memory or holds a lock for long."""

from collections.abc import Sequence

import sqlalchemy as sa

from shapetune.server.store import locking
from shapetune.server.store.clock import NOW
from shapetune.server.store.models import JobRow, UploadChunkRow, UploadRow

CHUNK_BYTES = 4 * 2**20
ABANDONED_AFTER_SECONDS = 120.0
_CHUNKS_AT_ONCE = 16
_IS_LIVE = UploadRow.touched_at >= NOW - ABANDONED_AFTER_SECONDS
_SPENT = (
    sa.select(UploadRow.job)
    .outerjoin(JobRow, JobRow.id == UploadRow.job)
    .where(JobRow.ended_at.is_not(None) | (JobRow.id.is_(None) & ~_IS_LIVE))
)


def begin(connection: sa.Connection, job: str, token: str, arrays: Sequence[str], size: int) -> int:
    """Returns the bytes of all the token's uploads, with this one."""
    locking.hold(connection, "uploads", token)
    connection.execute(sa.insert(UploadRow).values(job=job, token=token, arrays=arrays, size=size, touched_at=NOW))
    return sum(connection.scalars(sa.select(UploadRow.size).filter_by(token=token)))


def touch(connection: sa.Connection, job: str) -> bool:
    """False if it has been taken for abandoned."""
    return bool(
        connection.execute(sa.update(UploadRow).where(UploadRow.job == job, _IS_LIVE).values(touched_at=NOW)).rowcount
    )


def add_chunk(connection: sa.Connection, job: str, position: int, content: bytes) -> None:
    try:
        connection.execute(sa.insert(UploadChunkRow), {"job": job, "position": position, "content": content})
    except sa.exc.StatementError as error:
        error.hide_parameters = True  # its message may be logged
        raise


def arrays(connection: sa.Connection, job: str) -> list[str] | None:
    names: list[str] | None = connection.scalar(sa.select(UploadRow.arrays).filter_by(job=job))
    return names


def chunk(connection: sa.Connection, job: str, position: int) -> bytes | None:
    return connection.scalar(sa.select(UploadChunkRow.content).filter_by(job=job, position=position))


def spent(connection: sa.Connection) -> Sequence[str]:
    """Those whose job has ended, and those that an API process died in the middle of."""
    return connection.scalars(_SPENT).all()


def delete_chunks(connection: sa.Connection, job: str) -> bool:
    """As many as a short transaction has time for. Returns whether there may be more."""
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("PRAGMA secure_delete=ON")  # or free pages would keep the bytes
    some = (
        sa.select(UploadChunkRow.position).filter_by(job=job).order_by(UploadChunkRow.position).limit(_CHUNKS_AT_ONCE)
    )
    chunks = sa.delete(UploadChunkRow).filter_by(job=job).where(UploadChunkRow.position.in_(some.correlate(None)))
    return bool(connection.execute(chunks).rowcount)


def delete(engine: sa.Engine, job: str) -> None:
    while True:
        with engine.begin() as connection:
            locking.hold(connection, "upload", job)
            if not delete_chunks(connection, job):
                connection.execute(sa.delete(UploadRow).filter_by(job=job))
                return


def empty_the_log(engine: sa.Engine) -> bool:
    """SQLite's write-ahead log keeps deleted bytes until it is reused. False if it is in use just now."""
    if engine.dialect.name != "sqlite":
        return True
    with engine.connect() as connection:
        # Waiting for a long reader, such as an export, would keep every writer out meanwhile.
        timeout = connection.exec_driver_sql("PRAGMA busy_timeout").scalar_one()
        connection.exec_driver_sql("PRAGMA busy_timeout=100")
        try:
            return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()[0]
        finally:
            connection.exec_driver_sql(f"PRAGMA busy_timeout={timeout}")
