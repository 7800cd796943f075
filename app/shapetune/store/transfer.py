"""Moving a whole store between databases.

An export is an SQLite file with our tables, so the migrations that open an old store open an old export too.
"""

import os
import sqlite3
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from shapetune import messages
from shapetune.store import changes, winners
from shapetune.store.changes import Actor
from shapetune.store.database import allow_pauses, insert, migrate
from shapetune.store.models import (
    Base,
    Job,
    Lease,
    RejectedCandidate,
    Revision,
    Set,
    SetVersion,
    Token,
    Update,
    Upload,
    UploadChunk,
    Worker,
)
from shapetune.store.revisions import outdate_answers

_ROWS_AT_ONCE = 500
_LOCAL = (Worker, Lease, Revision, Update, Upload, UploadChunk)  # a running service's state, and its callers' arrays
_MODELS = sorted(
    (mapper.class_ for mapper in Base.registry.mappers if mapper.class_ not in _LOCAL),
    key=lambda model: Base.metadata.sorted_tables.index(model.__table__),
)


class BadFile(ValueError):
    pass


def export_store(engine: sa.Engine, path: Path) -> dict[str, int]:
    """The store as of one moment, whatever is written meanwhile. The file appears whole, and replaces none."""
    if os.path.lexists(path):
        raise BadFile(f"{path} exists already; give a new name")
    counts = dict.fromkeys((model.__tablename__ for model in _MODELS), 0)
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".shapetune-") as folder:
            draft = Path(folder, "store")
            draft.touch(mode=0o600)
            with _sqlite_at(draft) as target, _snapshot(engine) as source:
                for model in _MODELS:
                    for rows in _rows(source, model):
                        target.execute(sa.insert(_verbatim(model)), rows)
                        counts[model.__tablename__] += len(rows)
            draft.rename(path)
    except OSError as error:
        raise BadFile(f"cannot write {path}: {error.strerror}") from None
    return counts


def import_store(engine: sa.Engine, path: Path, tokens: bool = False) -> dict[str, tuple[int, int]]:
    """Add all of it, or nothing. Returns how many rows of each table were added, and how many were there already:
    those stay as they are. Its `tokens` would let their holders in here, so they come only when asked for."""
    tallies = {}
    with _opened(path) as source, engine.begin() as target:
        allow_pauses(target)
        for model in (model for model in _MODELS if tokens or model is not Token):
            added = total = 0
            for rows in _rows(source, model):
                added += _add_jobs(target, rows) if model is Job else len(_add(target, model, rows))
                total += len(rows)
            tallies[model.__tablename__] = (added, total - added)
        _displace_built_in_sets(source, target)
        _apply_rejections(target)
        outdate_answers(target)
    return tallies


def _rows(connection: sa.Connection, model: type[Base]) -> Iterator[list[dict[str, Any]]]:
    columns = (sa.cast(c, sa.Text).label(c.name) if isinstance(c.type, sa.JSON) else c for c in model.__table__.c)
    is_lasting = Token.expires_at.is_(None) if model is Token else sa.true()  # browsers' sessions stay behind
    result = connection.execute(sa.select(*columns).where(is_lasting).execution_options(yield_per=_ROWS_AT_ONCE))
    return ([dict(row) for row in rows] for rows in result.mappings().partitions())


def _verbatim(model: type[Base]) -> sa.TableClause:
    """Its table, taking JSON as the text that it is. Decoding that and encoding it again would be most of the work."""
    columns = (sa.column(c.name, None if isinstance(c.type, sa.JSON) else c.type) for c in model.__table__.c)
    return sa.table(model.__tablename__, *columns)


def _add(target: sa.Connection, model: type[Base], rows: list[dict[str, Any]]) -> Sequence[Any]:
    table = _verbatim(model)
    statement = insert(target, table).on_conflict_do_nothing().returning(table.c[0])
    return target.scalars(statement, rows).all() if rows else []


def _add_jobs(target: sa.Connection, rows: list[dict[str, Any]]) -> int:
    """Unfinished ones wait for a ticket in this queue, unless the same work is under way here."""
    lost = {"status": "cancelled", "detail": "its arrays stayed in the store that it came from", "progress": None}
    rows = [
        row | lost | {"ended_at": row["created_at"]} if row["has_data"] and row["status"] in messages.ACTIVE else row
        for row in rows
    ]
    waiting = {"status": "queued", "ticket": None, "ticketed_at": None, "worker": None, "progress": None}
    rows = [row | waiting if row["status"] in messages.ACTIVE else row for row in rows]
    added = set(_add(target, Job, rows))
    ended = {"status": "cancelled", "detail": "the store that it moved to had a job for the same key"}
    doubles = [row for row in rows if row["status"] == "queued" and row["id"] not in added]
    return len(added) + len(_add(target, Job, [row | ended | {"ended_at": row["created_at"]} for row in doubles]))


def _displace_built_in_sets(source: sa.Connection, target: sa.Connection) -> None:
    """A user's own set of the same name stays the current one, as it was where it came from."""
    is_built_in = Set.version.in_(sa.select(SetVersion.version).where(SetVersion.builtin))
    for name in target.scalars(sa.select(Set.name).where(is_built_in)).all():
        if version := source.scalar(sa.select(Set.version).where(Set.name == name, ~is_built_in)):
            target.execute(sa.update(Set).where(Set.name == name).values(version=version))


def _apply_rejections(target: sa.Connection) -> None:
    """Either store may have rejected what the other serves."""
    for row in target.execute(sa.select(RejectedCandidate)).all():
        for address, _ in winners.withdraw(target, row.version, row.device, row.key, [row.candidate]):
            detail = messages.Rejected(**row._asdict()).summary
            changes.record(target, Actor(row.token, "an import"), "unpin", row.name, **address._asdict(), detail=detail)


@contextmanager
def _snapshot(engine: sa.Engine) -> Iterator[sa.Connection]:
    with engine.connect() as connection:
        is_sqlite = engine.dialect.name == "sqlite"
        connection.exec_driver_sql("BEGIN" if is_sqlite else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        allow_pauses(connection)
        yield connection


@contextmanager
def _sqlite_at(path: Path) -> Iterator[sa.Connection]:
    engine = sa.create_engine(sa.URL.create("sqlite", database=str(path)), poolclass=sa.NullPool)
    migrate(engine)
    with engine.begin() as connection:
        yield connection


@contextmanager
def _opened(path: Path) -> Iterator[sa.Connection]:
    """A copy, since it may need migrating."""
    if not path.is_file():
        raise BadFile(f"there is no file {path}")
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "store")
        try:
            with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as original:
                original.execute("SELECT version_num FROM alembic_version, set_versions LIMIT 0")
                if (verdict := original.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                    raise sqlite3.DatabaseError(verdict)
                with closing(sqlite3.connect(copy)) as duplicate:
                    original.backup(duplicate)
        except sqlite3.Error as error:
            raise BadFile(f"{path} is not a whole export of a store: {error}") from None
        with _sqlite_at(copy) as connection:
            yield connection
