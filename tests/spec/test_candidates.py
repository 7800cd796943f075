"""Spaces that are never listed out."""

import threading

import pytest
from hypothesis import given
from hypothesis import strategies as some

from shapetune.server.worker.samplers import RoundCandidates
from shapetune.spec import candidates
from shapetune.spec.errors import SpecError
from shapetune.spec.kernel_set import KernelSet
from shapetune.spec.problem.shapes import bind_named, shape_of_key
from shapetune.spec.space import valid_candidates
from shapetune.tuning.key import parse_key
from tests.sets import CPU, kernel, make_set, problem_of

BILLION = {name: list(range(1, 11)) for name in "ABCDEFGHI"}
LAST = "k[" + ",".join(f"{name}=10" for name in BILLION) + "]"


def test_a_billion_candidates_are_counted_and_found_by_name():
    found = KernelSet.parse(make_set(kernel("k", params=BILLION), kernel("lone"))).candidates
    assert len(found) == 10**9 + 1
    assert list(found.planned) == ["k[*]", "lone"]
    assert found[LAST].params == dict.fromkeys(BILLION, 10)
    assert found[LAST] == found[LAST]
    near_misses = ["k", "k[*]", "k[A=1]", LAST[:-1], LAST.replace("I=10", "I=11"), LAST.replace("A=10,B", "B=10,A")]
    assert not any(name in found for name in [*near_misses, "lone[]", "", "["])


def test_values_that_python_finds_equal_stay_apart():
    found = KernelSet.parse(make_set(kernel("k", params=BILLION | {"V": [1, 1.0, True, "a<b> c"]}))).candidates
    values = [found[f"{LAST[:-1]},V={text}]"].params["V"] for text in ("1", "1.0", "True", "a<b> c")]
    assert list(map(type, values)) == [int, float, bool, str]


@pytest.mark.parametrize(
    ("fields", "reference", "message"),
    [
        ({"baseline": True}, "def f(x): return x", "each baseline is measured"),
        ({}, "k", "reference: it has more than 10000 candidates; name one"),
        ({"groups": {"g": "A + B + C + D + E"}}, "def f(x): return x", "their priorities read more than 10000"),
    ],
)
def test_what_would_have_to_be_listed_is_refused(fields, reference, message):
    with pytest.raises(SpecError, match=message):
        KernelSet.parse(make_set(kernel("k", params=BILLION, **fields), reference=reference, groups={"g": {}}))
    assert KernelSet.parse(make_set(kernel("k", params=BILLION), reference=LAST)).references[0].name == LAST


def test_a_family_that_cannot_serve_is_out_of_the_plan():
    tunable = kernel("k", params=BILLION, requires=["A * B > N"], groups={"g": "1 if A < 10 else 0"})
    plan = problem_of(make_set(tunable, groups={"g": {}}), x=[85]).plan
    assert plan.rounds == (("k[A=9,*]",), ("k[A=10,*]",))


CONDITIONS = ["N % A == 0", "A * B <= N", "B > 0", "B != C", "C < 2 or N > 9", "B == 0 or N % B == 0"]
PRIORITIES = ["0", "A - 2", "1 if B > C else 0", "C"]


@given(some.lists(some.sampled_from(CONDITIONS), unique=True), some.sampled_from(PRIORITIES), some.integers(1, 24))
def test_families_make_the_rounds_that_their_candidates_would(requires, priority, size):
    params = {"A": [1, 2, 3, 4], "B": [0, 1, 2], "C": [0, 1, 2]}
    document = make_set(kernel("k", params=params, requires=requires, groups={"g": priority}), groups={"g": {}})
    listed = problem_of(document, x=[size])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(candidates, "MAX_LISTED", 12)
        unlisted = problem_of(document, x=[size])
    assert all(name.endswith("*]") for name in unlisted.plan.names)
    rounds = [sorted(RoundCandidates(unlisted, names, threading.Event()).names(100)) for names in unlisted.plan.rounds]
    assert list(filter(None, rounds)) == [sorted(names) for names in listed.plan.rounds]


@given(some.lists(some.sampled_from(CONDITIONS), unique=True), some.integers(1, 24), some.integers(1, 24))
def test_shapes_with_one_standing_are_served_by_the_same_candidates(requires, one, other):
    document = make_set(kernel("k", params={"A": [1, 2, 4], "B": [0, 2], "C": [0, 2]}, requires=requires))
    first, second = problem_of(document, x=[one]), problem_of(document, x=[other])
    assert first.standing != second.standing or first.exclusions.keys() == second.exclusions.keys()


def test_shapes_that_the_same_candidates_serve_share_their_standing():
    document = make_set(kernel("k", params=BILLION, requires=["N % A == 0"]))
    assert problem_of(document, x=[1009]).standing == problem_of(document, x=[1013]).standing


@pytest.mark.parametrize(
    ("key", "text", "given", "size"),
    [
        (None, "N=100", {}, 100),
        ({"size": "anchor(N)"}, "size=128", {}, 128),
        ({"N": "anchor(N)"}, "N=128", {"N": 100}, 100),
        ({"N": "anchor(N)"}, "N=100", {}, None),
        ({"big": "N > 5"}, "big=1", {}, None),
        ({"big": "N > 5"}, "big=1", {"N": 9}, 9),
        ({}, "_", {}, None),
        (None, "N=word", {}, None),
    ],
)
def test_a_key_gives_a_shape_only_where_it_tells_one(key, text, given, size):
    problem = shape_of_key(KernelSet.parse(make_set(kernel("k"), key=key)), CPU, parse_key(text), given)
    assert (problem and problem.dims["N"]) == size


def test_a_dimension_and_an_array_must_agree():
    kernel_set = KernelSet.parse(make_set(kernel("k")))
    assert bind_named(kernel_set, CPU, {"N": 5, "x": 5}).key == "N=5"
    with pytest.raises(SpecError, match="N is 6 here but 5"):
        bind_named(kernel_set, CPU, {"N": 5, "x": 6})


@pytest.mark.parametrize(("side", "most", "is_all"), [(6, 100, True), (6, 5, False), (1000, 50, False)])
def test_valid_candidates_are_listed_or_sampled_in_order(side, most, is_all):
    params = {name: list(range(side)) for name in "AB"}
    problem = problem_of(make_set(kernel("k", params=params, requires=["(A + B) % N == 0"])), x=[3])
    (tunable,) = problem.kernel_set.spec.tunables
    found, is_whole = valid_candidates(tunable, problem.scope, tunable.requires, most)
    pairs = [tuple(candidate.params.values()) for candidate in found]
    assert is_whole == is_all and len(pairs) == (12 if is_all else most)
    assert pairs == sorted(set(pairs)) and all(sum(pair) % 3 == 0 for pair in pairs)
    assert all(problem.kernel_set.candidates[candidate.name] == candidate for candidate in found)
