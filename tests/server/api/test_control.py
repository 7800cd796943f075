"""Pinning, invalidating, rolling back, re-tuning and comparing, and the lists that show it all."""

import getpass

import numpy as np
import pytest

import shapetune as st
from tests.server.api.test_access import new_token
from tests.service_process import TOKEN
from tests.sets import DOUBLE, HANG, dawdle, kernel, make_set, run, scripted

CPU = {"device": "cpu"}


def two_speeds(**fields):
    return make_set(kernel("fast"), kernel("slow", dawdle(3000) + DOUBLE), kernel("wrong", ""), **fields)


def test_a_pin_is_served_everywhere_outlasts_a_retune_and_can_be_lifted(service, client):
    document = two_speeds()
    name = run(client, document).set
    with pytest.raises(st.InvalidRequest, match="can be pinned: fast, slow"):
        client.pin(name, "N=100", "wrong", **CPU)
    assert client.winner(name, "N=100", **CPU).name == "fast"
    before = client.kernel(name)
    client.pin(name, {"N": 100}, "slow", **CPU)
    assert client.kernel(name) is not before
    served = [
        run(client, document).winner,
        run(client, document, force=True).winner,
        client.winner(name, "N=100", **CPU),
    ]
    assert {(winner.name, winner.pinned) for winner in [*served, client.winners(name, **CPU)[0].winner]} == {
        ("slow", True)
    }
    with pytest.raises(st.InvalidRequest, match="unpin it first"):
        client.invalidate(name, "N=100", **CPU)
    client.unpin(name, "N=100", **CPU)
    assert [(entry.name, entry.pinned) for entry in client.ranking(name, "N=100", **CPU).ranking] == [
        ("fast", False),
        ("slow", False),
    ]
    with pytest.raises(st.NotFound, match="no pin"):
        client.unpin(name, "N=100", **CPU)


def test_a_pin_is_not_handed_to_a_shape_that_it_does_not_serve_or_kept_once_it_is_wrong(client):
    wrong_at_90 = kernel("by2", DOUBLE + "if (n == 90) y[0] = 7;", requires=["N % 2 == 0"])
    document = make_set(wrong_at_90, kernel("any", dawdle(3000) + DOUBLE), key={"N": "anchor(N)"})
    name = run(client, document).set
    client.pin(name, "N=128", "by2", **CPU)
    assert run(client, document, size=101).winner.name == "any"
    assert run(client, document, size=90, force=True).winner.name == "any"
    assert [entry.name for entry in client.ranking(name, "N=128", **CPU).ranking] == ["any"]


def test_invalidating_drops_winners_and_remembered_failures_but_no_pin(client):
    document = make_set(kernel("k", requires=["N > 1"]), kernel("hang", HANG, requires=["N < 3"]), timeout=0.3)
    failed, first, _, _ = (run(client, document, size=size) for size in (1, 3, 4, 5))
    name = document["name"]
    assert run(client, document, size=1).job == failed.job
    client.invalidate(name, "N=1", **CPU)
    assert "did not finish" in (again := run(client, document, size=1)).detail
    assert (again.job != failed.job, "remembered" in again.detail) == (True, False)
    client.invalidate(name, "N=3", **CPU)
    assert (client.winner(name, "N=3", **CPU), run(client, document, size=3).job != first.job) == (None, True)
    client.pin(name, "N=5", **CPU)
    for key, error in [(None, st.InvalidRequest), ("", st.InvalidRequest), ("N=9", st.NotFound)]:
        with pytest.raises(error):
            client.invalidate(name, key, **CPU)
    assert client.invalidate(name, all=True, **CPU).detail == "winners dropped: 2; pinned and kept: 1"
    assert [tuned.key for tuned in client.winners(name, **CPU)] == ["N=5"]


