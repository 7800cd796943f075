"""Kernels whose results differ from the reference's, and are right."""

import numpy as np
import pytest

import shapetune as st
from tests.sets import DOUBLE, N, X, Y, by_name, kernel, make_set, python, run, statuses

INDICES = Y | {"shape": [8], "dtype": "int64"}


def passed(job):
    return {candidate.name for candidate in job.candidates if candidate.checked}


def test_a_scan_may_round_in_any_order_but_may_not_lose_a_term(client):
    def scan(name, kind, term="x[i]"):
        return kernel(name, f"{kind} sum = 0; for (int i = 0; i < n; i++) y[i] = sum += {term};")

    tunables = [scan("narrow", "float"), scan("wide", "double"), scan("lossy", "double", "i == 9 ? 0 : x[i]")]
    for dtype in ("float32", "float64"):
        document = make_set(*tunables, reference=f"def f(x): return xp.cumsum(x, dtype='{dtype}')")
        assert passed(run(client, document, size=1 << 20)) == {"narrow", "wide"}


def test_an_ill_conditioned_function_may_be_computed_in_another_way(client):
    def wave(name, phase):
        return kernel(name, f"for (int i = 0; i < n; i++) y[i] = sin({phase});", before="#include <math.h>")

    tunables = [wave("fused", "(double)x[i] * x[i] * 3"), wave("other", "(double)x[i] * x[i] * 3.01")]
    assert passed(run(client, make_set(*tunables, reference="def f(x): return xp.sin(x * x * 3)"), size=2000)) == {
        "fused"
    }


def test_ties_may_fall_either_way_but_a_truncation_is_no_rounding(client):
    def rounding(name, value):
        body = f"for (int i = 0; i < n; i++) y[i] = {value};"
        return kernel(name, body, signature="float *x, int *y, int n", before="#include <math.h>")

    tunables = [rounding("reciprocal", "lrintf(x[i] * (1 / 0.0003f))"), rounding("truncates", "x[i] / 0.0003f")]
    reference = "def f(x): return xp.rint(x / xp.float32(0.0003))"
    document = make_set(*tunables, args=[X, Y | {"dtype": "int32"}, N], reference=reference)
    assert passed(run(client, document, size=20_000)) == {"reciprocal"}


def test_padding_that_nobody_writes_is_not_compared(client):
    padded = [X, Y | {"shape": ["N + 40"]}, N]
    document = make_set(kernel("k"), args=padded, reference="def f(x, y, n): y[:n] = 2 * x")
    assert run(client, document).winner.name == "k"
    double, x = client.kernel(document["name"]), np.ones(100, "float32")
    assert (double(x)[:100] == 2).all()
    assert client.job(run(client, document).job).rejections == []


def test_an_output_may_have_a_test_of_its_own_which_sees_the_inputs(client, tmp_path):
    source = "def same(got, expected, x): return sorted(x[got]) == sorted(x[expected])"
    document = make_set(
        python("def f(x): return xp.argpartition(x, -8)[-8:]", "unordered"),
        python("def f(x): return xp.argsort(x)[-9:-1]", "second_best"),
        python("def f(x, y): pass", "idle"),
        args=[X, INDICES | {"compare": {"entry": "same", "source": source}}],
        reference="def f(x): return xp.argsort(-x)[:8]",
    )
    job = run(client, document, size=3000)
    assert passed(job) == {"unordered"}
    assert by_name(job)["second_best"].detail == "compare refuses y"
    x = np.arange(3000, dtype="float32")
    assert sorted(client.kernel(document["name"])(x)) == list(range(2992, 3000))
    assert client.job(job.job).rejections == []


@pytest.mark.parametrize(
    ("source", "words"),
    [("def same(got, expected): return False", "compare refuses its own y"), ("def other(): pass", "no function")],
)
def test_a_compare_that_cannot_work_fails_the_job_and_blames_no_candidate(client, source, words):
    job = run(client, make_set(kernel("k"), args=[X, Y | {"compare": {"entry": "same", "source": source}}, N]))
    assert (job.status, job.candidates) == ("failed", [])
    assert words in job.detail


def test_a_random_reference_excuses_nothing(client):
    job = run(client, make_set(kernel("k"), reference="def f(x): return xp.random.rand(len(x))"))
    assert statuses(job) == {"k": "wrong_result"}
    assert "differs from run to run" in by_name(job)["k"].detail


def test_a_reference_may_refuse_or_crash_on_a_hard_trial(client):
    picky = "def f(x):\n    assert abs(x).min() < 100 and x.any()\n    return 2 * x"
    for reference in (picky, kernel("plain", f"if (x[0] > 1000) __builtin_trap(); {DOUBLE}")):
        assert run(client, make_set(kernel("k"), reference=reference)).winner.name == "k"


def test_a_size_such_as_one_more_than_the_rows_gives_the_rows(client):
    def key(size, length):
        name = client.register(make_set(kernel("k"), args=[X | {"shape": [size]}, Y, N])).name
        return client.plan(name, device="cpu", x=st.Shape([length])).key

    assert (key("N + 1", 11), key("3 * N - 2", 28)) == ("N=10", "N=10")
    with pytest.raises(st.InvalidRequest, match="N is not bound"):
        key("cdiv(N, 4)", 5)


def test_a_flag_sets_a_macro_for_every_candidate_though_the_source_has_a_default(client):
    default = "#ifndef FACTOR\n#define FACTOR 1\n#endif"
    body = "for (int i = 0; i < n; i++) y[i] = FACTOR * x[i] + 0 * P;"
    job = run(client, make_set(kernel("k", body, before=default, flags=["-DFACTOR=2"], params={"P": list(range(8))})))
    assert len(passed(job)) == 8
