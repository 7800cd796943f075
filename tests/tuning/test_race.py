import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as some

from shapetune.tuning.plan import RacePlan
from shapetune.tuning.tune import tune
from tests.tuning.scripted_bench import ScriptedBench

MS = 1e-3


def race(bench, *rounds, baselines=(), **options):
    rounds = rounds or ([name for name in bench.times if name not in baselines],)
    return tune(RacePlan(tuple(baselines), tuple(map(tuple, rounds))), bench, **options)


def statuses(result):
    return {name: outcome.status for name, outcome in result.outcomes.items()}


FIELDS = some.lists(
    some.tuples(some.floats(1e-6, 0.05), some.sampled_from(["right", "right", "wrong", "subtle", 1, 2, 3])),
    min_size=1,
    max_size=25,
)


@settings(max_examples=400)
@given(FIELDS, some.booleans())
def test_the_fastest_right_candidate_wins_and_all_that_is_ranked_was_checked_last(field, stops):
    times = {str(index): seconds for index, (seconds, _) in enumerate(field)}
    kinds = {str(index): kind for index, (_, kind) in enumerate(field)}
    wrong, subtle, right = ({n for n in times if kinds[n] == kind} for kind in ("wrong", "subtle", "right"))
    crashing = {name: kind for name, kind in kinds.items() if isinstance(kind, int)}
    bench = ScriptedBench(times, wrong, subtle, crashing, stops=stops)
    result = race(bench)

    assert not set(result.ranking) & (wrong | subtle)
    for name in result.ranking:
        assert [kind for kind, who in bench.events if who == name][-1] == "thorough"
        assert result.outcomes[name].seconds == pytest.approx(times[name])
    if right:
        assert times[result.ranking[0]] <= min(times[name] for name in right) * (1 + 1e-9)
        assert not any(result.outcomes[name].status.failed for name in right)


def test_an_empty_kernel_a_thousand_times_faster_eliminates_nobody():
    bench = ScriptedBench({"empty": 1e-6, "slower": 1.001 * MS, "best": MS}, wrong={"empty"}, stops=True)
    result = race(bench)
    assert statuses(result) == {"empty": "wrong_result", "slower": "measured", "best": "measured"}
    assert result.ranking == ("best", "slower")


def test_those_eliminated_by_a_leader_that_fails_later_are_back_in_the_race():
    bench = ScriptedBench({"cheat": MS, "slow": 9 * MS, "best": 8 * MS}, subtle={"cheat"}, stops=True)
    result = race(bench)
    assert result.ranking[0] == "best"
    assert len(result.outcomes["best"].samples) >= 3


def test_hopeless_candidates_cost_one_sample_and_no_check():
    bench = ScriptedBench({"best": 10 * MS} | {f"slow{i}": (30 + i) * MS for i in range(30)})
    race(bench)
    assert {bench.count("sample", name) for name in bench.times if name != "best"} == {1}
    assert bench.count("thorough") + bench.count("quick") <= 4


def test_a_family_with_one_subtle_fault_does_not_cost_a_heat_each():
    times = {str(index): MS * (1 + index / 1000) for index in range(60)}
    bench = ScriptedBench(times, subtle=set(times) - {"59"})
    assert race(bench).ranking == ("59",)
    assert bench.count("sample") < 6 * len(times)


@pytest.mark.parametrize("slow_until", [0.005 * step for step in range(1, 50)])
@pytest.mark.parametrize("order", [list, reversed])
def test_a_device_that_starts_slow_does_not_change_the_winner(order, slow_until):
    times = dict(order([("best", 10 * MS), ("b", 10.5 * MS), ("c", 11 * MS), ("d", 12 * MS), ("e", 10.6 * MS)]))
    bench = ScriptedBench(times, noise=lambda name, clock: 1.3 if clock < slow_until else 1)
    assert race(bench).ranking[0] == "best"


def test_rare_large_disturbances_seldom_change_the_winner():
    rng = random.Random(0)
    times = {str(index): MS * 1.04**index for index in range(20)}

    def noise(name, clock):
        return rng.gauss(1, 0.01) * (1.3 if rng.random() < 0.05 else 1)

    assert sum(race(ScriptedBench(times, noise=noise)).ranking[0] == "0" for _ in range(200)) >= 194


def test_a_later_round_is_reached_only_when_all_before_have_failed():
    times = {"a": MS, "b": 2 * MS, "c": MS / 10}
    assert statuses(race(ScriptedBench(times), "a", "b", "c"))["b"] == "unmeasured"
    result = race(ScriptedBench(times, wrong={"a"}), "a", "b", "c")
    assert statuses(result) == {"a": "wrong_result", "b": "measured", "c": "unmeasured"}


def test_a_baseline_goes_first_wins_if_unbeaten_and_ends_no_round():
    bench = ScriptedBench({"a": 5 * MS, "b": 2 * MS, "library": MS}, wrong={"a"})
    result = race(bench, "a", "b", baselines=["library"], limit=1.5 * MS)
    assert bench.events[0] == ("sample", "library")
    assert result.ranking == ("library", "b")


def test_a_confirmed_candidate_under_the_limit_leaves_the_rest_unprepared():
    times = {"slow": 9 * MS, "enough": 2 * MS} | {f"later{i}": MS for i in range(20)}
    bench = ScriptedBench(times)
    result = race(bench, limit=3 * MS)
    assert result.ranking[0] == "enough"
    assert bench.prepared == ["slow", "enough"]
    assert {result.outcomes[f"later{i}"].status for i in range(20)} == {"unmeasured"}


def test_a_wrong_or_lucky_candidate_does_not_short_circuit():
    lucky = iter([0.1])
    bench = ScriptedBench(
        {"lucky": 9 * MS, "wrong": MS, "right": 2 * MS}, subtle={"wrong"}, noise=lambda *_: next(lucky, 1)
    )
    assert race(bench, limit=3 * MS).ranking[0] == "right"


def test_the_round_goes_on_when_the_candidate_that_cut_it_short_fails_later():
    bench = ScriptedBench({"flaky": MS, "right": 5 * MS}, crashing={"flaky": 4})
    assert race(bench, limit=3 * MS).ranking == ("right",)


@pytest.mark.parametrize(("rival", "winner"), [(0.99, "old"), (0.9, "new"), (0.1, "new"), (1.2, "old")])
def test_an_incumbent_is_replaced_only_by_a_clear_gain(rival, winner):
    rng = random.Random(1)
    for _ in range(20):
        bench = ScriptedBench({"new": rival * MS, "old": MS}, noise=lambda *_: rng.gauss(1, 0.01), stops=True)
        assert race(bench, incumbent="old").ranking[0] == winner


def test_shapes_that_the_winner_does_not_serve_get_their_own_checked_answers():
    times = {f"by{step}-{i}": MS * (10 + i) * 8 / step for step in (4, 2, 1) for i in range(10)}
    result = race(ScriptedBench(times, stops=True), restriction=lambda name: {"4": 4, "2": 2}.get(name[2]))
    firsts = {name[2]: name for name in reversed(result.ranking)}
    assert firsts == {"4": "by4-0", "2": "by2-0", "1": "by1-0"}


def test_a_baseline_that_starts_slowly_still_wins():
    bench = ScriptedBench({"library": 1e-3, "own": 1.5e-3}, noise=lambda name, clock: 4 if clock == 0 else 1)
    assert tune(RacePlan(("library",), (("own",),)), bench).ranking[0] == "library"
