import pytest
from hypothesis import given
from hypothesis import strategies as some

from shapetune.spec.problem.coverage import Coverage
from shapetune.spec.problem.resolve import resolve
from tests.sets import GPU, N, X, Y, kernel, make_set, problem_of

CAUSAL = {"name": "causal", "dtype": "bool", "value": False}
ALPHA = {"name": "alpha", "dtype": "float32", "value": 1.0}


def only_candidate(problem):
    return next(iter(problem.kernel_set.candidates.values()))


def test_the_default_key_is_every_dimension_dtype_variable_and_free_integer():
    args = [X | {"shape": ["M", "N"], "dtype": "T"}, Y, N, CAUSAL, ALPHA]
    problem = problem_of(make_set(kernel("k"), args=args), scalars={"causal": True}, x=[3, 5])
    assert problem.key == "M=3,N=5,T=float32,causal=1"


def test_params_are_macros_unless_a_template_names_them_or_the_code_does_not():
    tunable = kernel("k", "TILE; UNROLL; CAUSAL;", "cuda", entry="f<T, TILE>", defines={"CAUSAL": "causal == 1"})
    tunable |= {"params": {"TILE": [8], "UNROLL": [2], "THREADS": [64]}, "block": ["THREADS"]}
    problem = problem_of(make_set(tunable, args=[X | {"dtype": "T"}, Y, N, CAUSAL]), GPU, x=[5])
    unit, call = resolve(only_candidate(problem), problem)
    assert unit.entries[0].name == "f<T, 8>"
    assert unit.macros == (("UNROLL", "2"), ("CAUSAL", "0"))
    assert call.steps[0].block == (64,)


def test_a_bound_on_memory_holds_only_for_runs_that_go_there():
    document = make_set(kernel("k"), bounds=[{"ops_count": "8 * N", "throughput": "peak_bytes", "threshold": 1}])
    assert problem_of(document, x=[1000]).bounds == []
    assert problem_of(document, x=[10**7]).bounds[0].time_limit() == pytest.approx(8e-3)
    assert len(problem_of(document, GPU, x=[1000]).bounds) == 1


@pytest.mark.parametrize(
    ("key", "requires", "serves_all"),
    [
        ("anchor(N)", "N % 1 == 0", True),
        ("anchor(N)", "N % 4 == 0", False),
        ("anchor(N)", "64 < n <= 128", True),
        ("anchor(N)", "N < 128", False),
        ("anchor(N, max=64)", "N < 10**6", False),
        ("N // 10", "N >= 100 and N < 110", True),
        ("N", "N % 4 == 0", True),
        ("N", "alpha == 1", False),
    ],
)
def test_whether_a_candidate_serves_every_shape_of_its_key(key, requires, serves_all):
    problem = problem_of(make_set(kernel("k", requires=[requires]), args=[X, Y, N, ALPHA], key={"N": key}), x=[100])
    assert (Coverage(problem).restriction(only_candidate(problem)) is None) == serves_all


@given(
    some.sampled_from(["anchor(N)", "anchor(N, 64, 4096)", "anchor(N, base=4)", "N // 4096", "N > 50", "N % 2"]),
    some.sampled_from([1, 2, 3, 4, 16]),
    some.integers(20, 10**5),
)
def test_awkward_shapes_share_the_key_and_meet_requires(key, step, multiple):
    document = make_set(kernel("k", requires=[f"N % {step} == 0"]), key={"N": key})
    problem = problem_of(document, x=[step * multiple])
    shapes = Coverage(problem).awkward_shapes(only_candidate(problem))
    assert shapes
    for shape in shapes:
        assert shape.key == problem.key
        assert shape.dims["N"] % step == 0
        assert shape.dims != problem.dims


def test_awkward_shapes_are_odd_and_keep_what_the_set_requires():
    args = [X | {"shape": ["M", "N"]}, Y, N]
    document = make_set(kernel("k"), args=args, key={"M": "anchor(M)", "N": "anchor(N)"}, requires=["M == N"])
    problem = problem_of(document, x=[100, 100])
    shapes = Coverage(problem).awkward_shapes(only_candidate(problem))
    assert [shape.dims for shape in shapes] == [{"M": 65, "N": 65}, {"M": 127, "N": 127}]


def test_a_second_scalar_value_keeps_the_key():
    args = [X, Y, N, ALPHA, ALPHA | {"name": "beta", "value": 0}]
    problem = problem_of(make_set(kernel("k"), args=args, key={"plain": "beta == 0"}), x=[9])
    second = Coverage(problem).second_scalars().values
    assert (second["alpha"], second["beta"]) == (0.625, 0)
