import numpy as np

from shapetune.tuning.search.search import has_settled


def patience(last_gain, params=6, confirmed=0.0, drift=1.0, before=1.04):
    """Evaluations from the last gain to the stop."""
    seconds = np.concatenate([np.full(last_gain, before), np.linspace(1, drift, 500)])
    return next(n for n in range(1, 500) if has_settled(seconds[: last_gain + n], params, confirmed))


def test_gains_within_the_noise_do_not_prolong_a_search():
    assert patience(10, drift=0.98) == patience(10)


def test_more_params_get_longer():
    assert patience(10, params=24) == 2 * patience(10, params=6)


def test_history_shortens_a_search_only_if_it_led_to_the_best_early():
    assert patience(2, confirmed=1) < patience(20, confirmed=1) < patience(60, confirmed=1) == patience(60)
    assert patience(2, confirmed=0.5) == patience(2)


def test_history_whose_first_picks_were_well_behind_shortens_a_search_less():
    near, rough, far = (patience(6, confirmed=1, before=before) for before in (1.04, 1.1, 2))
    assert near < rough < far == patience(6)
