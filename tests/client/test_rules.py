"""Shapes that no worker has tuned: answered by a lock's rule, or by the tune of a similar length."""

import json

import numpy as np
import pytest

import shapetune as st
from shapetune.client import recording
from shapetune.client.operations import locks
from shapetune.formats.lock_file import read_lock, write_lock
from tests.client.test_following import NOWHERE, marked
from tests.client.test_kernel import library  # noqa: F401
from tests.service_process import TOKEN
from tests.sets import DOUBLE, kernel, make_set, run, scripted

ROUNDED = {"N": "anchor(N)"}


def timed(name, mark, seconds, **fields):
    """Within the tolerance, so the output shows who made it."""
    return scripted(seconds, name, f"return (2 + {mark}e-6) * x", **fields)


def mark_at(double, size, value=1):
    return round((float(double(np.full(size, value, "float32"))[0]) / value - 2) * 1e6)


def lock_of(client, name, path):
    write_lock(path, client.perform(locks.gather([name])))
    return path


@pytest.mark.slow
def test_an_unseen_shape_runs_what_wins_at_similar_ones(client, tmp_path):
    document = make_set(
        timed("small", 2, "1e-6 * n"),
        timed("large", 4, "3e-4 + 1e-8 * n"),
        timed("even", 6, "2e-4 + 1e-8 * n", requires=["N % 2 == 0"]),
    )
    name = client.register(document).name
    client.sweep(name, grid={"N": [16, 40, 65, 101, 1024, 2001, 4096, 9001]}, device="cpu")
    lock = lock_of(client, name, tmp_path / "w.lock")
    assert lock_of(client, name, tmp_path / "again.lock").read_bytes() == lock.read_bytes()
    for on_miss in (None, "fallback", "wait"):
        double = st.Client(NOWHERE, lock=lock).kernel(name, on_miss=on_miss)
        assert [mark_at(double, size) for size in (17, 50, 3001, 3000, 50_001)] == [2, 2, 4, 6, 4]
    with pytest.raises(st.NotTuned):
        mark_at(st.Client(NOWHERE, lock=lock).kernel(name, on_miss="fail"), 17)


@pytest.mark.parametrize("fields", [{}, {"key": ROUNDED}], ids=["exact", "rounded"])
def test_a_tune_at_a_round_size_also_answers_sizes_that_its_winner_declines(client, tmp_path, fields):
    steps = {16: 2, 4: 4, 1: 6}
    tunables = [timed(f"by{n}", mark, 1e-3 / n, requires=[f"N % {n} == 0"]) for n, mark in steps.items()]
    name = run(client, make_set(*tunables, **fields), size=64).set
    double = st.Client(NOWHERE, lock=lock_of(client, name, tmp_path / "w.lock")).kernel(name)
    assert [mark_at(double, size) for size in (1600, 1604, 1601)] == [2, 4, 6]


def test_each_library_and_device_gets_a_guess(client, library, tmp_path):  # noqa: F811
    document = make_set(kernel("k", DOUBLE.replace("2 *", "2.000002f *"), library.device))
    name = run(client, document, library.device, size=16).set
    double = st.Client(NOWHERE, lock=lock_of(client, name, tmp_path / "w.lock")).kernel(name)
    assert (library.host(double(library.array(np.ones(17, "float32")))) == np.float32(2.000002)).all()


@pytest.mark.parametrize("reference", ["def f(x): return 2 * x", kernel("plain")], ids=["python", "compiled"])
def test_a_guess_is_checked_at_each_signature_even_with_checks_off(client, tmp_path, reference):
    wrong_at_1030 = kernel("k", DOUBLE.replace("2 *", "2.000002f *") + "if (n == 1030) y[0] = 5;")
    with st.Client(client.url, TOKEN) as program:
        double = program.kernel(name := client.register(make_set(wrong_at_1030, key=ROUNDED, reference=reference)).name)
        assert mark_at(double, 16) == 2
    st.export_lock(lock := tmp_path / "w.lock")  # which goes back to the service for the rule
    double = st.Client(NOWHERE, lock=lock).kernel(name, check="never")
    assert [mark_at(double, size) for size in range(1050, 1029, -1)] == [2] * 20 + [0]


def test_a_rule_keeps_to_the_builds_that_fit_and_leaves_out_what_was_wrong_anywhere(client, tmp_path):
    for_one_size = kernel("fixed", "for (int i = 0; i < SIZE; i++) y[i] = 2.000002f * x[i];", defines={"SIZE": "N"})
    name = run(client, make_set(for_one_size), size=16).set
    double = st.Client(NOWHERE, lock=lock_of(client, name, tmp_path / "w.lock")).kernel(name)
    assert [mark_at(double, size) for size in (16, 17)] == [2, 0]

    flawed = kernel("flawed", DOUBLE + "if (x[0] == 7) y[0] = -1;")
    document = make_set(flawed, marked("slow", 2.000004, 20_000), key=ROUNDED)
    assert [run(client, document, size=size).winner.name for size in (16, 100)] == ["flawed"] * 2
    assert mark_at(client.kernel(document["name"]), 100, value=7) == 4
    records = read_lock(lock_of(client, document["name"], tmp_path / "w.lock")).records
    (rule,) = (record for name, record in records.items() if name.startswith("rule"))
    assert [each["name"] for each in rule["trees"][0]["candidates"]] == ["slow"]


@pytest.mark.parametrize(
    "nodes", [[], [[3]], [{"names": ["N"], "otherwise": 0}, [0]], [{"names": ["Q"], "otherwise": 2}, [0], [0]]]
)
def test_a_damaged_rule_is_refused(client, tmp_path, nodes):
    name = run(client, make_set(kernel("k", DOUBLE), name="damaged-rule")).set
    document = json.loads((lock := lock_of(client, name, tmp_path / "w.lock")).read_text())
    (rule,) = (record for name, record in document["records"].items() if name.startswith("rule"))
    rule["trees"][0]["tree"]["nodes"] = nodes
    lock.write_text(json.dumps(document))
    with pytest.raises(st.InvalidRequest, match="rule"):
        mark_at(st.Client(NOWHERE, lock=lock).kernel(name), 17)


def test_many_lengths_of_an_exact_key_share_a_few_tunes(client):
    name = client.register(make_set(marked("k", 2.000002))).name
    double = client.kernel(name)
    assert {mark_at(double, size) for size in (*range(90, 94), *range(94, 200, 9))} == {2}
    assert sorted(job.key for job in client.jobs(name)) == ["N=128", "N=256", "N=90", "N=91", "N=92", "N=93"]


def test_lengths_that_the_round_winner_declines_share_the_tune_of_an_odd_one(client, tmp_path, monkeypatch):
    document = make_set(timed("even", 2, 1e-4, requires=["N % 2 == 0"]), timed("odd", 4, 1e-4, requires=["N % 2"]))
    name = client.register(document).name
    with monkeypatch.context() as patch:
        patch.setenv("SHAPETUNE_RECORD", str(tmp_path / "calls"))
        assert {mark_at(client.kernel(name, on_miss="fail"), size) for size in range(100, 120)} == {0}
    assert [mark_at(client.kernel(name), size) for size in range(100, 120)] == [2, 4] * 10
    expected = ["N=100", "N=101", "N=102", "N=103", "N=127", "N=128"]
    assert sorted(job.key for job in client.jobs(name)) == expected
    assert sorted(call.key for call in recording.read(tmp_path / "calls")) == expected
