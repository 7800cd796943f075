"""What the buttons do, and who may press them."""

import pytest

import shapetune as st
from tests.server.dashboard.visits import get, make_token, post, publish, sign_in, text_of
from tests.sets import make_set, run, scripted


@pytest.fixture
def job(service):
    return run(service.client, make_set(scripted(1e-4, "quick"), scripted(1e-3, "slow")))


def test_each_action_needs_the_scope_of_its_route(service, job):
    sessions = {scope: sign_in(service, make_token(service, scope)) for scope in ("read", "tune")}
    for_tuners = [f"/jobs/{job.job}/cancel", "/sweeps/gone/cancel", f"/sets/{job.set}/retune?device=cpu"]
    for_publishers = [
        f"/sets/{job.set}/{action}?key={job.key}&candidate=slow&device=cpu"
        for action in ("pin", "unpin", "invalidate", "rollback")
    ]
    for path in for_tuners + for_publishers:
        assert post(service, path).status_code == 401
        assert post(service, path, session=sessions["read"]).status_code == 403
        assert get(service, path, sessions["tune"]).status_code == 404
    assert service.client.changes(job.set)[0].action == "register"
    assert [post(service, path, session=sessions["tune"]).status_code for path in for_publishers] == [403] * 4
    assert [post(service, path, session=sessions["tune"]).status_code for path in for_tuners] == [303, 404, 303]
    [change] = [change for change in service.client.changes(job.set) if change.action != "register"]
    assert (change.action, change.who) == ("retune", "the tune token")

    address = f"/sets/{job.set}/ranking?key={job.key}&device=cpu"
    pages = [text_of(get(service, address, session)) for session in sessions.values()]
    pages.append(text_of(service.http.get(address)))
    assert [[label for label in ("Re-tune", "Pin", "Invalidate") if label in page] for page in pages] == [
        [],
        ["Re-tune"],
        ["Re-tune", "Pin", "Invalidate"],
    ]


def test_the_api_serves_a_change_at_once(service, job):
    def after(action, **more):
        where = {"key": job.key, "device": "cpu"}
        assert service.http.post(f"/sets/{job.set}/{action}", params=where | more).status_code == 303
        reply = service.http.get(f"/v1/winners/{job.set}/{job.key}?device=cpu")
        return reply.json()["winner"]["name"] if reply.is_success else None

    assert [after("pin", candidate="slow"), after("unpin"), after("invalidate")] == ["slow", "quick", None]
    assert [change.action for change in service.client.changes(job.set)] == ["invalidate", "unpin", "pin", "register"]


def test_an_empty_key_does_not_stand_for_all_keys(service, job):
    for action in ("invalidate", "retune"):
        assert service.http.post(f"/sets/{job.set}/{action}?device=cpu&key=").status_code == 422
    assert service.client.tune(job.set, device="cpu", x=st.Shape([100])).cached


def test_a_client_s_result_is_pinned_tuned_again_and_invalidated(service):
    name, key = make_set()["name"], " (8, 'a/b') "
    publish(service, name, key, {"fused": 1, "plain": 2})
    subject = {"set": name, "version": "1", "device": "cuda-example", "key": key}

    def press(action, **more):
        reply = service.http.post(f"/sets/{name}/{action}", params={"key": key, **more}, follow_redirects=True)
        return text_of(reply), service.http.get("/v1/results", params=subject).json()

    page, result = press("pin", candidate="plain")
    assert "1 plain pinned" in page and result["ranking"][0]["name"] == "plain"
    page, result = press("retune")
    assert "the next client to call each key" in page and result["retune"]
    assert "A re-tune has been asked for" in press("unpin")[0]
    page, result = press("invalidate")
    assert "no winners on this device" in page and result["code"] == "not_tuned"
