"""Moving a whole store between databases.

An export is an SQLite file with our tables, so the migrations that open an old store open an old export too.
"""

import json
import os
import sqlite3
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from shapetune.disk import atomic_write
from shapetune.protocol import messages
from shapetune.server.store import changes, integrity, locking, published, records, winners
from shapetune.server.store.changes import Actor
from shapetune.server.store.database import allow_pauses, has_write_ahead_log, insert, migrate
from shapetune.server.store.models import (
    Base,
    BinaryRow,
    ImportedTuneRow,
    InvalidatedResultRow,
    JobRow,
    LeaseRow,
    PredictorRow,
    RejectionRow,
    RevisionRow,
    SetRow,
    SetVersionRow,
    TokenRow,
    UpdateRow,
    UploadChunkRow,
    UploadRow,
    WinnerRow,
    WorkerRow,
)
from shapetune.server.store.revisions import outdate_answers
from shapetune.spec.errors import SpecError

_ROWS_AT_ONCE = 500
_LARGE_ROWS_AT_ONCE = 8
_LARGE = (BinaryRow, ImportedTuneRow, SetVersionRow)
_LOCAL = (
    WorkerRow,
    LeaseRow,
    RevisionRow,
    UpdateRow,
    UploadRow,
    UploadChunkRow,
    PredictorRow,
)  # a running service's state, its callers' arrays, and what its workers make again from the rest
_MODELS = sorted(
    (mapper.class_ for mapper in Base.registry.mappers if mapper.class_ not in _LOCAL),
    # The winners that come are compared with what this store had invalidated before.
    key=lambda model: (model is InvalidatedResultRow, Base.metadata.sorted_tables.index(model.__table__)),
)
# A migration trusts the rows that it moves, so a wrong one may raise any of Python's errors.
_DAMAGE = (sqlite3.Error, sa.exc.SQLAlchemyError, ValueError, LookupError, TypeError, AttributeError, RecursionError)


class BadFile(ValueError):
    pass


def export_store(engine: sa.Engine, path: Path) -> dict[str, int]:
    """The store as of one moment, whatever is written meanwhile. The file appears whole, and replaces none."""
    if os.path.lexists(path):
        raise BadFile(f"{path} exists already; give a new name")
    counts = dict.fromkeys((model.__tablename__ for model in _MODELS), 0)
    try:
        with atomic_write(path) as draft:
            migrate(copy := _sqlite_at(draft))
            with copy.begin() as target, _snapshot(engine) as source:
                for model in _MODELS:
                    for rows in _rows(source, model):
                        target.execute(sa.insert(_verbatim(model)), rows)
                        counts[model.__tablename__] += len(rows)
    except OSError as error:
        raise BadFile(f"cannot write {path}: {error.strerror}") from None
    return counts


def import_store(engine: sa.Engine, path: Path, tokens: bool = False) -> dict[str, tuple[int, int]]:
    """Add all of it, or nothing. Returns how many rows of each table were added, and how many were not: what is here
    already stays as it is.

    Only with `tokens` do the other store's users have a say in this one. Then their tokens work, the tunes that they
    asked for go on, and a set of theirs takes the place of a built-in one.
    """
    tallies = {}
    with _opened(path) as source, engine.begin() as target:
        allow_pauses(target)
        locking.hold(target, "binaries")  # or a prune could delete one that is here, and that a new winner names
        for model in (model for model in _MODELS if tokens or model is not TokenRow):
            added = total = 0
            for rows in _rows(source, model):
                adder = _ADDERS.get(model)
                try:
                    added += adder(target, rows, tokens) if adder else len(_add(target, model, rows))
                except (sa.exc.DataError, sa.exc.IntegrityError) as error:
                    cause = str(error.orig).partition("\n")[0]
                    raise BadFile(f"{path}: this database cannot hold its {model.__tablename__}: {cause}") from None
                total += len(rows)
            tallies[model.__tablename__] = (added, total - added)
        if tokens:
            _displace_built_in_sets(source, target)
        _apply_rejections(target)
        outdate_answers(target)
    return tallies


def _rows(connection: sa.Connection, model: type[Base]) -> Iterator[list[dict[str, Any]]]:
    columns = (sa.cast(c, sa.Text).label(c.name) if isinstance(c.type, sa.JSON) else c for c in model.__table__.c)
    is_lasting = TokenRow.expires_at.is_(None) if model is TokenRow else sa.true()  # browsers' sessions stay behind
    at_once = _LARGE_ROWS_AT_ONCE if model in _LARGE else _ROWS_AT_ONCE
    result = connection.execute(sa.select(*columns).where(is_lasting).execution_options(yield_per=at_once))
    return ([dict(row) for row in rows] for rows in result.mappings().partitions())


def _verbatim(model: type[Base]) -> sa.TableClause:
    """Its table, taking JSON as the text that it is. Decoding that and encoding it again would be most of the work."""
    columns = (sa.column(c.name, None if isinstance(c.type, sa.JSON) else c.type) for c in model.__table__.c)
    return sa.table(model.__tablename__, *columns)


