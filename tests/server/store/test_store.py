"""One contract for both databases."""

import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from shapetune.server.store import database, devices, jobs, sets, winners
from shapetune.server.store.models import Base
from shapetune.server.store.records import RankingEntry
from shapetune.spec.kernel_set import KernelSet
from tests.service_process import eventually
from tests.sets import CPU, kernel, make_set, problem_of, python, racing, run, sleeper, start_job

# Elsewhere, PostgreSQL is left to the slow tests.
on_both = pytest.mark.parametrize("database_url", ["sqlite", "postgresql"], indirect=True)


@pytest.fixture
def engine(database_url):
    opened = database.open_database(database_url)
    yield opened
    opened.dispose()


@pytest.fixture
def keyed(engine):
    """A stored set whose `by4` serves only some shapes of the key N=128."""
    tunables = [kernel("by4", requires=["N % 4 == 0"]), kernel("a"), kernel("b")]
    problem = problem_of(make_set(*tunables, key={"N": "anchor(N)"}), x=[128])
    with engine.begin() as connection:
        sets.register(connection, problem.kernel_set)
        devices.register(connection, "cpu-test.1", "Test", "cpu-test", {}, CPU)
    return problem, winners.Address(problem.kernel_set.version, "cpu-test.1", problem.key)


def merged(engine, address, problem, names, failed=(), replace=False):
    fresh = [RankingEntry(name=n, tunable=n, params={}, time_us=1, serves_key=n != "by4") for n in names]
    with engine.begin() as connection:
        answer = winners.merge(connection, address, "job", problem, fresh, failed, replace)
        stored = winners.read(connection, address)
    return answer and answer.name, stored and [entry.name for entry in stored.ranking]


@on_both
def test_the_migrations_make_what_the_models_describe(engine):
    def ours(name, kind, _):
        return kind != "table" or name in Base.metadata.tables

    with engine.connect() as connection:
        assert (
            compare_metadata(MigrationContext.configure(connection, opts={"include_name": ours}), Base.metadata) == []
        )


@on_both
def test_a_database_from_a_newer_release_is_refused(engine, database_url):
    with engine.begin() as connection:
        connection.execute(sa.text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(database.DatabaseError, match="newer shapetune"):
        database.open_database(database_url)


@pytest.mark.slow
def test_many_processes_may_open_an_empty_database_at_once(database_url):
    code = f"from shapetune.server.store.database import open_database; open_database({database_url!r})"
    processes = [subprocess.Popen([sys.executable, "-c", code]) for _ in range(4)]
    assert [process.wait(120) for process in processes] == [0] * 4


@on_both
def test_a_built_in_set_does_not_displace_a_users_own(engine):
    shipped, upgraded, own = (KernelSet.parse(make_set(kernel(n)) | {"name": "s"}) for n in ("v1", "v2", "mine"))
    with engine.begin() as connection:
        for kernel_set, current in [(shipped, shipped), (upgraded, upgraded), (own, own), (upgraded, own)]:
            sets.register(connection, kernel_set, builtin=kernel_set is not own)
            assert sets.current_version(connection, "s") == current.version


@on_both
def test_a_slot_has_one_active_job_and_a_job_ends_once(engine, keyed):
    problem, address = keyed

    def create(_):
        with engine.begin() as connection:
            return jobs.create(connection, "slot", address, problem, jobs.Terms())

    with ThreadPoolExecutor(8) as pool:
        (job,) = filter(None, pool.map(create, range(16)))
    with engine.begin() as connection:
        assert jobs.end(connection, job, "failed", detail="a\0b\ud800")
        assert not jobs.end(connection, job, "done")
        assert jobs.start(connection, job, "queue_entry", "worker") is None
        assert jobs.read(connection, job).detail == "a?b?"
    assert create(None) not in (None, job)


@on_both
def test_a_second_tune_of_a_key_changes_no_answer_unless_forced(engine, keyed):
    problem, address = keyed
    odd = problem.at({"N": 127})
    assert merged(engine, address, problem, ["by4"]) == ("by4", ["by4"])
    assert merged(engine, address, odd, ["a"]) == ("a", ["by4", "a"])
    assert merged(engine, address, odd, ["b", "a"]) == ("a", ["by4", "a", "b"])
    assert merged(engine, address, odd, ["b", "a"], replace=True) == ("b", ["by4", "b", "a"])
    assert merged(engine, address, problem, [], failed={"by4"}, replace=True) == ("b", ["b", "a"])
    assert merged(engine, address, problem, [], failed={"a", "b"}, replace=True) == (None, None)


def test_an_api_and_a_separate_worker_share_a_database(start_service, database_url):
    api = start_service(f"--database={database_url}", devices=None, folder="api")
    worker = start_service(f"--database={database_url}", command="worker", folder="worker")
    eventually(lambda: [device for device in api.client.devices() if device.workers])
    document = make_set(kernel("k"), python("def f(x): raise ValueError('\\0')", "noisy"))
    assert run(api.client, document).winner.name == "k"

    worker.stop()
    job = start_job(api, document, size=5)
    assert "no worker is serving" in api.client.job(job).detail
    worker.start()
    assert api.client.job(job, wait=60).status == "done"


@pytest.mark.slow
def test_a_result_is_stored_though_another_process_holds_the_write_lock(start_service):
    service = start_service()
    document = sleeper()
    job = start_job(service, document)
    racing(service, job)
    with closing(sqlite3.connect(service.data / "shapetune.db", isolation_level=None, timeout=30)) as intruder:
        intruder.execute("BEGIN IMMEDIATE")
        time.sleep(3)
        assert service.client.job(job).status == "running"
        intruder.execute("COMMIT")
    assert service.client.job(job, wait=60).status == "done"
    assert service.client.winner(document["name"], "N=100").name == "sleeper"
