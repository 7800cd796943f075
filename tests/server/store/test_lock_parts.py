"""A lock's pages of records, on both databases."""

import pytest

from shapetune.protocol import messages
from shapetune.server.store import checks, devices, lock_parts, published, winners
from shapetune.server.store.changes import Actor
from tests.server.store.test_store import engine, keyed, merged  # noqa: F401
from tests.sets import CPU


def all_records(connection, part):
    records, after, pages = [], None, 0
    while pages == 0 or after is not None:
        page = lock_parts.page(connection, part, after)
        records, after, pages = records + list(page.records), page.next, pages + 1
    return sorted(records), pages


@pytest.mark.parametrize("limit", [("_PAGE_KEYS", 3), ("_PAGE_BYTES", 150)], ids=["keys", "bytes"])
def test_pages_have_each_key_and_its_checks_once(engine, keyed, monkeypatch, limit):  # noqa: F811
    monkeypatch.setattr(lock_parts, *limit)
    problem, address = keyed
    keys = ["N=1", "N=10", "N=2", "n=1", "N=a b", "N=é", "_"]
    for key in keys:
        merged(engine, address._replace(key=key), problem, ["a", "b"])
    with engine.begin() as connection:
        for key in [*keys, "M=0", "z=0"]:  # the last two have lost their winners
            target = checks.Target("s", address.version, address.device, "cpu-test", key)
            check = messages.FirstCall(candidate="by4", signature="s", passed=False, detail=None, shape=None)
            checks.add_rejection(connection, target, check, "token", None)
        records, pages = all_records(connection, lock_parts.part_at(connection, address.version, address.device))
    where = f"{problem.kernel_set.name} {address.version} cpu-test"
    expected = [f"winners {where} {key}" for key in keys] + [f"checks {where} {key}" for key in [*keys, "M=0", "z=0"]]
    assert (records, pages > 2) == (sorted(expected), True)


def test_each_version_and_model_of_hardware_is_one_part(engine, keyed):  # noqa: F811
    problem, address = keyed
    with engine.begin() as connection:
        devices.register(connection, "cpu-test.2", "Test", "cpu-test", {"cc": "2"}, CPU)
        winner = messages.Winner(name="f", tunable="f", params={}, time_us=1)
        result = messages.Published(origin="here", checked="reference", ranking=[winner])
        for version in ("1", "2"):
            publication = messages.Publication(set="a/b", version=version, device="cuda-x", key="", result=result)
            published.publish(connection, publication, Actor("token", "who"), 10**6)
    for device in ("cpu-test.1", "cpu-test.2"):
        merged(engine, winners.Address(address.version, device, device), problem, ["a"])
    with engine.connect() as connection:
        parts = lock_parts.with_results(connection, None, None)
        assert sorted((part.program_version, part.hardware) for part in parts) == sorted(
            [("1", "cuda-x"), ("2", "cuda-x"), (address.version, "cpu-test")]
        )
        (first,) = (part for part in parts if part.program_version == "1")
        assert all_records(connection, first) == (["functions a/b 1 cuda-x "], 1)
        assert lock_parts.distrusted(connection, first) == set()
