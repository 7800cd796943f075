"""Races and searches on a device whose speed changes, and baselines that start cold."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as some

from benchmarks import disturbed_races
from tests.tuning.scripted_bench import ScriptedBench
from tests.tuning.test_exploration import falling, search
from tests.tuning.test_race import MS, race


def slowed(times, **slowdowns):
    """Each named candidate's first samples are slowed by those factors."""
    remaining = {name: iter(factors) for name, factors in slowdowns.items()}
    return ScriptedBench(times, noise=lambda name, clock: next(remaining.get(name, iter(())), 1), stops=True)


@pytest.mark.parametrize("slowdowns", [[3], [6], [1.8, 1.8]])
def test_the_best_wins_though_its_first_samples_were_slow(slowdowns):
    times = {f"c{index}": 0.1 * MS * (1.3 + index / 4) for index in range(12)} | {"best": 0.1 * MS}
    result = race(slowed(times, best=slowdowns))
    assert result.ranking[0] == "best"
    assert result.outcomes["best"].seconds == pytest.approx(times["best"])
    assert result.outcomes["c0"].seconds == pytest.approx(times["c0"])


def test_bursts_of_other_work_seldom_change_the_winner():
    wrong, *_ = disturbed_races.score(0.1 * MS, share=0.3, races=200)
    assert wrong <= 0.03  # 6% with no second looks


def test_second_looks_cost_a_quiet_device_little():
    times = {"best": MS} | {f"slow{index}": MS * (2 + index / 50) for index in range(100)}
    bench = ScriptedBench(times)
    race(bench)
    assert sum(bench.count("sample", name) > 1 for name in times) <= 10


@pytest.mark.parametrize("library", [20e-6, 2 * MS, 80 * MS])
@pytest.mark.parametrize("cold", [[700], [700, 700], [1, 9, 9]])
def test_no_speed_up_rests_on_a_baseline_s_cold_samples(library, cold):
    cold = [min(factor, 0.09 / library) for factor in cold]
    result = race(slowed({"library": library, "own": library / 2}, library=cold), baselines=["library"])
    assert result.ranking[0] == "own"
    assert result.outcomes["library"].seconds == pytest.approx(library, rel=0.15)
    assert len(result.outcomes["library"].samples) >= 3


def test_a_slow_baseline_is_timed_twice_and_no_more():
    bench = slowed({"library": 2.0, "own": MS}, library=[3])
    assert race(bench, baselines=["library"]).outcomes["library"].seconds == 2.0
    assert bench.count("sample", "library") == 2


@pytest.mark.parametrize("slowdowns", [[30], [30, 30], [1, 1, *[3] * 99], [3, 1, 3, 3, 1, *[3] * 99]])
def test_a_library_that_is_often_short_of_its_cores_beats_a_slower_kernel(slowdowns):
    result = race(slowed({"library": MS, "own": 2.6 * MS}, library=slowdowns), baselines=["library"])
    assert result.ranking[0] == "library"
    assert result.outcomes["library"].seconds == pytest.approx(MS)


def test_a_baseline_gains_nothing_from_having_run_before_the_device_slowed():
    bench = ScriptedBench({"library": 1.5 * MS, "own": MS}, noise=lambda name, clock: 3 if clock else 1)
    result = race(bench, baselines=["library"])
    assert result.ranking[0] == "own"
    assert result.outcomes["library"].seconds >= result.outcomes["own"].seconds


@given(some.integers(0, 999), some.floats(0, 0.6), some.booleans())
def test_no_loser_shows_as_faster_than_the_winner(seed, slows_at, is_searched):
    rng = random.Random(seed)
    bench = ScriptedBench(falling(40) | {"library": rng.uniform(0.5, 4) * MS}, stops=True)
    bench.noise = lambda name, clock: (3 if clock > slows_at else 1) * rng.lognormvariate(0, 0.1)
    result = search(bench, baselines=("library",))[0] if is_searched else race(bench, baselines=["library"])
    times = [outcome.seconds for outcome in result.outcomes.values() if outcome.seconds]
    assert result.outcomes[result.ranking[0]].seconds == min(times)
