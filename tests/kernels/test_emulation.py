"""CUDA on the host is only worth something if it catches what a GPU would get wrong."""

import numpy as np
import pytest

from shapetune.devices.protocol import numpy_dtype
from shapetune.spec.kernel_set import KernelSet
from tests.kernels.rigs import rig_named
from tests.sets import N, X, Y, kernel, make_set, needs_cpp

pytestmark = needs_cpp
REVERSE = "{declare} int i = threadIdx.x; s[{slot}] = x[i]; {barrier} y[i] = s[63 - i]; {after}"
RIGHT = {"declare": "__shared__ float s[64];", "slot": "i", "barrier": "__syncthreads();", "after": ""}
MISTAKES = {
    "no_barrier": ({"barrier": ""}, "expected"),
    "some_at_the_barrier": ({"barrier": "if (i < 40) __syncthreads();"}, "stuck"),
    "some_at_a_shuffle": ({"after": "if (i < 9) __shfl_xor_sync(~0u, i, 1);"}, "stuck"),
    "past_shared": ({"after": "if (i == 63) x[0] += 0 * s[i + 2];"}, "outside a fixed array"),
    "past_dynamic": (
        {"declare": "extern __shared__ char m[]; float *s = (float *)m;", "after": "s[64] = 0;"},
        "past its",
    ),
    "misaligned": ({"after": "uint4 v = *(uint4 *)(x + 1); if (v.x == 7) y[0] = 0;"}, "misaligned"),
    "past_the_output": ({"after": "y[64] = 0;"}, "past the end of y"),
}


def test_mistakes_are_caught_and_leave_the_next_kernel_alone():
    changes = {name: change for name, (change, _) in MISTAKES.items()} | {"right": {}}
    tunables = [kernel(n, REVERSE.format(**RIGHT | c), "cuda", block=[64], shared=256) for n, c in changes.items()]
    rig, kernel_set = rig_named("emulated"), KernelSet.parse(make_set(*tunables, reference="def f(x): return x[::-1]"))
    faults = rig.check(rig.problem(kernel_set, N=64), changes)
    assert faults.keys() == MISTAKES.keys()
    for name, (_, words) in MISTAKES.items():
        assert words in faults[name]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_its_16_bit_types_round_as_numpys_do(dtype):
    body = "for (int i = 0; i < n; i++) y[i] = float(T(x[i]));"
    args = [X, Y, N, {"name": "t", "shape": [1], "dtype": "T"}]
    document = make_set(kernel("k", body, "cuda", "float *x, float *y, int n, T *t"), args=args)
    every = np.arange(2**16, dtype=np.uint16).view(numpy_dtype(dtype))
    with np.errstate(all="ignore"):
        exact = every.astype(np.float32)
        x = np.concatenate([exact, exact[1:] / 2 + exact[:-1] / 2, exact * 1.0003, exact * 0.9991])
        rounded = x.astype(every.dtype).astype(np.float64)
    rig = rig_named("emulated")
    results = rig.results(rig.problem(KernelSet.parse(document), N=len(x), T=dtype), ["k"], x=x, t=every[:1])
    np.testing.assert_array_equal(results["k"], rounded)
