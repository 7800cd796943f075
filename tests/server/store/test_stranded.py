"""Devices whose workers come, go and change."""

from dataclasses import replace

import pytest
import sqlalchemy as sa

from shapetune.devices.identity import host_memory_bytes
from shapetune.server.store import (
    database,
    devices,
    jobs,
    owners,
    queue_entries,
    sets,
    stranded,
    sweeps,
    tokens,
    winners,
)
from shapetune.server.store.models import DeviceRow, JobRow
from tests.sets import CPU, kernel, make_set, problem_of, run, start_job

OLD, NEW = "cpu-test.old", "cpu-test.new"
PROBLEM = problem_of(make_set(kernel("k"), key={"N": "N", "C": "cores"}), x=[8])
DAY = 86400


@pytest.fixture
def connection(database_url):
    engine = database.open_database(database_url)
    with engine.begin() as opened:
        sets.register(opened, PROBLEM.kernel_set)
        for device in (OLD, NEW):
            devices.register(opened, device, "Test", "cpu-test", {}, CPU)
        yield opened
    engine.dispose()


def queue(connection, device, problem=PROBLEM, token=None):
    address = winners.Address(problem.kernel_set.version, device, problem.key)
    return jobs.create(connection, jobs.slot_of(address, problem), address, problem, jobs.Terms(token=token))


def beat(connection, worker, memory=CPU.memory_bytes, owner=None):
    connection.execution_options(**{owners.OPTION: owner})
    devices.heartbeat(connection, worker, OLD, True, None, memory)
    connection.execution_options(**{owners.OPTION: None})


def age(connection, seconds):
    connection.execute(sa.update(DeviceRow).values(served_at=DeviceRow.served_at - seconds))
    connection.execute(sa.update(JobRow).values(created_at=JobRow.created_at - seconds))


def movable(connection):
    return stranded.of_other_toolchains(connection, NEW, "cpu-test", 60, sa.true())


def test_a_job_moves_only_once_its_worker_has_been_away_for_longer_than_a_restart(connection):
    job = queue(connection, OLD)
    beat(connection, "worker")
    devices.mark_dead(connection, "worker")
    assert not movable(connection)
    age(connection, 61)
    beat(connection, "of a command that did not ask for it", owner="a" * 32)
    assert not stranded.of_other_toolchains(connection, NEW, "other-hardware", 60, sa.true())
    (row,) = movable(connection)

    there = replace(PROBLEM, device=replace(CPU, cores=4))
    assert stranded.move(connection, row, NEW, there)
    moved = jobs.read(connection, job)
    assert (moved.device, moved.key, moved.status) == (NEW, "C=4,N=8", "queued")
    assert queue(connection, NEW, there) is None


def test_a_job_moves_though_its_key_was_asked_for_again(connection):
    job, again = queue(connection, OLD), queue(connection, NEW)
    assert stranded.move(connection, *movable(connection), NEW, PROBLEM)
    assert [jobs.read(connection, each).device for each in (job, again)] == [NEW, NEW]


def test_a_job_fails_after_a_day_with_no_worker_unless_a_command_is_at_it(connection):
    job, own = queue(connection, OLD), queue(connection, OLD, PROBLEM.at({"N": 9}))
    connection.execution_options(**{owners.OPTION: "a" * 32})
    assert jobs.join(connection, own)
    beat(connection, "embedded", owner="a" * 32)
    assert not stranded.expire(connection, DAY, only_owned=False)
    age(connection, DAY + 1)
    assert not stranded.expire(connection, DAY, only_owned=True)
    assert stranded.expire(connection, DAY, only_owned=False) == 1
    assert jobs.read(connection, job).detail == f"no worker has served {OLD} for 24 h; start one, and ask again"
    assert jobs.read(connection, own).status == "queued"


def test_a_job_names_the_token_that_asked(connection):
    identifier, _ = tokens.create(connection, "tune", "nightly")
    assert jobs.read(connection, queue(connection, OLD, token=identifier)).asked_by == "nightly"


