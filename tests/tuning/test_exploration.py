"""A searched round, with a sampler that follows a script."""

import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as some

from shapetune.tuning.distance import ShapeMetric
from shapetune.tuning.exploration import Exploration, SearchBudget
from shapetune.tuning.plan import RacePlan
from shapetune.tuning.tune import tune
from tests.tuning.scripted_bench import ScriptedBench


class ScriptedSampler:
    def __init__(self, names, settles_after=10**9):
        self.waiting, self.told, self.settles_after = list(names), {}, settles_after

    def ask(self, count):
        names, self.waiting = self.waiting[:count], self.waiting[count:]
        return names

    def tell(self, name, seconds):
        self.told[name] = seconds

    @property
    def settled(self):
        return len(self.told) >= self.settles_after


def search(bench, budget=None, settles_after=10**9, baselines=(), overlap=False, revisit=(), **options):
    names = [name for name in bench.times if name not in baselines]
    sampler = ScriptedSampler([name for name in names if name not in revisit], settles_after)
    exploration = Exploration(sampler, budget or SearchBudget(), batch=4, overlap=overlap, revisit=revisit)
    result = tune(RacePlan(baselines, (tuple(names),)), bench, open_round=lambda _: exploration, **options)
    return result, exploration


def falling(count):
    return {f"c{index}": 1e-3 * (2 - index / count) for index in range(count)}


@given(some.integers(1, 60), some.integers(1, 70), some.booleans(), some.integers(0, 99))
def test_the_best_right_candidate_that_was_seen_wins_within_the_budget(count, evaluations, overlap, seed):
    rng = random.Random(seed)
    times = {f"c{index}": rng.uniform(1, 6) * 1e-3 for index in range(count)}
    wrong, subtle = ({name for name in times if rng.random() < 0.25} for _ in range(2))
    bench = ScriptedBench(times, wrong, subtle, stops=True)
    result, exploration = search(bench, SearchBudget(evaluations=evaluations), overlap=overlap)
    seen = list(times)[:evaluations]
    assert exploration.entered == bench.prepared == seen
    assert exploration.stopped == ("budget" if evaluations <= count else "exhausted")
    right = [name for name in seen if name not in wrong | subtle]
    assert list(result.ranking[:1]) == sorted(right, key=times.get)[:1]
    assert {name for name, outcome in result.outcomes.items() if outcome.status == "unmeasured"} == times.keys() - seen


def test_a_fast_wrong_kernel_is_told_as_a_failure_and_stops_nobody():
    bench = ScriptedBench({"empty": 1e-6, "tail": 1e-5, "a": 2e-3, "slow": 1.0}, ["empty"], ["tail"], stops=True)
    result, exploration = search(bench)
    assert exploration.sampler.told == {"empty": None, "tail": None, "a": 2e-3, "slow": 8e-3}
    assert result.ranking == ("a",)


@pytest.mark.parametrize(
    ("budget", "seen", "stopped"), [(SearchBudget(), 12, "settled"), (SearchBudget(stop_early=False), 40, "exhausted")]
)
def test_it_stops_when_the_gains_dry_up_unless_told_not_to(budget, seen, stopped):
    _, exploration = search(ScriptedBench(falling(40)), budget, settles_after=10)
    assert (len(exploration.entered), exploration.stopped) == (seen, stopped)


def test_a_budget_of_seconds_ends_with_the_first_that_works():
    result, exploration = search(ScriptedBench(falling(40), wrong=["c0", "c1"]), SearchBudget(seconds=1e-9))
    assert (result.ranking, exploration.stopped) == (("c2",), "budget")


def test_the_next_batch_compiles_while_one_is_timed():
    bench, prepared_by_then = ScriptedBench(falling(40)), []
    bench.noise = lambda name, clock: prepared_by_then.append(len(bench.prepared)) or 1
    search(bench, overlap=True)
    assert prepared_by_then[0] == 8


def test_a_bound_ends_it_and_a_baseline_races_its_best():
    result, exploration = search(ScriptedBench(falling(40)), limit=1.51e-3)
    assert (result.ranking[0], exploration.stopped, len(exploration.entered)) == ("c20", "bound", 21)
    result, _ = search(ScriptedBench({"library": 0.9e-3} | falling(40)), baselines=("library",))
    assert result.ranking[0] == "library"


def test_what_is_revisited_costs_no_evaluation():
    result, exploration = search(ScriptedBench(falling(40)), SearchBudget(evaluations=5), revisit=["c39"])
    assert (result.ranking[0], len(exploration.entered)) == ("c39", 6)


def test_a_sweep_starts_in_the_middle_and_then_fills_the_widest_gap():
    metric, sizes = ShapeMetric(("N",), (), ()), [2**power for power in range(9)]
    points = np.array([metric.point({"N": size}) for size in sizes])
    assert [sizes[i] for i in metric.teaching_order(points, points[:0])][:5] == [16, 1, 256, 4, 64]
    assert metric.teaching_order(points, points[:2])[0] == 8
    many = np.array([metric.point({"N": size % 300 + 1}) for size in range(600)])
    assert sorted(metric.teaching_order(many, many[:0])) == list(range(600))


def test_the_best_wins_though_the_device_was_slow_throughout_its_batch():
    times = falling(40) | {"c1": 0.8e-3}
    bench = ScriptedBench(times)
    bench.noise = lambda name, clock: 2.5 if len(bench.prepared) <= 4 else 1
    assert search(bench)[0].ranking[0] == "c1"
