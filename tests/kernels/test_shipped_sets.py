"""The examples, and the built-in sets as a service has them."""

import numpy as np
import pytest

import shapetune as st
from shapetune.devices.cuda import nvrtc
from shapetune.spec.files import read_set
from shapetune.spec.problem.resolve import resolve
from shapetune.spec.recipe import Unit
from tests.kernels.catalogue import TRUTH
from tests.kernels.rigs import in_parallel
from tests.sets import EXAMPLES, GPU, ROOT, needs_cpp, problem_of, run

SHAPES = {"saxpy": {"x": [4096]}, "reduction": {"x": [100_003]}, "convolution": {"image": [67, 130], "weights": [5, 5]}}
FILES = sorted(EXAMPLES.glob("*/*.toml"))


@pytest.mark.slow_when(case=lambda path, arch: (path.stem, arch) != ("saxpy", "sm_80"))
@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_every_cuda_candidate_of_an_example_compiles(path, arch):
    problem = problem_of(read_set(path), GPU, **SHAPES[path.stem])
    candidates = [c for name, c in problem.kernel_set.candidates.items() if name not in problem.exclusions]
    units = {resolve(candidate, problem)[0] for candidate in candidates if candidate.kernel.language == "cuda"}
    binaries = in_parallel(lambda unit: nvrtc.compile_unit(unit, arch), units)
    assert len({binary.digest for binary in binaries}) == len(units) >= 3
    assert all(binary.code.startswith(b"\x7fELF") for binary in binaries)


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a"])
def test_the_cuda_devices_own_kernels_compile(arch):
    source = (ROOT / "app/shapetune/devices/cuda/support.cu").read_text()
    assert b"first_mismatch" in nvrtc.compile_unit(Unit("cuda", source, ()), arch).code


@pytest.mark.slow_when(case=lambda path, device: device == "cpu" and path.stem != "saxpy")
@needs_cpp
@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_examples_tune_with_no_failure(client, device, path):
    shapes = {name: st.Shape(shape) for name, shape in SHAPES[path.stem].items()}
    job = run(client, read_set(path), device, size=None, **shapes)
    assert job.status == "done"
    assert [c for c in job.candidates if c.status.failed] == []


@pytest.mark.parametrize("name", ["softmax", "rmsnorm", "sum", "transpose"])
def test_a_built_in_set_is_tuned_and_called_on_any_shape_of_its_key(client, device, name):
    xp = pytest.importorskip("cupy") if device == "cuda" else np
    for shape in [(64, 128), (33, 127), (0, 5), (5, 0)]:
        arrays = [np.random.default_rng(0).normal(size=shape).astype("float32")]
        arrays += [np.linspace(-1, 1, shape[1], dtype="float32")] * (name == "rmsnorm")
        result = client.kernel(name)(*map(xp.asarray, arrays))
        np.testing.assert_allclose(result.get() if device == "cuda" else result, TRUTH[name](*arrays), atol=1e-4)
    shapes = {"x": st.Shape((64, 128))}
    assert client.plan(name, shapes, device=device).baselines == ["library"]
    job = client.job(client.tune(name, shapes, device=device).job)
    assert [c for c in job.candidates if c.status.failed] == []


def test_matmuls_plan_depends_on_the_key(client):
    def first_round(m, n):
        plan = client.plan("matmul", device="cpu", a=st.Shape((m, 64)), b=st.Shape((64, n)))
        assert plan.baselines == ["library"]
        return {name.partition(",")[0].rstrip("]") for name in plan.rounds[0]}

    assert first_round(256, 256) == {"panels[ROWS=4", "panels[ROWS=6"}
    assert first_round(1, 256) == {"panels[ROWS=1", "streams[ROWS=1"}
    assert all(name.startswith("dots") for name in first_round(256, 1))
