"""Where a client's requests and its token go: the local service, proxies and TLS."""

import asyncio
import os
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import numpy as np
import pytest

import shapetune as st
from shapetune import local
from shapetune.client.endpoint import proxy_for
from tests.proxy_process import free_port
from tests.service_process import TOKEN
from tests.sets import kernel, make_set

PROXY_VARIABLES = [f"{kind}_PROXY" for kind in ("HTTP", "HTTPS", "ALL", "NO")]


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in PROXY_VARIABLES:
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.lower(), raising=False)


@contextmanager
def stranger(port=0):
    """Another web server, which answers everything with an empty list. Gives its URL and the requests that it saw."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append(f"{self.requestline}\n{self.headers}")
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n[]")

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://localhost:{server.server_port}", seen
        finally:
            server.shutdown()


def test_the_token_on_disk_goes_to_no_other_port(service, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", service.environment["XDG_DATA_HOME"])
    monkeypatch.setattr(local.Notice, "token", lambda _: TOKEN)  # the shared service's is not in a file
    assert st.Client().devices() == st.Client(service.url.replace("127.0.0.1", "localhost")).devices() != []
    with stranger() as (url, seen), pytest.raises(st.Unavailable, match="not your service"):
        st.Client(url).get_set("private-name")
    assert [("authorization" in request.lower(), "private-name" in request) for request in seen] == [(False, False)]


def test_another_users_service_asks_for_a_token(service):
    with pytest.raises(st.Unauthorized, match="SHAPETUNE_TOKEN"):
        st.Client(service.url).devices()


@pytest.mark.slow
def test_clients_follow_their_service_and_never_whoever_takes_its_port(start_service, monkeypatch, tmp_path):
    port, folder = free_port(), "50% naïve?/" + "long" * 40
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / folder / "home"))
    clients = [st.Client(), st.Client(f"http://127.0.0.1:{port}")]
    service = start_service(f"--port={port}", folder=folder, SHAPETUNE_TOKEN="")
    clients.append(st.Client(token=(service.data / "token").read_text().strip()))
    name = clients[0].register(make_set(kernel("k"))).name

    async def across_a_kill():
        async with st.AsyncClient() as patient:
            assert all([await patient.devices(), *(client.devices() for client in clients)])
            service.kill()
            with stranger(port) as (_, seen):
                for client in (*clients, st.Client(), st.Client(service.url), st.Client(token=TOKEN)):
                    with pytest.raises(st.Unavailable):
                        client.get_set(name)
                with pytest.raises(st.Unavailable):
                    st.Client().kernel(name)(np.ones(4, "float32"))
                with pytest.raises(st.Unavailable):
                    await patient.devices()
            assert seen == []
            service.start()
            assert all([await patient.devices(), *(client.devices() for client in clients)])

    asyncio.run(across_a_kill())
    assert clients[0].tune(name, x=np.ones(4, "float32"), data=True).winner
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "elsewhere"))
    monkeypatch.setenv("SHAPETUNE_DATA", str(service.data))
    assert st.Client().devices()


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to be another user")
def test_another_users_process_on_the_socket_is_sent_nothing():
    name = os.urandom(12).hex()
    code = "import os, socket, sys; os.setuid(65534); socket.socket(fileno=os.dup(int(sys.argv[1]))).listen()"
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(local.socket_address(name))
        subprocess.run([sys.executable, "-c", code, str(listener.fileno())], pass_fds=[listener.fileno()], check=True)
        url = f"http://{name}{local.SOCKET_DOMAIN}"
        for ask in (st.Client(url, TOKEN).devices, lambda: asyncio.run(st.AsyncClient(url, TOKEN).devices())):
            with pytest.raises(st.Unavailable, match="another user"):
                ask()
            with listener.accept()[0] as connection:
                assert connection.recv(1) == b""


@pytest.mark.parametrize(
    ("url", "exempt", "is_direct"),
    [
        ("http://tuner.test:8700", "fd00::/8, 10.0.0.0/8,::1,[", False),
        ("http://[fd00::7]:8700", "other.test, fd00::/8", True),
        ("http://10.1.2.3", "10.0.0.0/8", True),
        ("https://a.tuner.test", ".tuner.test", True),
        ("https://atuner.test", "tuner.test", False),
        ("http://tuner.test:8700", "tuner.test:8700", True),
        ("http://tuner.test", "other.test,*", True),
        ("https://localhost", "", True),
    ],
)
def test_no_proxy_takes_names_and_networks(monkeypatch, url, exempt, is_direct):
    monkeypatch.setenv("ALL_PROXY", "proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", exempt)
    assert proxy_for(httpx.URL(url))[1] == (None if is_direct else "http://proxy.test:3128")


def test_only_the_proxy_that_applies_matters(monkeypatch):
    with stranger() as (proxy, seen):
        for name, value in {"HTTP_PROXY": proxy, "ALL_PROXY": "socks5://proxy.test", "NO_PROXY": "fd00::/8"}.items():
            monkeypatch.setenv(name, value)
        assert st.Client("http://tuner.test", TOKEN).devices() == []
    assert seen[0].startswith("GET http://tuner.test/v1/devices")


@pytest.mark.parametrize(
    ("url", "variable", "value", "field"),
    [
        ("http://tuner.test", "ALL_PROXY", "socks5://me:hunter2@proxy.test", "ALL_PROXY"),
        ("http://tuner.test", "HTTP_PROXY", "ftp://me:hunter2@proxy.test", "HTTP_PROXY"),
        ("http://tuner.test", "HTTP_PROXY", "http://me:hunter2/@proxy.test", "HTTP_PROXY"),
        ("https://localhost", "SSL_CERT_FILE", "absent.pem", "SSL_CERT_FILE"),
        (None, "SHAPETUNE_URL", "http://me:hunter2@tuner.test", "url"),
        (None, "SHAPETUNE_URL", "me:hunter2/@tuner.test", "url"),
        (None, "SHAPETUNE_URL", "http://tuner.test?token=hunter2", "url"),
        (None, "SHAPETUNE_URL", "http://tuner.test:99999", "url"),
        (None, "SHAPETUNE_TOKEN", "hunter2\né", "token"),
    ],
)
def test_a_setting_that_cannot_work_is_named_and_not_shown(monkeypatch, url, variable, value, field):
    monkeypatch.setitem(sys.modules, "socksio", None)
    monkeypatch.setenv(variable, value)
    for kind in (st.Client, st.AsyncClient):
        with pytest.raises(st.InvalidRequest) as refused:
            kind(url)
        assert (refused.value.field, "hunter2" in str(refused.value)) == (field, False)
