"""What the search expects of a kernel before it has measured it, and that measurements overrule that."""

import math
import random
from statistics import median

import numpy as np

from shapetune.tuning.search import Search, Space
from shapetune.tuning.search.domain import Domain
from shapetune.tuning.search.features import Features
from shapetune.tuning.search.history import History

PARAMS = {"block": range(32, 1025, 32), "items": range(2, 23, 2), "method": range(4), "variant": range(3)}
SPACE = Space(PARAMS)
DOMAIN = Domain(SPACE)
FEATURES = Features(DOMAIN)


def rows(*changes):
    return np.array([DOMAIN.row({"block": 128, "items": 8, "method": 0, "variant": 0} | c) for c in changes])


def evaluations_to_the_best(time):
    best, counts = min(map(time, SPACE.listing(10_000))), []
    for seed in range(5):
        search = Search(SPACE, seed=seed)
        while search.told < 100 and not (search.best and search.best[1] < 1.02 * best):
            for config in search.ask(4):
                search.tell(config, time(config))
        counts.append(search.told)
    return median(counts)


def test_a_size_is_better_round_and_a_count_need_not_be():
    assert FEATURES.unround(rows({}, {"items": 22}, {"block": 96})).tolist() == [0, 0, 1]


def test_alternatives_numbered_from_0_are_about_equally_far_apart():
    first, *others = FEATURES.weighted(rows(*({"method": method} for method in range(4))))
    distances = np.linalg.norm(others - first, axis=1)
    assert distances.max() < 1.2 * distances.min()


def test_the_first_batch_spreads_over_the_alternatives():
    methods = [len({config["method"] for config in Search(SPACE, seed=seed).ask(4)}) for seed in range(20)]
    assert np.mean(methods) > 3.2  # four random ones have 2.7


def test_a_best_in_the_smallest_corner_is_found():
    assert evaluations_to_the_best(lambda c: math.log(c["block"] * c["items"]) + (c["method"] != 2)) <= 40


def test_a_best_that_is_not_round_is_found():
    def time(c):
        return 1 + math.log(c["block"] / 352) ** 2 + abs(c["items"] - 14) / 20 + (c["block"].bit_count() == 1)

    assert evaluations_to_the_best(time) <= 40


def test_history_says_which_params_matter():
    configs = random.Random(0).sample(SPACE.listing(10_000), 80)
    history = History([[(c, 1 + (c["method"] != 2)) for c in configs]], DOMAIN, FEATURES, additive=0.8)

    def relevance(change):
        before, after = FEATURES(rows({}, change))
        return history.relevance[:, FEATURES.aspects[before != after]].max()

    assert relevance({"method": 2}) > 3 * relevance({"variant": 2})
