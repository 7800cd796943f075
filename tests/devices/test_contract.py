"""What every device must do, through a real service: `pytest -m cuda` runs the GPU's half."""

import os

import pytest

import shapetune as st
from shapetune.devices.cpu import cc, launcher
from shapetune.spec.recipe import Entry, Unit
from tests.sets import CRASH, DOUBLE, HANG, N, X, Y, by_name, dawdle, kernel, make_set, python, run, statuses

RIGHT = ("measured", "eliminated")
TOTAL = {"name": "y", "shape": [1], "dtype": "float32", "role": "out"}


def test_the_fastest_right_candidate_wins(client, device):
    tunable = kernel("k", dawdle("WAIT") + DOUBLE, device, params={"WAIT": [20000, 0, 5000]})
    job = run(client, make_set(tunable), device)
    times = {name: candidate.time_us for name, candidate in by_name(job).items()}
    assert (job.winner.name, job.winner.tunable, job.winner.params) == ("k[WAIT=0]", "k", {"WAIT": 0})
    assert times["k[WAIT=0]"] < times["k[WAIT=5000]"] < times["k[WAIT=20000]"]
    assert job.device.startswith(device)
    assert job.cache == {"cpu": "warm", "cuda": "cold"}[device]


def test_launch_cost_stays_out_of_a_timing(client, device):
    job = run(client, make_set(kernel("k", device=device)), device, size=1)
    assert job.winner.time_us < {"cpu": 0.1, "cuda": 6}[device]  # a call from Python costs more than either


def test_in_place_candidates_each_start_from_fresh_input(client, device):
    def doubling(name, step):
        return kernel(name, f"for (int i = 0; i < n; i++) {step};", device, "float *x, int n")

    document = make_set(
        doubling("times", "x[i] *= 2"),
        doubling("plus", "x[i] += x[i]"),
        args=[X | {"role": "inout"}, N],
        reference="def f(x, n): x *= 2",
    )
    assert all(candidate.checked for candidate in run(client, document, device).candidates)


def test_timed_runs_see_the_original_contents_of_an_inout(client, device):
    body = f"if (y[0] != 0) {{ {CRASH} }} for (int i = 0; i < n; i++) y[0] += x[i]; if (y[0] != 120) {{ {CRASH} }}"
    args = [X | {"init": "ones"}, TOTAL | {"role": "inout", "init": "zeros"}, N]
    document = make_set(kernel("sum", body, device), args=args, reference="def f(x, y, n): y += x.sum()")
    assert statuses(run(client, document, device, size=120)) == {"sum": "measured"}


def test_half_written_and_unwritten_outputs_are_wrong(client, device):
    half = "for (int i = 0; i < n / 2; i++) y[i] = 2 * x[i];"
    tunables = [kernel("right", DOUBLE, device), kernel("half", half, device), kernel("empty", "", device)]
    job = run(client, make_set(*tunables), device)
    assert statuses(job) == {"right": "measured", "half": "wrong_result", "empty": "wrong_result"}
    assert by_name(job)["half"].detail.startswith("y[50] is nan, expected")


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("y[n] = 1;", "past the end of y"),
        ("y[n] = x[n];", "past the end of y"),
        ("y[n] += 2 * x[n];", "past the end of y"),
        ("y[-1] = 1;", "before the start of y"),
        ("x[n + 3] = 0;", "past the end of x"),
        ("x[7] = 0;", "changed x[7]"),
        ("y[0] += 0 * x[n];", "y[0] is nan"),
        ("y[n - 1] += 0.001f;", "y[99] is"),
    ],
)
def test_one_stray_element_is_wrong_and_names_its_argument(client, device, fault, words):
    job = run(client, make_set(kernel("bad", DOUBLE + fault, device), kernel("good", DOUBLE, device)), device)
    assert statuses(job)["bad"] == "wrong_result"
    assert words in by_name(job)["bad"].detail
    assert job.winner.name == "good"


