"""Triton tunables, compiled for sm_90 by a worker's pool, with no GPU."""

import threading
from contextlib import closing
from itertools import product

import pytest

from shapetune.server.sandbox.children import ForkServer
from shapetune.server.sandbox.confinement import Policy
from shapetune.server.worker.binary_cache import BinaryCache
from shapetune.server.worker.compile_pool import CompilePool
from shapetune.server.worker.compiler import Compiler
from shapetune.server.worker.programs import launchable
from shapetune.spec.dtypes import DTYPES
from shapetune.spec.errors import SpecError
from shapetune.spec.kernel_set import KernelSet
from shapetune.spec.problem.resolve import resolve
from shapetune.spec.problem.shapes import bind_named
from shapetune.spec.properties import typical_gpu
from shapetune.spec.recipe import Binary, Scalar
from shapetune.tuning.outcome import Rejection, Status
from tests.devices.double.triton_cubins import parameter_sizes
from tests.devices.triton.sets import axpy_set, matmul_set

H100 = typical_gpu("sm_90")


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    pytest.importorskip("triton")
    cache = BinaryCache(tmp_path_factory.mktemp("binaries"), "", 2**30)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_INTERPRET", "1")  # which must not reach a GPU's compilers
        server = ForkServer(Compiler, "cuda")
    with closing(server), closing(CompilePool(server, Policy(()), cache, 90, 120)) as pool:
        yield pool


def resolved(document, **shape):
    problem = bind_named(KernelSet.parse(document), H100, shape)
    return *resolve(next(iter(problem.kernel_set.candidates.values())), problem), problem


def compiled(pool, document, **shape):
    unit, call, problem = resolved(document, **shape)
    binary, call = launchable(unit, pool.get(unit, threading.Event()), call, problem.layout)
    (step,) = call.steps
    passed = [DTYPES[arg.dtype].size if isinstance(arg, Scalar) else 8 for arg in step.args]
    assert binary.code.startswith(b"\x7fELF") and passed == parameter_sizes(binary.code)
    return binary, call, step


def names(step):
    return [getattr(arg, "name", arg) for arg in step.args]


def test_a_launch_has_the_cubins_own_parameters(pool):
    binary, _, step = compiled(pool, axpy_set(params={"BLOCK": [64], "num_warps": [2]}), N=1000)
    assert (binary.symbols, step.grid, step.block) == (("axpy",), (16,), (64,))
    assert names(step)[:4] == ["x", "y", "alpha", "n"]
    assert 0 < binary.resources[0].registers < 64


def test_an_integer_that_is_1_is_compiled_in(pool):
    assert "n" not in names(compiled(pool, axpy_set(), N=1)[2])


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_constants_that_are_taken_at_run_time_are_passed(pool, dtype):
    _, _, step = compiled(pool, matmul_set(params={"TILE": [64]}), M=128, N=192, K=64, T=dtype)
    assert [(arg.dtype, arg.value) for arg in step.args[6:9]] == [("float32", 1.5), ("int32", 2), ("int32", 3)]
    assert step.grid == (2, 3) and step.shared > 0


@pytest.mark.slow
def test_descriptors_get_scratch_for_each_block_of_a_cluster(pool):
    document = matmul_set(params={"TILE": [128], "DESCRIBED": [True], "num_ctas": [2]})
    _, call, step = compiled(pool, document, M=256, N=384, K=64, T="float16")
    (scratch,) = call.scratch
    assert step.grid == (4, 3) and step.args[-2] == scratch.name and scratch.nbytes == 12 * 128


@pytest.mark.parametrize(
    ("tunable", "words"),
    [
        ({"constants": {"FAULT": "'assert'"}}, "not this one"),
        ({"entry": "scald"}, "no @triton.jit function named scald"),
        ({"entry": "tuned"}, "its heuristics in defines"),
        ({"args": ["x", "y"]}, r"takes 4 arguments \(x, y, alpha, n\), but is given 2"),
        ({"args": ["x", "y", "alpha", "n", 1]}, "FAULT is a tl.constexpr"),
        ({"source": "import nothing_of_this_name"}, "nothing_of_this_name"),
    ],
)
def test_a_mistake_is_a_compile_error_that_names_it(pool, tunable, words):
    with pytest.raises(Rejection, match=words) as caught:
        compiled(pool, axpy_set(**tunable), N=1000)
    assert caught.value.status is Status.COMPILE_ERROR


@pytest.mark.parametrize(
    "header", [b"", b"[]", b'{"parameters":[{"place":9}],"threads":1,"shared_bytes":0,"blocks":1,"scratch_bytes":0}']
)
def test_a_forged_binary_costs_only_its_candidate(header):
    unit, call, problem = resolved(axpy_set(), N=64)
    with pytest.raises(Rejection):
        launchable(unit, Binary.of("triton", header + b"\ncubin", ["axpy"]), call, problem.layout)


def test_shapes_share_a_binary_exactly_if_they_share_a_key_of_their_own():
    """Otherwise a hint such as "a multiple of 16" would reach a shape that it is false for."""
    document = matmul_set(args=["a", "b", "c", "M", "N * K", "K + 16"]) | {"key": {}}
    units = {}
    for m, n, k in product([1, 2, 3, 16, 17, 48], [1, 2, 4, 6, 8, 32], [1, 2, 4, 5, 24]):
        unit, _, problem = resolved(document, M=m, N=n, K=k)
        assert units.setdefault(problem.with_own_build().key, unit) == unit
        hints = [int(parameter.split()[1]) for parameter in unit.entries[0].parameters[3:]]
        assert hints == [1 if value == 1 else 3 if value % 16 else 16 for value in (m, n * k)] + [3]


@pytest.mark.parametrize(
    ("tunable", "words"),
    [
        ({"grid": None}, "grid: a triton kernel needs one"),
        ({"block": 64}, "only a cuda kernel has this"),
        ({"flags": ["-O3"]}, "flags: a triton kernel takes none"),
        ({"configs": [{"BLOCK": 64}, {"TILE": 64}]}, "the same params: BLOCK"),
        ({"configs": [{"BLOCK": 64}, {"BLOCK": 64}]}, r"configs\[1\]: it has the same params as configs\[0\]"),
        ({"configs": [{"BLOCK": 64}], "params": {"BLOCK": [32]}}, "params or configs, not both"),
        ({"args": [{"value": "x", "offset": 1}]}, "only a recorded call's arrays"),
        ({"language": "python", "grid": None, "constants": {"A": "1"}}, "constants: a python kernel takes none"),
    ],
)
def test_the_format_refuses(tunable, words):
    with pytest.raises(SpecError, match=words):
        KernelSet.parse(axpy_set(**tunable))


def test_only_the_listed_configs_are_candidates():
    first = KernelSet.parse(axpy_set(configs=[{"BLOCK": 64, "num_warps": 2}, {"BLOCK": 256, "num_warps": 8}]))
    for kernel_set in (first, KernelSet.parse(first.document)):
        assert list(kernel_set.candidates) == ["axpy[BLOCK=64,num_warps=2]", "axpy[BLOCK=256,num_warps=8]"]
        assert "axpy[BLOCK=64,num_warps=8]" not in kernel_set.candidates and kernel_set.version == first.version
