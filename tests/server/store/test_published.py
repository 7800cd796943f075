"""Clients' results in both databases: what a token may store, and pruning."""

import time

import pytest

import shapetune as st
from shapetune.error_codes import RequestError
from shapetune.protocol import messages
from shapetune.server.store import database, listings, pruning, published, revisions
from shapetune.server.store.changes import Actor

RESULT = st.Published(origin="here", checked="none", ranking=[st.Winner(name="a", tunable="a", params={}, time_us=1)])


@pytest.fixture
def engine(database_url):
    yield (made := database.open_database(database_url))
    made.dispose()


def publish(engine, key, version="1", token="one", allowance=3000):
    publication = messages.Publication(set="f", version=version, device="cpu-test", key=key, result=RESULT)
    with engine.begin() as connection:
        published.publish(connection, publication, Actor(token, token), allowance)
    return published.address_of(publication)


def test_a_token_stores_no_more_than_its_allowance_and_an_invalidation_makes_room(engine):
    first, _ = publish(engine, "1"), publish(engine, "2")
    with pytest.raises(RequestError, match="invalidate or prune"):
        publish(engine, "3")
    publish(engine, "4", token="another")
    with engine.begin() as connection:
        assert published.invalidate(connection, *first) == (1, 0)
    publish(engine, "3")
    with pytest.raises(RequestError, match="has invalidated it"):
        publish(engine, "1", token="another")
    with engine.connect() as connection:
        tuned = listings.tuned_keys(connection, first.version, first.device, listings.Page(10))
    assert [(each.key, each.publisher.who) for each in tuned] == [("2", "one"), ("3", "one"), ("4", "another")]


def test_pruning_takes_the_versions_that_are_neither_the_latest_nor_in_use(engine):
    old, in_use, latest = (publish(engine, "1", version, allowance=10**6) for version in "123")
    before = time.time()
    publish(engine, "2", "2", allowance=10**6)
    assert pruning.prune(engine, before, versions=False, dry_run=False)["versions"] == 0
    assert pruning.prune(engine, before, versions=True, dry_run=False)["versions"] == 1
    with engine.connect() as connection:
        assert [published.read(connection, each) for each in (old, in_use, latest)] == [None, RESULT, RESULT]


def test_a_follower_that_has_missed_too_much_is_told_so(engine, monkeypatch):
    monkeypatch.setattr(revisions, "_KEPT", 2)
    with engine.begin() as connection:
        start = revisions.revision(connection)
        for key in "abc":
            revisions.outdate_answers(connection, "version", key)
        assert revisions.updates(connection, start).updates is None
        assert sorted(update.key for update in revisions.updates(connection, start + 1).updates) == ["b", "c"]
        assert revisions.updates(connection, start + 3).updates == []
        assert revisions.updates(connection, start + 4).updates is None  # another store's


def test_a_new_lease_brings_the_keys_results_in_other_versions_and_an_unfinished_one_is_replaced(engine):
    def subject(version, key="1"):
        return {"set": "f", "version": version, "device": "cpu-test", "key": key}

    with engine.begin() as connection:

        def send(version, key="1", **fields):
            result = RESULT.model_copy(update={"digests": [f"{version} {key}"], **fields})
            publication = messages.Publication(**subject(version, key), result=result)
            return published.publish(connection, publication, Actor("one", "one"), 10**6)

        for version, key in ["a1", "b1", "b2"]:
            send(version, key)
        first, renewed = (published.lease(connection, messages.LeaseRequest(**subject("c"), holder="h")) for _ in "12")
        assert [each.digests for each in first.earlier] == [["b 1"], ["a 1"]]
        assert renewed.granted and not renewed.earlier
        assert send("c", unfinished=True).retune
        assert send("c", origin="next").origin == send("c", origin="too late").origin == "next"
