"""What an operator watches: metrics, logs and readiness."""

import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.postgres_process import INITDB, Postgres
from tests.service_process import eventually
from tests.sets import CRASH, kernel, make_set, racing, run, sleeper, start_job


def metrics(service):
    families = text_string_to_metric_families(service.http.get("/metrics").raise_for_status().text)
    return {
        (sample.name.removeprefix("shapetune_"), *(v for k, v in sample.labels.items() if k != "device")): sample.value
        for family in families
        for sample in family.samples
    }


def test_metrics_count_look_ups_the_queue_tunes_and_failures(start_service, database_url):
    service = start_service(f"--database={database_url}")
    document = make_set(kernel("k"), kernel("wrong", ""), kernel("crash", CRASH), kernel("broken", "?"))
    for _ in range(3):
        run(service.client, document)
    assert service.client.winner(document["name"], "N=1") is None
    run(service.client, make_set(kernel("k"), reference="def f(x): raise ValueError"))
    slow = sleeper(5)
    racing(service, start_job(service, slow))
    start_job(service, slow, size=2)
    service.client.start_sweep(slow["name"], grid={"N": [3, 4]})
    expected = {
        ("lookups_total", "hit"): 2,
        ("lookups_total", "miss"): 5,
        ("workers",): 1,
        ("running_jobs",): 1,
        ("queue_depth", "request"): 1,
        ("queue_depth", "sweep"): 2,
        ("jobs_total", "done"): 1,
        ("jobs_total", "reference"): 1,
        ("tune_seconds_count",): 1,
        ("tune_seconds_bucket", "0.03"): 0,
        ("tune_seconds_bucket", "+Inf"): 1,
        **{("candidate_failures_total", kind): 1 for kind in ("wrong_result", "runtime_error", "compile_error")},
    }
    found = metrics(service)
    assert {name: found.get(name) for name in expected} == expected
    assert service.http.get("/metrics", headers={"Authorization": ""}).status_code == 401


@pytest.mark.parametrize("style", ["text", "json"])
def test_a_jobs_events_are_one_line_each_and_carry_its_id(start_service, style):
    service = start_service(SHAPETUNE_LOG_FORMAT=style)
    job = run(service.client, make_set(kernel("k"), reference="def f(x): raise ValueError('one\\nERROR two')"))
    service.stop()
    lines = service.log.read_text().splitlines()
    assert [job.job in line for line in lines if "queued" in line or "two" in line] == [True, True]
    if style == "json":
        assert len(service.events()) == len(lines)
        assert [event["message"] for event in service.events() if event.get("job") == job.job] == ["queued", "failed"]


def is_healthy(service):
    command = [sys.executable, "-m", "shapetune", "health", f"--data={service.data}"]
    return subprocess.run(command, capture_output=True).returncode == 0


@pytest.mark.slow
@pytest.mark.skipif(not INITDB, reason="needs PostgreSQL's server programs")
def test_readiness_and_health_follow_the_database(start_service):
    with tempfile.TemporaryDirectory() as folder, Postgres(Path(folder)) as postgres:
        database = f"--database={postgres.new_database()}"
        worker = start_service(database, command="worker", folder="worker")
        api = start_service(database, devices=None)
        eventually(lambda: is_healthy(api) and is_healthy(worker))
        assert api.http.get("/readyz", headers={"Authorization": ""}).status_code == 200
        postgres.stop()
        eventually(lambda: api.http.get("/readyz").status_code == 503)
        assert [api.http.get(path).status_code for path in ("/healthz", "/v1/devices")] == [200, 503]
        eventually(lambda: not is_healthy(api) and not is_healthy(worker))
        postgres.start()
        eventually(lambda: is_healthy(api) and is_healthy(worker))
        assert run(api.client, make_set(kernel("k"))).winner
        worker.stop()
        assert not is_healthy(worker)