def test_rollbacks_walk_back_through_the_versions_that_were_current(start_service, database_url):
    service = start_service(f"--database={database_url}")
    client, document = service.client, make_set(kernel("one"))
    name, one = document["name"], run(client, document).version
    two = client.register(document | {"tunables": [kernel("two")]}).version
    staged = client.register(document | {"tunables": [kernel("staged")]}, current=False).version
    assert client.get_set(name).version == two
    three = client.register(document | {"tunables": [kernel("three")]}).version
    assert [(v.version, v.current) for v in client.versions(name)] == [
        (three, True),
        (staged, False),
        (two, False),
        (one, False),
    ]
    assert [client.rollback(name).version for _ in range(2)] == [two, one]
    assert client.winner(name, "N=100").name == "one"
    with pytest.raises(st.NotFound, match="no previous version"):
        client.rollback(name)
    with pytest.raises(st.NotFound, match="no version"):
        client.rollback(name, client.get_set("matmul").version)
    assert client.rollback(name, staged).replaced == one
    actions = [change.action for change in reversed(client.changes(name))]
    assert actions == ["register", "register", "stage", "register", "rollback", "rollback", "rollback"]


def test_changes_record_who_made_them(service):
    document = two_speeds()
    token = new_token(service, "publish")
    with st.Client(service.url, token) as client:
        name = run(client, document).set
        client.register(document)
        run(client, document, force=True)
        client.retune(name, **CPU)
    service.http.put(f"/v1/winners/{name}/N=100/pin?device=cpu")
    pin, *others = service.client.changes(name)
    assert (pin.action, pin.who, pin.key, pin.detail) == ("pin", "service", "N=100", "fast")
    assert [change.action for change in others] == ["retune", "retune", "register"]
    assert all(change.who.startswith(f"a test ({getpass.getuser()}@") and change.token in token for change in others)
    assert TOKEN not in str(pin)


def test_a_retune_times_the_same_shapes_again(client):
    document = make_set(kernel("k"), key={"N": "anchor(N)"})
    name, jobs = document["name"], [run(client, document, size=size).job for size in (5, 100)]
    assert client.retune(name, "N=8", **CPU).counts == {"done": 1}
    assert [(tuned.timed_at, tuned.job in jobs) for tuned in client.winners(name, **CPU)] == [
        ({"N": 100}, True),
        ({"N": 5}, False),
    ]
    assert client.retune(name, **CPU).counts == {"done": 2}
    assert not {tuned.job for tuned in client.winners(name, **CPU)} & set(jobs)
    with pytest.raises(st.NotFound):
        client.retune(name, "N=2", **CPU)


def napping(milliseconds):
    return scripted(f"({milliseconds}) / 1000")


def test_a_comparison_finds_the_keys_that_changed(client):
    document = make_set(napping(20), key={"N": "anchor(N)"})
    name = client.register(document).name
    client.sweep(name, grid={"N": [3, 7, 15, 31]}, **CPU)
    client.register(document | {"tunables": [napping("{3: 2, 7: 60}.get(len(x), 20)") | {"requires": ["N < 31"]}]})
    client.tune(name, x=np.ones(8, "float32"), **CPU)
    assert {key.verdict for key in client.compare(name, **CPU).keys} == {"missing"}
    comparison = client.compare(name, tune=True, threshold=0.5, **CPU)
    assert {key.key: key.verdict for key in comparison.keys} == {
        "N=4": "faster",
        "N=8": "slower",
        "N=16": "same",
        "N=32": "missing",
    }
    assert not comparison.passed
    assert client.compare(name, comparison.old, comparison.old, **CPU).passed


def test_lists_are_paged(start_service, database_url):
    service = start_service(f"--database={database_url}")
    client, document = service.client, make_set(kernel("k", requires=["N != 4"]))
    name = client.register(document).name
    client.sweep(name, grid={"N": range(1, 8)})
    other = run(client, make_set(kernel("k")))
    for fetch, count in [(lambda **p: client.winners(name, **p), 6), (lambda **p: client.jobs(name, **p), 7)]:
        assert len(whole := fetch()) == count
        assert fetch(limit=4) + fetch(limit=4, offset=4) == whole
    assert client.jobs(limit=1)[0].job == other.job
    assert [job.key for job in client.jobs(status="failed", device="cpu")] == ["N=4"]
    assert {entry.name: entry.builtin for entry in client.sets()}.items() >= {"matmul": True, name: False}.items()
    assert service.http.get("/v1/jobs?limit=1001").status_code == 422
    for absent in (client.jobs, client.winners, client.versions):
        with pytest.raises(st.NotFound, match="did you mean 'matmul'"):
            absent("matmull")
