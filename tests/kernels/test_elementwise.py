"""An expression means the same in C, in CUDA and in NumPy."""

import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as some

from shapetune.devices.cuda import nvrtc
from shapetune.devices.protocol import numpy_dtype
from shapetune.kernels.elementwise import elementwise
from shapetune.spec.errors import SpecError
from shapetune.spec.formula import FUNCTIONS, in_pairs, parse
from shapetune.spec.kernel_set import KernelSet
from shapetune.spec.problem.resolve import resolve
from shapetune.spec.problem.shapes import bind_named
from tests.kernels.catalogue import RIGS, serving
from tests.kernels.rigs import in_parallel, rig_named
from tests.sets import GPU

AWKWARD = [0, 1, -1, 0.1, -2.5, 3, 300, -300, 6e4, 1e-4, 6e-8, np.inf, -np.inf, np.nan]
# What the docs say that each function is. The expressions below are evaluated by Python itself, with these.
MEANINGS = {name: getattr(np, name) for name in FUNCTIONS if hasattr(np, name)} | {
    "min": np.minimum,
    "max": np.maximum,
    "rsqrt": lambda v: 1 / np.sqrt(v),
    "relu": lambda v: np.maximum(v, 0),
    "sigmoid": lambda v: 1 / (1 + np.exp(-v)),
    "clip": lambda v, low, high: np.minimum(np.maximum(v, low), high),
    "inf": np.inf,
    "pi": np.pi,
}
ROUNDED_EXACTLY = {
    "sqrt(x * x - y * y)": None,
    "x * y / 300 - rsqrt(abs(y)) * a": None,
    "where(x > y, floor(x), ceil(y)) * (x != 3) + (y <= a)": None,
    "x if 0 <= y < 3 and not x == 1 or y >= 9 else -inf": "where((0 <= y) & (y < 3) & (x != 1) | (y >= 9), x, -inf)",
    "(x or y) + (x and a)": "((x != 0) | (y != 0)) * 1.0 + ((x != 0) & (a != 0))",
    "x**2 + y**-1 + +x**3 * y**0.5 - x**4": "x * x + 1 / y + x * x * x * sqrt(y) - (x * x) * (x * x)",
    "(1 - a) * x + where(a, y, 2) * pi": "(1 - a) * x + (y if a else 2) * pi",
    "x": None,
}
IN_PAIRS = ["a * x + y", "relu(y - x * a)", "clip(x * y - 0.5, -3, a)", "min(-x, abs(y) ** 2)", "maximum(x + y, y - x)"]
APPROXIMATE = ["exp(x) * tanh(y)", "sigmoid(x) * expm1(y)", "log(x) * log1p(y)", "sin(x) * cos(y)", "x ** y"]


def set_of(expression):
    return KernelSet.parse(elementwise(expression, scalars=[name for name in parse(expression).names if name == "a"]))


def a_few(problem):
    """The library and the first compiled candidate; and the first that is not packed."""
    names = serving(problem)
    return list(dict.fromkeys([*names[:2], *[name for name in names if "PACK=False" in name][:1]]))


def compare(rig, cases, dtype, scalars=(2.5,), ulps=0):
    """On every pair of awkward values, in whole blocks and in a tail."""
    stored, wide = numpy_dtype(dtype), np.float64 if dtype == "float64" else np.float32
    x, y = (np.resize(grid, 2048 + 199).astype(stored) for grid in np.meshgrid(AWKWARD, AWKWARD))
    work = [
        (
            text,
            meaning,
            a,
            rig.problem(kernel_set, D0=len(x), T=dtype, **{"a": a} if kernel_set.spec.scalars[1:] else {}),
        )
        for text, meaning in cases.items()
        for kernel_set in [set_of(text)]
        for a in scalars
    ]
    rig.build(resolve(p.kernel_set.candidates[name], p)[0] for *_, p in work for name in a_few(p))
    for text, meaning, a, problem in work:
        with np.errstate(all="ignore"):
            values = {"x": x.astype(wide), "y": y.astype(wide), "a": wide(a)}
            truth = np.asarray(eval(meaning or text, MEANINGS | values)).astype(wide).astype(stored).astype(np.float64)
        results = rig.results(problem, a_few(problem), x=x, y=y)
        assert len(results) >= 2
        for name, result in results.items():
            rtol, atol = ulps * np.finfo(wide).eps, ulps and np.finfo(wide).tiny
            np.testing.assert_allclose(result, truth, rtol, atol, err_msg=f"{text}, with a={a}, by {name}")


@pytest.mark.slow_when(case=lambda rig, dtype: rig == "emulated" or (rig, dtype) == ("cpu", "bfloat16"))
@pytest.mark.parametrize("rig", RIGS)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_arithmetic_and_logic_give_numpys_very_values(rig, dtype):
    compare(rig_named(rig), ROUNDED_EXACTLY, dtype, scalars=(2.5, 0.0))


