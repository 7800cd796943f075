"""Triton tunables on a CPU worker, which runs them in Triton's interpreter or not at all."""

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


def tuned(client, document, **arguments):
    return client.tune(client.register(document).name, **arguments)


def test_only_a_right_config_wins(interpreting):
    faults = ["short", "long", "assert", "crash", "none"]
    job = tuned(interpreting.client, axpy_set(params={"BLOCK": [128], "FAULT": faults}), x=X)
    statuses = [each.status for each in job.candidates]
    assert statuses == ["wrong_result", "wrong_result", "runtime_error", "runtime_error", "measured"]
    assert job.winner.params["FAULT"] == "none" and job.device.startswith("cpu-")


def test_a_long_list_of_configs_is_searched_within_the_list(interpreting):
    configs = [{"BLOCK": 2**n, "num_stages": s} for n in range(6, 12) for s in range(1, 60) if (n + s) % 2]
    job = tuned(interpreting.client, axpy_set(configs=configs), x=X, budget=st.Budget(evaluations=12))
    assert job.search.candidates == len(configs) and job.search.evaluated <= 12 and job.winner.params in configs


def test_the_sdk_calls_the_winner(interpreting, tmp_path):
    name = interpreting.client.register(matmul_set()).name
    program = (
        "import json, numpy as np, shapetune as st; a = np.arange(6, dtype='float32').reshape(2, 3);"
        f"print(json.dumps(st.Client().kernel({name!r})(a, a.T.copy()).tolist()))"
    )
    env = clean_environment(tmp_path, SHAPETUNE_URL=interpreting.url, SHAPETUNE_TOKEN=TOKEN, TRITON_INTERPRET=1)
    ran = subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, text=True)
    assert json.loads(ran.stdout) == [[5, 14], [14, 50]], ran.stderr
    assert [each.winner.tunable for each in interpreting.client.winners(name)] == ["tiles"]


def test_a_worker_without_the_interpreter_says_so(start_service):
    with pytest.raises(st.TuneFailed, match="TRITON_INTERPRET=1"):
        tuned(start_service(TRITON_INTERPRET=0).client, axpy_set(), x=X)
