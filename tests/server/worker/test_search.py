"""Rounds too big to race whole, through the service.

Tests of what a search finds run on a scripted clock, and the services of the tests give every search the same seed.
"""

import json

import numpy as np
import pytest

import shapetune as st
from tests.service_process import eventually
from tests.sets import DOUBLE, bowl, by_name, dawdle, kernel, make_set, run, scripted_bowl, start_job

ENDLESS = {"evaluations": 100_000, "stop_early": False}


def tried(job):
    return {candidate.name for candidate in job.candidates if candidate.status not in ("unmeasured", "skipped")}


def gap(winner, centre=(13, 6)):
    return sum(abs(winner.params[f"P{index}"] - middle) for index, middle in enumerate(centre))


def evaluated(service, job, count):
    return eventually(
        lambda: (
            (state := service.client.job(job)).search
            and state.search.evaluated >= count
            and state.progress.best
            and state
        )
    )


def test_a_big_round_is_searched_and_the_result_says_how_much_was_seen(client):
    document = make_set(scripted_bowl((30, 30)))
    job = run(client, document)
    assert gap(job.winner) <= 1
    assert (job.search.candidates, job.search.exact, job.search.stopped) == (900, True, "settled")
    assert job.search.evaluated == len(tried(job)) < 450
    assert job.search.share == job.search.evaluated / 900
    assert len(job.candidates) == 900
    assert run(client, document).search == client.ranking(document["name"], job.key, device="cpu").search == job.search


def test_a_round_of_128_is_raced_whole_unless_a_budget_is_smaller(client):
    document = make_set(scripted_bowl((16, 8)))
    job = run(client, document)
    assert (job.search, len(tried(job))) == (None, 128)
    job = run(client, document, size=7, budget=st.Budget(evaluations=10, stop_early=False))
    assert (job.search.stopped, len(tried(job))) == ("budget", 10)


def test_an_exhaustive_request_is_not_answered_by_a_searchs_winner(client):
    document = make_set(scripted_bowl((15, 10)))
    run(client, document, budget={"evaluations": 1})
    whole = run(client, document, budget="exhaustive")
    assert not whole.cached
    assert (whole.search.stopped, whole.search.share, gap(whole.winner)) == ("exhausted", 1, 0)
    assert run(client, document, budget="exhaustive").cached
    assert run(client, document).winner == whole.winner


def test_a_million_of_a_billion_compile_and_are_called(client):
    params = {name: list(range(1, 11)) for name in "ABCDEFGHI"}
    requires = ["A == B", "C == D", "E + F == 11"]
    document = make_set(
        kernel("k", dawdle("A * 100") + DOUBLE, params=params, requires=requires), kernel("lone", dawdle(9000) + DOUBLE)
    )
    assert client.register(document).candidates == 10**9 + 1
    assert client.plan(document["name"], device="cpu", x=st.Shape([100])).rounds == [["k[*]", "lone"]]
    job = run(client, document, budget={"evaluations": 30, "stop_early": False})
    assert 0.7e6 < job.search.candidates < 1.4e6
    assert len(job.candidates) == len(tried(job)) == 30
    assert "lone" in tried(job)
    assert job.winner.params["A"] == job.winner.params["B"]
    x = np.arange(100, dtype="float32")
    assert (client.kernel(document["name"])(x) == 2 * x).all()
    assert "an exhaustive round may have 100000" in run(client, document, budget="exhaustive").detail


def test_a_huge_space_with_few_valid_candidates_is_raced_whole_or_refused(client):
    few = scripted_bowl((40, 40, 40), (3, 3, 3), requires=["P0 == P1", "P1 == P2", "P0 * P1 <= N - 75"])
    job = run(client, make_set(few))
    assert (job.search, len(job.candidates), job.winner.name) == (None, 6, "bowl[P0=3,P1=3,P2=3]")
    with pytest.raises(st.InvalidRequest, match="no candidate serves"):
        run(client, make_set(few), size=10)
    assert (
        "no candidate serves"
        in run(client, make_set(scripted_bowl((40, 40, 40), requires=["P0 < P1", "P1 < P0"]))).detail
    )


def test_a_wrong_region_never_wins_though_it_is_fastest(client):
    job = run(client, make_set(scripted_bowl((30, 30), body="return x if p['P0'] > 10 else 2 * x")))
    assert job.winner.params["P0"] <= 10
    assert gap(job.winner) <= 5


