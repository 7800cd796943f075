"""Tokens, their scopes and their limits."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from unittest import mock
from urllib.parse import quote

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as some

import shapetune as st
from shapetune.server.api import bodies
from shapetune.server.api.bodies import MAX_NESTING, check_body
from shapetune.server.store import database, tokens
from shapetune.spec.errors import SpecError
from tests.service_process import TOKEN, eventually
from tests.sets import kernel, make_set, run, sleeper, start_job

NEEDS = {
    ("post", "/v1/plan"): "read",
    ("post", "/v1/tune"): "tune",
    ("post", "/v1/tune/data"): "tune",
    ("post", "/v1/sweeps"): "tune",
    ("post", "/v1/leases"): "tune",
    ("post", "/v1/checks"): "tune",
    ("put", "/v1/results"): "tune",
    ("delete", "/v1/jobs/{job}"): "tune",
    ("delete", "/v1/sweeps/{sweep}"): "tune",
    ("post", "/v1/imports"): "tune",
    ("delete", "/v1/imports/{id}"): "tune",
    ("put", "/v1/sets/{name}"): "publish",
    ("post", "/v1/sets/{name}/rollback"): "publish",
    ("put", "/v1/winners/{set}/{key}/pin"): "publish",
    ("delete", "/v1/winners/{set}/{key}/pin"): "publish",
    ("delete", "/v1/winners/{set}/{key}"): "publish",
    ("delete", "/v1/winners/{set}"): "publish",
}
SCOPES = ["read", "tune", "publish"]


def new_token(service, scope, url=None):
    engine = database.open_database(url or f"sqlite:///{quote(str(service.data))}/shapetune.db")
    with engine.begin() as connection:
        made = tokens.create(connection, scope, "a test")
    engine.dispose()
    return made[1]


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


@pytest.mark.parametrize("scope", SCOPES)
def test_each_route_needs_its_scope(service, scope):
    headers = bearer(new_token(service, scope))
    for path, methods in service.http.get("/openapi.json").json()["paths"].items():
        for method in methods:
            needed = "read" if method == "get" else NEEDS[method, path]
            reply = service.http.request(method, path.replace("{", "").replace("}", ""), headers=headers)
            is_refused = SCOPES.index(scope) < SCOPES.index(needed)
            assert reply.status_code in ({403} if is_refused else {200, 404, 422}), (method, path, reply.text)
            assert not is_refused or f"the scope {needed}" in reply.json()["detail"]


def test_a_cached_reply_is_no_way_round_a_scope(service):
    body = {
        "set": service.client.register(make_set(kernel("k"))).name,
        "device": "cpu",
        "inputs": {"x": {"shape": [4]}},
    }
    assert [service.http.post("/v1/tune", json=body).status_code for _ in range(3)] == [200] * 3
    assert service.http.post("/v1/tune", json=body, headers=bearer(new_token(service, "read"))).status_code == 403


def test_a_reader_calls_winners_and_reads_what_others_published(service):
    document = make_set(kernel("k"))
    run(service.client, document, size=4)
    functions = st.TunableSet(document["name"], len, [np.negative])
    st.Tuner(service.client).execute(functions, np.ones(3))
    with st.Client(service.url, new_token(service, "read")) as reader:
        assert (reader.kernel(document["name"])(np.ones(4, "float32")) == 2).all()
        with pytest.raises(st.Unauthorized, match="scope tune"):
            reader.kernel(document["name"])(np.ones(5, "float32"))
        tuner = st.Tuner(reader)
        assert (tuner.execute(functions, np.ones(4)) == -1).all()
        assert tuner.result(functions, 3).winner


def test_a_token_is_stored_hashed_never_logged_and_can_be_revoked(start_service, database_url):
    service = start_service(f"--database={database_url}", SHAPETUNE_LOG_LEVEL="debug")
    token = new_token(service, "publish", database_url)
    with st.Client(service.url, token) as client:
        job = run(client, make_set(kernel("k")))
    path = f"/v1/winners/{job.set}/{job.key}"
    assert [service.http.get(path, headers=bearer(t)).status_code for t in (token, token, token[:-1])] == [
        200,
        200,
        401,
    ]

    engine = database.open_database(database_url)
    with engine.begin() as connection:
        assert token[-48:] not in str(connection.exec_driver_sql("SELECT * FROM tokens, jobs").all())
        assert tokens.revoke(connection, token)
    eventually(lambda: service.http.get(path, headers=bearer(token)).status_code == 401)
    assert service.http.get(path).status_code == 200
    assert job.job in service.log.read_text()
    assert not any(secret in service.log.read_text() for secret in (token[-48:-1], TOKEN))


@pytest.mark.slow
def test_revoking_a_token_ends_its_streams_and_long_polls_and_no_others(start_service, database_url):
    start_service(f"--database={database_url}").stop()
    service = start_service(f"--database={database_url}", devices=None)
    document = sleeper()
    job, sweep = start_job(service, document), service.client.start_sweep(document["name"], grid={"N": [1]}).sweep
    token, other = (new_token(service, "tune", database_url) for _ in range(2))
    tune = {"set": document["name"], "inputs": {"x": {"shape": [2]}}, "wait": 300}
    with ThreadPoolExecutor(4) as pool:
        spared = pool.submit(service.http.get, f"/v1/jobs/{job}?wait=300", headers=bearer(other))
        polls = [
            pool.submit(service.http.get, f"/v1/jobs/{job}?wait=300", headers=bearer(token)),
            pool.submit(service.http.get, f"/v1/sweeps/{sweep}?wait=300", headers=bearer(token)),
            pool.submit(service.http.post, "/v1/tune", json=tune, headers=bearer(token)),
        ]
        eventually(lambda: len(service.client.jobs()) == 3)
        with service.http.stream("GET", f"/v1/jobs/{job}/events", headers=bearer(token)) as stream:
            with st.Store(service.data, database_url) as store:
                store.revoke_token(token)
            assert b'"status":"queued"' in stream.read()
        assert [poll.result().json()["code"] for poll in polls] == ["unauthorized"] * 3
        service.client.cancel(job)
        assert spared.result().json()["status"] == "cancelled"
    assert "Traceback" not in service.log.read_text()


def test_a_token_may_have_only_so_many_jobs_waiting(start_service):
    start_service().stop()
    service = start_service(devices=None, SHAPETUNE_MAX_QUEUED_JOBS=3)
    name, other = service.client.register(make_set(kernel("k"))).name, bearer(new_token(service, "tune"))

    def ask(size, headers=None):
        return service.http.post(
            "/v1/tune", json={"set": name, "inputs": {"x": {"shape": [size]}}, "wait": 0}, headers=headers
        )

    sweep = service.client.start_sweep(name, grid={"N": [11, 12, 13]})
    with pytest.raises(st.ServiceError, match="may have 3 unfinished jobs") as refused:
        service.client.start_sweep(name, grid={"N": [14]})
    assert refused.value.status == 429
    replies = [ask(size) for size in (1, 2, 3, 4, 3)]
    assert [reply.status_code for reply in replies] == [202, 202, 202, 429, 202]
    assert replies[3].headers["retry-after"]
    assert ask(5, other).status_code == 202
    service.client.cancel(replies[0].json()["job"])
    assert ask(4).status_code == 202
    assert service.client.get_sweep(sweep.sweep).counts == {"queued": 3}


TEXT = some.text('[]{}":,\\ab', max_size=40)


@given(some.integers(MAX_NESTING - 2, MAX_NESTING + 2), some.lists(TEXT, min_size=1, max_size=4))
def test_nesting_is_counted_outside_of_strings(depth, texts):
    value = texts
    for level in range(depth - 1):
        value = {texts[0]: value} if level % 2 else [*texts, value]
    with mock.patch.object(bodies, "_PIECE", 7), pytest.raises(SpecError) if depth > MAX_NESTING else nullcontext():
        check_body(json.dumps(value).encode())
