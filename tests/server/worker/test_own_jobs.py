"""Workers that may take only some jobs: an embedded service's, and those that cannot confine code."""

import subprocess
import sys

import pytest

import shapetune as st
from tests.server.sandbox.test_confinement import WITHOUT_LANDLOCK, require_confinement
from tests.service_process import eventually
from tests.sets import bowl, kernel, make_set, python, racing, run, sleeper, start_job

pytestmark = pytest.mark.slow


@pytest.fixture
def api(start_service, database_url, monkeypatch):
    """A service whose worker has stopped, on the store that embedded services use too."""
    monkeypatch.setenv("SHAPETUNE_DATABASE", database_url)
    start_service(f"--database={database_url}").stop()
    return start_service(f"--database={database_url}", devices=None, folder="api")


def command_without_landlock(*words):
    pytest.importorskip("pyseccomp", exc_type=RuntimeError)
    command = [*WITHOUT_LANDLOCK, sys.executable, "-m", "shapetune", *words]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_command_that_cannot_confine_leaves_anothers_upload_alone(api, start_service, database_url, tmp_path):
    mark = tmp_path / "ran"
    document = make_set(python(f"def f(x):\n    open({str(mark)!r}, 'w').close()\n    return 2 * x", "k"), kernel("c"))
    job = start_job(api, document)
    sweep = api.client.start_sweep(document["name"], grid={"N": [1, 2]}, device="cpu")
    with command_without_landlock("tune", "transpose", "x=8x8", "--device=cpu") as command:
        assert "Winner" in command.communicate(timeout=120)[0]
    assert not mark.exists()
    with command_without_landlock("sweep", "--follow", sweep.sweep) as command:
        said = any("no worker is serving" in line for line in command.stderr)
        command.kill()
    assert said
    assert not mark.exists()
    assert (api.client.job(job).status, api.client.get_sweep(sweep.sweep).counts) == ("queued", {"queued": 2})
    start_service(f"--database={database_url}", command="worker")
    assert api.client.job(job, wait=60).status == "done"


def test_an_embedded_service_runs_what_it_joins_and_no_other_counts_on_it(api):
    document = make_set(kernel("k"))
    joined, swept, other = (start_job(api, document, size) for size in (1, 2, 3))
    with st.embedded("cpu") as own:
        assert run(own, document, size=1).job == joined
        sweep = own.sweep(document["name"], grid={"N": [2, 4]})
        assert (sweep.counts, api.client.job(swept).status) == ({"done": 2}, "done")
        assert [[device.workers for device in client.devices()] for client in (own, api.client)] == [[1], [0]]
        assert "no worker is serving" in api.client.job(other).detail


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_the_jobs_of_a_command_that_has_gone_are_taken_up(api, service, start_service, database_url):
    require_confinement(service)
    name = api.client.register(sleeper(0.05)).name
    with st.embedded("cpu") as own:
        first, second = (own.start_sweep(name, grid={"N": sizes}) for sizes in ([1, 2, 3], [4, 5, 6]))
    with st.embedded("cpu") as own:
        assert own.get_sweep(first.sweep, wait=60).counts == {"done": 3}
    assert api.client.get_sweep(second.sweep).counts == {"queued": 3}
    start_service(f"--database={database_url}", command="worker")
    assert api.client.get_sweep(second.sweep, wait=60).counts == {"done": 3}


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_worker_that_cannot_confine_fails_an_upload_only_if_no_other_would_run_it(api, start_service, database_url):
    pytest.importorskip("pyseccomp", exc_type=RuntimeError)
    option = f"--database={database_url}"
    alone = start_job(api, make_set(kernel("k")))
    start_service(option, command="worker", folder="refusing", prefix=WITHOUT_LANDLOCK, unconfined=False)
    ended = api.client.job(alone, wait=90)
    assert (ended.status, ended.detail[:29]) == ("failed", "this host cannot confine code")

    start_service(option, command="worker")
    eventually(lambda: api.client.devices()[0].workers == 2)
    assert api.client.sweep(api.client.register(sleeper(0.02)).name, grid={"N": range(1, 7)}).counts == {"done": 6}


def test_a_search_shares_its_device_with_a_worker_of_another_service(service):
    job = start_job(service, make_set(bowl((200, 200))), budget={"seconds": 600, "stop_early": False})
    try:
        racing(service, job)
        with st.embedded("cpu") as own:
            assert run(own, make_set(kernel("k")), timeout=90).winner
    finally:
        assert service.client.cancel(job).status == "cancelled"
