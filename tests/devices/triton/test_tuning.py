"""Triton tunables on a worker: on a GPU, or on the CPU in Triton's interpreter."""

import importlib.metadata
import importlib.util
import json
import subprocess
import sys

import pytest

import shapetune as st
from tests.devices.triton.sets import axpy_set, matmul_set
from tests.service_process import TOKEN, Service, clean_environment

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton")]
X = st.Shape((300,), "float32")


@pytest.fixture(scope="module")
def interpreting(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("triton"), "--devices=cpu", "--unconfined", TRITON_INTERPRET=1) as running:
        yield running


@pytest.fixture
def worker(device, service, request):
    return service if device == "cuda" else request.getfixturevalue("interpreting")


def tuned(service, document, **arguments):
    return service.client.tune(service.client.register(document).name, **arguments)


def test_only_a_right_config_wins(worker, device):
    job = tuned(worker, axpy_set(params={"BLOCK": [128], "FAULT": ["short", "long", "assert", "crash", "none"]}), x=X)
    refused = "compile_error" if device == "cuda" else "runtime_error"
    assert [each.status for each in job.candidates] == [*["wrong_result"] * 2, refused, "runtime_error", "measured"]
    assert job.winner.params["FAULT"] == "none" and job.device.startswith(device)


def test_the_sdk_calls_a_winner_that_was_built_for_the_shape(worker, device, tmp_path):
    """Triton compiles for multiples of 16, and 17 has the key of 32."""
    name = worker.client.register(matmul_set(params={"TILE": [32]}) | {"key": {"M": "anchor(M)"}}).name
    program = (
        f"import json, {'cupy' if device == 'cuda' else 'numpy'} as xp, shapetune as st\n"
        f"kernel = st.Client().kernel({name!r}, check='never')\n"
        "products = [kernel(xp.ones((m, 3), 'float32'), xp.ones((3, 2), 'float32')) for m in (32, 17)]\n"
        "print(json.dumps([each.sum().item() for each in products]))"
    )
    env = clean_environment(tmp_path, SHAPETUNE_URL=worker.url, SHAPETUNE_TOKEN=TOKEN, TRITON_INTERPRET=1)
    ran = subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, text=True)
    assert ran.returncode == 0 and json.loads(ran.stdout) == [32 * 6, 17 * 6], ran.stderr
    assert len(worker.client.winners(name)) == (2 if device == "cuda" else 1)


def test_a_recorded_call_is_voted_on_and_published(worker, device):
    document = axpy_set(
        configs=[{"params": {"n": n}, "constants": {"FAULT": repr(f)}} for n, f in enumerate(["short", "", "fine"])],
        args=["memory", {"value": "memory", "offset": 101}, 100],
        constants={"alpha": "0.5", "BLOCK": "128"},
        grid=1,
    )
    memory = {"name": "memory", "dtype": "float32", "shape": [201], "role": "inout"}
    recorded = {"kernel": document["name"], "version": "1", "key": "(100)", "names": ["short", "one", "other"]}
    recorded |= {"triton": importlib.metadata.version("triton").partition("+")[0], "interpreted": device == "cpu"}
    init = {"init": {"kind": "range", "low": -1, "high": 1}}
    job = tuned(worker, document | {"args": [memory | init], "key": {}, "reference": "axpy", "recorded": recorded})
    subject = {"set": document["name"], "version": "1", "key": "(100)", "device": job.device.partition(".")[0]}
    result = worker.http.get("/v1/results", params=subject).json()
    assert {each["name"] for each in result["ranking"]} <= {"one", "other"} and result["checked"] == "agreement"
    assert (result["candidates"][0]["name"], result["candidates"][0]["status"]) == ("short", "wrong_result")
    elsewhere = recorded | {"interpreted": device != "cpu"}
    with pytest.raises(st.TuneFailed, match=r"recorded (in|outside) Triton's interpreter"):
        tuned(worker, document | {"args": [memory | init], "key": {}, "reference": "axpy", "recorded": elsewhere})


def test_a_long_list_of_configs_is_searched_within_the_list(interpreting):
    configs = [{"BLOCK": 2**n, "num_stages": s} for n in range(6, 12) for s in range(1, 60) if (n + s) % 2]
    job = tuned(interpreting, axpy_set(configs=configs), x=X, budget=st.Budget(evaluations=12))
    assert job.search.candidates == len(configs) and job.search.evaluated <= 12 and job.winner.params in configs


def test_a_cpu_worker_without_the_interpreter_says_so(start_service):
    with pytest.raises(st.TuneFailed, match="TRITON_INTERPRET=1"):
        tuned(start_service(TRITON_INTERPRET=0), axpy_set(), x=X)
