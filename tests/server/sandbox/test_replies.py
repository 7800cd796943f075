"""A set's code shares a process with the runner, so it can send the worker any bytes at all."""

import json
import pickle

import pytest

from shapetune.server.sandbox.calls import MalformedReply
from shapetune.server.worker.compile_pool import compile_call
from shapetune.spec.recipe import Entry, Unit
from tests.sets import by_name, kernel, make_set, python, run, statuses

FORGER = """
import inspect, os, struct, time
def f(x):
    serial = next(s.frame.f_locals["serial"] for s in inspect.stack(0) if s.function == "serve")
    payload = {payload!r}.replace(b"SERIAL", str(serial).encode())
    os.write(3, struct.pack("<Q", {length} or len(payload)) + payload)
    time.sleep(0.05)
    os._exit(0)
"""


def forger(name, payload, length=0):
    payload = payload if isinstance(payload, bytes) else f'{{"serial": SERIAL, {payload}}}'.encode()
    return python(FORGER.format(payload=payload, length=length), name)


def test_a_malformed_reply_costs_only_its_candidate(client, tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    times = ["NaN", "Infinity", "-1.0", "0.0", "1e308", "5e-324", '"1"', "null", "true", "9" * 400]
    forgers = [
        forger("stopped-with-no-cutoff", '"value": [1e-6, true]'),
        *(forger(f"time{index}", f'"value": [{time}, false]') for index, time in enumerate(times)),
        forger("not-a-pair", '"value": null'),
        forger("success-as-a-fault", '"status": "measured", "detail": "", "fatal": false'),
        forger("unknown-status", '"status": [], "detail": "", "fatal": false'),
        forger("not-an-object", b"[]"),
        forger("nested", b"[" * 50_000),
        forger("pickle", pickle.dumps(Trap())),
        forger("long", b"", length=2**20),
    ]
    job = run(client, make_set(*forgers, kernel("good")))
    assert job.winner.name == "good"
    outcomes = {c.name: (c.status, c.detail) for c in job.candidates if c.name != "good"}
    assert outcomes == dict.fromkeys(outcomes, ("runtime_error", "its process sent the worker a malformed reply"))
    assert not (tmp_path / "sprung").exists()


def test_what_a_candidate_says_is_cut_to_size_and_fit_to_store(client):
    tunables = [
        forger("wordy", f'"status": "wrong_result", "detail": "{"x" * 100_000}", "fatal": true'),
        python("def f(x): raise ValueError('a\\0b\\ud800')", "raises"),
        python("import os\ndef f(x):\n    os.write(2, b'a\\0b')\n    os._exit(1)", "prints"),
    ]
    job = run(client, make_set(*tunables, kernel("good")))
    assert statuses(job)["good"] == "measured"
    assert by_name(job)["wordy"].detail == "x" * 4200
    assert by_name(job)["raises"].detail.startswith("ValueError: a?b?")
    assert by_name(job)["prints"].detail.endswith("a?b")


@pytest.mark.parametrize(
    "damage",
    [
        {"resources": [{"registers": "many"}]},
        {"code": 1},
        {"code": "abc"},
        {"code": "é==="},
        *({"symbols": s} for s in ([], [[]], [[1]], ["f"], [["\0"]])),
    ],
)
def test_a_compilers_reply_is_checked(damage):
    def read(value):
        units = [Unit("c", "", (Entry("f", ()),))]
        return vars(compile_call(units, 0).read_reply(json.dumps({"serial": 1, "value": value}).encode(), 1))

    sound = {"code": "abcd", "symbols": [["f"]], "resources": []}
    assert read(sound) == sound
    with pytest.raises(MalformedReply):
        read(sound | damage)
