"""The many lengths of an exact key share a few tunes: in process, in recordings and from locks."""

import enum
import random
import uuid

import numpy as np
import pytest

import shapetune as st
from shapetune.client import recording
from shapetune.client.calls import chooser, events
from shapetune.client.functions.candidates import FunctionCandidates
from shapetune.client.functions.keys import ranged_key
from shapetune.client.operations import sharing
from shapetune.tuning.ranges import SMALL, range_of
from tests.client.scripted_time import pause

RAN = []
MANY = [1000, 999, 998, 997, 996]  # the last is the first that gets its range a result


@pytest.fixture
def seen(monkeypatch):
    """The keys of the events of one kind."""
    found = []
    monkeypatch.setattr(events, "listeners", [found.append])
    return lambda kind: [event.subject.key for event in found if event.kind == kind]


def quick(x):
    RAN.append("quick")
    return 2 * x


def slow(x):
    RAN.append("slow")
    pause(0.05)
    return x + x


def quick_but_for_777(x):
    RAN.append("quick")
    return 2 * x + (len(x) == 777)


def doubling(first=quick):
    return st.TunableSet(uuid.uuid4().hex, len, [first, slow], reference=slow)


def run(tuner, tunable_set, lengths):
    """What served each."""
    served = {}
    for length in lengths:
        assert (tuner.execute(tunable_set, np.arange(length)) == 2 * np.arange(length)).all()
        served[length] = RAN[-1]
    return served


@pytest.mark.parametrize(("order", "step"), [("rising", 1), ("falling", 18), ("shuffled", 18)])
def test_a_thousand_lengths_cost_about_ten_tunes_and_each_is_checked(seen, order, step):
    lengths = sorted({*range(3, 1001, step), 1, 2, 776, 777}, reverse=order == "falling")
    if order == "shuffled":
        random.Random(0).shuffle(lengths)
    tuner, tunable_set = st.Tuner(), doubling(quick_but_for_777)
    served = run(tuner, tunable_set, lengths)
    assert 7 <= len(seen("tuned")) <= 10
    assert [length for length, name in served.items() if name == "slow"] == [777]
    assert [tuner.result(tunable_set, n).winner.name for n in (3, 776, 777)] == ["quick_but_for_777"] * 2 + ["slow"]


def test_a_few_keys_and_rounded_keys_are_each_tuned_as_themselves(seen):
    for lengths in [MANY[:4], [2**power for power in range(12)], [20, 50, 100, 200, 400, 800, 1600]]:
        before = len(seen("tuned"))
        run(st.Tuner(), tunable_set := doubling(), lengths)
        assert seen("tuned")[before:] == list(map(str, lengths))
        assert st.Tuner().result(tunable_set, 981) is None


def test_another_process_finds_the_ranges_and_a_pinned_key_keeps_its_own_answer(client, seen):
    run(st.Tuner(client), tunable_set := doubling(), [*MANY, 5])
    assert {each.key for each in client.winners(tunable_set.name)} == {
        "1000",
        "999",
        "998",
        "997",
        "513..1024",
        "1..16",
    }
    client.pin(tunable_set.name, "999", "slow")
    tuner = st.Tuner(client, on_miss="fail")
    assert tuner.result(tunable_set, 7) and tuner.result(tunable_set, 700) and not tuner.result(tunable_set, 70)
    assert run(tuner, tunable_set, [600, 999, 1024]) == {600: "quick", 999: "slow", 1024: "quick"}
    assert seen("hit") == ["600", "999", "1024"]
    client.pin(tunable_set.name, "513..1024", "slow")
    client.service.follower.poll()
    assert run(tuner, tunable_set, [600, 1000]) == {600: "slow", 1000: "quick"}


def test_a_length_that_its_ranges_result_does_not_serve_is_tuned_itself(seen):
    def odd_only(x):
        return 2 * x + (len(x) % 2 == 0)

    def even_only(x):
        return 2 * x + len(x) % 2

    tuner, tunable_set = st.Tuner(), st.TunableSet("parity", len, [odd_only, even_only], reference=slow)
    run(tuner, tunable_set, [*MANY, 601, 602])
    assert seen("tuned")[4:] == ["996", "602"]  # the range has the result of 997


def test_asking_for_each_result_first_changes_nothing(seen):
    tuner, tunable_set = st.Tuner(), doubling()
    for length in range(600, 610):
        assert (tuner.result(tunable_set, length) is None) == (length < 605)
        run(tuner, tunable_set, [length])
    assert len(seen("tuned")) == 4


def test_a_winner_that_had_no_rival_at_one_length_is_checked_at_another():
    def short_only(x):
        if len(x) > 900:
            raise ValueError
        return slow(x)

    def also_short_only(x):
        return short_only(x)

    tunable_set = st.TunableSet("lone", len, [quick_but_for_777, short_only, also_short_only])
    assert run(st.Tuner(), tunable_set, [*MANY, 777])[777] == "slow"


def test_each_mode_keeps_its_own_winner(seen):
    def best_at(favourite):
        def scale(x, mode):
            RAN.append(favourite)
            pause(0.2 * (mode != favourite))
            return mode * x

        return scale

    tuner = st.Tuner()
    tunable_set = st.TunableSet("modes", lambda x, mode: (len(x), mode), [best_at(2), best_at(3)])
    for length in range(600, 620):
        for mode in (2, 3):
            assert (tuner.execute(tunable_set, np.ones(length, int), mode) == mode).all() and RAN[-1] == mode
    assert len(seen("tuned")) == 8


def test_a_function_that_a_priority_rules_out_is_not_taken_from_another_length():
    short = st.Tunable("short", quick).group(st.TuneGroup("short", lambda key: 1 if key > 900 else -1))
    served = run(st.Tuner(), st.TunableSet("planned", len, [short, slow]), [*MANY, 901, 900])
    assert (served[901], served[900]) == ("quick", "slow")


