"""What release 0.2.0 stored opens whole."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic import command, config

from shapetune.protocol import messages
from shapetune.server.store import database, published, transfer
from shapetune.server.store.models import Base

RENAMED = {"ticket": "queue_entry", "ticketed_at": "enqueued_at", "vetted": "provisional_sought"}


@pytest.fixture
def export(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "export.db")) as connection:
        connection.executescript(
            "PRAGMA synchronous=OFF;" + Path(__file__).with_name("export_of_0.2.0.sql").read_text()
        )
    return path


def as_in(is_old, table, name):
    """A column of 0.2.0's, under the name that it had there."""
    column = table.c[RENAMED.get(name, name)]
    return sa.column(name, column.type) if is_old else column.label(name)


def lasting_rows(engine, like):
    """In the tables and columns that `like` has, but for what clients' results have added to them."""
    inspector, rows = sa.inspect(like), {}
    with engine.connect() as connection:
        for table in Base.metadata.sorted_tables:
            if inspector.has_table(table.name) and table.name not in ("workers", "revision"):
                names = (column["name"] for column in inspector.get_columns(table.name))
                columns = [as_in(engine is like, table, name) for name in names]
                query = sa.select(*columns).select_from(table).order_by(*table.primary_key)
                found = (row._asdict() for row in connection.execute(query))
                rows[table.name] = [
                    row for row in found if "fn-" not in str(row.get("version")) and row.get("properties") != {}
                ]
    return rows


def clients_results(old):
    with old.connect() as connection:
        table = sa.Table("shared_results", sa.MetaData(), autoload_with=connection)
        rows = [row._asdict() for row in connection.execute(sa.select(table))]
    assert any(row["result"] for row in rows)
    return table, rows


def assert_served(engine, results):
    with engine.connect() as connection:
        for row in (row for row in results if row["result"]):
            subject = messages.Subject(set=row["name"], version=row["version"], device=row["device"], key=row["key"])
            assert published.read(connection, published.address_of(subject)) == messages.Published(**row["result"])


def test_a_store_is_migrated_with_every_row(export, database_url):
    old = sa.create_engine(f"sqlite:///{export}", poolclass=sa.NullPool)
    before = lasting_rows(old, old)
    assert [name for name, rows in before.items() if not rows] == ["imported_tunes"]
    engine = sa.create_engine(database_url.replace("postgresql:", "postgresql+psycopg:"), poolclass=sa.NullPool)
    with engine.begin() as connection:
        settings = config.Config(attributes={"connection": connection})
        settings.set_main_option("script_location", str(database.MIGRATIONS))
        command.upgrade(settings, "0002")
        for name, rows in before.items():
            for row in rows:
                connection.execute(
                    sa.table(name, *(as_in(True, Base.metadata.tables[name], c) for c in row)).insert(), row
                )
        table, results = clients_results(old)
        results += [results[0] | {"id": key, "key": key * 4000} for key in ("鍵", "")]
        results += [results[0] | {"id": "same version", "name": "other"}]
        connection.execute(sa.insert(table), results)
    database.migrate(engine)
    assert_served(engine, results)
    assert lasting_rows(engine, old) == before
    with engine.connect() as connection:
        assert not any(connection.scalars(sa.text("SELECT has_data FROM jobs")))


def test_an_export_is_imported_with_every_row(export, database_url):
    old, engine = sa.create_engine(f"sqlite:///{export}", poolclass=sa.NullPool), database.open_database(database_url)
    before = lasting_rows(old, old)
    transfer.import_store(engine, export, tokens=True)
    assert_served(engine, clients_results(old)[1])
    for job in before["jobs"]:
        job |= {"ticket": None, "ticketed_at": None, "progress": None} if job["status"] == "queued" else {}
    assert lasting_rows(engine, old) == before
    engine.dispose()


@pytest.mark.parametrize("result", ["{", "[]", "{}", '{"ranking": [1]}'])
def test_an_export_that_cannot_be_migrated_is_refused(export, result):
    with closing(sqlite3.connect(export)) as connection, connection:
        connection.execute("UPDATE shared_results SET result = ?", [result])
    with pytest.raises(transfer.BadFile, match="not a whole export"):
        transfer.import_store(sa.create_engine("sqlite://"), export)