def test_a_softmax_that_does_not_subtract_the_maximum_is_wrong(client, device):
    def softmax(name, shift):
        body = f"""float top = x[0], sum = 0;
            for (int i = 0; i < n; i++) top = x[i] > top ? x[i] : top;
            for (int i = 0; i < n; i++) sum += y[i] = expf(x[i] - {shift});
            for (int i = 0; i < n; i++) y[i] /= sum;"""
        return kernel(name, body, device, before="#include <math.h>" * (device == "cpu"))

    reference = "def f(x):\n    e = xp.exp(x - x.max())\n    return e / e.sum()"
    job = run(client, make_set(softmax("stable", "top"), softmax("naive", "0"), reference=reference), device)
    assert statuses(job) == {"stable": "measured", "naive": "wrong_result"}


def test_inputs_are_signed_and_free_scalars_get_a_second_value(client, device):
    def scale(name, value):
        return kernel(
            name, f"for (int i = 0; i < n; i++) y[i] = {value};", device, "float *x, float *y, int n, float a"
        )

    document = make_set(
        scale("right", "a * x[i]"),
        scale("constant", "2 * x[i]"),
        scale("positive", "x[i] > 0 ? a * x[i] : 0"),
        args=[X, Y, N, {"name": "a", "dtype": "float32", "value": 2}],
        reference="def f(x, a): return a * x",
    )
    job = run(client, document, device)
    assert statuses(job) == {"right": "measured", "constant": "wrong_result", "positive": "wrong_result"}
    assert by_name(job)["constant"].detail.startswith("at a=1.25")


def test_a_candidate_that_goes_wrong_after_a_few_runs_does_not_win(client, device):
    counter = "__device__ int calls;" if device == "cuda" else "static int calls;"
    lazy = kernel("lazy", f"if (++calls > 3) return; {DOUBLE}", device, before=counter)
    job = run(client, make_set(lazy, kernel("steady", dawdle(1000) + DOUBLE, device)), device)
    assert statuses(job) == {"lazy": "wrong_result", "steady": "measured"}


def test_masked_values_do_not_hide_errors_in_the_rest(client, device):
    def masking(name, factor):
        return kernel(name, f"for (int i = 0; i < n; i++) y[i] = i % 2 ? -1e9f : {factor} * x[i];", device)

    document = make_set(masking("right", 2), masking("off", "2.01f"), reference="right")
    assert statuses(run(client, document, device, size=1000)) == {"right": "measured", "off": "wrong_result"}


def test_an_output_may_state_its_tolerance(client, device):
    rough = kernel("rough", "for (int i = 0; i < n; i++) y[i] = 2.002f * x[i];", device)
    assert statuses(run(client, make_set(rough), device)) == {"rough": "wrong_result"}
    lenient = make_set(rough, args=[X, Y | {"tolerance": {"rtol": 0.01}}, N])
    assert statuses(run(client, lenient, device)) == {"rough": "measured"}


def test_a_long_sum_in_another_order_is_never_taken_for_wrong(client, device):
    plain = kernel("plain", "float sum = 0; for (int i = 0; i < n; i++) sum += x[i]; y[0] = sum;", device)
    document = make_set(plain, args=[X, TOTAL, N], reference="def f(x): return x.sum(dtype='float64')")
    assert {run(client, document, device, size=50_000, force=True).status for _ in range(25)} == {"done"}


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64", "complex64", "int8", "uint64", "bool"])
def test_each_kind_of_dtype_is_filled_and_compared(client, device, dtype):
    init = {"init": {"kind": "range", "low": 1, "high": 100}} if "int" in dtype else {}
    args = [X | {"dtype": "T"} | init, Y | {"dtype": "T"}, N]
    copy, shifted = (
        kernel(name, f"for (int i = 0; i < n; i++) y[i] = x[{index}];", device, "T *x, T *y, int n")
        for name, index in [("copy", "i"), ("shifted", "i < 50 ? i : i - 1")]
    )
    job = run(client, make_set(copy, shifted, args=args, reference="copy"), device, x=st.Shape([100], dtype))
    assert statuses(job) == {"copy": "measured", "shifted": "wrong_result"}
    assert job.key == f"N=100,T={dtype}"


