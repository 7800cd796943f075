"""What a tuner's earlier keys spare its later ones. The functions say how long they took."""

import functools
import uuid

import numpy as np
import pytest

import shapetune as st
from shapetune.client.calls import forecast
from tests.client.scripted_time import pause

RAN = []
TAUGHT = [2**power for power in range(4, 18)]


def stepped(x, step):
    """Step 3 is the best for short arrays, and 9 for long ones. At 5,000 elements only step 0 is right."""
    RAN.append(step)
    pause(0.01 * 1.5 ** abs(step - (3 if len(x) < 1000 else 9)))
    return 2 * x + (len(x) == 5000 and step > 0)


def taught_tuner(**options):
    """Gives a function that tunes a size, and returns the result and the steps that ran."""
    variants = [functools.partial(stepped, step=step) for step in range(12)]
    tunable_set = st.TunableSet(uuid.uuid4().hex, lambda x: str(len(x)), variants, reference=lambda x: x + x)
    tuner = st.Tuner(**options)

    def tune(size):
        RAN.clear()
        assert (tuner.execute(tunable_set, x := np.ones(size, np.int32)) == 2 * x).all()
        return tuner.result(tunable_set, str(size)), list(dict.fromkeys(RAN))

    for size in TAUGHT:
        tune(size)
    return tune


@pytest.fixture
def every_fit_pays(monkeypatch):
    monkeypatch.setattr(forecast, "_WORTH_A_FIT", 0)


@pytest.mark.slow
def test_a_later_key_runs_only_the_shortlist_unless_all_of_that_is_wrong(every_fit_pays):
    tune = taught_tuner()
    result, ran = min(map(tune, (6000, 7000)), key=lambda each: len(each[1]))  # one may be drawn for a full race
    assert ran[0] == 9 and len(ran) <= 6 and result.checked == "reference"
    spared = [each for each in result.candidates if each.status == "unmeasured"]
    assert [each.detail for each in spared] == ["it was not on the shortlist"] * (12 - len(ran))

    result, ran = tune(5000)
    assert len(ran) == 12 and result.winner.name == next(each.name for each in result.candidates if each.time_us)


@pytest.mark.slow
def test_a_budget_gets_a_full_race_in_the_predicted_order(every_fit_pays):
    _, ran = taught_tuner(budget="exhaustive")(6000)
    assert ran[0] == 9 and len(ran) == 12


@pytest.mark.parametrize("has_the_library", [True, False])
def test_nothing_changes_if_tunes_are_too_quick_to_pay_for_a_fit_or_the_library_is_absent(monkeypatch, has_the_library):
    monkeypatch.setattr(forecast, "_WORTH_A_FIT", 1e9 if has_the_library else 0)
    monkeypatch.setattr(forecast, "find_spec", lambda name: has_the_library)
    assert taught_tuner()(6000)[1] == list(range(12))


def test_the_integers_of_a_key_are_its_sizes():
    shape = forecast.shape_of_key("(512, 'torch.float16', 0.5, Mode(n=3))")
    assert shape == {"0": 512, "1": 3, "": "(, 'torch.float16', 0.5, Mode(n=))"}
