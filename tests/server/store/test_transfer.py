"""What an import refuses, what it leaves behind, and what pruning keeps."""

import hashlib
import shutil
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy as sa

import shapetune as st
from shapetune.error_codes import RequestError
from shapetune.protocol import messages
from shapetune.server.store import (
    binaries,
    database,
    devices,
    jobs,
    pruning,
    published,
    records,
    sets,
    tokens,
    transfer,
    winners,
)
from shapetune.server.store.changes import Actor
from shapetune.server.store.models import Base, JobRow, WinnerRow
from shapetune.spec.kernel_set import KernelSet
from tests.sets import CPU, kernel, make_set, problem_of

DOCUMENT = make_set(kernel("k"))
PROBLEM = problem_of(DOCUMENT, x=[100])
ADDRESS = winners.Address(PROBLEM.kernel_set.version, "cpu-test.1", PROBLEM.key)
CODE = {hashlib.sha256(b"code").hexdigest(): b"code"}
(DIGEST,) = CODE
BUILD = records.BuildRecord(digest=DIGEST, symbols=["f"], unit="unit", alignment=16)
ENTRY = records.RankingEntry(name="k", tunable="k", params={}, time_us=1, build=BUILD)
RESULT = st.Published(origin="here", checked="none", ranking=[st.Winner(name="k", tunable="k", params={}, time_us=1)])
PUBLICATION = messages.Publication(set="functions", version="1", device="cpu-test", key="key", result=RESULT)
FUNCTIONS = published.address_of(PUBLICATION)


def register(connection):
    sets.register(connection, PROBLEM.kernel_set)
    devices.register(connection, ADDRESS.device, "Test", "cpu-test", {}, CPU)


def tune(connection):
    job = jobs.create(connection, "ended", ADDRESS, PROBLEM, jobs.Terms())
    jobs.end(connection, job, "done", winner=records.dump_for_job(ENTRY))
    binaries.keep(connection, CODE)
    winners.merge(connection, ADDRESS, job, PROBLEM, [ENTRY], (), False)
    return job


def publish(connection):
    return published.publish(connection, PUBLICATION, Actor("service", "me"), 10**6)


def prune(engine):
    return pruning.prune(engine, time.time(), versions=True, dry_run=False)


def contents(engine):
    with engine.connect() as connection:
        return {table.name: connection.execute(sa.select(table)).all() for table in Base.metadata.sorted_tables}


@pytest.fixture
def engine(database_url):
    yield (opened := database.open_database(database_url))
    opened.dispose()


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    """With a winner, a queued job, a session, and a client's result that is to be tuned again."""
    folder = tmp_path_factory.mktemp("export")
    source = database.open_database(f"sqlite:///{folder}/store.db")
    with source.begin() as connection:
        register(connection)
        tune(connection)
        jobs.create(connection, "waiting", ADDRESS, PROBLEM, jobs.Terms())
        publish(connection)
        published.ask_for_retunes(connection, FUNCTIONS.version, FUNCTIONS.device, None)
        tokens.add_pass(connection, "digest", "service", "publish", 600)
    transfer.export_store(source, folder / "export.db")
    source.dispose()
    return folder / "export.db"


@pytest.fixture(scope="module")
def empty(tmp_path_factory):
    yield (opened := database.open_database(f"sqlite:///{tmp_path_factory.mktemp('empty')}/store.db"))
    opened.dispose()


def edited(export, folder, change):
    with closing(sqlite3.connect(copy := shutil.copy(export, folder / "edited.db"))) as connection:
        connection.executescript(f"PRAGMA synchronous=OFF; {change}")
    return copy


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("UPDATE winners SET ranking = '[{'", r"winners \(.*\): ranking: it is not valid JSON"),
        ("UPDATE winners SET ranking = '[]'", "at least 1 item"),
        ("UPDATE winners SET ranking = '[{}]'", "name: Field required"),
        ("""UPDATE winners SET ranking = replace(ranking, '"k"', '"other"')""", "the set has no 'other'"),
        ("UPDATE winners SET ranking = replace(hex(zeroblob(2200000)), '00', '{},')", "winners.ranking: .* larger"),
        ("UPDATE winners SET problem = '{}'", "N is not a size"),
        ("UPDATE winners SET publication = NULL", "a result of functions has one"),
        ("UPDATE winners SET publication = '{\"origin\": 1}' WHERE job = ''", "origin: "),
        ("UPDATE winners SET updated_at = 'today'", "updated_at: expected float"),
        ("UPDATE binaries SET code = x'00'", "not the hash of the code"),
        ("UPDATE set_versions SET document = replace(document, '2 * x', '3 * x')", "not the hash of its set"),
        ("UPDATE set_versions SET functions = 0", r"set_versions \(fn-.*not the hash"),
        ("UPDATE set_versions SET functions = 1", "not the hash of its set"),
        (f"UPDATE sets SET version = '{FUNCTIONS.version}'", "a version of functions"),
        (f"UPDATE jobs SET version = '{FUNCTIONS.version}'", "a version of functions"),
        ("UPDATE jobs SET status = 'paused' WHERE slot = 'ended'", "status: "),
        ("UPDATE jobs SET winner = '{\"build\": 1}'", "winner.name: "),
        ('UPDATE devices SET properties = \'{"kind": "cpu"}\'', r"devices \("),
        ("DELETE FROM binaries", "binaries has no row"),
        ("DELETE FROM devices", "devices has no row"),
        ("DELETE FROM set_versions", "set_versions has no row"),
        ("DELETE FROM sets", "sets has no row"),
        ("DROP TABLE faults", "no such table: faults"),
        ("DROP TABLE faults; CREATE VIEW faults AS SELECT 1", "views or triggers"),
        ("UPDATE alembic_version SET version_num = '0001'", "already exists|duplicate column"),
    ],
)
def test_a_damaged_export_is_refused_and_changes_nothing(export, empty, tmp_path, change, cause):
    before = contents(empty)
    with pytest.raises(transfer.BadFile, match=cause):
        transfer.import_store(empty, edited(export, tmp_path, change))
    assert contents(empty) == before