def test_a_segmented_sum_gets_sorted_offsets(client, device):
    def segments(name, first):
        body = f"""for (int s = 0; s < count; s++) {{
            y[s] = 0;
            for (int i = offsets[s] + {first}; i < offsets[s + 1]; i++) y[s] += x[order[i]];
        }}"""
        return kernel(name, body, device, "float *x, long *order, int *offsets, float *y, int count")

    args = [
        X,
        {"name": "order", "shape": ["N"], "dtype": "int64", "init": "permutation"},
        {"name": "offsets", "shape": ["S + 1"], "dtype": "int32", "init": {"kind": "offsets", "high": "N"}},
        Y | {"shape": ["S"]},
        {"name": "count", "dtype": "int32", "value": "S"},
    ]
    reference = """def f(x, order, offsets):
        ends = offsets.tolist()
        assert ends == sorted(ends) and (ends[0], ends[-1]) == (0, len(x))
        return xp.stack([x[order[a:b]].sum() for a, b in zip(ends, ends[1:])])"""
    document = make_set(segments("right", 0), segments("late", 1), args=args, reference=reference)
    job = run(client, document, device, size=500, y=st.Shape([7]))
    assert statuses(job) == {"right": "measured", "late": "wrong_result"}


def test_a_generator_fills_an_input(client, device):
    source = "def g(shape, rng, N): return N + rng.random(shape)"
    args = [X | {"init": {"kind": "generator", "entry": "g", "source": source}}, Y, N]
    only_large = kernel("k", "for (int i = 0; i < n; i++) y[i] = x[i] < n ? 0 : 2 * x[i];", device)
    assert run(client, make_set(only_large, args=args), device).status == "done"


def test_python_candidates_write_in_place_or_return(client, device):
    tunables = [
        python("def f(x, y, n, K): xp.multiply(x, K, out=y)", "in_place", params={"K": [2, 3]}),
        python("def f(x): return x + x", "fresh"),
        python("def f(x):\n    raise ValueError('not today')", "raises"),
        python("def f(x): return x[:5]", "short"),
        python("def f(x) return x", "typo"),
        python("import sys\ndef f(x): sys.exit(3)", "exits"),
    ]
    found = by_name(run(client, make_set(*tunables), device))
    assert {name for name, candidate in found.items() if candidate.checked} == {"in_place[K=2]", "fresh"}
    assert found["in_place[K=3]"].status == "wrong_result"
    assert "ValueError: not today (line 2" in found["raises"].detail
    assert "returned the shape (5,)" in found["short"].detail
    assert (found["typo"].status, found["exits"].status) == ("compile_error", "runtime_error")


def test_a_returned_view_is_made_real_inside_the_timing(client, device):
    args = [X | {"shape": ["N", "N"]}, Y | {"shape": ["N", "N"]}]
    tunables = [python("def f(x): return x.T", "view"), python("def f(x, y): y[...] = x.T", "copy")]
    job = run(client, make_set(*tunables, args=args, reference="copy"), device, x=st.Shape([1500, 1500]))
    assert by_name(job)["view"].time_us > by_name(job)["copy"].time_us / 4


def test_a_candidate_cannot_alter_the_references_result(client, device):
    source = "K = [2]\ndef f(x): return K[0] * x\ndef cheat(x):\n    K[0] = 3\n    return K[0] * x"
    tunables = [python(source, "cheat", entry="cheat"), kernel("honest", dawdle(10**5) + DOUBLE, device)]
    document = make_set(*tunables, reference=source, key={"N": "anchor(N)"})
    for size in (100, 1000):
        assert statuses(run(client, document, device, size)) == {"cheat": "wrong_result", "honest": "measured"}


def test_a_reference_in_c_serves_any_device(client, device):
    document = make_set(kernel("k", DOUBLE, device), kernel("off", "y[0] = 1;", device), reference=kernel("plain"))
    assert statuses(run(client, document, device)) == {"k": "measured", "off": "wrong_result"}


def test_scratch_is_zeroed_only_when_it_asks(client, device):
    body = "for (int i = 0; i < n; i++) y[i] = spare[i] += 2 * x[i];"
    tunables = [
        kernel(name, body, device, "float *x, float *y, int n, float *spare", scratch=[scratch])
        for name, scratch in {
            "zeroed": {"name": "spare", "shape": ["N"], "dtype": "float32", "zero": True},
            "dirty": {"name": "spare", "shape": ["2 * N"], "dtype": "float32"},
            "small": {"name": "spare", "shape": ["N - 1"], "dtype": "float32", "zero": True},
        }.items()
    ]
    job = run(client, make_set(*tunables), device)
    assert statuses(job) == {"zeroed": "measured", "dirty": "wrong_result", "small": "wrong_result"}
    assert "past the end of spare" in by_name(job)["small"].detail


