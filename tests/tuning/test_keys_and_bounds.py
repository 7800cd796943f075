import math

import pytest
from hypothesis import given
from hypothesis import strategies as some

from shapetune import AutotuneBound, anchor
from shapetune.tuning.bounds import roofline_share, round_limit
from shapetune.tuning.key import format_key, parse_key


@given(some.integers(1, 2**70), some.integers(2, 10))
def test_anchor_is_the_least_power_that_is_not_below(x, base):
    assert anchor(x, base=base) == next(base**n for n in range(80) if base**n >= x)


def test_anchor_clamps():
    assert [anchor(0), anchor(3, 16), anchor(5000, None, 3000), anchor(100, 16, 4096)] == [0, 16, 3000, 128]


@pytest.mark.parametrize("arguments", [(-1,), (math.inf,), (math.nan,), (5, None, None, 1), (5, 9, 3)])
def test_anchor_refuses_nonsense(arguments):
    with pytest.raises(ValueError, match="anchor"):
        anchor(*arguments)


@given(some.dictionaries(some.from_regex(r"[A-Za-z][a-z0-9]{0,3}", fullmatch=True), some.integers().map(str)))
def test_a_key_reads_back(fields):
    assert parse_key(format_key(fields)) == fields


def test_a_key_is_sorted():
    assert format_key({"T": "float32", "M": 512, "K": 256}) == "K=256,M=512,T=float32"


@pytest.mark.parametrize("bad", [0, -1, math.inf, math.nan])
def test_a_bound_without_a_usable_rate_has_no_limit(bad):
    assert AutotuneBound(bad, 0.5, 100).time_limit() is None
    assert AutotuneBound(100, bad, 100).time_limit() is None


def test_the_largest_limit_holds_plus_the_launch_overhead():
    bounds = [AutotuneBound(100, 0.5, 100), AutotuneBound(100, 1, 300), AutotuneBound(100, 0, 600)]
    assert bounds[0].time_limit() == 2
    assert round_limit(bounds, 0.25) == 3.25
    assert round_limit(bounds[2:], 0.25) is None
    assert roofline_share(bounds, 12) == 0.5
