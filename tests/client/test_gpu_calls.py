"""`client.kernel` on GPU arrays: binding, streams, graphs and several GPUs."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import shapetune as st
from shapetune.client import arrays
from shapetune.devices.cuda import driver, launcher
from tests.service_process import TOKEN, Service
from tests.sets import DOUBLE, N, X, Y, dawdle, kernel, make_set, python

pytestmark = pytest.mark.cuda
MARK = "if (x[0] == 7) y[0] = {};"  # no trial has this value, so it shows which candidate ran


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


def marked(name, mark, wait=0):
    return kernel(name, dawdle(wait) + DOUBLE + MARK.format(mark), "cuda")


def captured(cupy, call):
    """A graph of the call, and what the call returned."""
    cupy.cuda.Stream.null.synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        try:
            result = call()
        finally:
            graph = stream.end_capture()
    return graph, result


def test_a_confined_tune_of_matmul_gives_a_checked_winner_that_the_sdk_calls_and_captures(cupy, tmp_path):
    with Service(tmp_path / "service", "--devices=cuda") as service:
        command = [sys.executable, "-m", "shapetune", "tune", "matmul", "a=40x30", "b=30x20", "--device=cuda", "--json"]
        environment = service.environment | {"SHAPETUNE_URL": service.url, "SHAPETUNE_TOKEN": TOKEN}
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        job = json.loads(done.stdout)
        (device,) = service.client.devices()
        assert (device.kind, device.confined, job["device"]) == ("cuda", True, device.id)
        candidates = {candidate.name: candidate for candidate in service.client.job(job["job"]).candidates}
        assert candidates[job["winner"]["name"]].checked
        assert [candidate for candidate in candidates.values() if candidate.status.failed] == []

        matmul, rng = service.client.kernel("matmul", on_miss="fail"), np.random.default_rng(0)
        a, b = (cupy.asarray(rng.normal(size=shape).astype("float32")) for shape in [(40, 30), (30, 20)])
        np.testing.assert_allclose(matmul(a, b).get(), a.get() @ b.get(), atol=1e-4)
        graph, c = captured(cupy, lambda: matmul(a, b))
        a *= 2
        graph.launch()
        np.testing.assert_allclose(c.get(), a.get() @ b.get(), atol=1e-4)

        with pytest.raises(st.NotTuned, match="call it once before the capture"):
            captured(cupy, lambda: service.client.kernel("matmul")(a[:3], b))


def test_a_warm_call_is_one_call_of_the_driver(client, cupy, monkeypatch):
    scale = {"name": "a", "dtype": "float32", "value": 2}
    tunable = kernel("k", DOUBLE.replace("2", "a"), "cuda", "float *x, float *y, int n, float a")
    times = client.kernel(make_set(tunable, args=[X, Y, N, scale], reference="def f(x, a): return a * x"))
    x, y = cupy.ones(8, "float32"), cupy.zeros(8, "float32")
    for _ in range(3):
        times(x, 2.0), times(x, 2.0, y=y)
    with monkeypatch.context() as patch:
        for name in ("_function", "unchecked"):  # all but the launch, which is already bound, go through these
            patch.delattr(driver, name)
        fresh, given = times(x, 3.0), times(x, 5.0, y=y)
    assert (fresh.tolist(), given.tolist(), given is y) == ([3] * 8, [5] * 8, True)

    # Threads share the bound call, and start with no current context.
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda a: times(x, float(a)), range(64)))
    assert [result.tolist() for result in results] == [[a] * 8 for a in range(64)]
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(times, x, 9.0, y=y).result().tolist() == [9] * 8


def test_an_output_that_overlaps_an_input_and_a_narrow_scalar_are_right_when_warm(client, cupy):
    shift = {"name": "a", "dtype": "float16", "value": 1}
    body = "for (int i = 0; i < n; i++) y[i] = x[n - 1 - i] + (float)a;"
    tunable = kernel("k", body, "cuda", "float *x, float *y, int n, __half a", before="#include <cuda_fp16.h>")
    reverse = client.kernel(make_set(tunable, args=[X, Y, N, shift], reference="def f(x, a): return x[::-1] + a"))
    block = cupy.zeros(256, "float32")
    for start in (128, 0, 64):
        block[...] = cupy.arange(256)
        result = reverse(block[:128], start / 4, y=block[start : start + 128])
        assert result.tolist() == [127 - i + start / 4 for i in range(128)]


@pytest.mark.usefixtures("unchecked")
def test_a_graph_gets_the_best_compiled_candidate_when_python_wins(client, cupy):
    tunables = [python("def f(x): return 2 * x", "library"), marked("slow", -2, 40000), marked("fast", -1, 20000)]
    name = client.register(make_set(*tunables, timeout=30)).name
    double, x = client.kernel(name), cupy.full(64, 7, "float32")
    assert float(double(x)[0]) == float(double(x)[0]) == 14
    graph, y = captured(cupy, lambda: double(x))
    x[1] = 5
    graph.launch()
    assert y[:3].tolist() == [-1, 10, 14]
    assert float(double(x)[0]) == 14


def test_a_graph_keeps_its_scratch_its_copies_and_pythons_temporaries(client, cupy):
    scratch = {"name": "spare", "shape": ["N"], "dtype": "float32", "zero": True}
    body = "for (int i = 0; i < n; i++) y[i] = spare[i] += 2 * x[i];"
    tunable = kernel("k", body, "cuda", "float *x, float *y, int n, float *spare", scratch=[scratch])
    double = client.kernel(make_set(tunable, reference="def f(x): return (x + 1) * 2 - 2"))
    x = cupy.zeros(128, "float32")
    double(x[:64])
    graph, results = captured(cupy, lambda: [double(x[:64]), double(x[::2]), double(x[:5])])  # the last is not tuned
    for value in (3, 4):
        x.fill(value)
        graph.launch()
        assert [result.tolist() for result in results] == [[2 * value] * size for size in (64, 64, 5)]


@pytest.mark.usefixtures("unchecked")
def test_a_cubin_that_does_not_load_gives_way_to_the_next_candidate(double, client, cupy, caplog):
    name = client.register(make_set(marked("fast", -1), marked("slow", -2, 1000))).name
    x = cupy.full(4, 7, "float32")
    client.tune(name, x=x, device="cuda")
    double.failed_loads, double.only_in = 1, os.getpid()
    assert [float(client.kernel(name)(x)[0]) for _ in range(2)] == [-2, -2]
    assert "fast cannot run here" in caplog.text


@pytest.mark.parametrize(
    "tunable", [kernel("k", DOUBLE, "cuda"), python("def f(x): return 2 * x", "k")], ids=["cuda", "python"]
)
def test_a_call_on_the_fourth_gpu_opens_no_other(double, client, cupy, tunable):
    double.only_in = os.getpid()
    name = client.register(make_set(tunable)).name
    client.tune(name, x=st.Shape([4]), device="cuda")
    double.devices = 4
    with driver.using(3):
        x = cupy.ones(4, "float32")
    results = [client.kernel(name)(x) for _ in range(3)]
    assert {result.device.id for result in results} == {3}
    with driver.using(3):
        assert [result.tolist() for result in results] == [[2] * 4] * 3
    assert list(double.opens[:4]) == [0, 0, 0, 1]


def test_pytorch_needs_no_cupy_for_a_compiled_winner_even_in_bfloat16(double, client, monkeypatch):
    """The double's device memory is the host's, so PyTorch's CPU tensors can stand in for its CUDA ones."""
    torch = pytest.importorskip("torch")
    args = [X | {"dtype": "T"}, Y | {"dtype": "T"}, N]
    compiled = kernel("k", dawdle(20000) + DOUBLE.replace("x[i]", "(float)x[i]"), "cuda", "T *x, T *y, int n")
    name = client.register(make_set(python("def f(x): return x + x", "library"), compiled, args=args)).name
    assert client.tune(name, x=st.Shape([64], "bfloat16"), device="cuda").winner.name == "library"

    def aligned(shape, dtype, device):
        block = real_empty(int(np.prod(shape)) + 256, dtype=dtype)
        start = -block.data_ptr() % 256 // block.itemsize
        return block[start : start + int(np.prod(shape))].view(shape)

    real_empty = torch.empty
    monkeypatch.setattr(torch, "empty", aligned)
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda ordinal: 0, raising=False)
    monkeypatch.setattr(arrays.TorchArrays, "ordinal", lambda self, array: 0)
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setattr(arrays, "gpu_libraries", list)
    twice, x = client.kernel(name), aligned((128,), torch.bfloat16, None).copy_(torch.arange(128))
    for view in (x[:64], x[:64], x[1:65], x[::2]):
        assert torch.equal(twice(view), 2 * view)
    y = aligned((64,), torch.bfloat16, None)
    for _ in range(2):
        version = y._version
        assert twice(x[:64], y=y) is y
        assert y._version > version
    with pytest.raises(st.InvalidRequest, match="no gradient"):
        twice(x[:64].requires_grad_())


def test_the_launcher_imports_no_cuda_package():
    code = f"import sys, {launcher.__name__}, shapetune.client; print({{'cupy', 'cuda'}} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
