"""`client.kernel`: the winner, run in this process."""

import os
import socket
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import numpy as np
import pytest

import shapetune as st
from shapetune import local
from tests.service_process import TOKEN
from tests.sets import DOUBLE, EXAMPLES, N, X, Y, dawdle, kernel, make_set, needs_cpp, python

RNG = np.random.default_rng(0)
cuda = pytest.mark.cuda


def random(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


class Library:
    def __init__(self, name, device):
        self.device, self.module = device, pytest.importorskip(name)
        self.is_torch = name == "torch"

    def array(self, values):
        return self.module.tensor(values, device=self.device) if self.is_torch else self.module.array(values)

    def host(self, array):
        return array.cpu().numpy() if self.is_torch else array.get() if self.device == "cuda" else array


@pytest.fixture(
    params=[
        ("numpy", "cpu"),
        ("torch", "cpu"),
        pytest.param(("cupy", "cuda"), marks=cuda),
        pytest.param(("torch", "cuda"), marks=cuda(needs="PyTorch on a GPU")),
    ],
    ids="-".join,
)
def library(request):
    return Library(*request.param)


class Counting(httpx.HTTPTransport):
    """It leaves out the reports of passed checks, which one timer sends for the whole process at any moment."""

    def __init__(self):
        super().__init__(verify=False)
        self.paths = []

    def handle_request(self, request):
        if not isinstance(threading.current_thread(), threading.Timer):
            self.paths.append(request.url.path)
        return super().handle_request(request)


def registered(client, *tunables, **fields):
    return client.register(make_set(*tunables, **fields)).name


def wide_loads(device, width):
    """Crashes on an array that is not aligned to `width` bytes."""
    count = width // 4
    if device == "cuda":
        pack, twice = (
            "typedef float4 pack;",
            "pack v = ((pack *)x)[i]; ((pack *)y)[i] = {2 * v.x, 2 * v.y, 2 * v.z, 2 * v.w};",
        )
        count = 4
    else:
        pack, twice = (
            f"typedef float pack __attribute__((vector_size({width})));",
            "((pack *)y)[i] = 2 * ((pack *)x)[i];",
        )
        twice = f"{{ if (((long)x | (long)y) % {width}) __builtin_trap(); {twice} }}"
    tail = f"for (int i = n / {count} * {count}; i < n; i++) y[i] = 2 * x[i];"
    return kernel("wide", f"for (int i = 0; i < n / {count}; i++) {{ {twice} }} {tail}", device, before=pack)


def test_matmul_gives_the_product_whatever_the_layout(client, library):
    a, b, matmul = random(70, 33), random(33, 50), client.kernel("matmul")
    x, y = library.array(a), library.array(b)
    for left, right in [(x, y), (library.array(a.T.copy()).T, y), (x[1:], y[:, ::2])]:
        result = matmul(left, right)
        assert type(result) is type(x)
        np.testing.assert_allclose(library.host(result), library.host(left) @ library.host(right), atol=1e-4)
    assert matmul(x[:0], y).shape == (0, 50)
    assert library.host(matmul(x[:, :0], y[:0])).tolist() == np.zeros((70, 50)).tolist()


@pytest.mark.parametrize("width", [16, 32])
def test_misaligned_and_strided_arrays_reach_a_winner_with_wide_loads(client, library, width):
    double = client.kernel(registered(client, wide_loads(library.device, width), key={"N": "anchor(N)"}))
    x = library.array(random(250))
    for view in [x, x[1:], x[4:], x[8:], x[::2]]:
        assert (library.host(double(view)) == 2 * library.host(view)).all()
    out = library.array(np.zeros(251, np.float32))
    assert double(x, y=(tail := out[1:])) is tail
    assert library.host(out).tolist() == [0, *(2 * library.host(x)).tolist()]


@pytest.mark.usefixtures("unchecked")
def test_an_array_whose_layout_allows_it_is_not_copied(client):
    body = DOUBLE + "if (n == 99) y[0] = (long)x % 4096;"
    double = client.kernel(registered(client, kernel("k", body), key={"N": "anchor(N)"}))
    block = random(200)
    x = next(block[i : i + 99] for i in range(16) if block[i:].ctypes.data % 64 == 16)
    double(random(100))
    assert double(x)[0] == x.ctypes.data % 4096


def test_an_in_place_kernel_changes_the_callers_array_exactly_once(client, library):
    tunables = [
        kernel(name, f"for (int i = 0; i < n; i++) {step};", library.device, "float *x, int n")
        for name, step in {"times": "x[i] *= 2", "plus": "x[i] += x[i]"}.items()
    ]
    double = client.kernel(registered(client, *tunables, args=[X | {"role": "inout"}, N], reference="times"))
    x = library.array(np.arange(10, dtype=np.float32))
    assert double(x) is x
    double(x[::2])
    assert library.host(x).tolist() == [0, 2, 8, 6, 16, 10, 24, 14, 32, 18]


def test_a_sum_of_120_ones_into_a_zeroed_inout_is_120_each_time(client, library):
    add = "atomicAdd(y, x[i])" if library.device == "cuda" else "*y += x[i]"
    args = [X, Y | {"shape": [1], "role": "inout", "init": "zeros"}, N]
    tunable = kernel("k", f"for (int i = 0; i < n; i++) {add};", library.device)
    total = client.kernel(registered(client, tunable, args=args, reference="def f(x, y, n): y += x.sum()"))
    for _ in range(2):
        assert float(total(library.array(np.ones(120, np.float32)), library.array(np.zeros(1, np.float32)))[0]) == 120


@needs_cpp
def test_the_examples_run_with_scalars_scratch_and_constants(client, library):
    saxpy, total, convolve = (
        client.kernel(client.register(EXAMPLES / name / f"{name}.toml").name)
        for name in ("saxpy", "reduction", "convolution")
    )
    for size, alpha in [(1024, 0.5), (1024, -3), (1001, None)]:
        x, y = random(size), random(size)
        result = saxpy(library.array(y), library.array(x), *[alpha] * (alpha is not None))
        np.testing.assert_allclose(library.host(result), y + (alpha or 2.5) * x, atol=1e-5)
        np.testing.assert_allclose(library.host(total(library.array(x))), [x.sum()], atol=1e-3)
    for _ in range(2):
        image, weights = random(40, 70), random(3, 3)
        expected = (np.lib.stride_tricks.sliding_window_view(image, (3, 3)) * weights).sum(axis=(2, 3))
        np.testing.assert_allclose(
            library.host(convolve(library.array(image), library.array(weights))), expected, atol=1e-4
        )


def test_an_input_that_is_also_the_output_is_read_as_it_was(client):
    backwards = kernel("k", "for (int i = 0; i < n; i++) y[i] = x[n - 1 - i];")
    reverse = client.kernel(registered(client, backwards, reference="def f(x): return x[::-1]"))
    x = np.arange(8, dtype=np.float32)
    assert reverse(x, y=x).tolist() == [7, 6, 5, 4, 3, 2, 1, 0]


def test_a_dimension_compiled_into_the_kernel_gets_its_own_build(client):
    fixed = kernel("k", DOUBLE.replace("i < n", "i < SIZE"), defines={"SIZE": "N"})
    double = client.kernel(registered(client, fixed, key={"N": "anchor(N)"}))
    for x in (random(100), random(120), random(70)):
        assert (double(x) == 2 * x).all()


def test_a_float_scalar_may_change_on_every_call_even_one_that_the_set_computes_with(client):
    args = [X, Y, N, {"name": "a", "dtype": "float32", "value": 1}, {"name": "b", "dtype": "float32", "value": "2 * a"}]
    for factor, declared in (("a", args[:4]), ("b", args)):
        signature = "float *x, float *y, int n, float a" + ", float b" * (factor == "b")
        tunable = kernel("k", DOUBLE.replace("2", factor), signature=signature)
        scale = client.kernel(registered(client, tunable, args=declared, reference="k"))
        values = [0.5, 1.5, 3, np.float32(4), 0.5]
        assert [scale(np.ones(3, np.float32), a)[0] for a in values] == [a * (1 + (factor == "b")) for a in values]


def test_warm_calls_make_no_request_and_sixteen_threads_make_one_tune(service, client):
    name, transport = registered(client, kernel("k"), key={"N": "anchor(N)"}), Counting()
    shared, inputs = st.Client(service.url, TOKEN, transport=transport), [random(100 + i) for i in range(16)]
    with ThreadPoolExecutor(16) as pool:
        results = list(pool.map(lambda x: shared.kernel(name)(x), inputs))
    assert all((y == 2 * x).all() for x, y in zip(inputs, results, strict=True))
    assert transport.paths.count("/v1/tune") == 1
    transport.paths.clear()
    shared.kernel(name)(random(77))
    assert transport.paths == []


def test_a_pinned_version_does_not_run_a_later_upload(client):
    document = make_set(kernel("k"))
    first, x = client.register(document), random(5)
    assert (client.kernel(first.name)(x) == 2 * x).all()
    client.register(document | {"tunables": [kernel("k", DOUBLE.replace("2", "3"))], "reference": "k"})
    assert (client.kernel(first.name)(x) == 3 * x).all()
    assert (client.kernel(first.name, version=first.version)(x) == 2 * x).all()


def test_tampered_code_is_not_run(start_service):
    service = start_service()
    registration = service.client.register(make_set(kernel("k")))
    service.client.tune(registration.name, x=st.Shape([5]))
    with closing(sqlite3.connect(service.data / "shapetune.db")) as database, database:
        database.execute("UPDATE binaries SET code = x'00'")
    with pytest.raises(st.ServiceError, match="does not have the digest"):
        service.client.kernel(registration.name)(random(5))

    with closing(sqlite3.connect(service.data / "shapetune.db")) as database, database:
        database.execute("UPDATE set_versions SET document = replace(document, '2 * x', '3 * x')")
    service.restart()
    with pytest.raises(st.ServiceError, match="is not that of version"):
        service.client.kernel(registration.name, version=registration.version)(random(5))


def test_another_models_winner_is_never_used(start_service):
    service = start_service()
    name, x = registered(service.client, kernel("k")), random(5)
    service.client.tune(name, x=x)
    with closing(sqlite3.connect(service.data / "shapetune.db", timeout=30)) as database, database:
        database.execute("UPDATE devices SET hardware = 'cpu-another-model'")
    for on_miss in ("wait", "fallback"):
        with pytest.raises(st.NoWorker, match="tune_here=True"):
            service.client.kernel(name, on_miss=on_miss)(x)
    assert (service.client.kernel(name, tune_here=True)(x) == 2 * x).all()


@pytest.mark.usefixtures("unchecked")
def test_on_a_miss_the_caller_may_fail_or_run_the_reference_meanwhile(client):
    marked = kernel("k", dawdle(10**7) + DOUBLE + "if (x[0] == 7) y[0] = -1;")
    name, x = registered(client, marked), np.full(4, 7, np.float32)
    with pytest.raises(st.NotTuned):
        client.kernel(name, on_miss="fail")(x)
    with pytest.raises(st.TuneTimeout):
        client.kernel(name, timeout=0.01)(x)
    eager = client.kernel(name, on_miss="fallback")
    assert eager(x[:3])[0] == 14
    assert eager.wait(60)
    assert eager(x[:3])[0] == client.kernel(name, on_miss="fail")(x[:3])[0] == -1


@pytest.mark.usefixtures("unchecked")
def test_with_the_service_down_winners_keep_working_and_misses_cost_one_timeout(start_service):
    service = start_service()
    marked = kernel("k", DOUBLE + "if (x[0] == 7) y[0] = -1;")
    name, x = registered(service.client, marked), np.full(40, 7, np.float32)
    assert service.client.kernel(name)(x)[0] == -1
    service.stop()
    with socket.create_server(("127.0.0.1", httpx.URL(service.url).port)):  # it accepts, and never answers
        transport = Counting()
        double = st.Client(service.url, TOKEN, transport=transport).kernel(name)
        assert double(x)[0] == -1
        assert [double(x[:size])[0] for size in range(1, 30)] == [14] * 29
        assert len(transport.paths) == 1
        for binary in (path for path in local.cache_folder().iterdir() if not path.suffix):
            binary.unlink()
        assert st.Client(service.url, TOKEN).kernel(name)(x)[0] == 14


@pytest.mark.usefixtures("unchecked")
def test_a_lock_file_needs_no_service_cache_or_compiler(client, tmp_path):
    name = registered(client, kernel("k", DOUBLE + "if (x[0] == 7) y[0] = -1;"))
    client.kernel(name)(random(6))
    st.export_lock(lock := tmp_path / "winners.lock")
    code = f"""
import numpy as np, shapetune as st
print(st.Client("http://127.0.0.1:1", lock={str(lock)!r}).kernel({name!r}, on_miss="fail")(np.full(6, 7, "f")))"""
    bare = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "empty"), "PATH": ""}
    done = subprocess.run([sys.executable, "-c", code], env=bare, capture_output=True, text=True)
    assert (done.stdout.split()[:2], done.stderr) == (["[-1.", "14."], "")

    lock.write_text(lock.read_text().replace("f0VMRg", "f0VMRh"))
    with pytest.raises(st.InvalidRequest, match="does not match its digest"):
        st.Client(lock=lock)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_has_its_own_connection(client):
    double = client.kernel(registered(client, kernel("k")))
    double(random(3))
    children = []
    for size in (4, 5, 6):
        if (pid := os.fork()) == 0:
            try:
                os._exit(0 if (double(x := random(size)) == 2 * x).all() and client.devices() else 1)
            finally:
                os._exit(2)
        children.append(pid)
    assert client.devices()
    assert [os.waitpid(pid, 0)[1] for pid in children] == [0, 0, 0]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda f: f(random(3, 4), random(5, 6)), "K is 5 here but 4"),
        (lambda f: f(random(3, 4)), "b: this input is missing"),
        (lambda f: f(random(3, 3), random(3, 3), random(3, 3)), r"matmul takes \(a, b\)"),
        (lambda f: f(random(3, 3), [[1]]), "b: expected a plain array"),
        (lambda f: f(random(3, 3), 2), "b: expected a plain array"),
        (lambda f: f(random(3, 3), random(3, 3).astype("float64")), "T is float64 here but float32"),
        (lambda f: f(*[random(3, 3).astype(">f4")] * 2), "unknown dtype '>f4'"),
        (lambda f: f(random(3, 3), random(3, 3), c=random(2, 3)), "M is 2 here but 3"),
        (lambda f: f(random(3, 3), random(3, 3), c=np.broadcast_to(random(3), (3, 3))), "read-only"),
        (lambda f: f(1, 2), "takes NumPy, CuPy or PyTorch arrays"),
    ],
)
def test_a_bad_call_names_its_cause(client, call, words):
    with pytest.raises(st.InvalidRequest, match=words):
        call(client.kernel("matmul"))