def test_a_sweeps_job_takes_turns_with_other_sweeps_and_not_with_its_own(connection):
    def sweep(*sizes):
        terms, problems = jobs.Terms(priority=jobs.Priority.SWEEP), [PROBLEM.at({"N": size}) for size in sizes]
        address = winners.Address(PROBLEM.kernel_set.version, OLD, PROBLEM.key)
        rows = [jobs.new_row(problem.key, address, problem, terms) for problem in problems]
        sweeps.create(connection, address.version, OLD, rows, 0)
        return [row["id"] for row in rows]

    first, second = sweep(1, 2)
    assert jobs.start(connection, first, None, "worker")
    assert not jobs.start(connection, first, None, "another")
    assert not queue_entries.is_awaited(connection, OLD, first, sa.true())
    sweep(3)
    assert queue_entries.is_awaited(connection, OLD, first, sa.true())
    assert not queue_entries.is_awaited(connection, OLD, first, jobs.open_to("a" * 32, None))
    assert queue_entries.QueueEntries(connection.engine).end_turn(connection, OLD, first, "worker")
    assert jobs.next_queued(connection, OLD, sa.true()).id == second


def test_a_device_has_the_memory_of_its_smallest_live_worker(connection):
    def gib_after(worker, gib, owner=None):
        beat(connection, worker, gib * 2**30, owner)
        return devices.share_memory(connection, OLD).memory_bytes / 2**30

    assert [gib_after("one", 1), gib_after("one", 32), gib_after("two", 8)] == [1, 32, 8]
    assert gib_after("embedded", 2, owner="a" * 32) == 8
    job = queue(connection, OLD)
    jobs.end(connection, job, "failed", conclusive=True)
    devices.mark_dead(connection, "two")
    assert gib_after("one", 32) == 32
    assert not jobs.row_of(connection, job).conclusive


def test_a_starting_worker_updates_what_it_reads_and_keeps_what_was_measured(connection):
    devices.register(connection, OLD, "Test", "cpu-test", {}, replace(CPU, cache_bytes=1, peak_ops=0))
    assert devices.properties(connection, OLD) == replace(CPU, cache_bytes=1)


def test_the_hosts_memory_is_the_tightest_limit_as_it_is_now(tmp_path):
    (tmp_path / "slice/unit").mkdir(parents=True)
    (tmp_path / "own").write_text("0::/slice/unit\n")
    (tmp_path / "slice/unit/memory.max").write_text("max\n")
    for file, limit in [("memory.max", 2**20), ("memory.max", 2**24), ("slice/memory.max", 2**22)]:
        (tmp_path / file).write_text(f"{limit}\n")
        assert host_memory_bytes(tmp_path, tmp_path / "own") == limit


@pytest.mark.slow
@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_jobs_and_sweeps_follow_a_change_of_toolchain(start_service, database_url):
    option = f"--database={database_url}"
    start_service(option).stop()
    with database.open_database(database_url).begin() as connection:
        facts = connection.scalar(sa.select(DeviceRow.properties))
        connection.execute(sa.update(DeviceRow).values(properties=facts | {"memory_bytes": 2**20}))
    api, document = start_service(option, devices=None, folder="api"), make_set(kernel("k"))
    job = start_job(api, document)
    sweep = api.client.start_sweep(document["name"], grid={"N": [1, 2]})
    upgraded = start_service(option, command="worker", CXX="no-such-compiler")
    done, swept = api.client.job(job, wait=90), api.client.get_sweep(sweep.sweep, wait=90)
    assert (done.status, swept.counts) == ("done", {"done": 2})
    assert done.device == swept.device != sweep.device

    upgraded.stop()
    client = start_service(option).client
    assert run(client, document, size=2**20, device=sweep.device).winner


@pytest.mark.slow
def test_the_service_fails_a_job_that_no_worker_comes_for(start_service, tmp_path):
    option = f"--database=sqlite:///{tmp_path}/store.db"
    start_service(option).stop()
    api = start_service(option, devices=None, folder="api", SHAPETUNE_WORKER_WAIT_SECONDS=0.5)
    api.client.register(document := make_set(kernel("k")))
    job = run(api.client, document, timeout=60)
    assert (job.status, job.detail[:20]) == ("failed", "no worker has served")
