import math
import random

import numpy as np
import pytest

from shapetune.tuning.search import Search, Space

GRID = {"a": range(8), "b": range(8), "c": [1, 2, 4, 8], "mode": ["x", "y", "z"]}


def frozen(config):
    return repr(sorted(config.items()))


def drain(search, rng):
    """Asks for batches of any size, and tells some late and some never."""
    asked, waiting = [], []
    while batch := search.ask(rng.choice([1, 3, 4, 16, 50])):
        asked += batch
        waiting += batch
        rng.shuffle(waiting)
        for _ in range(rng.randint(0, len(waiting))):
            search.tell(waiting.pop(), rng.choice([None, 0, 1.0, rng.random(), 1e-7]))
    return asked


def random_part(rng):
    values = [0, 1, 2, 48, -3, 0.5, "x", None, (1, 2), [1, 2], math.inf, 2**70]
    params = {
        name: rng.sample(values[: rng.choice([6, 12])], rng.randint(1, 4)) for name in "abc" if rng.random() < 0.8
    }
    space = Space(params, [lambda a, b: a != b] if {"a", "b"} <= set(params) else [])
    return [space] if rng.random() < 0.5 else space.listing(100) * 2


@pytest.mark.parametrize("seed", range(40))
def test_every_config_of_a_union_is_given_exactly_once(seed):
    rng = random.Random(seed)

    def listed(items):
        return [config for item in items for config in (item.listing(100) if isinstance(item, Space) else [item])]

    items = [item for _ in range(rng.randint(0, 4)) for item in random_part(rng)]
    history = [[(c, rng.choice([None, rng.random()])) for c in listed(random_part(rng))] for _ in range(seed % 3)]
    expected = sorted(set(map(frozen, listed(items))))
    search = Search(iter(items), history, seed)
    assert search.size == (len(expected), True)
    assert sorted(map(frozen, drain(search, rng))) == expected
    assert search.ask(1) == []


def test_a_space_that_is_not_listed_is_used_up_too(monkeypatch):
    monkeypatch.setattr("shapetune.tuning.search.domain._LISTED_UP_TO", 10)
    space = Space(GRID, [lambda a, b: a < b])
    search = Search([space, space.listing(999)[0], {"a": 9}])
    assert search.size == (28 * 12 + 1, True)
    asked = drain(search, random.Random(0))
    assert sorted(map(frozen, asked)) == sorted(map(frozen, [*space.listing(999), {"a": 9}]))


def test_overlapping_spaces_do_not_claim_an_exact_size():
    def big(name):
        return Space({"": [name], "a": range(1000), "b": range(1000)})

    assert Search([big("x"), big("y")]).size == (2_000_000, True)
    assert not Search([big("x"), big("x")]).size[1]


def test_a_seed_decides_everything():
    space = Space({name: range(30) for name in "abcd"}, [lambda a, b, c, d: (a + b + c + d) % 3 == 0])

    def run(seed, peek=False):
        search, asked = Search(space, [[({"a": i, "b": 3}, 1.0 + i) for i in range(20)]], seed), []
        for _ in range(5):
            for config in search.ask(4):
                search.tell(config, 1.0 + config["a"] + config["c"])
                asked.append(config)
                assert not peek or (search.best and not search.settled)
        return asked

    assert run(1) == run(1, peek=True) != run(2)


def test_values_come_back_as_they_were_given():
    asked = Search([Space({"": ["flag"], "v": [True]}), Space({"": ["count"], "v": [1]}), {"v": 1.0}]).ask(3)
    assert {c.get(""): type(c["v"]) for c in asked} == {"flag": bool, "count": int, None: float}


def test_changing_a_config_that_was_given_out_changes_nothing():
    search = Search([{"a": 1}])
    search.ask(1)[0]["a"] = 2
    search.tell({"a": 1}, 1.0)
    assert search.best == ({"a": 1}, 1.0)


def test_what_was_told_is_never_proposed_and_can_be_corrected():
    search = Search(Space({"a": [1, 2, 3]}))
    assert search.best is None
    search.tell({"a": 1}, 1.0)
    search.tell({"a": 2}, 2.0)
    search.tell({"a": 1}, None)
    assert (search.best, search.told, search.settled) == (({"a": 2}, 2.0), 2, False)
    assert search.ask(5) == [{"a": 3}]
    assert not search.settled
    search.tell({"a": 3}, None)
    assert search.settled


@pytest.mark.parametrize("seconds", [math.nan, -1, math.inf])
def test_a_time_must_be_one(seconds):
    with pytest.raises(ValueError, match="finite and not negative"):
        Search([{"a": 1}]).tell({"a": 1}, seconds)


@pytest.mark.parametrize("config", [{"a": 5, "b": 1}, {"a": 2, "b": 1}, {"a": 1}, {"a": 1, "b": 2, "c": 0}, {}])
def test_a_config_must_be_in_the_space(config):
    with pytest.raises(ValueError, match="not in the space"):
        Search(Space({"a": [1, 2], "b": [1, 2]}, [lambda a, b: a < b])).tell(config, 1.0)


def test_a_grid_given_as_a_dict_is_refused():
    with pytest.raises(TypeError, match="a grid of values is a Space"):
        Search(GRID)


@pytest.mark.parametrize("warm", [False, True])
def test_each_tunable_gets_a_turn_before_any_gets_two(warm):
    big = Space({"": ["big"], "a": range(1000), "b": range(1000)})
    history = [[({"": "big", "a": a, "b": a}, 1.0 + a) for a in range(50)]] * warm
    search = Search([big, Space({"": ["small"]} | GRID), {"": "library"}, {"": "by hand"}, {"": "third"}], history)
    assert len({config[""] for config in search.ask(2) + search.ask(3)}) == 5


def test_a_sparse_space_gives_only_valid_configs():
    params = {name: range(1, 401) for name in "abcde"}
    search = Search(Space(params, [lambda a, b: a == b, lambda b, c: c % b == 0, lambda c, d: c + d == 401]))
    for _ in range(10):
        batch = search.ask(8)
        assert len(batch) == 8
        for c in batch:
            assert c["a"] == c["b"] and c["c"] % c["b"] == 0 and c["c"] + c["d"] == 401
            search.tell(c, 1.0 + c["a"] + c["e"])
    assert search.told == 80


def test_a_space_too_sparse_to_survey_keeps_showing_new_parts():
    space = Space({name: range(2000) for name in "abcd"}, [lambda a, b: a == b, lambda b, c: b == c])
    surveyed = {row[0] for row in space.sample(4096, np.random.default_rng(0))}
    search, seen = Search(space), set()
    for _ in range(20):
        for config in search.ask(4):
            search.tell(config, 1.0 + abs(config["a"] - 1234))
            seen.add(config["a"])
    assert len(surveyed) < 30 and len(seen - surveyed) >= 5


def test_blas_is_kept_to_one_thread_only_while_asking():
    from threadpoolctl import threadpool_info, threadpool_limits

    def threads():
        return {pool["num_threads"] for pool in threadpool_info() if "numpy" in pool["filepath"]}

    seen = []
    search = Search(Space(GRID))
    propose = search._propose
    search._propose = lambda most: seen.append(threads()) or propose(most)
    with threadpool_limits(2):
        search.ask(1)
        assert (seen, threads()) == ([{1}], {2})
