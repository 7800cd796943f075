"""`st.Predictor`, on a made-up tiled kernel whose times follow from its shape."""

import math
import random
import subprocess
import sys
from statistics import fmean

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as some

import shapetune as st
from shapetune.tuning.prediction import model, storage, trees
from shapetune.tuning.prediction.observations import Observation, config_point, shape_point
from shapetune.tuning.prediction.shortlists import Audit, earned

CONFIGS = [{"TILE": tile, "UNROLL": unroll} for tile in (8, 16, 32, 64, 128) for unroll in (1, 2, 4, 8)]


def seconds(shape, config):
    """Tiles run 16 at a time, each has a fixed cost, and the best unrolling depends on the dtype."""
    waves = math.ceil(math.ceil(shape["M"] / config["TILE"]) / 16)
    return waves * (config["TILE"] + 24) * (1 + 0.2 * abs(math.log2(config["UNROLL"] / {"a": 2, "b": 8}[shape["T"]])))


def shapes(count, seed):
    rng = random.Random(seed)
    return [{"M": round(2 ** rng.uniform(6, 12)), "T": rng.choice("ab")} for _ in range(count)]


def taught(count, time=seconds, seed=0, configs=CONFIGS):
    predictor = st.Predictor(seed)
    for shape in shapes(count, 1):
        predictor.tell(shape, [(config, time(shape, config)) for config in configs])
    return predictor


def loss(shape, picked):
    return min(seconds(shape, config) for config in picked) / min(seconds(shape, config) for config in CONFIGS) - 1


def cut(predictor, configs=CONFIGS, count=30):
    """How many of some shortlists leave something out."""
    return sum(len(predictor.shortlist(shape, configs)) < len(configs) for shape in shapes(count, 2))


@pytest.fixture(scope="module")
def predictor():
    return taught(80)


def test_it_ranks_shapes_that_it_was_never_told(predictor):
    assert fmean(loss(shape, predictor.rank(shape, CONFIGS)[:1]) for shape in shapes(50, 2)) < 0.02


def test_an_earned_shortlist_is_short_loses_little_and_is_everything_now_and_then(predictor):
    lists = [(shape, predictor.shortlist(shape, CONFIGS)) for shape in shapes(200, 2)]
    assert 1 <= sum(len(shortlist) == len(CONFIGS) for _, shortlist in lists) <= 20
    assert fmean(len(shortlist) for _, shortlist in lists) < 5
    assert fmean(loss(*each) for each in lists) < 0.01
    assert all(shortlist[0] is predictor.rank(shape, CONFIGS)[0] for shape, shortlist in lists[:20])


def test_with_no_history_everything_comes_back_in_its_order():
    assert st.Predictor().rank({"M": 1}, iter(CONFIGS)) == st.Predictor().shortlist({}, CONFIGS) == CONFIGS
    assert st.Predictor().rank({}, []) == st.Predictor().shortlist({}, []) == []


def test_a_shortlist_is_not_earned_by_few_races_nor_by_noise_nor_by_partial_races():
    rng = random.Random(0)
    assert cut(taught(7)) == 0
    assert cut(taught(40, lambda *_: rng.uniform(1, 2))) == 0
    assert cut(taught(40, configs=CONFIGS[::2])) == 0


def test_what_it_has_never_met_is_always_timed(predictor):
    assert len(predictor.shortlist({"M": 500, "T": "c"}, CONFIGS)) == len(CONFIGS)
    assert len(predictor.shortlist({"M": 10**6, "T": "a"}, CONFIGS)) == len(CONFIGS)
    assert len(predictor.shortlist({"M": 500, "T": "a", "N": 3}, CONFIGS)) == len(CONFIGS)
    newcomer = {"TILE": 8, "UNROLL": 1, "": "another"}
    assert cut(predictor, [*CONFIGS, newcomer])
    assert all(newcomer in predictor.shortlist(shape, [*CONFIGS, newcomer]) for shape in shapes(20, 2))


def test_a_full_race_that_goes_against_it_ends_the_shortlists_at_once():
    predictor = taught(40)
    assert cut(predictor)
    shape = {"M": 333, "T": "a"}
    predictor.tell(shape, [(config, 1 / seconds(shape, config)) for config in CONFIGS])
    assert cut(predictor) == 0


def test_answers_depend_on_the_history_and_not_on_when_it_was_asked_or_on_names(predictor):
    asked, rename = st.Predictor(), lambda values: {f"x{name}": value for name, value in reversed(values.items())}
    for index, shape in enumerate(shapes(80, 1)):
        asked.tell(rename(shape), [(rename(config), seconds(shape, config)) for config in CONFIGS])
        if index in (3, 76):
            asked.shortlist(rename(shape), map(rename, CONFIGS))
    for shape in shapes(10, 2):
        assert asked.rank(rename(shape), map(rename, CONFIGS)) == list(map(rename, predictor.rank(shape, CONFIGS)))


def test_what_was_measured_at_the_very_shape_outweighs_the_model():
    predictor, shape = st.Predictor(), {"M": 5}
    for config, time in zip(CONFIGS, [None, 3.0, 0.5, 2.0], strict=False):
        predictor.tell(shape, [(config, time)])
    predictor.tell(shape, [(CONFIGS[2], 9.0)])
    assert predictor.rank(shape, CONFIGS[:4]) == [CONFIGS[3], CONFIGS[1], CONFIGS[2], CONFIGS[0]]


def test_configs_that_fail_elsewhere_come_last():
    predictor = taught(12, lambda shape, config: None if config["TILE"] == 32 else seconds(shape, config))
    assert all(config["TILE"] != 32 for config in predictor.rank({"M": 500, "T": "a"}, CONFIGS)[:10])