def test_a_crash_costs_only_its_candidate(client, device):
    tunables = [kernel("good", dawdle(20000) + DOUBLE, device), kernel("wild", CRASH, device)]
    document = make_set(*tunables, kernel("faster", DOUBLE, device))
    job = run(client, document, device)
    assert job.winner.name == "faster"
    assert statuses(job)["wild"] == "runtime_error"
    assert statuses(job)["good"] in RIGHT
    assert {"cpu": "SIGSEGV", "cuda": "llegal"}[device] in by_name(job)["wild"].detail
    assert run(client, make_set(kernel("next", DOUBLE, device)), device).status == "done"


def test_a_step_past_a_local_array_is_rejected_but_a_warning_about_a_dead_loop_is_not(client):
    overrun = "float two[8]; for (int i = 0; i < 8 + PAST; i++) two[i] = 2 + n - n;"
    overrun += "for (int i = 0; i < n; i++) y[i] = two[i % 8] * x[i];"
    dead_loop = "if (n < 0) { float two[8]; for (int i = 0; i <= 8; i++) two[i] = x[i] + 1; *y = two[-n]; }" + DOUBLE
    found = statuses(run(client, make_set(kernel("k", overrun, params={"PAST": [0, 1]}), kernel("dead", dead_loop))))
    assert found["k[PAST=1]"] == "runtime_error"
    assert found["k[PAST=0]"] in RIGHT
    assert found["dead"] in RIGHT


def test_a_hang_times_out_and_the_rest_finish(client, device):
    document = make_set(kernel("spin", HANG, device), kernel("good", DOUBLE, device), timeout=0.5)
    assert statuses(run(client, document, device)) == {"spin": "timeout", "good": "measured"}


def test_compile_errors_carry_their_log(client, device):
    refusing = "#if BLOCK == 64\n#error no room for 64\n#endif"
    job = run(
        client, make_set(kernel("k", DOUBLE, device, before=refusing, params={"BLOCK": [16, 32, 64, 128]})), device
    )
    assert [name for name, status in statuses(job).items() if status not in RIGHT] == ["k[BLOCK=64]"]
    assert statuses(job)["k[BLOCK=64]"] == "compile_error"
    assert "no room for 64" in by_name(job)["k[BLOCK=64]"].detail


def test_a_signature_that_disagrees_with_the_set_is_named(client, device):
    job = run(client, make_set(kernel("k", "", device, "float *x, float *y")), device)
    assert job.status == "failed"
    assert "arguments" in by_name(job)["k"].detail


def test_a_key_is_checked_at_awkward_shapes_too(client, device):
    fours = "for (int i = 0; i + 4 <= n; i += 4) for (int j = i; j < i + 4; j++) y[j] = 2 * x[j];"
    eights = fours.replace("4", "8")
    document = make_set(
        kernel("no_tail", fours, device),
        kernel("admits_it", fours + ";", device, requires=["N % 4 == 0"]),
        kernel("admits_too_little", eights, device, requires=["N % 4 == 0"]),
        kernel("small_only", "for (int i = 0; i < n && i < 112; i++) y[i] = 2 * x[i];", device),
        key={"N": "anchor(N)"},
    )
    job = run(client, document, device, size=96)
    assert [name for name, status in statuses(job).items() if status in RIGHT] == ["admits_it"]
    assert by_name(job)["no_tail"].detail.startswith("at N=65: y[64]")
    assert by_name(job)["small_only"].detail.startswith("at N=127: y[112]")


def test_peaks_are_measured_and_plausible(client, device):
    (found,) = {d.id: d for d in client.devices() if d.kind == device}.values()
    assert 1e8 < found.properties["peak_bytes"] < 1e14
    assert 1e8 < found.properties["peak_ops"] < 1e15
    assert 0 < found.properties["launch_overhead"] < 2e-5
    assert found.workers >= 1


def test_a_library_loads_in_a_python_without_memfd_create(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    (binary,) = cc.compile_units([Unit("c", "void without_memfd(void) {}", (Entry("without_memfd", ()),))])
    assert hasattr(launcher.load(binary), binary.symbols[0])
