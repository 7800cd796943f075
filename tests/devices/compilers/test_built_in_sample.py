"""A sample of our own CUDA code, which is small enough for `.ci/cuda12` to compile with a second NVRTC."""

import random
from importlib import resources

import pytest

from shapetune.devices.cuda import nvrtc
from shapetune.devices.cuda.limits import why_unlaunchable
from shapetune.devices.cuda.signature import why_mismatched
from shapetune.server.worker.dry_run import DryRun
from shapetune.spec.problem.resolve import resolve
from shapetune.spec.properties import typical_gpu
from shapetune.spec.recipe import Unit
from tests.kernels.catalogue import SETS

pytestmark = pytest.mark.slow
TARGETS = {"float16": "sm_90", "bfloat16": "sm_80", "float32": "sm_75"}


@pytest.mark.parametrize("name", SETS)
def test_each_tunable_compiles_in_each_dtype_and_fits_its_set(name):
    for dtype, arch in TARGETS.items():
        device = typical_gpu(arch)
        pairs = DryRun(SETS[name], device, {"T": dtype}).chosen
        random.Random(dtype).shuffle(pairs)
        assert pairs
        for candidate, problem in {pair[0].kernel.name: pair for pair in pairs}.values():
            unit, call = resolve(candidate, problem)
            binary = nvrtc.compile_unit(unit, nvrtc.architecture(device.compute_capability))
            assert len(binary.resources) == len(call.steps)
            assert why_mismatched(unit, binary, call, problem.layout) is None
            assert candidate.unmet(problem.scope) or why_unlaunchable(binary, call, device) is None


def test_the_devices_own_kernels_compile():
    source = resources.files("shapetune.devices.cuda").joinpath("support.cu").read_text()
    assert b"first_mismatch" in nvrtc.compile_unit(Unit("cuda", source, ()), "sm_90a").code
