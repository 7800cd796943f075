"""What a budget buys, and what it may cost others."""

import pytest

import shapetune as st
from shapetune.protocol.messages import Searched
from shapetune.server.store import budgets
from tests.server.worker.test_search import ENDLESS, evaluated, gap, tried
from tests.service_process import eventually
from tests.sets import HANG, bowl, kernel, make_set, racing, run, scripted_bowl, start_job

WEEK = {"seconds": 7 * 86400, "stop_early": False}


@pytest.mark.parametrize(
    ("stopped", "budget", "is_enough"),
    [
        ("budget", {"evaluations": 10}, True),
        ("budget", {"evaluations": 11}, False),
        ("budget", {"seconds": 2.0004}, True),
        ("budget", {"seconds": 3}, False),
        ("budget", {"seconds": 3, "evaluations": 5}, True),
        ("budget", None, False),
        ("settled", None, True),
        ("settled", {"seconds": 3, "stop_early": False}, False),
        ("settled", {"seconds": 1, "stop_early": False}, True),
        ("settled", "exhaustive", False),
        ("bound", "exhaustive", True),
        ("exhausted", ENDLESS, True),
    ],
)
def test_a_stored_search_is_enough_if_the_budget_would_have_ended_it(stopped, budget, is_enough):
    search = Searched(evaluated=10, candidates=900, exact=True, seconds=2, earlier_tunes=0, stopped=stopped)
    assert budgets.is_enough(search, st.Budget(**budget) if isinstance(budget, dict) else budget) == is_enough


def test_a_larger_budget_searches_on_and_a_smaller_is_answered_from_the_store(client):
    document = make_set(scripted_bowl())
    first, more = (run(client, document, budget={"evaluations": count}) for count in (1, 6))
    assert (more.cached, more.search.evaluated) == (False, 6)
    assert tried(more) > tried(first)
    assert [run(client, document, budget={"evaluations": count}).job for count in (6, 1)] == [more.job] * 2

    full = run(client, document, budget={"seconds": 60})
    assert (full.cached, full.search.stopped) == (False, "settled")
    assert gap(full.winner) <= 1 < gap(first.winner)
    assert client.winner(document["name"], full.key, device="cpu") == full.winner
    assert run(client, document).job == full.job


def test_a_sweep_with_a_larger_budget_searches_on(client):
    name = client.register(make_set(scripted_bowl())).name
    for count, is_cached, most in [(1, False, 1), (4, False, 4), (2, True, 4)]:
        sweep = client.sweep(name, [{"N": 5}], device="cpu", budget={"evaluations": count})
        assert client.sweep_shapes(sweep.sweep)[0].cached == is_cached
        assert client.ranking(name, "N=5", device="cpu").search.evaluated == most


def test_a_request_gets_its_own_budget_while_a_smaller_one_waits(service, client):
    blocker = start_job(service, make_set(kernel("spin", HANG), timeout=1000))
    document = make_set(scripted_bowl())
    small, large, again = (start_job(service, document, budget={"evaluations": count}) for count in (1, 5, 5))
    sweep = client.start_sweep(document["name"], [{"N": 100}], device="cpu", budget={"evaluations": 8})
    racing(service, blocker)
    behind = f"waiting behind job {blocker} ({client.job(blocker).set} at N=100, asked by service)"
    details = [client.job(small).detail, client.job(large).detail, client.get_sweep(sweep.sweep).detail]
    client.cancel(blocker)
    assert details == [behind, behind + " and 1 more", behind]
    assert (again, client.job(large).asked_by) == (large, "service")
    assert [client.job(job, wait=60).search.evaluated for job in (small, large)] == [1, 5]
    assert client.get_sweep(sweep.sweep, wait=60).counts == {"done": 1}
    assert client.ranking(document["name"], "N=100", device="cpu").search.evaluated == 8


@pytest.mark.parametrize("body", ["for (int i = 0; i < n; i++) y[i] = 2 * x[i];", "does not compile"])
def test_cancelling_stops_a_search_in_which_nothing_new_runs(service, client, body):
    unused = {f"UNUSED{index}": list(range(10)) for index in range(6)}
    job = start_job(service, make_set(kernel("k", body, params=unused)), budget=ENDLESS)
    try:
        eventually(lambda: (search := client.job(job).search) and search.evaluated > 5)
    finally:
        client.cancel(job)
    assert run(client, make_set(kernel("next")), timeout=30).winner


@pytest.mark.slow
def test_a_budget_is_capped_and_says_so(start_service):
    client = start_service(SHAPETUNE_MAX_SEARCH_SECONDS=0.5).client
    document, notice = make_set(bowl((60, 60), floor=0.002)), "the budget was capped at 0.5 s"
    first, again, counted = (run(client, document, budget=budget) for budget in (WEEK, WEEK, ENDLESS))
    assert (first.search.stopped, first.cached, again.cached, counted.cached) == ("budget", False, True, True)
    assert all(job.detail.startswith(notice) for job in (first, again, counted))

    whole, more = (run(client, document, size=7, budget="exhaustive") for _ in range(2))
    assert whole.detail.endswith("ask again to try the remaining candidates")
    assert tried(more) > tried(whole)

    sweep = client.sweep(document["name"], [{"N": 5}], budget=WEEK)
    assert sweep.detail.startswith(notice)
    assert client.sweep_shapes(sweep.sweep)[0].detail.startswith(notice)
    assert run(client, make_set(kernel("k")), budget={"evaluations": 5}).detail is None


@pytest.mark.slow
def test_a_long_search_takes_turns_with_other_requests(service, client):
    document = make_set(bowl((200, 200), floor=0.002))
    job = start_job(service, document, budget=WEEK)
    try:
        assert "capped at 3600 s" in evaluated(service, job, 5).detail
        other = start_job(service, make_set(kernel("k")))
        assert run(client, document, budget={"evaluations": 2}, timeout=90).winner
        assert client.job(other).status == "done"
        evaluated(service, job, client.job(job).search.evaluated + 1)
    finally:
        client.cancel(job)
