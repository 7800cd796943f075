"""What a GPU's peaks can and cannot say about a kernel."""

import pytest

from shapetune.spec.problem.shapes import bind_named
from shapetune.tuning.bounds import roofline_share
from tests.kernels.catalogue import SETS
from tests.sets import CPU, GPU


@pytest.mark.parametrize(("side", "timed_bytes"), [(2048, 2**24), (16384, 2**31 - GPU.cache_bytes)])
def test_a_limit_leaves_out_the_writes_that_are_still_in_l2(side, timed_bytes):
    problem = bind_named(SETS["transpose"], GPU, {"M": side, "N": side})
    assert problem.time_limit == pytest.approx(timed_bytes / GPU.peak_bytes / 0.95 + GPU.launch_overhead)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_matmul_that_tensor_cores_can_do_has_no_share_of_the_float32_peak(dtype):
    def share(device, dtype):
        problem = bind_named(SETS["matmul"], device, {"M": 4096, "N": 4096, "K": 4096, "T": dtype})
        return roofline_share(problem.bounds, 2 * 2 * 4096**3 / device.peak_ops)

    assert share(GPU, dtype) is None
    assert share(GPU, "float32") == share(CPU, dtype) == pytest.approx(0.5)
