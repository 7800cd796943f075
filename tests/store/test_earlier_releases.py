"""What release 0.2.0 stored opens whole."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic import command, config

from shapetune.store import database, transfer
from shapetune.store.models import Base


@pytest.fixture
def export(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "export.db")) as connection:
        connection.executescript(
            "PRAGMA synchronous=OFF;" + Path(__file__).with_name("export_of_0.2.0.sql").read_text()
        )
    return path


def lasting_rows(engine, like):
    """In the tables and columns that `like` has."""
    inspector, rows = sa.inspect(like), {}
    with engine.connect() as connection:
        for table in Base.metadata.sorted_tables:
            if inspector.has_table(table.name) and table.name not in ("workers", "revision"):
                columns = [table.c[column["name"]] for column in inspector.get_columns(table.name)]
                query = sa.select(*columns).order_by(*table.primary_key)
                rows[table.name] = [row._asdict() for row in connection.execute(query)]
    return rows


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
                connection.execute(sa.insert(Base.metadata.tables[name]), row)
    database.migrate(engine)
    assert lasting_rows(engine, old) == before
    with engine.connect() as connection:
        assert not any(connection.scalars(sa.text("SELECT has_data FROM jobs")))


def test_an_export_is_imported_with_every_row(export, database_url):
    old, engine = sa.create_engine(f"sqlite:///{export}", poolclass=sa.NullPool), database.open_database(database_url)
    before = lasting_rows(old, old)
    transfer.import_store(engine, export, tokens=True)
    for job in before["jobs"]:
        job |= {"ticket": None, "ticketed_at": None, "progress": None} if job["status"] == "queued" else {}
    assert lasting_rows(engine, old) == before
    engine.dispose()