def test_a_search_that_found_nothing_is_repeated_only_for_another_budget(client):
    document = make_set(scripted_bowl(body="raise ValueError"))
    first, again, larger = (run(client, document, budget={"evaluations": count}) for count in (5, 5, 9))
    assert (first.status, again.job, len(tried(larger))) == ("failed", first.job, 9)


def test_other_keys_and_earlier_versions_give_a_warm_start_but_no_winner(client):
    document = make_set(scripted_bowl((30, 30)))
    cold = run(client, document)
    edited = document | {"tunables": [scripted_bowl((25, 40))]}
    for changed, size, lessons in [(document, 200, 1), (edited, 200, 1), (edited, 300, 2)]:
        warm = run(client, changed, size=size, budget={"evaluations": 12})
        assert warm.search.earlier_tunes == lessons
        assert gap(warm.winner) <= gap(cold.winner) + 1
    broken = document | {
        "tunables": [scripted_bowl((30, 30), body=f"return x if p == {cold.winner.params} else 2 * x")]
    }
    assert by_name(run(client, broken, budget={"evaluations": 20}))[cold.winner.name].status == "wrong_result"


@pytest.mark.slow
def test_another_device_gives_a_warm_start(start_service, tmp_path):
    database = f"--database=sqlite:///{tmp_path}/shared.db"
    first, document = start_service(database), make_set(scripted_bowl((30, 30)))
    cold = run(first.client, document)
    other = run(first.client, make_set(kernel("k")))
    first.stop()
    second = start_service(database, CXX="no-such-compiler")
    warm = run(second.client, document, budget={"evaluations": 12})
    assert warm.device != cold.device
    assert (warm.search.earlier_tunes, warm.cached) == (1, False)
    assert second.client.sweep(other.set, tuned_in=other.version).counts == {"done": 1}
    assert gap(warm.winner) <= gap(cold.winner) + 1


def test_a_long_job_streams_its_best_so_far(service):
    job = start_job(service, make_set(bowl(floor=0.002)), budget={"seconds": 1.5, "stop_early": False})
    with service.http.stream("GET", f"/v1/jobs/{job}/events") as reply:
        states = [json.loads(line.removeprefix("data:")) for line in reply.iter_lines() if line.startswith("data:")]
    assert reply.headers["content-type"].startswith("text/event-stream")
    under_way = [state for state in states if state["progress"] and state["progress"]["best"]]
    assert under_way
    assert not any(state["winner"] for state in under_way)
    assert (states[-1]["status"], states[-1]["search"]["stopped"]) == ("done", "budget")


def test_a_cancelled_search_keeps_its_measurements_for_the_next(service):
    document = make_set(bowl((60, 60), floor=0.001))
    job = start_job(service, document, budget=ENDLESS)
    seen = evaluated(service, job, 20).search.evaluated
    kept = tried(service.client.cancel(job))
    assert len(kept) >= seen
    after = run(service.client, document, budget={"evaluations": 3})
    assert tried(after) > kept
    assert after.search.evaluated == len(tried(after))


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["restart", "kill"])
def test_an_interrupted_search_goes_on_where_it_was(start_service, ending):
    service = start_service()
    job = start_job(service, make_set(bowl((60, 60), floor=0.002)), budget=ENDLESS)
    before = evaluated(service, job, 40).search
    if ending == "restart":
        service.restart()
    else:
        service.descendants("shapetune.server.worker")[0].kill()
        eventually(lambda: "handed" in service.log.read_text() or "took back" in service.log.read_text())
    resumed_at = service.client.job(job).search.evaluated
    after = eventually(lambda: (search := service.client.job(job).search).evaluated != resumed_at and search)
    assert after.evaluated > resumed_at >= before.evaluated
    assert after.seconds > before.seconds
    names = [candidate.name for candidate in service.client.cancel(job).candidates]
    assert len(names) == len(set(names)) >= after.evaluated


@pytest.mark.parametrize("budget", ["all", {"seconds": 0}, {"evaluations": 1.5}, {"evals": 3}, 7])
def test_a_bad_budget_is_refused_by_name(service, budget):
    reply = service.http.post("/v1/tune", json={"set": "matmul", "budget": budget})
    assert (reply.status_code, reply.json()["detail"][:6]) == (422, "budget")
