"""Keys, jobs and stored winners, over HTTP."""

from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

import shapetune as st
from tests.service_process import eventually
from tests.sets import DOUBLE, N, X, Y, dawdle, kernel, make_set, python, run, scripted, statuses

ANCHORED = {"N": "anchor(N)"}


def body(document, size=100, **fields):
    return {"set": document["name"], "device": "cpu", "inputs": {"x": {"shape": [size], "dtype": "float32"}}, **fields}


def at_once(service, bodies):
    with ThreadPoolExecutor(len(bodies)) as pool:
        return list(pool.map(lambda one: service.http.post("/v1/tune", json=one).json(), bodies))


def vector_and_scalar(**fields):
    tunables = [kernel("by4", requires=["N % 4 == 0"]), kernel("scalar", dawdle(5000) + DOUBLE, **fields)]
    return make_set(*tunables, key=ANCHORED)


def test_sixteen_requests_make_one_job_whose_winner_outlasts_a_restart_but_not_an_edit(start_service):
    service = start_service()
    document = make_set(kernel("a", headers={"h.h": "// 1"}), kernel("b", DOUBLE + "if (n < 0) *y = 0;"))
    service.client.register(document)
    replies = at_once(service, [body(document)] * 16)
    assert len({(reply["job"], reply["status"], reply["winner"]["name"]) for reply in replies}) == 1

    service.restart()
    again = run(service.client, document)
    assert (again.cached, again.job, again.winner.name) == (True, replies[0]["job"], replies[0]["winner"]["name"])
    for change in ({"source": document["tunables"][0]["source"] + "\n"}, {"headers": {"h.h": "// 2"}}):
        edited = document | {"tunables": [document["tunables"][0] | change]}
        service.client.register(edited)
        assert service.client.winner(document["name"], "N=100") is None
        assert not run(service.client, edited).cached
    assert service.client.winner(document["name"], "N=100", version=again.version) == again.winner
    assert service.client.tune(document["name"], x=st.Shape([100]), version=again.version).cached


def test_different_shapes_of_one_key_share_a_job(service):
    document = make_set(kernel("a"), kernel("b", DOUBLE + ";;"), key=ANCHORED)
    service.client.register(document)
    replies = at_once(service, [body(document, size) for size in range(100, 108)])
    assert len({(reply["job"], reply["winner"]["name"]) for reply in replies}) == 1


def test_a_winner_is_only_handed_to_a_shape_that_it_serves(client):
    document = vector_and_scalar()
    first, second = run(client, document, size=128), run(client, document, size=126)
    assert (first.key, first.winner.name, second.key, second.winner.name) == ("N=128", "by4", "N=128", "scalar")
    assert second.cached

    ranking = client.ranking(document["name"], "N=128", device="cpu")
    assert [(entry.name, entry.requires) for entry in ranking.ranking] == [("by4", ["N % 4 == 0"]), ("scalar", [])]
    assert ranking.winner.name == "scalar"
    winners = [client.winner(document["name"], {"N": 128}, device="cpu", dims={"N": n}).name for n in (124, 126)]
    assert winners == ["by4", "scalar"]
    with pytest.raises(st.InvalidRequest, match="has the key N=256"):
        client.winner(document["name"], "N=128", device="cpu", dims={"N": 129})


def test_concurrent_shapes_of_one_key_each_get_a_winner_that_serves_them(service):
    document = vector_and_scalar()
    service.client.register(document)
    sizes = [128, 126] * 4
    for size, reply in zip(sizes, at_once(service, [body(document, size, wait=0) for size in sizes]), strict=True):
        assert service.client.job(reply["job"], wait=60).winner.name in ["scalar", "by4"][: 1 + (size == 128)]


def test_the_plan_goes_on_for_a_shape_that_no_checked_candidate_serves(client):
    document = vector_and_scalar(groups={"g": 0}) | {"groups": {"g": {}}}
    document["tunables"][0]["groups"] = {"g": 1}
    name = document["name"]
    assert statuses(run(client, document, size=128)) == {"by4": "measured", "scalar": "unmeasured"}
    assert client.ranking(name, "N=128", device="cpu").winner is None
    assert client.winner(name, "N=128", device="cpu", dims={"N": 126}) is None

    odd = run(client, document, size=126)
    assert (odd.cached, statuses(odd)) == (False, {"by4": "skipped", "scalar": "measured"})
    assert client.winner(name, "N=128", device="cpu").name == "scalar"
    assert run(client, document, size=128).winner.name == "by4"


def test_a_lower_group_wins_when_the_top_one_skips_all_its_members(service):
    groups = {"top": {"priority": "5 if N >= 128 else -1"}, "lower": {"priority": 1}}
    tunables = [kernel("a", groups={"top": -1}), kernel("b", groups={"lower": 0})]
    document = make_set(*tunables, groups=groups, key=ANCHORED)
    assert statuses(run(service.client, document)) == {"a": "skipped", "b": "measured"}
    plan = service.http.post("/v1/plan", json=body(document)).json()
    expected = {"key": "N=128", "baselines": [], "rounds": [["b"]], "skipped": {"a": "negative priority"}}
    assert {field: plan[field] for field in expected} == expected


