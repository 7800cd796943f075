"""An entry's parameters are held against its set, with no GPU."""

import json
import random
import re
import threading
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import pytest

from shapetune.devices.cuda import nvrtc
from shapetune.devices.cuda.signature import why_mismatched
from shapetune.server.sandbox.children import ForkServer
from shapetune.server.worker.binary_cache import BinaryCache
from shapetune.server.worker.compile_pool import CompilePool
from shapetune.server.worker.compiler import Compiler
from shapetune.server.worker.programs import Programs
from shapetune.spec.problem.resolve import resolve
from shapetune.tools.checking import check_set
from shapetune.tools.compiling import compile_set
from shapetune.tuning.outcome import Rejection, Status
from tests.sets import GPU, ROOT, N, X, Y, kernel, make_set, problem_of

FIVE = "f takes 5 arguments, but is given 3: x, y, n"


def built(signature, args=(X, Y, N), body="", **fields):
    problem = problem_of(make_set(kernel("k", body, "cuda", signature, **fields), args=args), GPU, x=(8,))
    (candidate,) = problem.kernel_set.candidates.values()
    unit, call = resolve(candidate, problem)
    return unit, nvrtc.compile_unit(unit, "sm_80"), call, problem.layout


@pytest.mark.parametrize(
    ("signature", "reason"),
    [
        ("const float *__restrict__ x, void *y, const unsigned n", None),
        ("Span x, float y[], Mode n", None),
        ("", "f takes 0 arguments, but is given 3: x, y, n"),
        ("float *x, float *y, int n, int a, int b", FIVE),
        ("float *x, float *y, long n", "f takes 8 bytes for n, but its dtype in the set, int32, has 4"),
        ("float *x, float *y, float n", "f takes a float for n, but its dtype in the set is int32"),
        ("float *x, float *y, int *n", "f takes a pointer for n, but its dtype in the set is int32"),
        ("float *x, long y, int n", "f takes an integer for y, but the set passes an array"),
        ("float4 x, float *y, int n", "f takes 16 bytes for x, but the set passes an array's address"),
    ],
)
def test_count_size_and_kind_must_agree(signature, reason):
    before = 'struct Span { float *data; }; enum class Mode { A }; extern "C"'
    assert why_mismatched(*built(signature, before=before)) == reason


@pytest.mark.parametrize(
    ("dtype", "value", "declared", "fits"),
    [
        ("float32", 1, "int", False),
        ("float32", 1, "double", False),
        ("float64", 1, "double", True),
        ("bool", 1, "bool", True),
        ("float16", 1, "__half", True),
        ("bfloat16", 1, "unsigned short", True),
        ("int64", 0, "float *", True),
        ("int64", 1, "float *", False),
    ],
)
def test_a_scalar_fits_the_types_that_can_hold_its_bits(dtype, value, declared, fits):
    args = (X, Y, {"name": "a", "dtype": dtype, "value": value})
    before = "struct __half { short bits; };"
    assert (why_mismatched(*built(f"float *x, float *y, {declared} a", args, before=before)) is None) == fits


@pytest.mark.parametrize(
    ("before", "signature", "reason"),
    [
        ("__constant__ float x[8];", "float *y, int n", None),
        ("__constant__ float x[8];", "float *unused, float *y, int n", None),
        ("__constant__ float x[8];", "float *y, long n", "8 bytes for n"),
        ("__constant__ float other[8];", "float *y, int n", "takes 2 arguments, but is given 3"),
    ],
)
def test_a_constant_input_may_be_left_out_where_its_symbol_exists(before, signature, reason):
    found = why_mismatched(*built(signature, (X | {"memory": "constant"}, Y, N), before=before))
    assert found is None if reason is None else reason in found


def test_each_launch_of_a_template_is_held_against_its_own_arguments():
    step = {"grid": [1], "block": [1]}
    launches = [step | {"entry": "f<int>"}, step | {"entry": "f<long>"}]
    fields = {"before": "template <class I>", "launches": launches, "entry": None, "grid": None, "block": None}
    assert why_mismatched(*built("float *x, float *y, I n", **fields)).startswith("f<long> takes 8 bytes for n")


@pytest.mark.parametrize(("standard", "reason"), [("c++03", None), ("c++11", FIVE), ("c++20", FIVE)])
def test_every_standard_compiles_and_all_but_the_first_are_checked(standard, reason):
    assert why_mismatched(*built("int, int, int, int, int", flags=[f"-std={standard}"])) == reason


def test_a_damaged_cubin_is_left_to_the_driver():
    unit, binary, call, layout = built("float *x, float *y, int n")
    rng = random.Random(0)
    for _ in range(300):
        code = bytearray(binary.code[: rng.choice([len(binary.code), rng.randrange(1, len(binary.code))])])
        for _ in range(40):
            code[rng.randrange(len(code))] = 255
        assert why_mismatched(unit, replace(binary, code=bytes(code)), call, layout) is None


def test_check_compile_and_a_worker_say_the_same(tmp_path):
    document = make_set(kernel("k", "", "cuda", "float *x, float *y, int n, int a, int b"))
    (tmp_path / "set.json").write_text(json.dumps(document))
    assert check_set(tmp_path / "set.json").errors == (f"k: {FIVE}",)
    assert [(report.status, report.detail) for report in compile_set(document)] == [("compile_error", FIVE)]

    problem = problem_of(document, GPU, x=(8,))
    with closing(ForkServer(Compiler, "cuda")) as fork_server:
        for compiled in (1, 0):  # the second time from the cache
            with closing(CompilePool(fork_server, None, BinaryCache(tmp_path / "cache", "", 2**20), 90, 60)) as pool:
                programs = Programs(SimpleNamespace(compile_pool=lambda *_: pool), problem, threading.Event(), False)
                with pytest.raises(Rejection) as rejection:
                    programs.get(problem.kernel_set.candidates["k"], problem)
                assert (rejection.value.status, rejection.value.detail) == (Status.COMPILE_ERROR, FIVE)
                assert programs.compiled == compiled


@pytest.mark.slow
def test_the_manuals_example_is_valid_and_its_mistake_is_told_as_shown(tmp_path):
    page = (ROOT / "docs/cuda.md").read_text()
    for text in re.findall(r"```(?:cuda|toml)\n(.*?)```", page, re.DOTALL):
        (tmp_path / text.split()[1]).write_text(text)
    check = check_set(tmp_path / "row_sum.toml")
    assert (check.errors, check.unchecked, check.candidates) == ((), (), 3)
    source = tmp_path / "row_sum.cu"
    source.write_text(source.read_text().replace("int64_t n", "int n"))
    (error,) = check_set(tmp_path / "row_sum.toml").errors
    assert error in page
