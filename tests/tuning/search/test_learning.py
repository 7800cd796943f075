"""That the search is any good, on made-up kernels. Each bound is far from what chance would reach."""

import math
import random
from statistics import median

import numpy as np
import pytest

from shapetune.tuning.search import Search, Space
from shapetune.tuning.search.process import GaussianProcess
from shapetune.tuning.search.values import most_telling

SIZES = [1, 2, 4, 8, 16, 32, 64, 128]
PARAMS = {"x": SIZES, "y": SIZES, "unroll": range(1, 9), "layout": ["rows", "columns", "tiles"], "idle": range(5)}
SPACE = Space(PARAMS)
CONFIGS = SPACE.listing(10_000)


def kernel(c, x=8, unroll=3):
    """1 at its best, which one config in 1,536 is."""
    penalty = math.log2(c["x"] / x) ** 2 + math.log2(c["x"] * c["y"] / 256) ** 2 + abs(c["unroll"] - unroll)
    return (1 + 0.1 * penalty) * (1 if c["layout"] == "tiles" else 1.4)


def tune(search, time, budget):
    told = []
    while len(told) < budget:
        for config in search.ask(4):
            told.append((config, time(config)))
            search.tell(*told[-1])
    return told


def evaluations(history_for=lambda rng: [], budget=100):
    counts = []
    for seed in range(5):
        search = Search(SPACE, history_for(random.Random(seed)), seed)
        while search.told < budget and not (search.best and search.best[1] < 1.05):
            tune(search, kernel, 4)
        counts.append(search.told)
    return median(counts)


def measured(time, rng, count=100):
    return [(config, time(config)) for config in rng.sample(CONFIGS, count)]


@pytest.fixture(scope="module")
def cold():
    return evaluations()


def test_the_best_is_found_in_a_small_share_of_the_space(cold):
    assert cold <= 80


def test_a_vast_space_is_climbed():
    def time(config):
        return 1 + sum((value / 999 - 0.3) ** 2 for value in config.values()) * 10

    search = Search(Space({name: range(1000) for name in "abcde"}))
    assert min(seconds for _, seconds in tune(search, time, 100)) < 1.1


def test_a_region_that_fails_is_shunned():
    def time(config):
        return None if config["x"] * config["y"] > 32 else kernel(config)

    assert sum(time(config) is None for config in CONFIGS) > 0.65 * len(CONFIGS)
    assert sum(seconds is None for _, seconds in tune(Search(SPACE), time, 80)[20:]) < 0.4 * 60


def test_a_search_in_which_everything_fails_goes_on():
    search = Search(SPACE)
    tune(search, lambda config: None, 40)
    assert (search.told, search.best, search.settled) == (40, None, False)


def test_history_helps_at_any_scale_and_from_another_version(cold):
    def history(rng):
        told = tune(Search(SPACE, seed=rng.randrange(99)), lambda c: 1e-6 * kernel(c), 80)
        return [[({**c, "idle": 7, "dropped": "yes"}, seconds) for c, seconds in told]]

    assert evaluations(history) <= cold / 4


def test_a_lone_winner_is_tried_at_once():
    assert CONFIGS[1234] in Search(SPACE, [[(CONFIGS[1234], 1.0)]]).ask(4)


def test_the_tune_that_predicts_is_preferred_to_those_listed_before_it(cold):
    def history(rng):
        wrong = [measured(lambda c: kernel(c, x=128, unroll=8), rng) for _ in range(3)]
        return [*wrong, [(config, kernel(config)) for config in CONFIGS]]

    assert evaluations(history) <= cold / 2


@pytest.mark.parametrize("time", [lambda c: 1 / kernel(c), lambda c: random.Random(str(c)).random()])
def test_misleading_history_costs_little(cold, time):
    assert evaluations(lambda rng: [measured(time, rng) for _ in range(3)], budget=200) <= 1.5 * cold


def test_it_settles_near_the_best_and_sooner_when_well_advised():
    def until_settled(history):
        search, told = Search(SPACE, history), []
        while not search.settled:
            told += tune(search, kernel, 4)
        assert search.best[1] < 1.05
        return told

    first = until_settled([])
    assert len(until_settled([first])) < len(first) / 2 < 125


def test_it_does_not_settle_while_a_tunable_has_had_no_turn():
    search = Search([SPACE, {"": "library"}])
    for config in CONFIGS[:400]:
        search.tell(config, 1.0)
    assert not search.settled
    search.tell({"": "library"}, 2.0)
    assert search.settled


def test_a_process_learns_which_aspect_matters():
    points = np.random.default_rng(0).uniform(-0.5, 0.5, (240, 6)).astype(np.float32)
    targets = np.sin(9 * points[:, 0])

    def error(steps):
        process = GaussianProcess(np.arange(6), np.full(6, 0.5), np.full(6, 0.2))
        process.fit(points[:40], targets[:40], steps)
        return np.abs(process.mean(points[40:]) - targets[40:]).mean()

    assert error(30) < error(0) / 3


@pytest.mark.parametrize("length", [100, 101, 130, 2000])
def test_a_long_tune_is_cut_down_to_its_fastest_its_latest_and_a_spread(length):
    seconds = np.random.default_rng(length).random(length)
    chosen = set(most_telling(seconds, 100))
    assert len(chosen) == 100
    assert {*seconds.argsort()[:40], *range(length - 25, length), seconds.argmax()} <= chosen
