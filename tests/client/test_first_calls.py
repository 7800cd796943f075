"""A winner is checked again on the caller's own data, the first time that it meets a signature."""

import json
import uuid

import numpy as np
import pytest

import shapetune as st
from shapetune import local
from tests.client.scripted_time import pause
from tests.client.test_kernel import library  # noqa: F401
from tests.service_process import TOKEN, eventually
from tests.sets import DOUBLE, N, X, Y, dawdle, kernel, make_set, python, run

AT_SEVEN = "if (x[0] == 7) y[0] = -1234.5;"  # no trial has this value
RUNS = []


def sevens(size=100):
    return np.full(size, 7, "float32")


def flawed_set(device="cpu", **fields):
    slow = kernel("slow", dawdle(20_000) + DOUBLE, device)
    return make_set(kernel("flawed", DOUBLE + AT_SEVEN, device), slow, key={"N": "anchor(N)"}, **fields)


@pytest.fixture
def elsewhere(client, monkeypatch, tmp_path):
    """Makes a client as on another machine."""

    def connect():
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / uuid.uuid4().hex))
        return st.Client(client.url, TOKEN)

    return connect


def test_the_caller_gets_the_right_result_and_the_fleet_the_next_candidate(client, library, elsewhere):  # noqa: F811
    document = flawed_set(library.device)
    job = run(client, document, library.device)
    assert job.winner.name == "flawed"
    double, x = client.kernel(document["name"]), library.array(sevens(101))
    double(library.array(np.ones(100, "float32")))
    assert (library.host(double(x)) == 14).all()
    assert (library.host(double(x[:100])) == 14).all()  # whose signature it had passed

    (rejection,) = client.job(job.job).rejections
    assert (rejection.candidate, rejection.signature) == ("flawed", "x=float32[101] y=float32[101]")
    assert rejection.detail == "y[0] is wrong"
    assert (library.host(elsewhere().kernel(document["name"], check="never")(x)) == 14).all()


@pytest.mark.parametrize("reference", [kernel("plain"), "slow"], ids=["its own", "a tunable"])
def test_a_compiled_reference_is_run_too_even_from_a_lock(client, reference, tmp_path, monkeypatch):
    name = client.register(flawed_set(reference=reference)).name
    client.kernel(name)(np.ones(100, "float32"))
    st.export_lock(lock := tmp_path / "winners.lock")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "empty"))
    assert (st.Client("http://127.0.0.1:1", lock=lock).kernel(name, on_miss="fail")(sevens()) == 14).all()


def test_with_no_candidate_left_the_reference_runs_and_an_inout_changes_once(client):
    halfway = "def f(y):\n    y[:50] *= 2\n    assert y[0] != 14\n    y[50:] *= 2"
    document = make_set(python(halfway, "raises"), args=[Y | {"role": "inout"}], reference="def f(y): y *= 2")
    double, y = client.kernel(document), sevens()
    for expected in (14, 28):
        assert (double(y) == expected).all()
    assert double.wait(60)


def test_a_float_is_checked_anew_at_zero_and_at_one_and_an_integer_at_each_value(client):
    def shifting(name, extra):
        body = f"for (int i = 0; i < n; i++) y[i] = a * x[i] + k; {extra}"
        return kernel(name, body, signature="float *x, float *y, int n, float a, int k")

    scalars = [{"name": "a", "dtype": "float32", "value": 2}, {"name": "k", "dtype": "int32", "value": 0}]
    for trouble, call in [("a == 0", (0.0, 0)), ("a == 1", (1.0, 0)), ("k == 9", (2.0, 9))]:
        tunables = [shifting("flawed", f"if ({trouble}) {AT_SEVEN}"), shifting("slow", dawdle(20_000))]
        reference = "def f(x, a, k): return a * x + k"
        shift = client.kernel(make_set(*tunables, args=[X, Y, N, *scalars], reference=reference, key={"N": "N"}))
        assert shift(sevens(), 2.0, 0)[0] == 14
        assert shift(sevens(), *call)[0] == 7 * call[0] + call[1]