def test_with_no_checks_each_length_is_tuned(seen):
    run(st.Tuner(), tunable_set := doubling(quick_but_for_777), MANY)
    assert run(st.Tuner(check="never"), tunable_set, [777]) == {777: "slow"}
    assert seen("tuned")[-1] == "777"


def test_with_fallback_a_range_is_tuned_once_in_the_background(seen):
    tuner, tunable_set = st.Tuner(on_miss="fallback"), doubling()
    run(tuner, tunable_set, lengths := [*range(600, 620), *range(60, 64)])
    assert tuner.wait(30)
    assert set(run(tuner, tunable_set, lengths).values()) == {"quick"}
    assert sorted(key for key in seen("tuned") if key != "513..1024") == ["33..64", "600", "601", "602", "603"]


def test_only_integers_that_may_be_sizes_are_put_in_ranges():
    mode = enum.IntEnum("Mode", {"A": 100}).A
    key = (100, np.int64(40), 3, 4, True, 0, -100, 100.0, "100", mode, {100: 20})
    assert ranged_key(key, {4, 1, 0}, None).key == (
        "(65..128, 33..64, 3, 1..16, 1, 0, -100, 100, '100', Mode.A, {100: 17..32})"
    )
    assert ranged_key((3, "x"), (), None) is None


def test_every_size_is_in_one_range():
    draw, extents = random.Random(1), range(SMALL + 1)
    for size in (draw.randrange(1, 2 ** draw.randrange(1, 70)) for _ in range(500)):
        first, last = ends = range_of(size, extents)
        assert first <= size <= last and range_of(first, extents) == range_of(last, extents) == ends
        assert range_of(last + 1, extents)[0] == last + 1


@pytest.fixture
def replayable(monkeypatch):
    """Functions whose lines have a document, as a Triton kernel's do."""
    recorded = FunctionCandidates.recorded

    def with_a_document(self, call, subject):
        return recorded(self, call, subject).model_copy(update={"reason": None, "document": {"any": "set"}})

    monkeypatch.setattr(FunctionCandidates, "recorded", with_a_document)


def record(monkeypatch, path, tunable_set, lengths):
    with monkeypatch.context() as patch:
        patch.setenv("SHAPETUNE_RECORD", str(path))
        served = run(st.Tuner(on_miss="fail"), tunable_set, [*lengths, *lengths])
    lines = recording.read(path)
    assert len(path.read_text().splitlines()) == len(lines)
    return served, lines


def publish(client, line, *names):
    ranking = [st.Winner(name=name, tunable=name, params={}, time_us=1) for name in names]
    client.perform(sharing.publish(line.subject, st.Published(origin="a worker", checked="reference", ranking=ranking)))
    return True


def test_a_recording_of_functions_tunes_nothing_and_names_what_a_run_tunes(monkeypatch, tmp_path, seen):
    tunable_set, lengths = doubling(), range(30, 70)
    served, lines = record(monkeypatch, tmp_path / "misses", tunable_set, lengths)
    assert set(served.values()) == {"slow"} and not seen("tuned")
    assert all(line.kind == "functions" and "stays in its program" in line.reason for line in lines)
    run(st.Tuner(), tunable_set, lengths)
    assert [line.key for line in lines] == ["30", "31", "32", "33", "33..64", "65..128"]
    served, again = record(monkeypatch, tmp_path / "hits", tunable_set, lengths)
    assert set(served.values()) == {"quick"} and again == lines


def test_a_lock_of_recorded_lengths_gives_one_answer_in_any_order(client, replayable, monkeypatch, tmp_path, seen):
    tunable_set, lengths = doubling(quick_but_for_777), [*range(1, 1001, 28), 777]
    _, lines = record(monkeypatch, tmp_path / "calls", tunable_set, lengths)
    assert len(lines) == 10
    for index, line in enumerate(lines):
        publish(client, line, *["quick_but_for_777", "slow"][:: 1 if index % 2 else -1])
    expected = run(st.Tuner(client, on_miss="fail"), tunable_set, lengths)
    st.export_lock(tmp_path / "winners.lock")
    publish(client, lines[-1].model_copy(update={"key": "981"}), "slow")  # which the lock does not have
    assert (expected[777], expected[981]) == ("slow", "quick")
    for seed in range(2):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / str(seed)))
        tuner = st.Tuner(client if seed else None, lock=tmp_path / "winners.lock")
        assert run(tuner, tunable_set, random.Random(seed).sample(lengths, len(lengths))) == expected
    assert not seen("tuned")


@pytest.mark.parametrize("has_a_worker", [True, False])
def test_with_fallback_a_miss_goes_to_a_worker_if_one_can_replay_it(
    client, replayable, monkeypatch, seen, has_a_worker
):
    monkeypatch.setattr(chooser, "tune_remotely", lambda _, line, by: has_a_worker and publish(client, line, "quick"))
    monkeypatch.setenv("SHAPETUNE_ON_MISS", "fallback")
    tuner, tunable_set = st.Tuner(client), doubling()
    served = [run(tuner, tunable_set, [9])[9] for _ in range(3) if tuner.wait(30)]
    assert served[2] == "quick" and seen("sent") == ["9"]
    assert seen("tuned") == ([] if has_a_worker else ["9"])


def test_a_bad_default_of_on_miss_is_named(monkeypatch):
    monkeypatch.setenv("SHAPETUNE_ON_MISS", "later")
    with pytest.raises(st.InvalidRequest, match="SHAPETUNE_ON_MISS must be"):
        st.Tuner()
    assert st.Tuner(on_miss="wait")
