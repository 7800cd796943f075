"""What happens to winners when a worker's packages change."""

import os

import numpy as np
import pytest

import shapetune as st
from tests.service_process import TOKEN, eventually
from tests.sets import kernel, make_set, python, run

pytestmark = pytest.mark.slow


def test_winners_outlive_an_upgrade_or_are_tuned_again_with_no_command(start_service, database_url, tmp_path):
    def start(numba):
        metadata = tmp_path / numba / f"numba-{numba}.dist-info/METADATA"
        metadata.parent.mkdir(parents=True)
        metadata.write_text(f"Name: numba\nVersion: {numba}\n")
        path = os.pathsep.join([str(tmp_path / numba), *filter(None, [os.environ.get("PYTHONPATH")])])
        return start_service(f"--database={database_url}", prefix=["env", f"PYTHONPATH={path}"])

    in_c = make_set(kernel("k"))
    with_numba = make_set(python("def unused(): import numba\ndef f(x): return 2.000002 * x", "jitted"))
    before = start("1.0")
    unconcerned, asked_for, looked_up, called = (
        run(before.client, document, size=size)
        for document, size in ((in_c, 7), (with_numba, 100), (with_numba, 1000), (with_numba, 7))
    )
    before.stop()
    service = start("2.0")
    client = service.client

    hit = run(client, in_c, size=7)
    assert (hit.cached, hit.job, hit.winner) == (True, unconcerned.job, unconcerned.winner)
    assert hit.device != unconcerned.device and [each.key for each in client.winners(hit.set)] == [hit.key]

    body = {"set": with_numba["name"], "inputs": {"x": {"shape": [100]}}, "wait": 0}
    job = st.Job(**service.http.post("/v1/tune", json=body).json())
    assert (job.provisional.name, job.provisional.from_device) == ("jitted", asked_for.device)
    assert client.job(job.job, wait=60).status == "done"

    reply = service.http.get(f"/v1/winners/{looked_up.set}/{looked_up.key}")
    assert (reply.status_code, reply.json()["code"]) == (404, "outdated")
    assert eventually(lambda: client.ranking(looked_up.set, looked_up.key)).job != looked_up.job

    with st.Client(service.url, TOKEN) as program:
        double, x = program.kernel(called.set, on_miss="fail"), np.ones(7, "float32")
        assert double(x)[0] == 2
        eventually(lambda: double(x)[0] == np.float32(2.000002))