@pytest.mark.slow
def test_what_postgresql_cannot_hold_is_refused_whole(export, postgres_server, tmp_path):
    engine = database.open_database(postgres_server.new_database())
    before = contents(engine)
    for change in (
        "UPDATE winners SET pinned = char(0)",
        "UPDATE winners SET ranking = replace(ranking, '1.0', 'NaN')",
    ):
        with pytest.raises(transfer.BadFile, match="cannot hold its winners"):
            transfer.import_store(engine, edited(export, tmp_path, change))
    assert contents(engine) == before
    engine.dispose()


@pytest.mark.parametrize("is_own", [False, True])
def test_another_stores_users_have_a_say_only_with_their_tokens(export, engine, tmp_path, is_own):
    built_in = KernelSet.parse(DOCUMENT | {"tunables": [kernel("shipped")]})
    with engine.begin() as connection:
        sets.register(connection, built_in, builtin=True)
    rights = "INSERT INTO tokens VALUES ('id', 'digest', 'service', 'publish', 0, NULL, 1e12)"
    rights += "; UPDATE jobs SET owners = 'embedded '"
    transfer.import_store(engine, edited(export, tmp_path, rights), tokens=is_own)
    with engine.connect() as connection:
        assert winners.read(connection, ADDRESS).ranking == [ENTRY]
        assert published.read(connection, FUNCTIONS) == RESULT.model_copy(update={"retune": is_own})
        assert connection.scalar(sa.select(WinnerRow.token).filter_by(job="")) == ("service" if is_own else None)
        waiting = connection.execute(sa.select(JobRow.status, JobRow.owners).filter_by(slot="waiting")).one()
        assert waiting == ("queued" if is_own else "cancelled", "")
        assert sets.current_version(connection, built_in.name) == (ADDRESS.version if is_own else built_in.version)
        assert tokens.holder_of_pass(connection, ["digest"]) is None


def test_an_invalidated_result_outlasts_an_import_a_prune_and_a_move(export, engine, tmp_path):
    transfer.import_store(engine, export)
    assert prune(engine)["versions"] == 0
    with engine.begin() as connection:
        assert published.invalidate(connection, *FUNCTIONS) == (1, 0)
    assert prune(engine)["versions"] == 1
    assert transfer.import_store(engine, export)["winners"] == (0, 2)
    transfer.export_store(engine, tmp_path / "later.db")
    moved = database.open_database(f"sqlite:///{tmp_path}/moved.db")
    transfer.import_store(moved, tmp_path / "later.db")
    for store in (engine, moved):
        with store.begin() as connection, pytest.raises(RequestError, match="invalidated"):
            publish(connection)
    moved.dispose()


def test_pruning_keeps_the_job_behind_a_winner_that_a_later_version_took_over(engine):
    described = KernelSet.parse(DOCUMENT | {"description": "the same code"})
    with engine.begin() as connection:
        register(connection)
        job = tune(connection)
        sets.register(connection, described)
    prune(engine)
    with engine.begin() as connection:
        assert winners.read(connection, ADDRESS._replace(version=described.version)).job == job
        assert jobs.read(connection, job).winner == st.Winner.model_validate(ENTRY)
        sets.register(connection, KernelSet.parse(DOCUMENT | {"tunables": [kernel("new")]}))
    assert [prune(engine)["versions"] for _ in range(2)] == [1, 1]
    assert contents(engine)["binaries"] == []


def test_pruning_spares_a_binary_that_an_import_ranks_meanwhile(export, engine, monkeypatch):
    with engine.begin() as connection:
        binaries.keep(connection, CODE | {"other": b""})
    last_step = pruning._delete_binaries
    monkeypatch.setattr(pruning, "_delete_binaries", lambda *a: transfer.import_store(engine, export) and last_step(*a))
    assert prune(engine)["binaries"] == 1
    assert contents(engine)["binaries"] == [(DIGEST, b"code")]


@pytest.mark.slow
def test_pruning_waits_for_no_dump_and_spares_what_a_tune_is_ranking(postgres_server):
    engine = database.open_database(postgres_server.new_database())
    with engine.begin() as connection:
        register(connection)
        binaries.keep(connection, CODE | {"other": b""})
    with ThreadPoolExecutor() as pool, engine.connect() as dump, engine.begin() as worker:
        for connection in (dump, worker):
            database.allow_pauses(connection)
        dump.exec_driver_sql(f"LOCK TABLE {', '.join(Base.metadata.tables)} IN ACCESS SHARE MODE")  # as pg_dump does
        binaries.keep(worker, CODE)
        assert pool.submit(prune, engine).result(60)["binaries"] == 1
        tune(worker)
    assert contents(engine)["binaries"] == [(DIGEST, b"code")]
    engine.dispose()
