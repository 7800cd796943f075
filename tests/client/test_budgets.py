"""Tunes in this process that search, time out, or go on from what an earlier one measured."""

import functools
import random
import threading
import uuid

import numpy as np
import pytest

import shapetune as st
from shapetune.client.calls import bench, sampler
from shapetune.client.functions.params import params_of
from tests.client.scripted_time import pause
from tests.service_process import TOKEN

RAN = []
X = np.arange(5)


def tiled(x, rows, columns=0, error=0):
    """The fastest has 5 rows and 11 columns."""
    RAN.append((rows, columns))
    pause(0.01 * 1.5 ** (abs(rows - 5) + abs(columns - 11) * bool(columns)))
    return 2 * x + error


def variants(rows, columns=(0,), **options):
    return [functools.partial(tiled, rows=r, columns=c, **options) for r in rows for c in columns]


@pytest.fixture
def tune():
    """Each call is as a new process would make it. Gives the winner, the result, and the variants that ran."""
    name = uuid.uuid4().hex

    def tune(tunables, client=None, reference=lambda x: x + x, **options):
        tunable_set, tuner = st.TunableSet(name, len, tunables, reference=reference), st.Tuner(client, **options)
        RAN.clear()
        assert (tuner.execute(tunable_set, X) == 2 * X).all()
        return RAN[-1], tuner.result(tunable_set, 5), set(RAN)

    tune.name = name
    return tune


@pytest.fixture(params=["disk", "service"])
def place(request, monkeypatch, tmp_path):
    """Gives each tune its client. With a service, each has a cache of its own too."""
    if request.param == "disk":
        return lambda: None
    url = request.getfixturevalue("client").url

    def elsewhere():
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / uuid.uuid4().hex))
        return st.Client(url, TOKEN)

    return elsewhere


GRID = variants(range(1, 21), range(1, 21))


def test_a_long_list_is_searched_by_default(tune):
    winner, result, ran = tune(GRID)
    assert winner == (5, 11) and len(ran) < len(GRID) / 2
    assert sum(each.status == "unmeasured" for each in result.candidates) == len(GRID) - len(ran)
    assert not result.unfinished


@pytest.mark.parametrize("has_the_extra", [True, False])
def test_a_budget_limits_the_candidates_that_run(tune, monkeypatch, has_the_extra):
    if not has_the_extra:
        monkeypatch.setattr(sampler, "find_spec", lambda name: None)
    winner, _, ran = tune(GRID[:100], budget=st.Budget(evaluations=20))
    assert len(ran) == 20
    assert abs(winner[0] - 5) + abs(winner[1] - 11) == min(abs(r - 5) + abs(c - 11) for r, c in ran)


def test_an_exhaustive_budget_runs_all_and_a_bad_one_is_refused(tune):
    assert len(tune(GRID[:140], budget="exhaustive")[2]) == 140
    for budget in ["all", {"seconds": -1}, 5]:
        with pytest.raises(st.InvalidRequest, match="budget"):
            st.Tuner(budget=budget)


def test_a_search_sees_the_values_that_make_each_variant():
    def closure(size):
        return lambda x: x * size

    class Tile:
        def __init__(self):
            self.shape, self.calls = (4, "rows"), []

        __call__ = print

    def seen(tunable):
        return {name: value for name, value in params_of(tunable).items() if name}

    assert seen(st.Tunable("a", closure(8))) == {"size": 8}
    assert seen(st.Tunable("b", Tile())) == {"shape.0": 4, "shape.1": "'rows'"}
    assert seen(st.Tunable.identified((16, 32), print)) == {"identity.0": 16, "identity.1": 32}
    assert params_of(st.Tunable("a", closure(8)))[""] == params_of(st.Tunable("c", closure(9)))[""]


def test_a_timeout_gives_the_best_so_far_and_later_tunes_go_on(tune, place):
    tunables, steps = [*variants([5], error=1), *variants([9, 8, 7, 6, 10, 11, 5])], []
    while not steps or steps[-1][1].unfinished:
        steps.append(tune(tunables, place(), timeout=0))
    assert [winner[0] for winner, _, _ in steps] == [9, 8, 7, 6, 6, 6, 5, 5]
    assert all(result.checked == "reference" and len(ran) <= 4 for _, result, ran in steps)
    statuses = [each.status for each in steps[-1][1].candidates]
    assert (statuses.count("wrong_result"), statuses.count("unmeasured")) == (1, 0)
    assert tune(tunables, place())[2] == {(5, 0)}