def test_a_gradient_is_never_dropped_in_silence(client):
    torch = pytest.importorskip("torch")
    x = torch.ones(3, 3, requires_grad=True)
    with pytest.raises(st.InvalidRequest, match="no gradient"):
        client.kernel("matmul")(x, x)
    with torch.no_grad():
        assert client.kernel("matmul")(x, x).sum() == 27


@cuda(needs="PyTorch on a GPU")
@pytest.mark.usefixtures("unchecked")
def test_a_kernel_runs_on_the_callers_stream_and_can_be_captured_but_never_tunes_there(client):
    torch = pytest.importorskip("torch")
    reference = python("def f(x, y): xp.multiply(x, 2, out=y)")
    name = registered(client, kernel("k", DOUBLE + "if (x[0] == 7) y[0] = -1;", "cuda"), reference=reference)
    double, x = client.kernel(name), torch.zeros(64, device="cuda")
    double(x)
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        y = double(x.fill_(3))
    stream.synchronize()
    assert y.tolist() == [6] * 64

    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        tuned, untuned = double(x), double(x[:32])
    x.fill_(7)
    graph.replay()
    assert (tuned[0].item(), untuned[0].item()) == (-1, 14)
    time.sleep(0.5)
    assert client.winner(name, "N=32") is None


def test_a_float_may_be_infinite_or_numpys_on_any_call(client):
    alpha = {"name": "alpha", "dtype": "float32", "value": 2.0}
    body, signature = "for (int i = 0; i < n; i++) y[i] = alpha * x[i];", "float *x, float *y, int n, float alpha"
    document = make_set(
        kernel("k", body, signature=signature), args=(X, Y, N, alpha), reference="def f(x, alpha): return alpha * x"
    )
    scale, x = client.kernel(document), np.ones(5, "float32")
    assert [scale(x, value)[0] for value in (-np.inf, np.float32(3), np.float64("inf"), 0.5)] == [
        -np.inf,
        3,
        np.inf,
        0.5,
    ]
    assert np.isnan(scale(np.ones(6, "float32"), alpha=np.float32("nan"))).all()
