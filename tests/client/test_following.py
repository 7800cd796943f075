"""A running program follows what operators do, and its disk cache does too."""

import gc
import os
import tracemalloc
import uuid
from pathlib import Path

import numpy as np
import pytest

import shapetune as st
from shapetune.client import updates
from tests.client.test_functions import CALLS, by_length, twice
from tests.client.test_kernel import Counting, random
from tests.service_process import TOKEN, eventually
from tests.sets import DOUBLE, dawdle, kernel, make_set, run

ONES = np.ones(7, "float32")
NOWHERE = "http://127.0.0.1:1"


def marked(name, factor, rounds=0):
    """Within the tolerance, so the output shows who made it."""
    return kernel(name, dawdle(rounds) + DOUBLE.replace("2 *", f"{factor}f *"))


def two_marks():
    return make_set(marked("fast", 2.000002), marked("slow", 2.000004, 20000))


def mark(double):
    return round((float(double(ONES)[0]) - 2) * 1e6)


@pytest.fixture
def program(service):
    """A client other than the operator's."""
    with st.Client(service.url, TOKEN, transport=(transport := Counting())) as client:
        client.paths, client.poll = transport.paths, client.service.follower.poll
        yield client


def added(x):
    CALLS.append("added")
    return x + x


@pytest.fixture
def doubling():
    return st.TunableSet(uuid.uuid4().hex, by_length, [twice, added])


def called(tuner, tunable_set):
    tuner.execute(tunable_set, x := random(3))
    CALLS.clear()
    tuner.execute(tunable_set, x)
    return CALLS[-1]


def test_a_kernel_follows_a_pin_by_itself_and_its_calls_ask_for_nothing(client, program, monkeypatch):
    monkeypatch.setattr(updates, "POLL_SECONDS", 0.02)
    job = run(client, two_marks(), size=7)
    double = program.kernel(job.set)
    assert mark(double) == 2
    client.pin(job.set, job.key, "slow", device="cpu")
    eventually(lambda: mark(double) == 4)

    monkeypatch.setattr(updates, "POLL_SECONDS", 1000)
    client.unpin(job.set, job.key, device="cpu")
    program.poll()
    program.paths.clear()
    assert mark(double) == 2 and set(program.paths) <= {"/v1/updates"}


def test_only_the_keys_that_changed_are_asked_for_again(client, program):
    document = two_marks()
    job, _ = run(client, document, size=7), run(client, document, size=100)
    double = program.kernel(job.set)
    double(ONES), double(random(100))
    client.pin(job.set, job.key, device="cpu")
    program.paths.clear()
    program.poll()
    program.poll()
    assert program.paths == ["/v1/updates", f"/v1/winners/{job.set}/{job.key}", "/v1/updates"]


def test_an_invalidated_winner_leaves_the_program_and_its_disk_cache(client, program):
    job = run(client, two_marks(), size=7)
    double = program.kernel(job.set, on_miss="fail")
    assert mark(double) == mark(st.Client(NOWHERE, TOKEN).kernel(job.set, version=job.version)) == 2
    client.invalidate(job.set, job.key, device="cpu")
    program.poll()
    assert mark(double) == mark(st.Client(NOWHERE, TOKEN).kernel(job.set, version=job.version)) == 0
    run(client, client.get_set(job.set).document, size=7)
    assert mark(double) == 2


def test_a_locked_program_does_not_follow(client, service, tmp_path):
    job = run(client, two_marks(), size=7)
    client.kernel(job.set)(ONES)
    st.export_lock(tmp_path / "winners.lock")
    with st.Client(service.url, TOKEN, lock=tmp_path / "winners.lock") as locked:
        double = locked.kernel(job.set)
        assert mark(double) == 2
        client.pin(job.set, job.key, "slow", device="cpu")
        locked.service.follower.poll()
        assert mark(double) == 2


def test_a_forked_child_follows_too(client, program, monkeypatch):
    job = run(client, two_marks(), size=7)
    double = program.kernel(job.set)
    assert mark(double) == 2
    client.pin(job.set, job.key, "slow", device="cpu")
    monkeypatch.setattr(updates, "POLL_SECONDS", 0.02)
    if (child := os.fork()) == 0:
        try:
            eventually(lambda: mark(double) == 4)
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


