"""Behind a proxy with TLS and a path prefix."""

import asyncio
import json
import os
import subprocess
import sys

import httpx
import numpy as np
import pytest

import shapetune as st
from tests.proxy_process import Proxy, needs_nginx
from tests.service_process import TOKEN, clean_environment, eventually
from tests.sets import kernel, make_set, sleeper

FORWARDED = {"X-Forwarded-Prefix": "/a/b/", "X-Forwarded-Proto": "https"}


def test_addresses_in_replies_keep_the_prefix_and_the_scheme(service):
    name = service.client.register(make_set(kernel("k"))).name
    body = {"set": name, "device": "cpu", "inputs": {"x": {"shape": [4]}}, "wait": 0}
    job = service.http.post("/v1/tune", json=body, headers=FORWARDED)
    assert job.headers["location"] == f"/a/b/v1/jobs/{job.json()['job']}"
    sweep = service.http.post("/v1/sweeps", json={"set": name, "device": "cpu", "grid": {"N": [4]}}, headers=FORWARDED)
    assert sweep.headers["location"] == f"/a/b/v1/sweeps/{sweep.json()['sweep']}"
    redirect = service.http.get("/v1/sets/", headers=FORWARDED)
    assert redirect.headers["location"] == service.url.replace("http:", "https:") + "/a/b/v1/sets"
    assert "'/a/b/openapi.json'" in service.http.get("/docs", headers=FORWARDED).text
    assert service.http.get("/static-offline-docs/swagger-ui.css", headers=FORWARDED).status_code == 200
    assert service.http.get("/openapi.json", headers=FORWARDED).json()["servers"] == [{"url": "/a/b"}]
    assert "servers" not in service.http.get("/openapi.json").json()


@pytest.mark.parametrize("prefix", ["/a", "/v1", "/v", "/metrics", "/v1/sets", "/"])
def test_no_prefix_is_a_way_round_the_token(service, prefix):
    headers = {"X-Forwarded-Prefix": prefix, "Authorization": ""}
    for path in ("/v1/devices", "/metrics"):
        assert service.http.get(path, headers=headers).status_code == 401
        assert service.http.get(prefix.rstrip("/") + path, headers=headers).status_code in (303, 401, 404)
        assert service.http.get(path, headers={"X-Forwarded-Prefix": prefix}).status_code == 200


@pytest.mark.parametrize("prefix", ["a", "//example.com", "/a/../b", "/a'</script>", "/a?b", "/a\\b", "/" + "a" * 200])
def test_a_prefix_that_is_no_plain_path_is_refused(service, prefix):
    reply = service.http.get("/docs", headers={"X-Forwarded-Prefix": prefix})
    assert (reply.status_code, reply.json()["field"]) == (422, "X-Forwarded-Prefix")


@pytest.mark.slow
def test_the_setting_serves_a_proxy_that_keeps_the_prefix_and_one_that_strips_it(start_service):
    service = start_service(devices=None, SHAPETUNE_ROOT_PATH="/tune/")
    for start in ("", "/tune"):
        assert service.http.get(f"{start}/v1/devices").status_code == 200
        assert service.http.get(f"{start}/v1/devices", headers={"Authorization": ""}).status_code == 401
        assert service.http.get(f"{start}/openapi.json", headers=FORWARDED).json()["servers"] == [{"url": "/tune"}]
    assert service.http.get("/tune/tune/v1/devices", headers={"Authorization": ""}).status_code != 200


@pytest.mark.slow
@needs_nginx
@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores, to make two devices")
def test_two_devices_on_postgresql_serve_through_nginx(start_service, postgres_server, tmp_path, monkeypatch):
    database = f"--database={postgres_server.new_database()}"
    service = start_service(database)
    one_core = ("taskset", "-c", str(min(os.sched_getaffinity(0))))
    start_service(database, command="worker", folder="second", prefix=one_core)
    with Proxy(tmp_path / "proxy", service.url) as proxy:
        monkeypatch.setenv("SSL_CERT_FILE", str(proxy.certificate))
        client = st.Client(proxy.url, TOKEN)
        eventually(lambda: len(client.devices()) == 2, 60)
        first, second = sorted(device.id for device in client.devices())

        slow = client.register(sleeper(0.05)).name
        body = {"set": slow, "device": first, "inputs": {"x": {"shape": [4]}}, "wait": 0}
        queued = proxy.http.post("/v1/tune", json=body)
        with proxy.http.stream("GET", queued.url.join(queued.headers["location"] + "/events")) as stream:
            states = [json.loads(line[5:])["status"] for line in stream.iter_lines() if line.startswith("data:")]
        assert (states[0] in ("queued", "running"), states[-1]) == (True, "done")
        assert client.winner(slow, "N=4", device=first).name == "sleeper"
        assert client.winner(slow, "N=4", device=second) is None

        name = client.register(make_set(kernel("k"))).name
        assert (client.kernel(name)(np.ones(8, "float32")) == 2).all()
        assert client.tune(name, x=np.ones(9, "float32"), data=True, device=second).device == second
        assert len(asyncio.run(st.AsyncClient(proxy.url + "/", TOKEN).devices())) == 2
        assert proxy.http.get("/v1/sets/", follow_redirects=True).url == httpx.URL(f"{proxy.url}/v1/sets")

        command = [sys.executable, "-m", "shapetune", "tune", name, "x=16", f"--device={second}", "--json"]
        environment = clean_environment(tmp_path, SHAPETUNE_URL=proxy.url, SHAPETUNE_TOKEN=TOKEN)
        tuned = json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)
        assert (tuned["device"], tuned["winner"]["name"]) == (second, "k")
