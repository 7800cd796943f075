"""The built-in sets and the examples."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import shapetune as st
from shapetune.compilers import nvrtc
from shapetune.spec.files import read_set
from shapetune.spec.kernel_set import KernelSet
from shapetune.spec.problem import bind
from shapetune.spec.recipe import Unit
from shapetune.spec.resolve import resolve
from tests.sets import EXAMPLES, GPU, ROOT, needs_cpp, problem_of, run

MATMUL = ROOT / "app/shapetune/kernels/matmul/matmul.toml"
SHAPES = {
    "matmul": {"a": [70, 33], "b": [33, 129]},
    "saxpy": {"x": [4096]},
    "reduction": {"x": [100_003]},
    "convolution": {"image": [67, 130], "weights": [5, 5]},
}
FILES = [MATMUL, *sorted(EXAMPLES.glob("*/*.toml"))]


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_every_cuda_candidate_compiles(path, arch):
    problem = problem_of(read_set(path), GPU, **SHAPES[path.stem])
    candidates = [c for name, c in problem.kernel_set.candidates.items() if name not in problem.exclusions]
    units = {resolve(candidate, problem)[0] for candidate in candidates if candidate.kernel.language == "cuda"}
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        binaries = list(pool.map(lambda unit: nvrtc.compile_unit(unit, arch), units))
    assert len({binary.digest for binary in binaries}) == len(units) >= 3
    assert all(binary.code.startswith(b"\x7fELF") for binary in binaries)


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_matmul_compiles_for_its_other_dtypes(dtype):
    matmul = KernelSet.parse(read_set(MATMUL))
    problem = bind(matmul, GPU, {"a": ([8, 8], dtype), "b": ([8, 8], dtype)}, {})
    for name in ("tiled[BM=128,BN=128,BK=16,TM=8,TN=8]", "warp_rows[COLUMNS=8,WARPS=2]"):
        assert nvrtc.compile_unit(resolve(matmul.candidates[name], problem)[0], "sm_80").symbols


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a"])
def test_the_cuda_devices_own_kernels_compile(arch):
    source = (ROOT / "app/shapetune/devices/cuda_support.cu").read_text()
    assert b"first_mismatch" in nvrtc.compile_unit(Unit("cuda", source, ()), arch).code


@needs_cpp
@pytest.mark.parametrize("path", FILES[1:], ids=lambda path: path.stem)
def test_examples_tune_with_no_failure(client, device, path):
    shapes = {name: st.Shape(shape) for name, shape in SHAPES[path.stem].items()}
    job = run(client, read_set(path), device, size=None, **shapes)
    assert job.status == "done"
    assert [c for c in job.candidates if c.status.failed] == []


@pytest.mark.parametrize(
    ("m", "k", "n", "dtype"),
    [
        (1, 1, 1, "float32"),
        (70, 300, 129, "float32"),
        (2, 33, 47, "float64"),
        (37, 2100, 7, "float32"),
        (9, 40, 50, "float16"),
    ],
)
def test_every_matmul_candidate_is_right_at_odd_shapes(client, device, m, k, n, dtype):
    """A race checks only its leaders, so here each tunable's candidates are raced a few at a time."""
    document = read_set(MATMUL)
    library, *tunables = document["tunables"]
    checked = set()
    for tunable in tunables:
        name, *rest = tunable["params"]
        slices = [{name: [value]} for value in tunable["params"][name]]
        if tunable["name"] == "tiled":
            slices = [part | {rest[0]: [value]} for part in slices for value in tunable["params"][rest[0]]]
        for part in slices:
            few = tunable | {"params": tunable["params"] | part, "groups": {}}
            variant = document | {"name": "matmul-slice", "tunables": [library, few]}
            job = run(client, variant, device, size=None, a=st.Shape((m, k), dtype), b=st.Shape((k, n), dtype))
            raced = [c for c in job.candidates if c.status != "skipped"]
            assert [c for c in raced if not c.checked] == []
            checked |= {c.name for c in raced}
            if len(raced) == 1:
                break  # it is for the other device
    assert len(checked) > 20 or (device, dtype) == ("cpu", "float16")


def test_matmuls_plan_depends_on_the_key(client):
    def first_round(m, n):
        plan = client.plan("matmul", device="cpu", a=st.Shape((m, 64)), b=st.Shape((64, n)))
        assert plan.baselines == ["library"]
        return {name.partition(",")[0].rstrip("]") for name in plan.rounds[0]}

    assert first_round(256, 256) == {"panels[ROWS=4", "panels[ROWS=6"}
    assert first_round(1, 256) == {"panels[ROWS=1"}
    assert all(name.startswith("dots") for name in first_round(256, 1))
