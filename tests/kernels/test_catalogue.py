"""Every candidate of the built-in sets is right. With no GPU, CUDA runs on the host: see `host/cuda.h`.

EXHAUSTIVE=1 tries each candidate with each dtype, as a GPU always does.
"""

import itertools
import math
import mmap
from dataclasses import replace

import numpy as np
import pytest

from shapetune.devices.protocol import numpy_dtype
from shapetune.spec.problem.coverage import Coverage
from shapetune.spec.problem.resolve import resolve
from shapetune.spec.problem.shapes import bind_named
from tests.kernels import on_the_host
from tests.kernels.catalogue import DTYPES, EXHAUSTIVE, RIGS, SETS, TRUTH, VARIANTS, dealt, serving
from tests.kernels.rigs import rig_named
from tests.sets import CPU, GPU, needs_cpp

ROWS = [(1, 1), (131, 3), (17, 7), (9, 8), (16, 31), (5, 33), (3, 257), (2, 1024), (3, 4099), (1, 32767)]
EDGES = {
    "matmul": [(1, 1, 1), (129, 17, 31), (15, 131, 129), (17, 72, 136), (5, 2053, 4)],  # M, K, N
    "softmax": ROWS,
    "rmsnorm": ROWS,
    "sum": ROWS,
    "transpose": [(1, 1), (1, 37), (2, 9), (3, 1025), (4, 36), (9, 2), (1025, 3), (1028, 4), (63, 65), (260, 68)],
    "elementwise": [(1,), (31,), (255,), (4097,), (16384,), (16411,)],
}
MOST_EMULATED_THREADS = 20_000


def problems_of(rig, name):
    dimensions = [each for each in SETS[name].dimensions if each != "B"]
    shapes = [dict(zip(dimensions, shape, strict=True)) for shape in EDGES[name]]
    shapes += [shape | VARIANTS[name] for shape in shapes[1:5] if name in VARIANTS]
    return {dtype: [rig.problem(SETS[name], T=dtype, **shape) for shape in shapes] for dtype in DTYPES}


def affordable(rig, problem, names):
    def threads(name):
        steps = resolve(problem.kernel_set.candidates[name], problem)[1].steps
        return max(math.prod(step.grid + step.block) for step in steps)

    return [name for name in names if rig.name != "emulated" or threads(name) <= MOST_EMULATED_THREADS]


def one_of_each_tunable(problem):
    return list({name.partition("[")[0]: name for name in reversed(serving(problem))}.values())


@pytest.mark.slow_when(case=lambda name, rig: rig == "emulated" and name != "transpose")
@pytest.mark.parametrize("rig", RIGS)
@pytest.mark.parametrize("name", SETS)
def test_every_candidate_passes_the_checker_on_edge_shapes(name, rig):
    rig = rig_named(rig)
    problems = problems_of(rig, name)
    hands = dealt(problems, EXHAUSTIVE or rig.name == "cuda")
    work = [(p, [n for n in serving(p) if n in hands[dtype]]) for dtype in DTYPES for p in problems[dtype]]
    rig.build(resolve(SETS[name].candidates[n], problem)[0] for problem, names in work for n in names)
    checked = set()
    for problem, names in reversed(work):
        # What is too slow to emulate at every shape runs at one.
        cheap = affordable(rig, problem, names)
        names = [n for n in names if n in cheap or n not in checked]
        large = rig.name != "emulated" or problem.layout.nbytes < 8000
        assert rig.check(problem, names, large) == {}, problem.values
        checked.update(names)
    language = "c" if rig.name == "cpu" else "cuda"
    tunables = {tunable.name for tunable in SETS[name].spec.tunables if tunable.language in (language, "python")}
    assert {n.partition("[")[0] for n in checked} == tunables


@pytest.mark.slow_when(case=lambda name: name != "softmax")
@pytest.mark.parametrize("vector_bytes", [16, 64])
@pytest.mark.parametrize("name", TRUTH)
def test_c_candidates_are_right_at_random_shapes_with_other_cpus_vectors(name, vector_bytes):
    rig, rng = rig_named("cpu"), np.random.default_rng(vector_bytes)
    other = replace(rig.properties, vector_bytes=vector_bytes)
    shapes = np.ceil(2 ** rng.uniform(0, 7.5, (20, 2))).astype(int).tolist()
    problems = [bind_named(SETS[name], other, {"M": m, "N": n}) for m, n in shapes]
    rig.build(resolve(SETS[name].candidates[n], problem)[0] for problem in problems for n in serving(problem))
    for problem in problems:
        assert rig.check(problem, serving(problem)) == {}, problem.values