def test_checking_can_be_turned_off(client, monkeypatch):
    name = client.register(flawed_set()).name
    assert client.kernel(name, check="never")(sevens())[0] == -1234.5
    monkeypatch.setenv("SHAPETUNE_CHECK", "never")
    assert client.kernel(name)(sevens())[0] == -1234.5
    monkeypatch.setenv("SHAPETUNE_CHECK", "no")
    with pytest.raises(st.InvalidRequest, match="SHAPETUNE_CHECK must be 'first' or 'never', not 'no'"):
        st.Tuner()


def slow_double(x):
    RUNS.append(len(x))
    pause(0.3)
    return 2 * x


def also_slow(x):
    pause(0.3)
    return x + x


def by_fours(x):
    y = np.zeros_like(x)
    y[: len(x) // 4 * 4] = 2 * x[: len(x) // 4 * 4]
    return y


def doubling(*tunables, **options):
    return st.TunableSet(uuid.uuid4().hex, lambda x: st.anchor(len(x)), tunables, **options)


@pytest.mark.parametrize("options", [{"reference": slow_double}, {}], ids=["a reference", "a majority"])
def test_a_function_that_loses_a_tail_is_dropped_for_every_process(client, elsewhere, options):
    tunable_set, tuner = doubling(by_fours, slow_double, also_slow, **options), st.Tuner(client)
    tuner.execute(tunable_set, sevens(128))
    assert tuner.result(tunable_set, 128).winner.name == "by_fours"
    assert (tuner.execute(tunable_set, sevens(126)) == 14).all()
    for other in (tuner, st.Tuner(), st.Tuner(elsewhere())):
        result = other.result(tunable_set, 128)
        assert result.winner.name != "by_fours"
        assert result.candidates[0].detail == "wrong on a caller's data at x=float32[126]: result[124] is wrong"


def test_two_functions_that_part_at_a_later_call_are_an_error_and_not_a_guess():
    tunable_set, tuner = doubling(by_fours, slow_double), st.Tuner()
    tuner.execute(tunable_set, sevens(128))
    with pytest.raises(st.TuneFailed, match=r"disagree at x=float32\[126\], with no majority"):
        tuner.execute(tunable_set, sevens(126))


def test_strides_are_a_part_of_a_functions_signature():
    def as_if_contiguous(x):
        return 2 * np.lib.stride_tricks.as_strided(x, strides=[x.itemsize])

    tunable_set, tuner, x = doubling(as_if_contiguous, reference=slow_double), st.Tuner(), np.arange(20.0)
    tuner.execute(tunable_set, x[:10])
    assert (tuner.execute(tunable_set, x[::2]) == 2 * x[::2]).all()


def test_passes_are_remembered_on_disk_in_the_service_and_in_a_lock(client, elsewhere, tmp_path):
    tunable_set, sizes = doubling(lambda x: 2 * x, reference=slow_double), range(200, 240)

    def checked_by(tuner):
        RUNS.clear()
        for size in [*sizes, *sizes]:
            tuner.execute(tunable_set, sevens(size))
        return list(dict.fromkeys(RUNS))

    first = elsewhere()
    assert checked_by(st.Tuner(first)) == list(sizes[:16])
    st.export_lock(lock := tmp_path / "winners.lock")
    assert checked_by(st.Tuner()) == [200]
    first.close()
    assert checked_by(st.Tuner(elsewhere())) == [200]
    elsewhere()
    assert checked_by(st.Tuner(lock=lock)) == [200]


def test_a_signature_that_was_put_off_is_checked_once_it_has_run_for_long_enough():
    def wrong_at_230(x):
        pause(0.001)
        return 2 * x + (len(x) == 230)

    tunable_set, tuner = doubling(wrong_at_230, reference=lambda x: 2 * x), st.Tuner()
    for size in range(200, 220):
        tuner.execute(tunable_set, sevens(size))
    assert tuner.execute(tunable_set, sevens(230))[0] == 15
    eventually(lambda: tuner.execute(tunable_set, sevens(230))[0] == 14, seconds=120)


def test_no_value_of_the_callers_is_in_what_is_stored(client):
    tunable_set = doubling(lambda x: 3 * x, slow_double, reference=slow_double)
    st.Tuner(client).execute(tunable_set, np.full(9, 1234.25))
    stored = [json.loads(path.read_text()) for path in local.cache_folder().glob("*.json")]
    assert "result[0] is wrong" in str(stored)
    assert not any(value in str(stored) for value in ("1234.25", "2468.5", "3702.75"))
