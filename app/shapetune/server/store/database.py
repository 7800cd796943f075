"""Opening and migrating the database."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from shapetune.server.store import queue, sqlite_support
from shapetune.server.store.models import Base
from shapetune.server.store.urls import read_url

_PACKAGED = Path(__file__).with_name("migrations")
MIGRATIONS = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[4] / "migrations"
_MIGRATION_LOCK = 0x5AA9E
# A server that vanishes is noticed in seconds, not when TCP gives up.
_POSTGRESQL_OPTIONS = {"connect_timeout": 5, "keepalives_idle": 5, "keepalives_interval": 2, "tcp_user_timeout": 15_000}
_POOL, _WORKER_POOL = {"pool_size": 3, "max_overflow": 12}, {"pool_size": 2, "max_overflow": 0}


class DatabaseError(Exception):
    pass


def open_database(url: str, for_worker: bool = False) -> sa.Engine:
    """An engine on a fully migrated database.

    `for_worker`, SQLite may forget the last commits in a power cut, though not in a crash: the jobs would simply
    run again. PostgreSQL gets two connections at most, so that the heartbeat never waits for the job's. The worker's
    third listens for notifications.
    """
    try:
        address = read_url(url)
    except ValueError as error:
        raise DatabaseError(f"cannot open the database: {error}") from None
    try:
        if address.get_backend_name() == "sqlite":
            engine = _sqlite(address, flush_commits=not for_worker)
        else:
            engine = _postgresql(address, **(_WORKER_POOL if for_worker else _POOL))
        with _exclusive(engine):
            migrate(engine)
            queue.migrate(engine)
        if engine.dialect.name == "postgresql" and not for_worker:
            engine.dispose()  # a process that only supervises workers may never need a connection again
    except (sa.exc.SQLAlchemyError, OSError) as error:
        raise DatabaseError(f"cannot open the database: {getattr(error, 'orig', error)}") from None
    return engine


def insert(connection: sa.Connection, model: type[Base] | sa.TableClause) -> sqlite.Insert | postgresql.Insert:
    """An INSERT that has `on_conflict_do_*`."""
    return sqlite.insert(model) if connection.dialect.name == "sqlite" else postgresql.insert(model)


def insert_if_new(connection: sa.Connection, model: type[Base]) -> sa.Executable:
    """An INSERT that returns the row's first column, or no row if it would break a unique constraint."""
    statements = connection.info.setdefault("insert_if_new", {})
    if model not in statements:
        statements[model] = insert(connection, model).on_conflict_do_nothing().returning(model.__table__.c[0])
    statement: sa.Executable = statements[model]
    return statement


def allow_pauses(connection: sa.Connection) -> None:
    """For a transaction that does slow work between its statements."""
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")


def has_write_ahead_log(engine: sa.Engine) -> bool:
    """Whether it is SQLite with such a log, where a read waits for no writer and no network."""
    if engine.dialect.name != "sqlite":
        return False
    with engine.connect() as connection:
        return bool(connection.exec_driver_sql("PRAGMA journal_mode").scalar_one() == "wal")


def _sqlite(address: sa.URL, flush_commits: bool) -> sa.Engine:
    if problem := sqlite_support.why_too_old():
        raise DatabaseError(f"cannot open the database: {problem}")
    # Only with a write-ahead log can a commit that is not flushed do no harm to the file.
    flush_commits = flush_commits or _journal_mode(address) != "WAL"
    # A transaction takes the write lock at its first write, and waits its turn for it.
    options = {"timeout": 30, "isolation_level": "IMMEDIATE"}
    # No limit on connections, so that a reader never queues behind writers that are waiting for the lock.
    engine = sa.create_engine(address, connect_args=options, pool_size=8, max_overflow=-1)

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        connection.execute("PRAGMA foreign_keys=ON")
        connection.execute(f"PRAGMA synchronous={'FULL' if flush_commits else 'NORMAL'}")

    return engine


def _journal_mode(address: sa.URL) -> str:
    """A write-ahead log is indexed in shared memory, which other hosts do not see."""
    return "DELETE" if sqlite_support.is_on_a_network(Path(str(address.database))) else "WAL"


def _postgresql(address: sa.URL, **pool: int) -> sa.Engine:
    options = {name: value for name, value in _POSTGRESQL_OPTIONS.items() if name not in address.query}
    engine = sa.create_engine(address, connect_args=options, pool_pre_ping=True, **pool)

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        # A process that freezes inside a transaction must not keep its locks from whoever takes over.
        connection.execute("SET idle_in_transaction_session_timeout = '8s'")
        connection.commit()

    return engine


@contextmanager
def _exclusive(engine: sa.Engine) -> Iterator[None]:
    """Many processes may start at once on an empty database."""
    if engine.dialect.name == "sqlite":
        with open(f"{engine.url.database}.lock", "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not os.path.exists(path := str(engine.url.database)):
                Path(path).touch(mode=0o600)
            with engine.connect() as connection:
                connection.exec_driver_sql(f"PRAGMA journal_mode={_journal_mode(engine.url)}")
            yield
        return
    # Polled, because the queue's CREATE INDEX CONCURRENTLY would wait for a session that waits for the lock.
    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        while not connection.scalar(sa.select(sa.func.pg_try_advisory_lock(_MIGRATION_LOCK))):
            connection.execute(sa.select(sa.func.pg_sleep(0.05)))
        try:
            yield
        finally:
            connection.execute(sa.select(sa.func.pg_advisory_unlock(_MIGRATION_LOCK)))


def migrate(engine: sa.Engine) -> None:
    """Our own tables, without the queue's."""
    known = sorted(path.name.partition("_")[0] for path in (MIGRATIONS / "versions").glob("*.py"))
    with engine.connect() as connection:
        if sa.inspect(connection).has_table("alembic_version"):
            current = connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
            if current == known[-1]:
                return  # and Alembic, which is slow to import, is not needed
            if current not in known:
                raise DatabaseError(f"the database is from a newer shapetune (schema {current}); upgrade this one")

    from alembic import command, config

    with engine.begin() as connection:
        allow_pauses(connection)
        if engine.dialect.name == "sqlite":
            connection.exec_driver_sql("BEGIN IMMEDIATE")  # the driver would commit each CREATE by itself
        settings = config.Config(attributes={"connection": connection})
        settings.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
        command.upgrade(settings, "head")