@pytest.mark.parametrize(
    ("shape", "results", "error", "message"),
    [
        ([1], [], TypeError, "a shape must be a dict"),
        ({1: 1}, [], TypeError, "a shape must be a dict"),
        ({"M": 1.5}, [], TypeError, "'M' must be an integer or text, not 1.5"),
        ({"M": None}, [], TypeError, "'M' must be an integer or text"),
        ({}, {"a": 1}, TypeError, "results must be a list"),
        ({}, [{"a": 1, "b": 2}], TypeError, "a pair of a config and seconds"),
        ({}, [("a", 1)], TypeError, "a config must be a dict"),
        ({}, [({}, "1")], TypeError, "seconds must be a number"),
        ({}, [({}, -1)], ValueError, "finite and not negative"),
        ({}, [({}, math.nan)], ValueError, "finite and not negative"),
    ],
)
def test_bad_input_is_named_and_nothing_of_it_is_kept(shape, results, error, message):
    predictor = st.Predictor()
    good = [(CONFIGS[0], 2.0), (CONFIGS[1], 1.0)]
    with pytest.raises(error, match=message):
        predictor.tell(shape, good + results if isinstance(results, list) else results)
    assert predictor.rank({}, CONFIGS) == CONFIGS


def test_bad_seeds_and_configs_are_named():
    with pytest.raises(ValueError, match="the seed must be an integer"):
        st.Predictor(-1)
    with pytest.raises(TypeError, match="configs must be a list"):
        st.Predictor().shortlist({}, CONFIGS[0])


VALUES = some.none() | some.booleans() | some.integers() | some.floats() | some.text(max_size=2)
ANY_CONFIG = some.dictionaries(some.sampled_from(["", "A", "B"]), VALUES | some.lists(VALUES, max_size=2))
ANY_SHAPE = some.dictionaries(some.sampled_from("MN"), some.integers() | some.sampled_from(["", "f"]))
ANY_RESULTS = some.lists(some.tuples(ANY_CONFIG, some.none() | some.floats(0, 1e300)), max_size=4)


@settings(max_examples=40)
@given(some.lists(some.tuples(ANY_SHAPE, ANY_RESULTS), max_size=5), ANY_SHAPE, some.lists(ANY_CONFIG, max_size=5))
@pytest.mark.filterwarnings("error")
def test_any_history_gives_back_exactly_the_configs_that_were_offered(history, shape, configs):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trees, "_TREES", 2)
        predictor = st.Predictor()
        for told in history:
            predictor.tell(*told)
        assert sorted(map(id, predictor.rank(shape, configs))) == sorted(map(id, configs))
        assert sorted(map(id, predictor.shortlist(shape, configs))) == sorted(map(id, configs))


@pytest.mark.parametrize(("count", "width"), [(10_000, 4), (3, 10_000)])
def test_a_fit_is_bounded_however_many_shapes_or_configs_there_are(monkeypatch, count, width):
    fitted, boost = [], model.boost
    monkeypatch.setattr(trees, "_TREES", 3)
    monkeypatch.setattr(model, "boost", lambda rows, *more: fitted.append(len(rows)) or boost(rows, *more))
    predictor, configs = st.Predictor(), [{"P": value} for value in range(width, 0, -1)]
    for size in range(count):
        predictor.tell({"M": size}, [(config, config["P"]) for config in configs])
    assert predictor.rank({"M": -1}, configs)[0]["P"] <= max(1, width // 100)
    assert 0 < max(fitted) <= min(model.MOST_ROWS, 128 * count)


def test_the_stored_trees_predict_what_the_library_s_do():
    from sklearn.tree import DecisionTreeRegressor

    rng = np.random.default_rng(0)
    rows, targets = rng.random((300, 5), np.float32), rng.random(300)
    boosted = trees.boost(rows, np.zeros(300), np.arange(300) // 10, 0, lambda: None)
    fitted = DecisionTreeRegressor(max_depth=6).fit(rows, targets)
    trees._copy(fitted.tree_, boosted, -1)
    assert boosted.predict(boosted.leaves(rows)) == pytest.approx(0.15 * fitted.predict(rows), abs=1e-6)


def test_a_model_is_the_same_after_it_is_stored():
    points = list(map(config_point, CONFIGS))
    times = [(shape, np.array([seconds(shape, config) for config in CONFIGS])) for shape in shapes(20, 1)]
    fitted = model.fit([Observation(shape_point(shape), points, each, True) for shape, each in times], 0)
    loaded, record = storage.load(storage.dump(fitted)), earned([Audit(20, [0.0] * len(fitted.audits[0].losses))] * 8)
    assert loaded.audits == fitted.audits
    for shape in map(shape_point, [*shapes(5, 2), {"M": 99, "T": "c"}]):
        assert loaded.scores(shape, points).tolist() == fitted.scores(shape, points).tolist()
        assert loaded.shortlist(shape, points, record) == fitted.shortlist(shape, points, record)


@pytest.mark.slow
def test_the_library_is_needed_only_by_a_fit_and_its_absence_is_explained():
    program = (
        "import sys, shapetune as st; sys.modules['sklearn'] = None; predictor = st.Predictor()\n"
        "predictor.tell({}, [({'A': 1}, 1), ({'A': 2}, 2)]); print('told', flush=True); predictor.rank({}, [{}])"
    )
    done = subprocess.run(["env", sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "told\n"
    assert "pip install 'shapetune[search]'" in done.stderr
