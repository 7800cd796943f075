"""Results that clients publish are winners like any other."""

import csv
import json
import uuid

import pytest

import shapetune as st
from shapetune.client.operations import sharing
from shapetune.protocol import messages
from tests.sets import kernel, make_set, run


@pytest.fixture
def subject():
    return messages.Subject(set=uuid.uuid4().hex, version="1", device="cuda-test-1", key="(90, 'a/b?')")


def result(origin="host:1", **times):
    ranking = [st.Winner(name=name, tunable=name, params={}, time_us=time) for name, time in times.items()]
    candidates = [st.CandidateResult(name=name, status="measured", time_us=time) for name, time in times.items()]
    return st.Published(origin=origin, checked="agreement", ranking=ranking, candidates=candidates)


def publish(client, subject, published, holder=None):
    return [entry.name for entry in client.perform(sharing.publish(subject, published, holder)).ranking]


@pytest.mark.parametrize("key", ["(90, 'a/b?')", "鍵" * 3000, ""], ids=["punctuation", "long", "empty"])
def test_a_result_is_listed_and_shown_with_who_published_it(client, subject, key):
    publish(client, subject.model_copy(update={"key": key}), result(a=1, b=2))
    (version,) = [each for each in client.sets() if each.name == subject.set]
    assert (version.kind, version.current) == ("functions", True) and client.versions(subject.set) == [version]
    (tuned,) = client.winners(subject.set)
    assert (tuned.winner.name, tuned.job, tuned.publisher.origin) == ("a", None, "host:1")
    assert tuned.publisher.token == "service" and tuned.publisher.who.startswith("service (")
    for where in ({}, {"device": "cuda", "version": "1"}, {"device": subject.device, "version": version.version}):
        ranking = client.ranking(subject.set, tuned.key, **where)
        assert (ranking.checked, ranking.publisher, len(ranking.ranking)) == ("agreement", tuned.publisher, 2)
    assert subject.device not in [device.id for device in client.devices()]


def test_the_latest_version_is_meant_and_a_registered_set_of_the_name_comes_first(client, subject):
    publish(client, subject, result(a=1))
    publish(client, subject.model_copy(update={"version": "2"}), result(b=1))
    assert [client.winner(subject.set, subject.key, version=v).name for v in (None, "previous")] == ["b", "a"]
    assert client.compare(subject.set).passed
    for refused in (lambda: client.tune(subject.set), lambda: client.rollback(subject.set)):
        with pytest.raises(st.NotFound, match="a set of functions"):
            refused()
    job = run(client, make_set(kernel("k"), name=subject.set))
    assert [tuned.job for tuned in client.winners(subject.set, device="cpu")] == [job.job]
    assert client.winner(subject.set, subject.key, version="2").name == "b"
    assert [each.kind for each in client.sets() if each.name == subject.set] == ["registered", "functions"]


def test_several_models_of_hardware_must_be_told_apart(client, subject):
    for device in ("cuda-test-1", "cuda-test-2", "cpu-test"):
        publish(client, subject.model_copy(update={"device": device}), result(**{device: 1}))
    with pytest.raises(st.InvalidRequest, match="name one of cuda-test-1, cuda-test-2"):
        client.winners(subject.set)
    assert client.winner(subject.set, subject.key, device="cpu").name == "cpu-test"


def test_an_invalidated_result_stays_out_and_a_new_tune_gets_in(client, subject):
    publish(client, subject, wrong := result(a=1, b=2))
    client.pin(subject.set, subject.key, "b")
    pinned = client.perform(sharing.published(subject))
    assert pinned.winner.name == "b"
    client.unpin(subject.set, subject.key)
    assert client.invalidate(subject.set, subject.key).detail == "winners dropped: 1"
    assert client.perform(sharing.lease(subject, "tuning")).granted
    for cached in (wrong, pinned):
        with pytest.raises(st.ServiceError) as refused:
            publish(client, subject, cached)
        assert (refused.value.status, refused.value.code) == (409, "invalidated")
    assert publish(client, subject, wrong, holder="tuning") == ["a", "b"]  # a coarse clock may well repeat itself
    assert [change.action for change in client.changes(subject.set)] == ["invalidate", "unpin", "pin"]


@pytest.mark.parametrize(
    ("times", "pin", "served"),
    [({"b": 0.99, "a": 1}, None, "ab"), ({"b": 0.5, "a": 1}, None, "ba"), ({"c": 0.5}, "b", "bc")],
    ids=["a tie", "a clear gain", "a pin"],
)
def test_a_retune_replaces_a_winner_only_for_a_clear_gain(client, subject, times, pin, served):
    publish(client, subject, result(a=1, b=2))
    if pin:
        client.pin(subject.set, subject.key, pin)
    client.retune(subject.set)
    first, second = (client.perform(sharing.lease(subject, holder)) for holder in ("first", "second"))
    assert first.granted and not second.granted and second.result.retune
    assert publish(client, subject, result("host:2", **times), "first") == list(served)
    assert client.winner(subject.set, subject.key).pinned == bool(pin)
    assert publish(client, subject, result(d=0.1)) == list(served)


def test_results_are_exported_as_a_table_and_as_t4(client, subject, tmp_path):
    publish(client, subject, result(a=1, b=2))
    client.export(subject.set, tmp_path / "winners.csv")
    (row,) = csv.DictReader((tmp_path / "winners.csv").read_text("utf-8-sig").splitlines())
    assert (row["set"], row["key"], row["candidate"], row["time_us"]) == (subject.set, subject.key, "a", "1.0")
    client.export(subject.set, tmp_path / "key.json", key=subject.key)
    results = json.loads((tmp_path / "key.json").read_text())["results"]
    assert [(each["configuration"], each["times"]["runtimes"]) for each in results] == [
        ({"tunable": "a"}, [0.001]),
        ({"tunable": "b"}, [0.002]),
    ]


def test_one_result_is_bounded(client, subject):
    with pytest.raises(st.InvalidRequest, match="1 MiB") as refused:
        publish(client, subject, result(**{"a" * 2**19: 1}))
    assert (refused.value.code, refused.value.field) == ("too_large", "result")