@pytest.mark.slow_when(case=lambda rig: rig == "emulated")
@pytest.mark.parametrize("rig", RIGS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_other_functions_agree_to_a_few_last_places(rig, dtype):
    compare(rig_named(rig), dict.fromkeys(APPROXIMATE), dtype, ulps=12)


@pytest.mark.slow_when(case=lambda rig: rig == "emulated")
@pytest.mark.parametrize("rig", RIGS[1:])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_packing_changes_no_result_even_for_scalars_that_16_bits_cannot_hold(rig, dtype):
    assert all(in_pairs(parse(text).term) for text in IN_PAIRS)
    compare(rig_named(rig), dict.fromkeys([*IN_PAIRS, "x * y / 300"]), dtype, scalars=(2.0, 0.999, 1e-8, 1e5))


def random_expression(rng, depth):
    if not depth:
        return rng.choice(["x", "y", "x", "y", "(a * y)", "(x - 0.1)"])
    forms = ["({} + {})", "({} - {})", "({} * {})", "({} / {})", "max({}, {})", "-abs({})", "where({} < {}, {}, x)"]
    return rng.choice(forms).format(*(random_expression(rng, depth - 1) for _ in range(3)))


@pytest.mark.parametrize("rig", RIGS)
def test_random_expressions_give_numpys_very_values(rig):
    rng = random.Random(0)
    compare(rig_named(rig), {random_expression(rng, depth): None for depth in [1, 1, 2, 2, 3, 3]}, "float16")


@pytest.mark.slow
def test_nvrtc_takes_every_operation():
    units = []
    everything = " + ".join(f"({text})" for text in [*ROUNDED_EXACTLY, *APPROXIMATE])
    for text, dtype in [(everything, "float32"), (everything, "float64"), *((text, "bfloat16") for text in IN_PAIRS)]:
        problem = bind_named(set_of(text), GPU, {"D0": 9, "T": dtype})
        units.append(
            resolve(problem.kernel_set.candidates[serving(problem)[-1 if text == everything else 1]], problem)[0]
        )
    assert all(in_parallel(lambda unit: nvrtc.compile_unit(unit, "sm_80").resources, units))


@pytest.mark.parametrize("text", ["x * y * z", "x / y", "x + y + z", "a * x + b * y", "exp(x)", "abs(x * y) + z"])
def test_what_would_round_twice_is_not_computed_in_pairs(text):
    assert in_pairs(parse(text).term) is None


def test_arguments_come_in_the_order_of_the_text_and_never_reach_the_code():
    document = elementwise("float if int > 0 else numpy * add", scalars="numpy")
    assert [arg["name"] for arg in document["args"]] == ["float", "int", "numpy", "add", "out", "COUNT"]
    other = elementwise("p if q > 0 else r * s", scalars="r")
    assert document["tunables"] == other["tunables"]
    assert document["name"] != other["name"]
    assert elementwise("p  if q>0\nelse (r*s)", scalars=["r"]) == other


def test_a_lone_element_outside_the_domain_is_drawn_again_and_a_range_moves_the_domain():
    rig = rig_named("cpu")
    for _ in range(10):
        assert rig.check(rig.problem(set_of("sqrt(x) * log(y)"), D0=1), ["library"]) == {}
    with pytest.raises(ValueError, match="nothing to compare"):
        rig.check(rig.problem(set_of("log(x - 5)"), D0=9), ["library"])
    moved = KernelSet.parse(elementwise("log(x - 5)", ranges={"x": (6, 9)}))
    assert rig.check(rig.problem(moved, D0=9), ["library"], large=True) == {}


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("", {}, "is not an expression"),
        ("x; y", {}, "is not an expression"),
        ("x # + y", {}, "no comments"),
        ("x.T", {}, "x.T is not allowed"),
        ("x % 2", {}, "x % 2 is not allowed"),
        ("x + 'y'", {}, "'y' is not allowed"),
        ("x * 2j", {}, "2j is not allowed"),
        ("x * 1e999", {}, "too large"),
        ("x * " + "9" * 400, {}, "too large"),
        ("tan(x)", {}, "did you mean 'tanh'"),
        ("max(x)", {}, "max takes 2 arguments"),
        ("exp * x", {}, "'exp' cannot name an argument"),
        ("é * x", {}, "cannot name an argument"),
        ("x / T", {}, "uses the name 'T'"),
        ("2 * pi", {}, "must be an array"),
        ("a", {"scalars": "a"}, "must be an array"),
        ("a * x", {"scalars": ["b"]}, "scalars: unknown name 'b'"),
        ("x", {"ndim": 0}, "ndim: "),
        ("x", {"ranges": {"x": (2, 1)}}, "ranges.x: expected"),
        ("+".join(f"v{i}" for i in range(17)), {}, "16 names"),
        ("-" * 900 + "x", {}, "nests deeper"),
        ("(x<" * 20 + "x" + "<x)" * 20, {}, "more than 200 operations"),
        ("x" + " " * 2000, {}, "2000 characters"),
        (None, {}, "expected text"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_expression_is_refused_with_its_reason(text, options, words):
    with pytest.raises(ValueError, match=words):
        elementwise(text, **options)


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
@given(some.lists(some.sampled_from([*"xy()+-*/<,.2\0\\", "**", " if ", " else ", "max(", "not ", "inf"]), max_size=9))
def test_any_text_is_a_formula_or_a_clear_error(words):
    try:
        formula = parse("".join(words))
    except SpecError as error:
        assert str(error).startswith("expression: ")
    else:
        assert parse(formula.text) == formula
