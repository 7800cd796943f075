"""Merging and writing lock files, with no service."""

import hashlib
import random
from itertools import permutations

import pytest

from shapetune.formats.lock_file import Lock, ensure_replaceable, merge, read_lock, write_lock
from shapetune.spec.errors import SpecError
from tests.sets import CPU

KEY, CHECKS = "winners s v1 cpu-x N=8", "checks s v1 cpu-x N=8"


def entry(name, time_us, **fields):
    build = {"digest": hashlib.sha256(name.encode()).hexdigest(), "symbols": ["f"], "unit": "u", "alignment": 16}
    return {"name": name, "tunable": name, "params": {}, "time_us": time_us, "build": build, **fields}


def lock(origin, *ranking, key=KEY, **records):
    binaries = {each["build"]["digest"]: each["name"].encode() for each in ranking}
    return Lock(({key: {"ranking": list(ranking)}} if ranking else {}) | records, binaries, origin)


def rejection(candidate, at=1.0):
    return {"candidate": candidate, "signature": "x=float32[8]", "at": at}


def winner(merged):
    return merged.records[KEY]["ranking"][0]["name"]


@pytest.mark.parametrize("seed", range(20))
def test_the_order_of_locks_changes_no_byte(seed, tmp_path):
    rng, locks, files = random.Random(seed), [], set()
    for origin in "pqr":
        ranking = [entry(name, rng.choice([1.0, 2.0])) for name in rng.sample("abc", rng.randint(1, 3))]
        passed = {rng.choice("abc"): rng.sample(["s1", "s2", "s3"], 2)}
        checks = {"passed": passed, "rejections": [rejection(rng.choice("abc"), rng.random())] * rng.randint(0, 1)}
        locks.append(lock(origin, *ranking, key=rng.choice([KEY, KEY, "winners s v1 cpu-y N=8"]), **{CHECKS: checks}))
    for order in permutations(locks):
        merged, conflicts = merge(order)
        write_lock(tmp_path / "out", merged)
        files.add(((tmp_path / "out").read_bytes(), *conflicts))
    assert len(files) == 1
    again = read_lock(tmp_path / "out")
    assert merge([again, again])[0] == merged


def test_of_two_winners_the_faster_stays_with_its_binary_and_the_key_is_named():
    merged, (conflict,) = merge([lock("p", entry("a", 2.0)), lock("q", entry("b", 1.0))])
    assert (winner(merged), list(merged.binaries.values())) == ("b", [b"b"])
    assert conflict == "s v1 cpu-x N=8: kept b of q, which is the fastest, and not a of p"
    assert merge([lock("p", entry("a", 2.0)), lock("q", entry("a", 1.0))])[1] == []


def test_a_pin_the_store_and_a_rejection_each_count_for_more_than_speed():
    fast, slow, pinned = lock("p", entry("a", 1.0)), lock("q", entry("b", 2.0)), lock("r", entry("c", 3.0, pinned=True))
    assert winner(merge([fast, pinned])[0]) == "c"
    assert winner(merge([fast, pinned], newer=slow)[0]) == "b"
    checks = [lock("s", **{CHECKS: {"rejections": [rejection("a")]}}), lock("t", **{CHECKS: {"passed": {"a": ["x"]}}})]
    merged, _ = merge([fast, slow, *checks])
    assert (winner(merged), merged.records[CHECKS]) == ("b", {"passed": {}, "rejections": [rejection("a")]})


def test_what_no_rule_can_settle_is_refused_by_name():
    with pytest.raises(SpecError, match="p and q pin different candidates for s v1 cpu-x N=8"):
        merge([lock("p", entry("a", 1.0, pinned=True)), lock("q", entry("b", 2.0, pinned=True))])
    current = [
        lock(v, **{"set s current cpu-x": {"version": v, "document": {}, "device": None, "properties": vars(CPU)}})
        for v in ("v1", "v2")
    ]
    with pytest.raises(SpecError, match="disagree on set s current cpu-x: its version is v1 in one, and v2"):
        merge(current)
    with pytest.raises(SpecError, match=r"lock file p: winners s .*ranking\[0\].time_us"):
        merge([lock("p", entry("a", "soon"))])


@pytest.mark.parametrize(
    "text", ["print(1)", '{"format":1,"kind":"set"}\n', '{"format": 2, "records": {}}', "[" * 9999]
)
def test_another_file_is_neither_read_nor_replaced(text, tmp_path):
    (path := tmp_path / "file").write_text(text)
    for refusing in (read_lock, ensure_replaceable):
        with pytest.raises(SpecError, match=str(path)):
            refusing(path)
