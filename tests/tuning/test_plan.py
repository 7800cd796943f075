import pytest
from hypothesis import given
from hypothesis import strategies as some

from shapetune import Tunable, TuneGroup
from shapetune.tuning.plan import make_plan


def member(name, *memberships, baseline=False):
    tunable = Tunable(name, None, baseline)
    for group, priority in memberships:
        tunable = tunable.group(group, priority)
    return tunable


def rounds(*tunables, key=None):
    return ["".join(names) for names in make_plan(tunables, key).rounds]


def test_a_cutoff_group_has_a_round_for_each_member_priority():
    g = TuneGroup("g")
    assert rounds(member("a", (g, 1)), member("b", (g, 2)), member("c", (g, 2)), member("d", (g, -1))) == ["bc", "a"]


def test_an_ordered_group_is_one_round_highest_first():
    g = TuneGroup("g", ordered=True)
    assert rounds(member("a", (g, 0)), member("b", (g, 5)), member("c", (g, -1)), member("d", (g, 5))) == ["bda"]


def test_groups_run_from_the_highest_priority_and_a_negative_one_skips():
    low, high, off = TuneGroup("low", 0), TuneGroup("high", 3), TuneGroup("off", -1)
    assert rounds(member("a", (low, 9)), member("b", (high, 0)), member("c", (off, 9))) == ["b", "a"]


def test_equal_groups_merge_and_an_ordered_one_stands_at_its_best_members_level():
    cutoff, ordered = TuneGroup("cutoff", 1), TuneGroup("ordered", 1, ordered=True)
    tunables = [
        member("a", (cutoff, 3)),
        member("b", (ordered, 0)),
        member("c", (cutoff, 2)),
        member("d", (ordered, 2)),
    ]
    assert rounds(*tunables, member("e", (cutoff, 0))) == ["a", "cdb", "e"]


def test_a_candidate_runs_once_at_its_earliest_place_and_empty_rounds_vanish():
    first, second = TuneGroup("first", 2), TuneGroup("second", 1)
    assert rounds(member("a", (second, 7), (first, 0)), member("b", (second, 0))) == ["a", "b"]


def test_a_top_group_whose_members_all_skip_leaves_the_lower_group_first():
    top, lower = TuneGroup("top", 5), TuneGroup("lower", 1)
    assert rounds(member("free"), member("a", (top, -1)), member("b", (lower, 0))) == ["bfree"]


def test_ungrouped_candidates_alone_are_the_round_and_baselines_are_outside():
    plan = make_plan([member("a"), member("library", baseline=True), member("b")], None)
    assert (plan.baselines, plan.rounds) == (("library",), (("a", "b"),))


def test_priorities_are_functions_of_the_key():
    big, small = TuneGroup("big", lambda n: 1 if n > 9 else -1), TuneGroup("small", 0)
    tunables = member("a", (big, 0)), member("b", (small, lambda n: n))
    assert (rounds(*tunables, key=20), rounds(*tunables, key=5)) == (["a", "b"], ["b"])


@pytest.mark.parametrize("priority", [128, -129, 0.5, None])
def test_a_priority_outside_a_byte_is_refused(priority):
    with pytest.raises(ValueError, match="priority of a in group g"):
        rounds(member("a", (TuneGroup("g"), priority)))


@given(
    some.lists(some.tuples(some.integers(-1, 2), some.booleans()), min_size=3, max_size=3),
    some.lists(some.dictionaries(some.integers(0, 2), some.integers(-1, 3)), max_size=10),
)
def test_every_eligible_candidate_runs_once_and_never_after_one_of_a_lower_group(group_specs, memberships):
    groups = [TuneGroup(str(index), *spec) for index, spec in enumerate(group_specs)]
    tunables = [member(str(i), *((groups[g], p) for g, p in m.items())) for i, m in enumerate(memberships)]
    plan = make_plan(tunables, None)
    best = {
        t.name: max((group.priority for group, priority in t.memberships if priority >= 0), default=-1)
        for t in tunables
        if t.memberships
    }
    ungrouped = [t.name for t in tunables if not t.memberships]
    assert sorted(plan.names) == sorted([name for name, rank in best.items() if rank >= 0] + ungrouped)
    ranks = [best[name] for name in plan.names if name in best]
    assert ranks == sorted(ranks, reverse=True)
    assert all(plan.rounds)
    assert not ungrouped or list(plan.rounds[0][-len(ungrouped) :]) == ungrouped
