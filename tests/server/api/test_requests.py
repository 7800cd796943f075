"""Tokens, bad input and the OpenAPI page."""

import json
import os
import random
import re
import shutil
import stat
import subprocess

import httpx
import pytest

import shapetune as st
from shapetune.server.api.response_cache import CachedResponse, ResponseCache
from tests.sets import X, Y, kernel, make_set, run


def matmul(a=(8, 4), b=(4, 8), dtype="float32", **fields):
    inputs = {"a": {"shape": list(a), "dtype": dtype}, "b": {"shape": list(b), "dtype": "float32"}}
    return {"set": "matmul", "device": "cpu", "inputs": inputs} | fields


@pytest.mark.parametrize("header", [None, "", "Bearer", "Bearer wrong", "Basic token-for-tests", "token-for-tests"])
def test_every_v1_route_needs_the_token_even_for_a_cached_answer(service, header):
    for _ in range(2):
        service.http.post("/v1/tune", json=matmul())
    headers = {} if header is None else {"Authorization": header}
    with httpx.Client(base_url=service.url, headers=headers, trust_env=False, verify=False) as stranger:
        assert stranger.get("/healthz").status_code == 200
        for path, methods in stranger.get("/openapi.json").json()["paths"].items():
            for method in methods if path.startswith("/v1") else ():
                response = stranger.request(method, path, json=matmul())
                assert (response.status_code, "token" in response.json()["detail"]) == (401, True)


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (matmul(set="matmull"), 404, "set: unknown set 'matmull'; did you mean 'matmul'"),
        (matmul(set="a\0b"), 422, "set: "),
        (matmul(device="tpu"), 404, "device: unknown device 'tpu'"),
        (matmul(version="abc"), 404, "version: matmul has no version 'abc'"),
        (matmul(b=(5, 8)), 422, "inputs.b.shape: K is 5 here but 4 in inputs.a.shape"),
        (matmul(b=(8,)), 422, "inputs.b.shape: b has the dimensions [K, N]"),
        (matmul(a=(0, 4)), 422, "inputs.a.shape: each dimension must be from 1"),
        (matmul(a=(-8, 4)), 422, "not -8"),
        (matmul(a=(10**40, 4)), 422, "inputs.a.shape"),
        (matmul(a=(8.5, 4)), 422, "inputs.a.shape[0]: "),
        (matmul(a=(True, 4)), 422, "inputs.a.shape[0]: "),
        (matmul(dtype="float33"), 422, "inputs.a.dtype: unknown dtype 'float33'"),
        (matmul(dtype="float4_e2m1fn"), 422, "sets take float8_e4m3fn and float8_e5m2"),
        (matmul(dtype="float64"), 422, "inputs.b.dtype: T is float32 here but float64"),
        (matmul(a=(10**6, 10**6), b=(10**6, 10**6)), 422, "inputs: too large for the device"),
        (matmul(a=(2**31, 1), b=(1, 1)), 422, "2147483648 does not fit in int32"),
        (matmul(inputs={"a": {"shape": [8, 4]}}), 422, "inputs: N is not bound; give b or c"),
        (matmul(inputs={"z": {"shape": [8]}}), 422, "inputs: unknown array 'z'"),
        (matmul(inputs={"a": {"shape": [1, 1], "dtype": "int8"}, "b": {"shape": [1, 1]}}), 422, "matmul requires T in"),
        (matmul(scalars={"m": 3}), 422, "scalars: m is derived"),
        (matmul(scalars={"alpha": 3}), 422, "scalars: unknown scalar 'alpha'"),
        (matmul(wait=301), 422, "wait: "),
        (matmul(cache="cold"), 422, "cache: "),
        (matmul(froce=True), 422, "froce: unknown field"),
        ([], 422, "body: "),
    ],
)
def test_a_bad_tune_request_names_its_cause(service, body, status, words):
    response = service.http.post("/v1/tune", json=body)
    assert (response.status_code, words in response.json()["detail"]) == (status, True), response.text
    assert response.json()["detail"].startswith(response.json()["field"] + ": ")


@pytest.mark.parametrize(
    ("content", "status"),
    [
        (b"", 422),
        (b"{", 422),
        (b"\xff\xfe\xfd", 422),
        (b"[" * 200_000, 422),
        ('{"set": "matmul"}'.encode("utf-16"), 422),
        (b'{"set": "\\ud800", "name": "\\ud800"}', 422),
        (b'{"set": "matmul", "wait": NaN}', 422),
        (b'{"set": "matmul", "wait": ' + b"9" * 9000 + b"}", 422),
        (b" " * (9 * 2**20), 413),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_a_malformed_body_is_refused(service, content, status):
    for method, path in (("POST", "/v1/tune"), ("PUT", "/v1/sets/x")):
        response = service.http.request(method, path, content=content)
        assert (response.status_code, bool(response.json()["field"])) == (status, True)


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/v1/jobs/nothing", 404, "no job"),
        ("/v1/jobs/nothing?wait=-1", 422, "wait: "),
        ("/v1/winners/nothing/N=1", 404, "unknown set"),
        ("/v1/winners/matmul/N=1", 404, "no winner"),
        ("/v1/winners/matmul/N", 422, "key: expected name=value"),
        ("/v1/winners/matmul/N=%00", 422, "key: "),
        ("/v1/winners/matmul/K=4,M=8,N=8,T=float32?device=cpu&dims=Q=1", 422, "unknown dimension 'Q'"),
        ("/v1/winners/matmul/K=4,M=8,N=8,T=float32?device=cpu&dims=M=nan", 422, "dims: M must be"),
        ("/v1/nothing", 404, "Not Found"),
    ],
)
def test_a_bad_look_up_names_its_cause(service, path, status, words):
    service.http.post("/v1/tune", json=matmul())
    response = service.http.get(path)
    assert (response.status_code, words in response.json()["detail"]) == (status, True), response.text


