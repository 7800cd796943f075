"""Several workers and APIs on one database."""

import re
import time

import pytest
import sqlalchemy as sa
from alembic import command, config

import shapetune as st
from shapetune.server.store import database, jobs, queue
from shapetune.server.store.models import JobRow, WorkerRow
from shapetune.server.store.urls import read_url
from shapetune.spec.kernel_set import KernelSet
from tests.service_process import eventually
from tests.sets import bowl, kernel, make_set, python, racing, run, sleeper, start_job


def workers_of(api):
    return sum(device.workers for device in api.client.devices())


@pytest.fixture
def fleet(start_service, database_url, tmp_path):
    """Starts an API, and a worker for each set of variables."""

    def start(*hosts):
        option = f"--database={database_url}"
        shared = {"SHAPETUNE_LOG_FORMAT": "json", "SHAPETUNE_LOG_LEVEL": "debug"}
        workers = [
            start_service(option, command="worker", folder=f"host{index}", **shared | host)
            for index, host in enumerate(hosts)
        ]
        api = start_service(option, devices=None, folder="api")
        eventually(lambda: workers_of(api) == len(hosts), 90)
        return api, workers

    return start


def ended_by(worker):
    return {event["job"] for event in worker.events() if event["message"] == "done"}


@pytest.mark.slow
def test_identical_devices_share_the_load_and_others_get_none(fleet, tmp_path):
    api, (one, two, other) = fleet(*({"SHAPETUNE_LOCKS": tmp_path / name} for name in "ab"), {"CXX": "none"})
    (device,) = (device.id for device in api.client.devices() if device.workers == 2)
    sweep = api.client.sweep(api.client.register(sleeper(0.02)).name, grid={"N": range(1, 21)}, device=device)
    assert sweep.counts == {"done": 20}
    eventually(lambda: len(ended_by(one)) + len(ended_by(two)) == 20)
    assert min(len(ended_by(one)), len(ended_by(two))) >= 3
    assert not ended_by(other)


@pytest.mark.slow
@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_the_larger_of_two_searches_at_once_is_the_one_that_is_stored(fleet, tmp_path):
    api, _ = fleet(*({"SHAPETUNE_LOCKS": tmp_path / name} for name in "ab"))
    document, budget = make_set(bowl((200, 200))), {"seconds": 3, "stop_early": False}
    large = start_job(api, document, budget=budget)
    racing(api, large)
    assert run(api.client, document, budget={"evaluations": 1}).winner
    done = api.client.job(large, wait=60)
    again = run(api.client, document, budget=budget)
    assert (again.cached, again.job, again.winner) == (True, large, done.winner)


def test_two_workers_never_run_on_one_device_at_once(fleet):
    api, workers = fleet({}, {})
    # A failure is the one way for a confined kernel to tell when it ran.
    source = (
        "import time\ndef f(x):\n    t = time.time()\n    time.sleep(0.1)\n    raise ValueError(f'<{t} {time.time()}>')"
    )
    sweep = api.client.sweep(api.client.register(make_set(python(source, "clock"))).name, grid={"N": range(1, 13)})
    details = [shape.detail for shape in api.client.sweep_shapes(sweep.sweep)]
    times = [float(t) for pair in sorted(re.search(r"<([\d. ]+)>", d)[1].split() for d in details) for t in pair]
    assert len(times) == 24
    assert times == sorted(times)
    assert all(any(event["message"] == "failed" for event in worker.events()) for worker in workers)


@pytest.mark.slow
def test_a_worker_that_wakes_after_a_takeover_changes_nothing(fleet, tmp_path):
    api, workers = fleet(*({"SHAPETUNE_LOCKS": tmp_path / name} for name in "ab"))
    job = start_job(api, sleeper(0.2, timeout=2))
    racing(api, job)
    (first,) = (worker for worker in workers if any(event.get("job") == job for event in worker.events()))
    (process,) = first.descendants("shapetune.server.worker")
    process.suspend()
    try:
        done = api.client.job(job, wait=60)
    finally:
        process.resume()
    assert done.status == "done"
    eventually(lambda: workers_of(api) == 2)
    for other in workers:
        if other is not first:
            other.stop()
    assert run(api.client, make_set(kernel("k"))).winner
    assert api.client.job(job) == done
    assert job not in ended_by(first)


@pytest.mark.slow
def test_a_job_whose_queue_entry_the_queue_lost_still_runs(fleet, database_url):
    api, (worker,) = fleet({})
    worker.stop()
    job = start_job(api, make_set(kernel("k")))
    with database.open_database(database_url).begin() as connection:
        connection.execute(sa.update(JobRow).values(queue_entry="not in the queue"))
    worker.start()
    assert api.client.job(job, wait=60).status == "done"


