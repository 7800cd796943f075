import pytest
from hypothesis import given
from hypothesis import strategies as some

from shapetune.devices.cuda import nvrtc
from shapetune.spec.errors import SpecError
from shapetune.spec.kernel_set import KernelSet
from shapetune.spec.packing import Operand, OptimizedArgs
from shapetune.spec.problem.binding import bind
from shapetune.spec.problem.resolve import resolve
from tests.sets import GPU, N, X, Y, kernel, make_set

ADD_TO_ITSELF = """
static_assert(x_width * OPTIMIZATION_FACTOR == VEC && sizeof(y_item) == OPTIMIZATION_FACTOR * sizeof(*y), "");
for (int i = 0; i < x_width; i++) ((y_item *)y)[i] = ((x_item *)x)[i] + ((x_item *)x)[i];"""
PACK = {"widths": {"x": "VEC", "y": "VEC"}, "when": "PACK"}


def doubling(pack=PACK, device="cuda", dtype="T", **fields):
    fields = {"params": {"VEC": [1, 4], "PACK": [False, True]}, "pack": pack} | fields
    element = "T" if dtype == "T" else "__half"
    tunable = kernel("k", ADD_TO_ITSELF, device, f"{element} *x, {element} *y, int n", **fields)
    return KernelSet.parse(make_set(tunable, args=[X | {"dtype": dtype}, Y | {"dtype": dtype}, N]))


def resolved(kernel_set, dtype, name):
    return resolve(kernel_set.candidates[name], bind(kernel_set, GPU, {"x": ([4], dtype)}, {}))


@pytest.mark.parametrize(
    ("operands", "packed", "factor"),
    [
        ([("float16", 8), ("float16", 8)], [("__half2", 4), ("__half2", 4)], 2),
        ([("bfloat16", 2), ("bfloat16", 6)], [("__nv_bfloat162", 1), ("__nv_bfloat162", 3)], 2),
        ([("float16", 4), ("bfloat16", 4)], [("__half", 4), ("__nv_bfloat16", 4)], None),
        ([("float16", 4), ("float16", 3)], [("__half", 4), ("__half", 3)], None),
        ([("float32", 4), ("float16", 4)], [("float", 4), ("__half", 4)], None),
        ([("float16", 1)], [("__half", 1)], None),
        ([("float16x2", 4)], [("__half2", 4)], 1),
        ([], [], None),
    ],
)
def test_operands_pack_only_when_all_pack_to_one_type(operands, packed, factor):
    optimized = OptimizedArgs.of(Operand(*operand) for operand in operands)
    assert [(arg.cuda_type, arg.width) for arg in optimized.args] == packed
    assert optimized.optimization_factor == factor


@given(some.lists(some.builds(Operand, some.sampled_from(["float16", "bfloat16", "int16"]), some.integers(1, 4))))
def test_packing_loses_no_element_and_ignores_the_order(operands):
    optimized = OptimizedArgs.of(operands)
    assert [arg.width * (optimized.optimization_factor or 1) for arg in optimized.args] == [o.width for o in operands]
    assert OptimizedArgs.of(operands[::-1]) == OptimizedArgs(optimized.args[::-1], optimized.optimization_factor)


@pytest.mark.parametrize(("dtype", "width"), [("half", 2), ("float16", 0), ("float16", 2.0)])
def test_an_operand_that_makes_no_sense_is_refused(dtype, width):
    with pytest.raises(ValueError, match=r"unknown dtype|whole number"):
        Operand(dtype, width)


@pytest.mark.parametrize(("declared", "dtype"), [("T", "float16"), ("T", "bfloat16"), ("float16", "float16")])
def test_a_users_kernel_gets_packed_types_and_says_its_factor(declared, dtype):
    kernel_set, instruction = doubling(dtype=declared), f"add.{dtype.replace('float', 'f')}x2"
    for name, factor in {"k[VEC=4,PACK=True]": 2, "k[VEC=4,PACK=False]": None, "k[VEC=1,PACK=True]": None}.items():
        unit, call = resolved(kernel_set, dtype, name)
        assert call.optimization_factor == factor
        assert (instruction in nvrtc.compile_with_ptx(unit, "sm_90")[1]) == (factor == 2)


def test_candidates_that_cannot_pack_share_a_binary_with_those_that_do_not_ask():
    asking, plain = (resolved(doubling(), "float32", f"k[VEC=4,PACK={pack}]") for pack in (True, False))
    assert asking == plain


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"device": "cpu"}, "pack: only a cuda kernel"),
        ({"pack": {"widths": {"z": 2}}}, "pack.widths: unknown array 'z'"),
        ({"pack": {"widths": {"x": 0}}}, "pack.widths.x: '0' must be at least 1"),
        ({"pack": {"widths": {"x": 2}, "when": "N > 9"}}, "pack.when: unknown param or dtype variable 'N'"),
        ({"defines": {"x_width": 2}}, "'x_width' is used twice"),
    ],
)
def test_a_mistake_in_pack_names_its_field(fields, words):
    with pytest.raises(SpecError, match=words):
        doubling(**fields)
