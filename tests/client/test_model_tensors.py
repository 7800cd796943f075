"""What a model hands to a kernel: leading dimensions, strided arrays, mixed dtypes and 8-bit floats."""

import ml_dtypes
import numpy as np
import pytest

import shapetune as st
from shapetune.client import arrays
from shapetune.client.kernels.launcher import Launcher
from tests.client.test_kernel import library as library
from tests.client.test_kernel import random
from tests.sets import N, X, Y, by_name, kernel, make_set, python, run

MATRIX = {"shape": ["M", "N"]}
SIZES = [{"name": name.lower(), "dtype": "int64", "value": name} for name in ("M", "N", "XM", "XN", "YM")]
STRIDED = [X | MATRIX | {"strides": ["XM", "XN"]}, Y | MATRIX | {"strides": ["YM", 1]}, *SIZES]
RIGHT = "y[i * ym + j] = 2 * x[i * xm + j * xn];"


def strided(name, statement=RIGHT, device="cpu", **fields):
    body = f"for (long i = 0; i < m; i++) for (long j = 0; j < n; j++) {{ {statement} }}"
    return kernel(name, body, device, "float *x, float *y, long m, long n, long xm, long xn, long ym", **fields)


@pytest.fixture
def copies(monkeypatch):
    """The shapes of the arrays that calls copy, in or out."""
    shapes, run = [], Launcher._run

    def watched(self, library, *rest):
        with monkeypatch.context() as patch:
            assign = library.assign
            patch.setattr(library, "assign", lambda to, source: (shapes.append(tuple(to.shape)), assign(to, source)))
            return run(self, library, *rest)

    monkeypatch.setattr(Launcher, "_run", watched)
    return shapes


def aligned(library, values):
    """As PyTorch's and CuPy's arrays are, and NumPy's are only by chance."""
    if library.is_torch or library.device == "cuda":
        return library.array(values)
    array = arrays.aligned_block(arrays.NUMPY, values.nbytes, None, like=0).view(values.dtype).reshape(values.shape)
    array[...] = values
    return array


@pytest.mark.slow_when(case=lambda library: library[1] == "cuda")
def test_a_linear_layer_takes_leading_dimensions_and_copies_nothing(client, library, copies):
    x, weight, matmul = random(2, 3, 33), random(50, 33), client.kernel("matmul")
    ours, transposed, out = aligned(library, x), aligned(library, weight).T, aligned(library, random(2, 3, 50))
    np.testing.assert_allclose(library.host(matmul(ours, transposed)), x @ weight.T, atol=1e-4)
    copies.clear()
    assert tuple(matmul(ours, transposed).shape) == (2, 3, 50)
    assert matmul(ours, transposed, c=out) is out
    assert copies == []
    np.testing.assert_allclose(library.host(out), x @ weight.T, atol=1e-4)
    np.testing.assert_allclose(
        library.host(matmul(ours.swapaxes(0, 1), transposed)), (x @ weight.T).swapaxes(0, 1), atol=1e-4
    )
    assert client.winner("matmul", "K=64,M=8,N=64,T=float32,b_layout=ji", device=library.device)


def test_every_built_in_takes_leading_dimensions(client):
    x = random(4, 2, 8, 128)
    for name, *more in [("softmax",), ("sum",), ("rmsnorm", random(128))]:
        result, flat = (client.kernel(name)(each, *more) for each in (x, x.reshape(-1, 128)))
        np.testing.assert_array_equal(result, flat.reshape(4, 2, 8, *flat.shape[1:]))
    np.testing.assert_array_equal(client.kernel("transpose")(x), x.swapaxes(-1, -2))
    assert client.kernel("softmax")(x[:, :0]).shape == (4, 0, 8, 128)


def test_the_reference_takes_leading_dimensions_while_a_tune_waits(client, library):
    source = "def f(x):\n assert x.ndim == 2\n return x.sum(axis=1)"
    document = make_set(python(source, "k"), args=[X | MATRIX, Y | {"shape": ["M"]}], reference="k", leading="M")
    total = client.kernel(document, on_miss="fallback")
    for x in (random(6), random(1, 1, 6)):
        np.testing.assert_allclose(library.host(total(library.array(x))), x.sum(axis=-1), atol=1e-5, strict=False)
        assert tuple(total(library.array(x)).shape) == x.shape[:-1]
    assert total.wait(60)


def test_rmsnorm_takes_a_float32_weight_with_16_bit_input(client):
    torch = pytest.importorskip("torch")
    x, weight = torch.randn(2, 5, 72).bfloat16(), torch.rand(72)
    expected = torch.rms_norm(x.float(), (72,), weight, 1e-6).bfloat16()
    torch.testing.assert_close(client.kernel("rmsnorm")(x, weight), expected)
    with pytest.raises(st.InvalidRequest, match="requires W in"):
        client.kernel("rmsnorm")(x, weight.half())