def test_a_store_of_schema_0001_opens_whole_and_its_jobs_run(start_service, database_url):
    (device,) = (probe := start_service(folder="probe")).client.devices()
    probe.stop()
    kernel_set = KernelSet.parse(make_set(kernel("k"), kernel("old")))
    engine = sa.create_engine(database_url.replace("postgresql:", "postgresql+psycopg:"))
    with engine.begin() as connection:
        settings = config.Config(attributes={"connection": connection})
        settings.set_main_option("script_location", str(database.MIGRATIONS))
        command.upgrade(settings, "0001")
    queue.migrate(engine)
    tables = sa.MetaData()
    tables.reflect(engine, only=["set_versions", "sets", "devices", "jobs", "winners", "measurements"])
    version, where = kernel_set.version, {"version": kernel_set.version, "device": device.id, "cold": False}
    winner = {"name": "old", "tunable": "old", "params": {}, "time_us": 1.5}
    job = where | {"force": False, "attempts": 0, "cached": False, "conclusive": False, "created_at": time.time()}
    states = {"ended": "done", "waiting": "queued", "abandoned": "running"}
    rows = [
        (
            "set_versions",
            {
                "version": version,
                "name": "s",
                "document": kernel_set.document | {"name": "s"},
                "builtin": False,
                "created_at": 1,
            },
        ),
        ("sets", {"name": "s", "version": version}),
        (
            "devices",
            device.model_dump(include={"id", "name", "hardware", "toolchain", "properties"}) | {"last_started_at": 1},
        ),
        *(
            ("jobs", job | {"id": name, "slot": name, "status": status, "key": f"N={size}", "problem": {"N": size}})
            for size, (name, status) in enumerate(states.items(), 1)
        ),
        ("winners", where | {"key": "N=1", "problem": {"N": 1}, "job": "ended", "ranking": [winner], "updated_at": 1}),
        (
            "measurements",
            {
                "job": "ended",
                "position": 0,
                "candidate": "old",
                "status": "measured",
                "samples": [1.5e-6],
                "checked": True,
            },
        ),
    ]
    producer = queue.Producer(engine)
    with engine.begin() as connection:
        for table, row in rows:
            connection.execute(sa.insert(tables.tables[table]), row)
        producer.enqueue(connection, device.id, "waiting", "waiting", 100)
    engine.dispose()

    client = start_service(f"--database={database_url}").client
    assert client.winner("s", "N=1") == st.Winner(**winner)
    assert client.job("ended").candidates[0].samples == 1
    assert [client.job(name, wait=60).status for name in ("waiting", "abandoned")] == ["done", "done"]


@pytest.mark.slow
@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
def test_a_worker_holds_at_most_three_connections(start_service, database_url):
    start_service(f"--database={database_url}", command="worker", folder="host", PGAPPNAME="worker")
    api = start_service(f"--database={database_url}", devices=None, folder="api")
    eventually(lambda: workers_of(api) == 1, 90)
    its_connections = sa.text(
        "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'worker' AND datname = current_database()"
    )
    engine, counts = sa.create_engine(read_url(database_url), poolclass=sa.NullPool), set()

    def has_ended():
        with engine.connect() as connection:
            counts.add(connection.scalar(its_connections))
        return api.client.job(job).status == "done"

    job = start_job(api, make_set(bowl((200, 200))), budget={"seconds": 2, "stop_early": False})
    eventually(has_ended, 60)
    assert 0 < max(counts) <= 3


@pytest.mark.slow
def test_a_job_whose_worker_died_before_starting_it_is_queued_again_while_others_are_busy(fleet, database_url):
    api, _ = fleet({})
    racing(api, start_job(api, make_set(bowl((200, 200))), budget={"seconds": 60, "stop_early": False}))
    job = start_job(api, make_set(kernel("k")))
    engine = database.open_database(database_url)
    table = "workflow_status" if engine.dialect.name == "sqlite" else "dbos.workflow_status"
    with engine.begin() as connection:
        record = jobs.row_of(connection, job)
        take = f"UPDATE {table} SET status = 'PENDING', executor_id = 'dead' WHERE workflow_uuid = :entry"
        assert connection.execute(sa.text(take), {"entry": record.queue_entry}).rowcount
        connection.execute(sa.insert(WorkerRow).values(id="dead", device=record.device, confined=True, seen_at=0))

    def has_another_entry():
        with engine.connect() as connection:
            return jobs.row_of(connection, job).queue_entry != record.queue_entry

    eventually(has_another_entry, 30)
    eventually(lambda: not queue.Producer(engine).taken_by(["dead"]))