def test_a_tuner_follows_a_pin(client, program, doubling):
    tuner = st.Tuner(program)
    loser = ({"twice", "added"} - {called(tuner, doubling)}).pop()
    client.pin(doubling.name, "3", loser)
    program.poll()
    assert called(tuner, doubling) == loser == called(st.Tuner(), doubling)


def test_an_invalidated_result_is_not_published_again_from_a_cache(client, program, doubling):
    called(st.Tuner(program), doubling)
    client.invalidate(doubling.name, "3")
    with pytest.raises(st.NotTuned):
        st.Tuner(program, on_miss="fail").execute(doubling, random(3))
    assert client.winners(doubling.name) == [] and st.Tuner().result(doubling, 3) is None


@pytest.mark.parametrize("on_miss", ["wait", "fallback", "fail"])
def test_a_running_tuner_goes_on_after_an_invalidation(client, program, doubling, on_miss):
    called(st.Tuner(program), doubling)
    called(tuner := st.Tuner(program, on_miss=on_miss), doubling)
    client.invalidate(doubling.name, all=True)
    program.poll()
    assert (tuner.execute(doubling, np.ones(3)) == 2).all() and tuner.wait(30)
    assert len(client.winners(doubling.name)) == (on_miss != "fail")


@pytest.mark.parametrize("on_miss", ["wait", "fallback"])
def test_a_retune_is_done_once_by_the_next_caller(client, program, doubling, on_miss):
    called(st.Tuner(program), doubling)
    tuners = [st.Tuner(program, on_miss=on_miss) for _ in range(2)]
    for tuner in tuners:
        called(tuner, doubling)
    (before,) = client.winners(doubling.name)
    assert "next client" in client.retune(doubling.name, "3").detail
    program.poll()
    assert client.winners(doubling.name) == [before]
    program.paths.clear()
    for tuner in tuners:
        called(tuner, doubling)
        assert tuner.wait(30)
    (after,) = client.winners(doubling.name)
    assert after.updated_at > before.updated_at and program.paths.count("/v1/leases") == 1
    assert not any(tuner.result(doubling, 3).retune for tuner in tuners)


def test_previous_names_a_version_for_a_kernel_too(client):
    old = two_marks()
    client.register(old)
    client.register(old | {"tunables": [marked("new", 2.000006)]})
    assert [mark(client.kernel(old["name"], version=version)) for version in ("previous", None)] == [2, 6]


@pytest.mark.slow
def test_tuning_an_old_version_here_does_not_make_it_current(start_service, monkeypatch):
    service, old = start_service(devices=None), two_marks()
    monkeypatch.setenv("SHAPETUNE_DATA", str(service.data))
    version = service.client.register(old).version
    current = service.client.register(old | {"tunables": [marked("new", 2.000006)]}).version
    with st.Client(service.url, TOKEN) as client:
        assert mark(client.kernel(old["name"], version=version, tune_here=True)) == 2
    assert service.client.get_set(old["name"]).version == current


def test_binaries_take_no_descriptors_and_are_not_mistaken_for_each_other(client):
    def descriptors():
        return sum("memfd:" in os.path.realpath(path) for path in Path("/proc/self/fd").iterdir())

    before = descriptors()
    jobs = [run(client, make_set(marked("k", f"2.00000{digit}")), size=7) for digit in (1, 3, 5)]
    assert [mark(client.kernel(job.set)) for job in jobs] == [1, 3, 5]
    assert descriptors() == before


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_tuner_for_each_call_leaves_nothing_behind(client, doubling, is_shared):
    def kept_after(calls):
        for _ in range(calls):
            st.Tuner(client if is_shared else None, check="never").execute(doubling, ONES)
        gc.collect()
        return sum(type(each) is st.Tuner for each in gc.get_objects()), tracemalloc.get_traced_memory()[0]

    kept_after(1)
    tracemalloc.start()
    try:
        (tuners, size), (more_tuners, larger) = kept_after(40), kept_after(40)
    finally:
        tracemalloc.stop()
    assert more_tuners == tuners and larger - size < 40 * 500