def test_strided_arrays_are_used_where_they_lie(client, library, copies):
    document = make_set(strided("k", device=library.device), args=STRIDED, key={}, leading="M")
    double, block = client.kernel(document), aligned(library, random(4, 6, 128))
    broadcast = library.module.broadcast_to(block[0, 0], (5, 128))
    for x in [block[:, :, :7], block[:, 0, :9], block[0].T, broadcast]:
        np.testing.assert_array_equal(library.host(double(x)), 2 * library.host(x))
        copies.clear()
        double(x)
        assert copies == []
    for x in [block[:, :, 1:8], block[:, :3, :7], broadcast[:, 1:]]:  # misaligned, or with no view of its rows
        np.testing.assert_array_equal(library.host(double(x)), 2 * library.host(x))

    expected = library.host(block).copy()
    expected[:, :, 64:71] = 2 * expected[:, :, :7]
    double(block[:, :, :7], y=block[:, :, 64:71])
    np.testing.assert_array_equal(library.host(block), expected)


def test_the_worker_checks_the_layout_that_was_asked_for_and_guards_its_gaps(client, device):
    faults = {
        "dense": ("y[i * ym + j] = 2 * x[i * n + j];", "is nan"),
        "spills": (RIGHT + "if (i + 1 < m) y[i * ym + n] = 0;", "it wrote in a gap of y, at element 8"),
        "scribbles": (RIGHT + "if (i + 1 < m) x[i * xm + n] = 0;", "it wrote in a gap of x, at element 8"),
        "rounds": ("y[i * ym + j] = 2 * x[i * (xm / 4 * 4) + j];", 'give it requires = ["XM % 16 == 0"]'),
    }
    tunables = [strided(name, statement, device, baseline=True) for name, (statement, _) in faults.items()]
    declares = strided("declares", faults["rounds"][0], device, requires=["XM % 4 == 0"], baseline=True)
    document = make_set(*tunables, declares, strided("right", device=device), args=STRIDED)
    shape = st.Shape((5, 8), strides=(16, 1))
    job = run(client, document, device, x=shape, y=shape)
    assert job.key == "M=5,N=8,x_layout=i+j,y_layout=i+j"
    results = by_name(job)
    for name, (_, words) in faults.items():
        assert results[name].status == "wrong_result"
        assert words in results[name].detail
    assert not results["declares"].status.failed
    assert not results["right"].status.failed


def test_a_tune_on_the_callers_own_data_keeps_its_layout(client):
    document, x = make_set(strided("k"), args=STRIDED), random(7, 5).T
    job = client.tune(client.register(document).name, x=x, data=True, device="cpu")
    assert job.key == "M=5,N=7,x_layout=ji"


# The bits of an E5M2 number are the upper half of a float16's.
FROM_E5M2 = "float widen(unsigned char b) { union { unsigned short s; _Float16 h; } u = {b << 8}; return u.h; }"


def test_a_c_kernel_on_8_bit_floats_is_checked_and_called(client):
    def dequantise(name, scale):
        body = f"for (int i = 0; i < n; i++) y[i] = {scale} * widen(x[i]);"
        return kernel(name, body, signature="T *x, float *y, int n", before=FROM_E5M2, baseline=True)

    args, reference = [X | {"dtype": "T"}, Y, N], "def f(x): return 3 * x.astype('float32')"
    document = make_set(dequantise("right", 3), dequantise("near", 3.01), args=args, reference=reference)
    x = random(100).astype(ml_dtypes.float8_e5m2)
    assert by_name(run(client, document, size=None, x=st.Shape([100], x.dtype)))["near"].status == "wrong_result"
    np.testing.assert_array_equal(client.kernel(document)(x), 3 * x.astype("float32"))


@pytest.mark.cuda
@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2"])
def test_a_cuda_kernel_sees_8_bit_floats_as_cudas_own_types(client, dtype):
    def scaling(name, scale):
        body = f"for (int i = 0; i < n; i++) y[i] = T({scale} * float(x[i]));"
        return kernel(name, body, "cuda", "T *x, T *y, int n", baseline=True)

    args = [X | {"dtype": "T"}, Y | {"dtype": "T"}, N]
    document = make_set(scaling("right", 0.5), scaling("wrong", 0.8), args=args, reference="right")
    results = by_name(run(client, document, "cuda", x=st.Shape([100], dtype)))
    assert {name for name, result in results.items() if result.status.failed} == {"wrong"}


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2"])
def test_an_8_bit_output_may_be_one_last_place_off_and_no_more(client, dtype):
    sources = {
        "twice_rounded": "(x * 0.3).astype('bfloat16').astype('float32')",
        "scaled": "x * 0.3 * 1.45",
        "flushed": "xp.where(abs(x) < 0.1, 0, x * 0.3)",
    }
    tunables = [python(f"def f(x): return {code}", name, baseline=True) for name, code in sources.items()]
    document = make_set(*tunables, args=[X, Y | {"dtype": dtype}], reference="def f(x): return x * 0.3")
    results = by_name(run(client, document, size=4000))
    assert {name for name, result in results.items() if result.status.failed} == {"scaled", "flushed"}

    torch = pytest.importorskip("torch")
    x = torch.randn(4000)
    y = client.kernel(document)(x)
    assert y.dtype == getattr(torch, dtype)
    torch.testing.assert_close(y.float(), x * 0.3, rtol=0.14, atol=1e-3)
