"""Faults that one kind of data at one shape does not show. Each set has a right candidate too, which must pass."""

import pytest

import shapetune as st
from tests.sets import DOUBLE, N, X, Y, by_name, kernel, make_set, run

MATH = "#include <math.h>"
TOTAL = Y | {"shape": [1]}
ROWS = [X | {"shape": ["M", "N"]}, Y | {"shape": ["M"]}, N | {"name": "m", "value": "M"}, N]


def rejections(job):
    """Name -> detail, after making sure that `right` passed and that nothing failed in another way."""
    found = by_name(job)
    assert found.pop("right").checked
    assert {candidate.status for candidate in found.values()} == {"wrong_result"}
    return {name: candidate.detail for name, candidate in found.items()}


def test_a_key_is_checked_at_its_round_end_and_at_an_even_size(client):
    def losing(name, condition):
        return kernel(name, f"for (int i = 0; i < n - ({condition}); i++) y[i] = 2 * x[i];")

    tunables = [kernel("right"), losing("full_tile", "n % 64 == 0"), losing("pairs", "n % 4 == 2")]
    found = rejections(run(client, make_set(*tunables, key={"N": "anchor(N)"}), size=1001))
    assert found["full_tile"].startswith("at N=1024: y[1023] is nan")
    assert found["pairs"].startswith("at N=514: y[513] is nan")


@pytest.mark.parametrize("key", [{"M": "M"}, {"M": "M", "N": "anchor(N, 1, 32)"}], ids=["omitted", "clamped"])
def test_a_dimension_that_the_key_leaves_open_is_checked_far_out(client, key):
    def sums(name, most):
        body = f"for (int i = 0; i < m; i++) {{ y[i] = 0; for (int j = 0; j < {most}; j++) y[i] += x[i * n + j]; }}"
        return kernel(name, body, signature="float *x, float *y, int m, int n")

    document = make_set(
        sums("right", "n"), sums("fixed", "n && j < 8192"), args=ROWS, reference="def f(x): return x.sum(1)", key=key
    )
    assert rejections(run(client, document, x=st.Shape([3, 40])))["fixed"].endswith('requires = ["N < 8199"]')


@pytest.mark.parametrize("alpha", [1e-9, 1e7, 0])
def test_scalars_are_varied_one_at_a_time_whatever_the_request_has(client, alpha):
    def update(name, value):
        body = f"for (int i = 0; i < n; i++) y[i] = {value};"
        return kernel(name, body, signature="float *x, float *y, int n, float a, float b, int k")

    right = "a * x[i] + k + (b ? b * y[i] : 0)"
    scalars = [
        {"name": name, "dtype": dtype, "value": 2}
        for name, dtype in [("a", "float32"), ("b", "float32"), ("k", "int32")]
    ]
    document = make_set(
        update("right", right),
        update("no_x", right.replace("a * x[i]", "(i < n / 2) * a * x[i]")),
        update("no_y", right.replace("b * y[i]", "(i < n / 2) * b * y[i]")),
        update("b_is_one", f"b == 1 ? a * x[i] + k : {right}"),
        update("reads_y", "a * x[i] + k + b * y[i]"),
        update("fixed_k", right.replace("+ k", "+ 2")),
        args=[X, Y | {"role": "inout"}, N, *scalars],
        reference="def f(x, y, a, b, k): y[:] = a * x + k + (b * y if b else 0)",
        key={"N": "N"},
    )
    found = rejections(run(client, document, size=3000, a=alpha))
    assert "NaN in y" in found["reads_y"]
    assert "b=1.0" in found["b_is_one"]
    assert "k=0" in found["fixed_k"]


def test_a_variance_in_one_pass_is_wrong_at_an_offset_unless_the_range_is_stated(client):
    mean = "float mean = 0, sum = 0; for (int i = 0; i < n; i++) mean += x[i]; mean /= n; for (int i = 0; i < n; i++)"
    tunables = [
        kernel("right", f"{mean} sum += (x[i] - mean) * (x[i] - mean); *y = sum / n;"),
        kernel("one_pass", f"{mean} sum += x[i] * x[i]; *y = sum / n - mean * mean;"),
    ]
    reference = "def f(x): return x.var()"
    detail = rejections(run(client, make_set(*tunables, args=[X, TOTAL, N], reference=reference), size=5000))[
        "one_pass"
    ]
    assert "at an offset" in detail
    assert 'init = { kind = "range"' in detail
    ranged = [X | {"init": {"kind": "range", "low": -1, "high": 1}}, TOTAL, N]
    assert all(
        c.checked for c in run(client, make_set(*tunables, args=ranged, reference=reference), size=5000).candidates
    )


