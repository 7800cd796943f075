"""What only a GPU has."""

import pytest

import shapetune as st
from tests.sets import CRASH, DOUBLE, by_name, kernel, make_set, python, run, statuses

pytestmark = pytest.mark.cuda
WIDE = "int i = blockIdx.x * 256 + threadIdx.x; if (i < n) y[i] = 2 * x[i];"


@pytest.mark.cuda(needs="a real cache")
def test_inputs_that_fit_in_l2_are_timed_cold_unless_asked(client):
    chase = "int at = 0; for (int i = 0; i < 200; i++) at = (at + 4099 + (x[at] > 1e9f)) % n; if (at >= 0) "
    body = f"{chase} {{ {WIDE} }}"
    document = make_set(kernel("k", body, "cuda", grid=["cdiv(N, 256)"], block=[256]))
    cold, warm = (run(client, document, "cuda", 25_000, cache=cache) for cache in (None, "warm"))
    assert (cold.cache, cold.key, warm.cache, warm.key) == ("cold", "N=25000", "warm", "N=25000,cache=warm")
    assert not warm.cached
    assert warm.winner.time_us < 0.85 * cold.winner.time_us


@pytest.mark.cuda(needs="a real clock")
def test_host_jitter_between_launches_stays_out(client):
    source = """
import random, time
spin = xp.RawKernel('''extern "C" __global__ void spin(float *x, float *y, long cycles) {
    for (long start = clock64(); clock64() - start < cycles;);
    y[threadIdx.x] = 2 * x[threadIdx.x];
}''', "spin")

def f(x, y, CYCLES):
    until = time.perf_counter() + (random.uniform(25e-6, 75e-6) if CYCLES < 8000 else 0)
    while time.perf_counter() < until:
        pass
    spin((1,), (len(x),), (x, y, CYCLES))
"""
    job = run(client, make_set(python(source, "k", params={"CYCLES": [10000, 5000]})), "cuda")
    assert job.winner.params == {"CYCLES": 5000}
    assert job.winner.time_us < 12


def test_dynamic_shared_memory_may_pass_48_kb(client):
    body = (
        "extern __shared__ float s[]; s[BYTES / 4 - 1] = 2; for (int i = 0; i < n; i++) y[i] = s[BYTES / 4 - 1] * x[i];"
    )
    job = run(client, make_set(kernel("k", body, "cuda", shared="BYTES", params={"BYTES": [60_000, 10**7]})), "cuda")
    assert statuses(job) == {"k[BYTES=60000]": "measured", "k[BYTES=10000000]": "skipped"}


def test_a_launch_that_cannot_start_is_skipped_with_what_it_would_have_tried(client):
    job = run(client, make_set(kernel("k", DOUBLE, "cuda", block=["B"], params={"B": [2048, 1]})), "cuda")
    assert job.winner.name == "k[B=1]"
    assert statuses(job)["k[B=2048]"] == "skipped"
    assert "block (2048,)" in by_name(job)["k[B=2048]"].detail


def test_a_scalar_of_another_width_is_refused(client):
    job = run(client, make_set(kernel("k", DOUBLE, "cuda", "float *x, float *y, long n")), "cuda")
    assert "takes 8 bytes for n" in by_name(job)["k"].detail


def test_a_request_without_a_device_goes_to_the_gpu(client):
    job = client.tune("matmul", a=st.Shape((40, 30)), b=st.Shape((30, 20)))
    assert job.device.startswith("cuda")


def test_the_runner_after_a_crash_has_cupys_cache_of_its_own_set_alone(client):
    def reference(test):
        return f"""import os, pathlib
note = pathlib.Path(os.environ["CUPY_CACHE_DIR"], "note")
was_there = note.exists()
note.touch()
def f(x):
    assert {test}
    return 2 * x"""

    # The second shape is right only in a new runner that has the first one's files.
    crashing = make_set(
        kernel("k", DOUBLE, "cuda"), kernel("wild", CRASH, "cuda"), reference=reference("was_there or len(x) == 100")
    )
    other = make_set(kernel("k", DOUBLE, "cuda"), reference=reference("not was_there"))
    jobs = [run(client, document, "cuda", size) for document, size in [(crashing, 100), (other, 100), (crashing, 50)]]
    assert [job.status for job in jobs] == ["done"] * 3
