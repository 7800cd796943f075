import itertools
import math
import random
import subprocess
import sys

import numpy as np
import pytest

from shapetune.tuning.search import Condition, Space


def counted(names, holds, calls):
    def counting(config):
        calls.append(1)
        return holds(*(config[name] for name in names))

    return Condition(names, counting)


def samples(space, count=500):
    return [space.config(row) for row in space.sample(count, np.random.default_rng(0)).tolist()]


@pytest.mark.parametrize("seed", range(40))
def test_small_spaces_match_brute_force(seed):
    rng = random.Random(seed)
    params = {name: rng.sample(range(9), rng.randint(1, 5)) for name in "abcde"[: rng.randint(0, 5)]}
    conditions = [
        Condition(names, lambda c, names=names, m=m: (1 + sum(c[name] for name in names)) % m != 0)
        for m in rng.choices([1, 2, 3, 3, 4, 4, 5, 5], k=rng.randint(0, 4))
        for names in [rng.sample(sorted(params), rng.randint(0, min(3, len(params))))]
    ]
    grid = (dict(zip(params, values, strict=True)) for values in itertools.product(*params.values()))
    valid = [config for config in grid if all(condition.holds(config) for condition in conditions)]
    space = Space(params, conditions)
    assert space.count() == (len(valid), True)
    assert space.listing(len(valid)) == valid
    assert not valid or space.listing(len(valid) - 1) is None
    assert all(config in valid for config in samples(space, 30))


def test_a_function_reads_the_params_that_it_names():
    space = Space({"A": [1, 2, 2], "B": [1, 2], "C": [[1], [2]]}, [lambda B, A, most=2: most < A * B])
    assert space.listing(9) == [{"A": 2, "B": 2, "C": [1]}, {"A": 2, "B": 2, "C": [2]}]


@pytest.mark.parametrize(
    ("params", "requires", "message"),
    [
        ({"A": [1]}, [lambda config: True], "reads 'config', which is not among the params"),
        ({"A": [1]}, [lambda **config: True], "by name"),
        ({"A": [1]}, ["A > 0"], "a function of params"),
        ({"A": 4}, [], "a list of values"),
        ({"A": "fast"}, [], "a list of values"),
    ],
)
def test_mistakes_are_named(params, requires, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Space(params, requires)


def test_an_earlier_condition_guards_a_later_one():
    params = {"A": [2, 3], "B": [0, 2], "C": range(1, 9)}
    for guard in (lambda B: B > 0, lambda B, C: B * C > 0):
        assert Space(params, [guard, lambda A, B: A % B == 0]).count() == (8, True)
    assert Space(params, [lambda C: C > 9, lambda A, B: A % B == 0]).listing(9) == []
    with pytest.raises(ZeroDivisionError):
        Space(params, [lambda C: C > 1, lambda A, B: A % B == 0]).count()


def test_a_chain_of_equalities_is_sampled_though_one_in_a_billion_is_valid():
    calls = []
    chain = [counted(pair, lambda x, y: x == y, calls) for pair in ("ab", "bc", "cd")]
    found = samples(Space({name: range(1000) for name in "abcd"} | {"e": range(1000)}, chain))
    assert all(c["a"] == c["b"] == c["c"] == c["d"] for c in found)
    assert len({c["a"] for c in found}) >= 5
    assert len(calls) < 50_000


def test_a_dear_count_is_estimated_closely():
    calls = []
    space = Space({name: range(10) for name in "abcdefghi"}, [counted("abcdefghi", lambda *v: sum(v) < 30, calls)])
    ways = np.polynomial.polynomial.polypow(np.ones(10), 9)[:30].sum()
    count, exact = space.count()
    assert not exact and count == pytest.approx(ways, rel=0.15)
    assert space.listing(10_000) is None
    assert len(calls) < 50_000


def test_independent_params_are_counted_exactly_without_being_combined():
    space = Space({f"p{i}": [0, 1, 2] for i in range(64)}, [lambda p0, p1: p0 < p1])
    assert space.count() == (3 * 3**62, True)


@pytest.mark.slow
def test_a_vast_space_with_nothing_valid_is_given_up_on():
    calls = []
    space = Space({name: range(100) for name in "abcdef"}, [counted("abcdef", lambda *v: math.prod(v) < 0, calls)])
    assert space.count() == (0, False)
    assert space.listing(100) is None and samples(space) == []
    assert len(calls) < 500_000


def test_a_space_needs_only_numpy():
    code = "import sys, shapetune.tuning.search.space; print({'scipy', 'threadpoolctl', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
