"""One tune for many processes."""

import json
import os
import socket
import subprocess
import sys
import uuid

import pytest

import shapetune as st
from shapetune.client.operations import sharing
from shapetune.protocol import messages
from tests.client.test_functions import CALLS, added, by_length, twice
from tests.client.test_kernel import Counting, random
from tests.service_process import TOKEN, clean_environment, eventually
from tests.sets import kernel, make_set, run

# Prints who tuned each key, and who won. The candidates are as good as equal.
RANK = """
import json, os, sys, time
import numpy as np, shapetune as st

def reference(x):
    with open(os.environ["LOG"], "a") as log:
        print(os.getpid(), len(x), file=log)
    time.sleep(float(os.environ.get("STALL", 0)))
    return 2 * x

doubling = st.TunableSet(sys.argv[1], lambda x: len(x), [lambda x: x * 2, lambda x: 2 * x], reference=reference)
tuner = st.Tuner(st.Client() if "SHAPETUNE_URL" in os.environ else None)
keys = range(100, 100 + int(sys.argv[2]))
assert all((tuner.execute(doubling, np.ones(n)) == 2).all() for n in keys)
print(json.dumps([(r.origin, r.winner.name) for n in keys if (r := tuner.result(doubling, n))]))
"""


@pytest.fixture
def start_rank(service, tmp_path):
    name = uuid.uuid4().hex

    def start(keys, host=None, **environment):
        """Each `host` has its own cache and locks, as another machine would."""
        home = tmp_path / (host or uuid.uuid4().hex)
        home.mkdir(exist_ok=True)
        shared = {} if host else {"SHAPETUNE_URL": service.url, "SHAPETUNE_TOKEN": TOKEN}
        env = clean_environment(home, SHAPETUNE_LOCKS=home / "locks", LOG=tmp_path / "log", **shared, **environment)
        return subprocess.Popen([sys.executable, "-c", RANK, name, str(keys)], env=env, stdout=subprocess.PIPE)

    return start


@pytest.mark.slow
@pytest.mark.parametrize("host", [None, "one"], ids=["through the service", "on one host with no service"])
def test_eight_processes_and_twenty_keys_make_twenty_tunes(start_rank, tmp_path, host):
    # The log is to show who tuned, and each rank's first-call check would run the reference too.
    ranks = [start_rank(20, host, SHAPETUNE_CHECK="never") for _ in range(8)]
    answers = [json.loads(rank.communicate()[0]) for rank in ranks]
    assert len(answers[0]) == 20
    assert all(answer == answers[0] for answer in answers)
    assert len(set((tmp_path / "log").read_text().splitlines())) == 20


@pytest.mark.slow
def test_a_slow_tune_keeps_its_lease_and_a_dead_one_is_taken_over(start_rank, tmp_path):
    stalled = start_rank(1, STALL=1000)
    eventually((tmp_path / "log").exists)
    waiting = start_rank(1)
    with pytest.raises(subprocess.TimeoutExpired):
        waiting.wait(8)  # longer than a lease
    stalled.kill()
    stalled.communicate()
    ((origin, _),) = json.loads(waiting.communicate(timeout=30)[0])
    assert origin == f"{socket.gethostname()}:{waiting.pid}"


def test_a_published_result_replaces_neither_a_workers_nor_an_earlier_one(client):
    job = run(client, make_set(kernel("k")))
    subject = messages.Subject(set=job.set, version=job.version, device=job.device, key=job.key)
    first, second = (
        st.Published(origin=name, checked="reference", ranking=[job.winner.model_copy(update={"name": name})])
        for name in ("first", "second")
    )
    assert [client.perform(sharing.publish(subject, result)) for result in (first, second)] == [first, first]
    assert client.winner(job.set, job.key, device="cpu") == job.winner


def test_a_published_name_that_is_no_candidate_is_ignored(client):
    tunable_set = st.TunableSet(uuid.uuid4().hex, by_length, [twice, added])
    hardware = next(device.hardware for device in client.devices() if device.kind == "cpu")
    subject = messages.Subject(set=tunable_set.name, version=tunable_set.version, device=hardware, key="3")
    stranger = st.Winner(name="os.system", tunable="x", params={}, time_us=0)
    client.perform(sharing.publish(subject, st.Published(origin="x", checked="none", ranking=[stranger])))
    tuner = st.Tuner(client)
    tuner.execute(tunable_set, random(3))
    assert tuner.result(tunable_set, 3).winner.name == "twice"


def test_a_silent_service_costs_one_timeout_and_what_was_tuned_meanwhile_is_shared_later(client, monkeypatch, tmp_path):
    tunable_set, transport = st.TunableSet(uuid.uuid4().hex, by_length, [twice, added]), Counting()
    with socket.create_server(("127.0.0.1", 0)) as silent:
        tuner = st.Tuner(st.Client(f"http://127.0.0.1:{silent.getsockname()[1]}", TOKEN, transport=transport))
        assert [len(tuner.execute(tunable_set, random(size))) for size in (1, 2, 3)] == [1, 2, 3]
    assert len(transport.paths) == 1

    st.Tuner(client, on_miss="fail").execute(tunable_set, random(2))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another machine"))
    elsewhere = st.Tuner(st.Client(client.url, TOKEN))
    assert elsewhere.result(tunable_set, 2).origin == f"{socket.gethostname()}:{os.getpid()}"


def test_a_lock_file_answers_with_no_service_and_no_cache(monkeypatch, tmp_path):
    tunable_set = st.TunableSet("locked", by_length, [twice, added])
    st.Tuner().execute(tunable_set, random(3))
    st.export_lock(tmp_path / "winners.lock")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "empty"))
    monkeypatch.setenv("SHAPETUNE_LOCK", str(tmp_path / "winners.lock"))
    CALLS.clear()
    st.Tuner(on_miss="fail", check="never").execute(tunable_set, random(3))
    assert CALLS == ["twice"]
    with pytest.raises(st.InvalidRequest, match="cannot use the lock file"):
        st.Tuner(lock=tmp_path / "missing.lock")


def test_a_damaged_record_of_a_lock_file_is_named(client, tmp_path):
    tunable_set, job = st.TunableSet("damaged", by_length, [twice, added]), run(client, make_set(kernel("k")))
    st.Tuner().execute(tunable_set, random(3))
    client.kernel(job.set)(random(100))
    st.export_lock(lock := tmp_path / "winners.lock")
    lock.write_text(lock.read_text().replace('"time_us"', '"time"'))
    with pytest.raises(st.InvalidRequest, match=r"lock file .*: functions damaged .*: ranking\[0\].time_us"):
        st.Tuner(lock=lock).execute(tunable_set, random(3))
    with pytest.raises(st.InvalidRequest, match=r"lock file .*: winners set-.*: ranking\[0\].time_us"):
        st.Client(client.url, TOKEN, lock=lock).kernel(job.set)(random(100))