def test_a_refused_set_leaves_the_current_version_and_its_winner(service):
    document = make_set(kernel("k"))
    job = run(service.client, document)
    with pytest.raises(st.InvalidRequest, match=r"key\.N: in '9\*\*9\*\*9'"):
        service.client.register(document | {"key": {"N": "9**9**9"}})
    assert service.http.put("/v1/sets/another-name", json=document).status_code == 422
    assert service.client.register(document).version == job.version
    assert service.client.winner(job.set, job.key, device="cpu") == job.winner


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"key": {"N": "N**N**N"}}, r"key\.N: .* with N=100 fails: the result is too large"),
        ({"args": [X, Y | {"shape": ["N - 100"]}]}, r"args\[1\]\.shape\[0\]: .* must be at least 1"),
        ({"args": [X, Y | {"shape": ["N / 3"]}]}, "must be a whole number"),
        ({"tunables": [kernel("k", requires=["N < 9"])]}, "no candidate serves this shape.*requires N < 9"),
        ({"tunables": [kernel("k", groups={"g": "N * 2"})], "groups": {"g": {}}}, "must be at most 127"),
        ({"reference": kernel("r", device="cuda")}, "reference is a cuda kernel"),
    ],
)
def test_an_expression_that_fails_for_a_shape_names_its_field(client, fields, words):
    with pytest.raises(st.InvalidRequest, match=words):
        run(client, make_set(kernel("k")) | fields)


def test_a_body_is_json_whatever_curl_calls_it(service):
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    assert service.http.post("/v1/plan", content=json.dumps(matmul()), headers=form).status_code == 200


def test_the_examples_on_the_openapi_page_work(service):
    paths = service.http.get("/openapi.json").json()["paths"]
    sent = []
    for path, methods in paths.items():
        for method, operation in methods.items():
            if re.search(r"\{(job|digest|sweep)\}", path) or f"{method} {path}" in (
                "get /v1/results",
                "get /v1/checks",
            ):
                continue  # these take what an earlier reply gave
            if path == "/v1/tune/data":
                continue  # its body holds arrays, and is not JSON
            if path.endswith("/rollback") or (method == "delete" and not path.endswith("/pin")):
                continue  # one needs an earlier version, and the others would take away what later ones use
            in_path = [p for p in operation.get("parameters", ()) if p["in"] == "path"]
            url = path.format(**{p["name"]: next(iter(p["examples"].values()))["value"] for p in in_path})
            examples = operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("examples")
            body = next(iter(examples.values()))["value"] if examples else None
            required = [p for p in operation.get("parameters", ()) if p["in"] == "query" and p["required"]]
            query = {p["name"]: next(iter(p["examples"].values()))["value"] for p in required}
            sent.append(service.http.request(method, url, json=body, params=query).status_code)
    assert set(sent) == {200, 202}
    assert len(sent) >= 7
    assert service.client.tune("saxpy", x=st.Shape([1000])).winner


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_openapi_page_renders_with_no_outside_asset(service, tmp_path):
    quiet = "--no-first-run --disable-background-networking --disable-component-update --disable-sync --disable-quic"
    options = [
        "--headless",
        "--disable-gpu",
        *quiet.split(),
        f"--user-data-dir={tmp_path}",
        "--virtual-time-budget=9000",
    ]
    options += ["--no-sandbox"] * (os.geteuid() == 0)
    page = subprocess.run(["chromium", *options, "--dump-dom", f"{service.url}/docs"], capture_output=True, text=True)
    assert "/v1/winners/{set}/{key}" in page.stdout
    assert "Authorize" in page.stdout
    assert "https://" not in service.http.get("/docs").text


def test_a_first_start_makes_a_private_token_that_the_sdk_finds(start_service, monkeypatch):
    service = start_service(SHAPETUNE_TOKEN="", devices=None)
    token = service.data / "token"
    assert [stat.S_IMODE(path.stat().st_mode) for path in (token, service.data)] == [0o600, 0o700]
    made = token.read_text()
    service.restart()
    assert token.read_text() == made
    assert made.strip() not in service.log.read_text()

    monkeypatch.setattr(os, "environ", service.environment)
    assert st.Client().devices() == []
    sent = []
    elsewhere = httpx.MockTransport(lambda request: sent.append(request) or httpx.Response(200, json=[]))
    st.Client("http://tuner.example", transport=elsewhere).devices()
    assert "authorization" not in sent[0].headers


def test_cached_answers_are_bounded_and_a_stale_one_is_not_kept():
    answers, answer = ResponseCache(max_bytes=10_000), CachedResponse.of(random.Random(0).randbytes(750))
    for number in range(100):
        answers.put(b"%d" % number, answer, answers.generation)
        answers.get(b"0")
    assert [number for number in range(100) if answers.get(b"%d" % number) == answer] == [0, *range(91, 100)]
    before = answers.generation
    answers.clear()
    answers.put(b"late", answer, before)
    assert answers.get(b"late") is answers.get(b"0") is None