def test_a_search_that_timed_out_ends_within_the_same_budget(tune):
    budget, ran = st.Budget(evaluations=6), set()
    for _ in range(7):
        _, result, more = tune(GRID[:30], budget=budget, timeout=0)
        ran |= more
    assert len(ran) == 6 and not result.unfinished


def test_an_unfinished_result_serves_a_program_that_does_not_tune(tune, tmp_path):
    tunables = variants([7, 6, 5])
    assert tune(tunables, timeout=0)[0] == (7, 0)
    st.export_lock(tmp_path / "winners.lock")
    assert tune(tunables, on_miss="fail")[2] == tune(tunables, lock=tmp_path / "winners.lock")[2] == {(7, 0)}
    assert tune(tunables)[0] == (5, 0)


def test_one_that_waits_for_anothers_tune_takes_its_unfinished_result(tune):
    tunable_set, tuners = st.TunableSet("shared", len, variants([7, 6, 5])), [st.Tuner(timeout=30) for _ in range(2)]
    tuners[0].chooser._timeout = 0
    waiter = threading.Thread(target=tuners[1].execute, args=(tunable_set, X))
    looked = threading.Event()
    find = tuners[1].chooser._fleet.find
    tuners[1].chooser._fleet.find = lambda *args: (find(*args), looked.set())[0]

    def bounds(*args):  # the first tuner has its turn by now
        waiter.start()
        looked.wait(30)
        return ()

    assert tunable_set.version
    tunable_set.bounds = bounds
    tuners[0].execute(tunable_set, X)
    waiter.join()
    assert [tuner.result(tunable_set, 5).winner.name for tuner in tuners] == ["tiled[rows=7,columns=0]"] * 2


@pytest.mark.parametrize("reference", [lambda x: x + x, None], ids=["reference", "majority"])
def test_adding_a_function_runs_only_it_and_the_leaders(tune, place, reference):
    rows = list(range(6, 16))
    tune(variants(rows), place(), reference)
    for added, best in [(16, 6), (5, 5)]:
        rows.insert(3, added)
        winner, result, ran = tune(variants(rows), place(), reference)
        assert (winner[0], {r for r, _ in ran}) == (best, {6, 7, 8, added})
        assert all(each.time_us for each in result.candidates) and len(result.candidates) == len(rows)


def test_adding_to_a_searched_list_does_not_search_again(tune):
    budget = st.Budget(evaluations=20)
    tune(GRID[100:], budget=budget)
    winner, _, ran = tune([*GRID[100:], *variants([5], [11])], budget=budget)
    assert winner == (5, 11) and len(ran) == 4


def test_an_edited_function_is_timed_again_and_another_reference_starts_afresh(tune):
    def named(error):
        return [*variants(range(6, 12)), st.Tunable("edited", variants([5], error=error)[0])]

    assert tune(named(1))[0] == (6, 0)
    assert tune(named(0))[0] == (5, 0)
    assert len(tune(named(0), reference=lambda x: 2 * x)[2]) == 7


def test_added_functions_may_overturn_the_majority(tune):
    wrong = variants([5, 6, 7], error=1)
    st.Tuner().execute(st.TunableSet(tune.name, len, wrong), X)
    right = [lambda x: tiled(x, 8), lambda x: tiled(x, rows=9)]
    assert tune([*wrong, *right], reference=None)[0] == (8, 0)


def test_a_retune_or_an_invalidation_measures_everything_again(tune, client):
    tune(variants(range(5, 12)), client)
    assert len(tune(tunables := variants(range(5, 13)), client)[2]) == 4
    client.invalidate(tune.name, "5")
    assert len(tune(tunables, client)[2]) == 8
    client.retune(tune.name, "5")
    assert len(tune(tunables, client)[2]) == 8


@pytest.mark.parametrize("seed", range(3))
def test_any_series_of_edits_and_timeouts_ends_at_the_fastest_right_function(tune, seed):
    draw, rows = random.Random(seed), {20: 0}
    for _ in range(8):
        rows |= {draw.randrange(5, 20): draw.random() < 0.3 for _ in range(draw.randrange(3))}
        rows.pop(draw.randrange(5, 20), None)
        tunables = [variants([row], error=int(error))[0] for row, error in rows.items()]
        if draw.random() < 0.5:
            tune(tunables, timeout=0)
        assert tune(tunables)[0][0] == min(row for row, error in rows.items() if not error)


def test_candidates_are_compiled_in_waves_as_they_come_up(monkeypatch):
    monkeypatch.setattr(bench, "usable_cores", lambda: 1)
    waves, names = [], [str(index) for index in range(20)]
    queue = bench.CompileQueue(waves.append)
    queue.add(names)
    for name in names[:10]:
        queue.ensure(name)
    assert waves == [names[:8], names[8:16]]