def test_negative_values_and_masks_find_what_a_softmax_starts_from(client):
    def softmax(name, start, online=False, **fields):
        step = "float next = fmaxf(top, x[i]); sum = sum * expf(top - next) + expf(x[i] - next); top = next;"
        passes = step if online else "top = fmaxf(top, x[i]); } for (int i = 0; i < n; i++) { sum += expf(x[i] - top);"
        body = f"""float top = {start}, sum = 0; for (int i = 0; i < n; i++) {{ {passes} }}
            for (int i = 0; i < n; i++) y[i] = expf(x[i] - top) / sum;"""
        return kernel(name, body, before=MATH, **fields)

    reference = "def f(x):\n    e = xp.exp(x - x.max())\n    return e / e.sum()"
    tunables = [softmax("right", "-INFINITY"), softmax("from_zero", "0"), softmax("online", "-INFINITY", online=True)]
    found = rejections(run(client, make_set(*tunables, reference=reference), size=300))
    assert "negative" in found["from_zero"]
    assert "masks of -inf in x" in found["online"]
    finite = softmax("finite", "x[0]", online=True, flags=["-ffinite-math-only"])
    assert run(client, make_set(finite, reference=reference), size=300).status == "done"


def test_the_last_term_of_a_long_sum_is_missed(client):
    def total(name, count):
        return kernel(name, f"double sum = 0; for (int i = 0; i < {count}; i++) sum += x[i]; *y = sum;")

    tunables = [total("right", "n"), total("short", "n - (n > 100000)")]
    document = make_set(*tunables, args=[X, TOTAL, N], reference="def f(x): return x.sum(dtype='float64')")
    assert "y[0] is" in rejections(run(client, document, size=4_000_000))["short"]


def test_a_hot_index_and_a_long_row_among_empty_ones(client):
    def counting(name, kind):
        body = (
            f"{kind} c[500] = {{0}}; for (int i = 0; i < n; i++) c[x[i]]++; for (int i = 0; i < 500; i++) y[i] = c[i];"
        )
        return kernel(name, body, signature="int *x, int *y, int n")

    bins = [X | {"dtype": "int32", "init": {"kind": "indices", "high": 500}}, Y | {"shape": [500], "dtype": "int32"}, N]
    reference = "def f(x): return xp.bincount(x, minlength=500)"
    document = make_set(counting("right", "int"), counting("bytes", "unsigned char"), args=bins, reference=reference)
    assert "one index far more common" in rejections(run(client, document, size=5000))["bytes"]

    def lengths(name, value):
        body = f"for (int i = 0; i < n; i++) {{ int d = x[i + 1] - x[i]; y[i] = {value}; }}"
        return kernel(name, body, signature="int *x, int *y, int n")

    offsets = X | {"shape": ["N + 1"], "dtype": "int32", "init": {"kind": "offsets", "high": 100_000}}
    tunables = [lengths("right", "d"), lengths("capped", "d < 50000 ? d : 50000"), lengths("never_empty", "d ? d : 1")]
    document = make_set(*tunables, args=[offsets, Y | {"dtype": "int32"}, N], reference="def f(x): return xp.diff(x)")
    assert rejections(run(client, document, size=21)).keys() == {"capped", "never_empty"}


def test_a_read_outside_an_array_is_wrong_even_if_it_is_not_used(client):
    tunables = [
        kernel(name, f"(void)*(volatile float *)({at}); {DOUBLE}")
        for name, at in [("after", "x + n"), ("before", "x - 1")]
    ]
    found = rejections(run(client, make_set(kernel("right"), *tunables), size=1 << 18))
    assert "past the end of an array" in found["after"]
    assert "before the start of an array" in found["before"]


def test_a_read_that_jumps_many_pages_is_found_too(client):
    far = kernel("far", f"(void)*(volatile float *)(x + n + 20000); {DOUBLE}")
    found = by_name(run(client, make_set(kernel("right"), far), size=200))
    assert found["far"].status in ("wrong_result", "runtime_error")  # the second, if it crashes while it is timed


def test_a_kernel_that_is_wrong_once_in_a_hundred_runs_is_found(client):
    flaky = kernel("flaky", DOUBLE + "y[0] += ++runs % 100 == 0;", before="static int runs;")
    assert "y[0] is" in rejections(run(client, make_set(kernel("right"), flaky), size=200))["flaky"]


def test_a_failure_on_small_arrays_counts_only_if_it_happens_in_the_key(client):
    only_large = kernel("k", f"if (n < 100000) __builtin_trap(); {DOUBLE}")
    assert run(client, make_set(only_large), size=100_000).winner.name == "k"