def _add(target: sa.Connection, model: type[Base], rows: list[dict[str, Any]]) -> Sequence[Any]:
    table = _verbatim(model)
    statement = insert(target, table).on_conflict_do_nothing().returning(table.c[0])
    return target.scalars(statement, rows).all() if rows else []


def _add_jobs(target: sa.Connection, rows: list[dict[str, Any]], tokens: bool) -> int:
    """Unfinished ones that go on wait for a queue entry in this queue, unless the same work is under way here."""
    for row in (row for row in rows if row["status"] in messages.ACTIVE):
        row |= {"status": "queued", "queue_entry": None, "enqueued_at": None, "worker": None, "progress": None}
        row["owners"] = ""  # no command's own worker, which may be unconfined, has asked for it here
        if row["has_data"]:
            row |= _cancelled(row, "its arrays stayed in the store that it came from")
        elif not tokens:
            row |= _cancelled(row, "it was imported without the token that asked for it")
    added = set(_add(target, JobRow, rows))
    doubles = [row for row in rows if row["status"] == "queued" and row["id"] not in added]
    ended = [row | _cancelled(row, "the store that it moved to had a job for the same key") for row in doubles]
    return len(added) + len(_add(target, JobRow, ended))


def _cancelled(job: dict[str, Any], detail: str) -> dict[str, Any]:
    return {"status": "cancelled", "detail": detail, "ended_at": job["created_at"]}


def _add_winners(target: sa.Connection, rows: list[dict[str, Any]], tokens: bool) -> int:
    """A client's result that was invalidated here does not come back."""
    kept = []
    for row in rows:
        if row["publication"]:
            publication = records.load(records.PublicationRecord, json.loads(row["publication"]))
            address = winners.Address(row["version"], row["device"], row["key"])
            if published.was_invalidated(target, address, publication.origin, records.parse_ranking(row["ranking"])):
                continue
            if not tokens:  # it asks no client here for a tune, and takes none of any token's allowance
                unmarked = records.dump_publication(replace(publication, retune=False))
                row |= {"publication": json.dumps(unmarked), "token": None}
        kept.append(row)
    return len(_add(target, WinnerRow, kept))


_ADDERS = {JobRow: _add_jobs, WinnerRow: _add_winners}


def _displace_built_in_sets(source: sa.Connection, target: sa.Connection) -> None:
    """A user's own set of the same name stays the current one, as it was where it came from."""
    is_built_in = SetRow.version.in_(sa.select(SetVersionRow.version).where(SetVersionRow.builtin))
    for name in target.scalars(sa.select(SetRow.name).where(is_built_in)).all():
        if version := source.scalar(sa.select(SetRow.version).where(SetRow.name == name, ~is_built_in)):
            target.execute(sa.update(SetRow).where(SetRow.name == name).values(version=version))


def _apply_rejections(target: sa.Connection) -> None:
    """Either store may have rejected what the other serves."""
    for row in target.execute(sa.select(RejectionRow)).all():
        for address, _ in winners.withdraw(target, row.version, row.device, row.key, [row.candidate]):
            detail = messages.Rejected(**row._asdict()).summary
            changes.record(target, Actor(row.token, "an import"), "unpin", row.name, **address._asdict(), detail=detail)


@contextmanager
def _snapshot(engine: sa.Engine) -> Iterator[sa.Connection]:
    is_sqlite = engine.dialect.name == "sqlite"
    with ExitStack() as stack:
        if is_sqlite and not has_write_ahead_log(engine):  # its writers wait for each reader, and a copy is quick
            engine = stack.enter_context(_copy_of(Path(str(engine.url.database))))
        connection = stack.enter_context(engine.connect())
        connection.exec_driver_sql("BEGIN" if is_sqlite else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        allow_pauses(connection)
        yield connection


def _sqlite_at(path: Path) -> sa.Engine:
    return sa.create_engine(sa.URL.create("sqlite", database=str(path)), poolclass=sa.NullPool)


@contextmanager
def _copy_of(path: Path) -> Iterator[sa.Engine]:
    with tempfile.TemporaryDirectory() as folder:
        with (
            closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True, timeout=30)) as original,
            closing(sqlite3.connect(copy := Path(folder, "store"))) as duplicate,
        ):
            original.backup(duplicate)
        yield _sqlite_at(copy)


@contextmanager
def _opened(path: Path) -> Iterator[sa.Connection]:
    """A copy, migrated and checked."""
    if not path.is_file():
        raise BadFile(f"there is no file {path}")
    with ExitStack() as stack:
        try:
            engine = stack.enter_context(_copy_of(path))
            with engine.connect() as connection:
                connection.exec_driver_sql("SELECT version_num FROM alembic_version, set_versions LIMIT 0")
                if (finding := connection.exec_driver_sql("PRAGMA quick_check(1)").scalar_one()) != "ok":
                    raise SpecError("", finding)
                integrity.check_before_migrating(connection)
            migrate(engine)
            connection = stack.enter_context(engine.connect())
            integrity.check(connection, _MODELS)
        except _DAMAGE as error:
            raise BadFile(f"{path} is not a whole export of a store: {getattr(error, 'orig', error)}") from None
        yield connection
