"""What the dashboard's tests share."""

import html
import os
import pty
import re
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace
from urllib.parse import quote

import httpx

from shapetune.server.dashboard.sessions import HEADER
from shapetune.server.store import database, devices, tokens
from shapetune.spec.properties import Properties
from tests.service_process import TOKEN, clean_environment
from tests.sets import DOUBLE, dawdle, kernel, make_set, python

BOUNDS = [
    {"ops_count": "N", "throughput": "peak_ops", "threshold": 0},
    {"ops_count": "8 * N", "throughput": "peak_bytes", "threshold": 0},
]


@contextmanager
def store_of(service, url=None):
    engine = database.open_database(url or f"sqlite:///{quote(str(service.data))}/shapetune.db")
    try:
        with engine.begin() as connection:
            yield connection
    finally:
        engine.dispose()


def get(service, path, session=None, **headers):
    """With no token and no session but those given."""
    return httpx.get(service.url + path, headers=_with(session, headers), trust_env=False, verify=False)


def post(service, path, form=None, session=None, **headers):
    return httpx.post(service.url + path, data=form, headers=_with(session, headers), trust_env=False, verify=False)


def _with(session, headers):
    return headers | ({HEADER: session} if session else {})


def sign_in(service, token):
    return post(service, "/sign-in", {"token": token}).raise_for_status().json()["session"]


def make_token(service, scope, url=None):
    with store_of(service, url) as connection:
        return tokens.create(connection, scope, f"the {scope} token")[1]


@contextmanager
def served_at_a_terminal(folder):
    """Its `url`, and the `link` that it printed."""
    ours, its = pty.openpty()
    command = [sys.executable, "-m", "shapetune", "serve", "--no-worker", "--port=0"]
    environment = clean_environment(folder, SHAPETUNE_TOKEN=TOKEN)
    with open(ours) as screen, subprocess.Popen(command, env=environment, stdout=its) as process:
        os.close(its)
        try:
            url, link = (screen.readline().split()[-1] for _ in range(2))
            yield SimpleNamespace(url=url, link=link)
        finally:
            process.terminate()


def publish(service, name, key, times, version="1", device="cuda-example", **result):
    """As a client that has tuned its own functions. `times` are in microseconds, by candidate."""
    ranking = [{"name": each, "tunable": each, "params": {}, "time_us": time} for each, time in times.items()]
    result = {"origin": "node7:41", "checked": "reference", "ranking": ranking, **result}
    body = {"set": name, "version": version, "device": device, "key": key, "result": result}
    service.http.put("/v1/results", json=body).raise_for_status()


def add_device(connection, like, name, **toolchain):
    """With no worker. Given a change of `toolchain`, it is the same hardware after an upgrade."""
    hardware = like.hardware if toolchain else name
    devices.register(connection, name, name, hardware, like.toolchain | toolchain, Properties(**like.properties))


def text_of(reply, status=200):
    assert reply.status_code == status, reply.text
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", reply.text.replace("<wbr>", ""))).split())


def mixed_field(log="no good"):
    """One candidate for each fate."""
    return make_set(
        kernel("quick"),
        kernel("slow", dawdle(300) + DOUBLE),
        kernel("broken", before=f"#error {log}"),
        kernel("idle", ""),
        kernel("fussy", requires=["N < 3"]),
        python(f"def f(x):\n    raise ValueError({log!r})", "thrower"),
        bounds=BOUNDS,
    )
