"""A GPU that is full, busy or lost for a while costs a job time, and never becomes a result."""

import numpy as np
import pytest

import shapetune as st
from shapetune import locks
from shapetune.devices.identity import cuda_hardware
from tests.service_process import eventually
from tests.sets import CRASH, DOUBLE, dawdle, kernel, make_set, python, run, start_job, statuses

pytestmark = pytest.mark.cuda
FAILS_ONCE = """from tests.devices.double import settings
unlucky = [True]
def f(x):
    if unlucky:
        settings().failed_allocations = unlucky.pop()
    return 2 * x"""


def waiting_for(service, job, words):
    return eventually(lambda: words in (service.client.job(job).detail or ""), seconds=200)


def test_a_job_waits_for_a_gpu_that_cannot_be_opened_after_a_crash(double, service):
    double.failed_opens = 10**6
    job = start_job(service, make_set(kernel("wild", CRASH, "cuda"), kernel("good", DOUBLE, "cuda")), device="cuda")
    waiting_for(service, job, "waiting for the device: the device cannot be opened")
    double.failed_opens = 0
    ended = service.client.job(job, wait=200)
    assert (ended.winner.name, ended.detail, statuses(ended)["wild"]) == ("good", None, "runtime_error")


def test_a_job_waits_until_the_gpu_has_the_memory_free(double, service):
    double.taken_bytes = double.memory_bytes
    job = start_job(service, make_set(kernel("k", DOUBLE, "cuda")), size=1_000_000, device="cuda")
    waiting_for(service, job, "waiting for the device")
    assert service.client.cancel(job).status == "cancelled"


def test_running_out_of_memory_once_blames_neither_a_candidate_nor_the_reference(double, client):
    document = make_set(
        python(FAILS_ONCE, "unlucky"), kernel("slow", dawdle(10**5) + DOUBLE, "cuda"), reference=FAILS_ONCE
    )
    assert run(client, document, "cuda").winner.name == "unlucky"


def test_a_candidate_that_never_has_enough_memory_costs_only_itself(double, client):
    greedy = python("def f(x): return xp.empty(2**40, 'float32')", "greedy")
    job = run(client, make_set(greedy, kernel("k", DOUBLE, "cuda")), "cuda")
    assert statuses(job) == {"greedy": "runtime_error", "k": "measured"}


def test_a_tune_beside_another_processs_work_answers_its_caller_and_is_not_stored(double, client):
    import cupy

    double.other_process_share = 0.5
    document = make_set(kernel("k", DOUBLE, "cuda"))
    job = run(client, document, "cuda")
    assert (job.winner.name, job.detail) == ("k", "the winner is not stored, since another process was using the GPU")
    x = cupy.asarray(np.ones(100, "float32"))
    assert (client.kernel(document["name"])(x).get() == 2).all()
    assert client.winner(document["name"], job.key, device="cuda") is None

    tunable_set = st.TunableSet("s", len, [lambda x: 2 * x, lambda x: x + x])
    assert (st.Tuner(client).execute(tunable_set, x).get() == 2).all()
    assert st.Tuner(client).result(tunable_set, 100) is None
    double.other_process_share = 0
    st.Tuner(client).execute(tunable_set, x)
    assert st.Tuner(client).result(tunable_set, 100).checked == "agreement"


def test_a_tuner_takes_its_turn_with_the_workers_and_yields_it_to_one_that_it_waits_for(double, client):
    import cupy

    x, name = cupy.asarray(np.ones(100, "float32")), client.register(make_set(kernel("k", DOUBLE, "cuda"))).name
    tunable_set = st.TunableSet("s", len, [lambda x: client.kernel(name, timeout=200)(x), lambda x: x + x])
    with locks.holding_device(cuda_hardware(0).serial), pytest.raises(st.TuneTimeout, match="another process"):
        st.Tuner(timeout=0.2).execute(tunable_set, x)
    (tuner := st.Tuner()).execute(tunable_set, x)
    assert all(candidate.checked for candidate in tuner.result(tunable_set, 100).candidates)
