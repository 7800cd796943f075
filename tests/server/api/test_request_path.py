"""A request goes down once. The application runs in this process, so that its work can be counted."""

import asyncio
import re
from collections import Counter

import httpx
import pytest
import sqlalchemy as sa

from shapetune.server.api.state import AppState
from shapetune.server.app import make_app
from shapetune.server.service import names
from shapetune.server.settings import Settings
from shapetune.server.store import database, devices
from tests.service_process import TOKEN
from tests.sets import CPU
from tests.test_layers import imports_of, is_in

TUNE = '{"set": "transpose", "device": "cpu", "inputs": {"x": {"shape": [8, 8]}}, "wait": 0}'


@pytest.fixture
def app_state(tmp_path):
    engine = database.open_database(f"sqlite:///{tmp_path}/store.db")
    with engine.begin() as connection:
        devices.register(connection, "cpu-test.1", "Test", "cpu-test", {}, CPU)
    yield AppState(Settings(data=tmp_path), engine, TOKEN)
    engine.dispose()


@pytest.fixture
def ask(app_state):
    transport = httpx.ASGITransport(make_app(app_state), raise_app_exceptions=False)
    client = httpx.AsyncClient(
        transport=transport, base_url="http://test", headers={"Authorization": f"Bearer {TOKEN}"}
    )
    with asyncio.Runner() as runner:
        yield lambda method, path, body=None: runner.run(client.request(method, path, content=body))


@pytest.fixture
def counts(app_state, monkeypatch):
    """How often a request is bound, and how often one key's ranking is read."""
    counted, bind = Counter(), names.bind
    monkeypatch.setattr(names, "bind", lambda *arguments: counted.update(["binds"]) or bind(*arguments))

    @sa.event.listens_for(app_state.engine, "before_cursor_execute")
    def count(connection, cursor, statement, parameters, *_):
        if re.search(r"winners\.ranking.*FROM winners", statement, re.DOTALL):
            counted["reads"] += 1

    return counted


@pytest.mark.parametrize("padding", [0, 5000], ids=["by the fast path", "by the route"])
def test_a_tune_that_misses_is_bound_once(ask, counts, app_state, monkeypatch, padding):
    monkeypatch.setattr(app_state.tuning._neighbours, "provisionals", lambda *_: [])  # they are other keys' rankings
    first = ask("POST", "/v1/tune", TUNE + " " * padding)
    assert first.status_code == 202
    assert counts == {"binds": 1, "reads": 2}  # the second is made once the job has its slot
    counts.clear()
    assert ask("POST", "/v1/tune", TUNE + " " * padding).json()["job"] == first.json()["job"]
    assert counts == {"binds": 1, "reads": 1}


def test_a_look_up_that_misses_reads_once(ask, counts, app_state):
    assert ask("GET", "/v1/winners/transpose/M=8,N=8,T=float32?device=cpu").json()["code"] == "not_tuned"
    assert counts == {"reads": 1} and app_state.misses.total == 1


@pytest.mark.parametrize("padding", [0, 5000], ids=["by the fast path", "by the route"])
def test_a_fault_of_the_service_is_answered_in_json(ask, monkeypatch, padding):
    monkeypatch.setattr(names, "bind", lambda *_: 1 / 0)
    reply = ask("POST", "/v1/tune", TUNE + " " * padding)
    assert (reply.status_code, reply.json()["code"]) == (500, "internal")


def test_routes_reach_the_store_only_through_the_service():
    imported = imports_of("shapetune.server.api.routes")
    assert [found for found in imported if is_in(found[1], ["shapetune.server.store", "sqlalchemy"])] == []