@pytest.mark.slow_when(case=lambda name, rig: rig == "emulated" and name != "sum")
@pytest.mark.parametrize("rig", RIGS)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("length", [5, 21, 1031])
@pytest.mark.parametrize("name", TRUTH)
def test_masks_infinities_and_nan_stay_in_their_own_rows(name, length, dtype, rig):
    rig, rng = rig_named(rig), np.random.default_rng(length)
    x = rng.uniform(-3, 3, (11, length))
    x[0, :-1] = x[1, 1:] = x[2] = x[3, ::2] = -np.inf
    x[4, -1], x[5, 0], x[6, length // 2], x[7] = np.inf, np.nan, np.nan, 0
    x[8] += 1000 if name == "softmax" else 10
    x[9] = np.finfo(dtype).min if name == "softmax" else 1e-4
    inputs = {"x": x.astype(dtype)} | (
        {"weight": rng.uniform(-2, 2, length).astype(dtype)} if name == "rmsnorm" else {}
    )
    problem = rig.problem(SETS[name], T=dtype, M=len(x), N=length)
    with np.errstate(all="ignore"):
        truth = TRUTH[name](*(array.astype(np.float64) for array in inputs.values()))
    names = one_of_each_tunable(problem) if rig.name == "emulated" else serving(problem)
    for candidate, result in rig.results(problem, names, **inputs).items():
        rtol = 2e-5 if dtype == "float32" else 2e-3
        np.testing.assert_allclose(
            result.reshape(truth.shape), truth, rtol, atol=1e-4 if name == "sum" else 1e-7, err_msg=candidate
        )


@pytest.mark.parametrize("rig", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("name", ["softmax", "rmsnorm", "sum"])
def test_a_long_row_of_like_values_does_not_drift(name, rig):
    rig, length = rig_named(rig), 3_000_017
    inputs = {"x": np.full((1, length), 0.1, np.float32)} | ({"weight": np.ones(length)} if name == "rmsnorm" else {})
    inputs["x"][0, 0] = 0.3
    problem = rig.problem(SETS[name], M=1, N=length)
    truth = TRUTH[name](*(array.astype(np.float64) for array in inputs.values()))
    for candidate, result in rig.results(problem, problem.plan.rounds[0], **inputs).items():
        assert np.abs(result / truth - 1).max() < 5e-5, candidate


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("softmax", {"M": 20_011, "N": 7}),
        ("softmax", {"M": 37, "N": 4099}),
        ("rmsnorm", {"M": 131, "N": 2053}),
        ("matmul", {"M": 5, "K": 1031, "N": 1637, "b_layout": "ji"}),
    ],
)
def test_a_threaded_kernel_is_right_where_it_starts_threads(name, shape, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    rig = rig_named("cpu")
    problem = rig.problem(SETS[name], **shape)
    assert rig.check(problem, [each for each in serving(problem) if each.startswith("threaded")][:2]) == {}


def untouched(array):
    """Zeros that take no memory until they are written."""
    no_reserve = getattr(mmap, "MAP_NORESERVE", 0x4000)
    pages = mmap.mmap(-1, array.nbytes, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | no_reserve)
    return np.frombuffer(pages, numpy_dtype(array.dtype)).reshape(array.shape)


@pytest.mark.slow_when(case=lambda name: name != "transpose")
@needs_cpp
@pytest.mark.parametrize(
    ("name", "shape"),
    [
        *((name, {"M": 2**23 + 1, "N": 521}) for name in ("softmax", "rmsnorm", "sum")),
        ("sum", {"M": 2**32 + 3, "N": 2}),
        ("transpose", {"M": 2**31 + 4, "N": 4}),
        ("matmul", {"M": 2**26 + 1, "K": 72, "N": 72}),
        ("elementwise", {"D0": 2**32 + 2**13}),
    ],
)
def test_the_last_cuda_blocks_reach_past_four_billion_elements(name, shape):
    rig, rng = rig_named("emulated"), np.random.default_rng(0)
    problem = rig.problem(SETS[name], T="float16", **shape)
    tried = 0
    for candidate in one_of_each_tunable(problem):
        if candidate == "library" or ((name, shape.get("N")) == ("sum", 2) and candidate.startswith("split")):
            continue
        ((binary, call),) = rig.programs(problem, [candidate]).values()
        arrays = {array.name: untouched(array) for array in (*problem.layout.arrays, *call.scratch)}
        inputs = [arrays[a.name] for a in problem.layout.arrays if a.is_input]
        inputs = [array[0] for array in inputs] if name == "transpose" else inputs
        ends = [array[-1:] if len(array) > 1000 else array for array in inputs]
        for end in ends:
            end[...] = rng.uniform(0.5, 1, end.shape)
        on_the_host.bind(binary, call, arrays, last_blocks=20)()
        (output,) = (arrays[array.name] for array in problem.layout.arrays if array.is_output)
        truth = (TRUTH | {"matmul": np.matmul, "elementwise": np.add})[name](*(end.astype(float) for end in ends))
        np.testing.assert_allclose(
            output[0, :, -1:] if name == "transpose" else output[-1:], truth, 2e-3, 0, True, candidate
        )
        tried += 1
    assert tried


@pytest.mark.parametrize("device", [CPU, GPU], ids=["cpu", "cuda"])
@pytest.mark.parametrize("name", SETS)
def test_every_size_has_a_short_first_round_that_can_launch(name, device):
    rng, kernel_set = np.random.default_rng(0), SETS[name]
    for _ in range(25):
        sizes = np.ceil(2 ** (rng.dirichlet([0.5] * len(kernel_set.dimensions)) * rng.uniform(4, 30))).astype(int)
        shape = dict(zip(kernel_set.dimensions, sizes.tolist(), strict=True))
        dtype = "float32" if device is CPU else rng.choice(DTYPES[:3]).item()
        problem = bind_named(kernel_set, device, shape | {"T": dtype})
        assert problem.plan.baselines == ("library",)
        assert 1 <= len(problem.plan.rounds[0]) <= 64, problem.values
        for candidate in problem.plan.rounds[0]:
            for step in resolve(kernel_set.candidates[candidate], problem)[1].steps:
                assert math.prod(step.block) <= 1024
                assert math.prod(step.grid[1:]) <= 65535


@pytest.mark.parametrize("device", [CPU, replace(CPU, vector_bytes=64), GPU], ids=["avx2", "avx512", "cuda"])
@pytest.mark.parametrize("name", SETS)
def test_no_small_or_odd_shape_is_left_with_only_the_library(name, device):
    """The first round has a kernel for all of the key, so whichever shape is tuned first, the others have one too."""
    kernel_set, rng = SETS[name], np.random.default_rng(0)
    dimensions = [each for each in kernel_set.dimensions if each != "B"]
    sizes = [1, 2, 3, 7, 9, 17, 33, 1025] if len(dimensions) < 3 else [1, 3, 7, 9, 33]
    for shape in itertools.product(sizes, repeat=len(dimensions)):
        named = dict(zip(dimensions, shape, strict=True)) | (VARIANTS.get(name, {}) if rng.integers(2) else {})
        problem = bind_named(kernel_set, device, named | {"T": rng.choice(DTYPES[: 3 if device is GPU else 4]).item()})
        coverage = Coverage(problem)
        first = [kernel_set.candidates[candidate] for candidate in problem.plan.rounds[0]]
        assert any(coverage.restriction(candidate) is None for candidate in first), problem.values


@pytest.mark.parametrize(("dtype", "vector_bytes"), [("float16", 16), ("float16", 32), ("bfloat16", 64)])
def test_c_kernels_widen_every_16_bit_value_and_round_as_numpy_does(dtype, vector_bytes):
    rig, x = rig_named("cpu"), np.zeros((2**16, 16), numpy_dtype(dtype))
    x[:, 0] = np.arange(2**16, dtype=np.uint16).view(x.dtype)
    with np.errstate(all="ignore"):
        x[1::2, 1] = x[1::2, 0].astype("float32") * np.random.default_rng(0).choice([2**-11, 2**-8, 0.3, 1], 2**15)
        truth = x.astype("float32").sum(axis=1).astype(x.dtype).astype(float)
    problem = bind_named(SETS["sum"], replace(rig.properties, vector_bytes=vector_bytes), {"x": (x.shape, dtype)})
    for candidate, result in rig.results(problem, ["across_rows", "along_rows[UNROLL=1]"], x=x).items():
        np.testing.assert_array_equal(result, truth, candidate)


@pytest.mark.parametrize(
    ("name", "shape", "tunables"),
    [
        ("matmul", {"M": 512, "K": 512, "N": 512, "T": "bfloat16"}, {"tensor_cores"}),
        ("matmul", {"M": 512, "K": 512, "N": 512}, {"tiled"}),
        ("matmul", {"M": 1, "K": 512, "N": 512}, {"few_rows"}),
        ("matmul", {"M": 16, "K": 512, "N": 512, "b_layout": "ji"}, {"warp_columns"}),
        ("matmul", {"M": 1, "K": 512, "N": 512, "b_layout": "ji", "T": "float16"}, {"warp_columns", "tensor_cores"}),
        ("matmul", {"M": 512, "K": 512, "N": 1, "T": "float16"}, {"warp_rows"}),
        ("softmax", {"M": 4096, "N": 512}, {"in_registers"}),
        ("softmax", {"M": 4096, "N": 50257}, {"two_pass"}),
        ("rmsnorm", {"M": 2, "N": 10**6}, {"two_pass", "split"}),
        ("sum", {"M": 2, "N": 10**6}, {"whole", "split"}),
    ],
)
def test_a_gpus_first_round_follows_the_key(name, shape, tunables):
    assert {n.partition("[")[0] for n in bind_named(SETS[name], GPU, shape).plan.rounds[0]} == tunables
