"""NVRTC takes every CUDA candidate, and makes of it the instructions that it is there for."""

import re

import pytest

from shapetune.devices.cuda import nvrtc
from shapetune.devices.cuda.limits import why_unlaunchable
from shapetune.spec.problem.resolve import resolve
from shapetune.spec.problem.shapes import bind_named
from tests.kernels.catalogue import SETS, VARIANTS, dealt
from tests.kernels.rigs import in_parallel
from tests.sets import GPU

ORDERS = {
    "sm_80": ["float16", "float32", "bfloat16", "float64"],
    "sm_90a": ["bfloat16", "float32", "float16", "float64"],
}
SHORT = {"float16": "f16", "bfloat16": "bf16"}


@pytest.mark.slow_when(case=lambda name, arch: (name, arch) != ("sum", "sm_80"))
@pytest.mark.parametrize("arch", ORDERS)
@pytest.mark.parametrize("name", SETS)
def test_every_cuda_candidate_compiles_to_what_it_is_for(name, arch):
    kernel_set, shape = SETS[name], dict.fromkeys(SETS[name].dimensions, 1024)
    shape |= VARIANTS.get(name, {}) if arch == "sm_90a" else {}
    problems = {dtype: [bind_named(kernel_set, GPU, shape | {"T": dtype})] for dtype in ORDERS[arch]}
    programs = [
        (candidate, dtype, *resolve(kernel_set.candidates[candidate], problems[dtype][0]))
        for dtype, names in dealt(problems).items()
        for candidate in names
        if candidate != "library"
    ]
    units = list({unit for _, _, unit, _ in programs})
    compiled = dict(zip(units, in_parallel(lambda unit: nvrtc.compile_with_ptx(unit, arch), units), strict=True))
    assert len(units) >= 8

    for candidate, dtype, unit, call in programs:
        (binary, ptx), params = compiled[unit], kernel_set.candidates[candidate].params
        assert len(binary.resources) == len(call.steps)
        assert why_unlaunchable(binary, call, GPU) is None
        if "PACK" in params:
            assert call.optimization_factor == (2 if params["PACK"] else None)
            instruction = "fma" if name == "elementwise" else "cvt"
            assert (f"{instruction}.rn.{SHORT.get(dtype)}x2" in ptx) == params["PACK"], candidate
        if candidate.startswith("tensor_cores"):
            assert f"mma.sync.aligned.m16n8k16.row.col.f32.{SHORT[dtype]}" in ptx
        if params.get("VEC") == {"float16": 8, "bfloat16": 8, "float32": 4}.get(dtype, 0):
            assert re.search(r"ld\.global\S*\.(v4\.\w32|v2\.\w64)", ptx), candidate
            assert name in ("sum", "matmul") or re.search(r"st\.global\S*\.v4", ptx), candidate
    if name in ("softmax", "rmsnorm", "sum", "elementwise"):
        assert {dtype for _, dtype, _, call in programs if call.optimization_factor} == set(SHORT)