def test_a_flag_can_be_in_the_key_and_a_macro(client):
    args = [X, Y, N, {"name": "negate", "dtype": "bool", "value": False}]
    source = "for (int i = 0; i < n; i++) y[i] = NEGATE ? -x[i] : x[i];"
    tunable = kernel(
        "k", source, signature="float *x, float *y", defines={"NEGATE": "negate", "n": "N"}, args=["x", "y"]
    )
    document = make_set(tunable, args=args, reference="def f(x, negate): return -x if negate else x")
    jobs = [run(client, document), run(client, document, negate=True)]
    assert [(job.key, job.status) for job in jobs] == [("N=100,negate=0", "done"), ("N=100,negate=1", "done")]


def test_a_flag_that_the_key_leaves_out_is_checked_both_ways(client):
    args = [X, Y, N, {"name": "negate", "dtype": "bool", "value": False}]
    ignoring = kernel("k", signature="float *x, float *y, int n, int negate")
    document = make_set(ignoring, args=args, key={"N": "N"}, reference="def f(x, negate): return (2 - 4 * negate) * x")
    assert "at negate=1: y[0]" in run(client, document).detail


def test_a_forced_tune_keeps_the_winner_among_equals(client):
    # Each tune has another fastest, by less than the margin that the stored winner is given.
    lead = "0.01 * (p['WHICH'] == Random(getpid()).randrange(3))"
    imports = "from os import getpid\nfrom random import Random"
    document = make_set(scripted(f"0.002 * (1 - {lead})", before=imports, params={"WHICH": [0, 1, 2]}))
    first = run(client, document)
    again = [run(client, document, force=True) for _ in range(4)]
    assert {job.winner.name for job in again} == {first.winner.name}
    assert len({job.job for job in [first, *again]}) == 5


def test_a_winner_has_an_etag_that_changes_with_it(service):
    document = make_set(kernel("k"), args=[X | {"dtype": "T"}, Y, N])
    job = run(service.client, document)
    path = f"/v1/winners/{document['name']}/T=float32,N=100?device={job.device}"
    first = service.http.get(path)
    assert (first.json()["key"], first.json()["winner"]["spread"] >= 0) == ("N=100,T=float32", True)
    unchanged = service.http.get(path, headers={"If-None-Match": first.headers["etag"]})
    assert (unchanged.status_code, unchanged.content) == (304, b"")

    forced = run(service.client, document, force=True)
    changed = service.http.get(path, headers={"If-None-Match": first.headers["etag"]})
    assert (changed.status_code, changed.json()["job"]) == (200, forced.job)
    assert run(service.client, document).job == forced.job


def test_another_api_process_drops_an_old_answer_within_a_second(service, start_service):
    other = start_service(f"--database=sqlite:///{quote(str(service.data))}/shapetune.db", devices=None)
    document = make_set(kernel("k"))
    first = run(service.client, document)

    def seen():
        ranking = other.client.ranking(document["name"], "N=100", device="cpu")
        return ranking and ranking.job

    assert seen() == seen() == first.job
    forced = run(service.client, document, force=True)
    eventually(lambda: seen() == forced.job, seconds=1)
    service.client.register(document | {"timeout": 3})
    eventually(lambda: seen() is None, seconds=1)


def test_a_result_never_answers_for_another_device(service):
    job = run(service.client, make_set(kernel("k")))
    hardware = job.device.partition(".")[0]
    assert service.client.winner(job.set, job.key, device=hardware) == job.winner
    for other in (hardware + "-pcie", hardware + ".00000000"):
        with pytest.raises(st.NotFound, match="unknown device"):
            service.client.winner(job.set, job.key, device=other)


def test_a_gpu_is_never_answered_from_the_cpu(start_service):
    service = start_service()
    with pytest.raises(st.NotFound, match="unknown device 'cuda'"):
        run(service.client, make_set(python("def f(x): return 2 * x", "k")), "cuda")


def test_the_api_process_loads_no_gpu_library_and_no_kernel(service):
    run(service.client, make_set(kernel("k")))
    with open(f"/proc/{service.process.pid}/maps") as maps:
        assert not [line for line in maps if any(word in line for word in ("cupy", "nvrtc", "libcuda", "memfd"))]


def test_a_stopping_service_answers_those_who_wait(start_service):
    service = start_service()
    document = make_set(python("import time\ndef f(x): time.sleep(100)", "k"), timeout=200)
    service.client.register(document)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(service.http.post, "/v1/tune", json=body(document, wait=100))
        job = service.http.post("/v1/tune", json=body(document, wait=0)).json()["job"]
        eventually(lambda: service.client.job(job).progress)
        service.process.terminate()
        assert waiting.result().status_code == 202
    assert service.process.wait(30) == 0
