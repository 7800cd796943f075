"""`shapetune.triton.autotune`, on a GPU if there is one and in Triton's interpreter if not."""

import gc
import os
import subprocess
import sys
import weakref

import pytest

import shapetune as st
from tests.gpu import gpus
from tests.service_process import TOKEN
from tests.sets import ROOT

DEVICE = "cuda" if gpus() else "cpu"
if not gpus():
    os.environ["TRITON_INTERPRET"] = "1"
torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")
tl = triton.language
pytestmark = [pytest.mark.cuda] if gpus() else []


def blocks(*sizes, **options):
    return [triton.Config({"BLOCK": size}, **options) for size in sizes]


def grid_for(n):
    return lambda meta: (triton.cdiv(n, meta["BLOCK"]),)


@pytest.fixture
def autotune():
    tuner = st.Tuner()
    return lambda *args, **options: st.triton.autotune(*args, **{"tuner": tuner} | options)


@triton.jit
def double(x, y, n, BLOCK: tl.constexpr, MOST: tl.constexpr = 1 << 20):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, 2 * tl.load(x + at, at < n), (at < n) & (tl.arange(0, BLOCK) < MOST))


@triton.jit
def total(x, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(out, tl.sum(tl.load(x + at, at < n, 0.0)))


@triton.jit
def noise(y, n, seed, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.rand(seed + tl.program_id(0), tl.arange(0, BLOCK)), at < n)


def ones(n):
    return torch.ones(n, device=DEVICE)


def only_result(kernel):
    (result,) = kernel.results.values()
    return result


def test_each_key_and_dtype_is_tuned_once_and_gives_right_values(autotune):
    kernel = autotune(blocks(64, 256), key=["n"])(double)
    for n, dtype in [(300, torch.float32), (300, torch.float32), (200, torch.float32), (200, torch.float16)]:
        x, y = torch.randn(n, device=DEVICE, dtype=dtype), torch.empty(n, device=DEVICE, dtype=dtype)
        kernel[grid_for(n)](x, y, n)
        kernel[grid_for(n)](x, n=n, y=y)
        assert torch.equal(y, 2 * x)
    assert next(iter(kernel.cache)) == (300, "torch.float32", "torch.float32")
    assert [result.checked for result in kernel.results.values()] == ["agreement"] * 3
    assert kernel.best_config in kernel.configs


def test_a_config_that_writes_too_little_loses_even_if_the_buffer_held_the_answer(autotune):
    kernel = autotune(blocks(32, 64, 128, 512), key=["n"])(double)
    x = torch.randn(512, device=DEVICE)
    kernel[grid_for(512)](x, 2 * x, 512, MOST=128)
    assert [c.status == "wrong_result" for c in only_result(kernel).candidates] == [False, False, False, True]


def test_in_place_and_atomic_kernels_run_once_on_the_callers_tensors(autotune):
    x = ones(100)
    autotune(blocks(32, 128), key=["n"])(double)[grid_for(100)](x, x, 100)
    assert x.tolist() == [2] * 100
    for options, first in [({}, 125), ({"restore_value": ["out"]}, 125), ({"reset_to_zero": ["out"]}, 120)]:
        for _ in ("tuned here", "found in the cache"):
            kernel, out = autotune(blocks(32, 128), key=["n"], **options)(total), 5 * ones(1)
            kernel[grid_for(120)](ones(120), out, 120)
            assert out.item() == first
            kernel[grid_for(120)](ones(120), out.zero_(), 120)
            assert out.item() == 120


def test_random_output_works_and_is_called_unchecked(autotune):
    kernel, y = autotune(blocks(32, 64, 128), key=["n"])(noise), ones(256)
    kernel[grid_for(256)](y, 256, 7)
    assert 0.3 < y.mean() < 0.7
    assert only_result(kernel).checked == "none"


def test_pruning_heuristics_and_hooks_mean_what_they_do_in_triton(autotune):
    events = []
    prune = {
        "early_config_prune": lambda configs, named, **_: [c for c in configs if c.kwargs["BLOCK"] <= named["n"]],
        "perf_model": lambda BLOCK, **_: -BLOCK,
        "top_k": 2,
    }
    kernel = autotune(
        blocks(16, 32, 64, 1024, pre_hook=lambda named: named["y"].zero_()),
        key=["n"],
        prune_configs_by=prune,
        pre_hook=lambda named, reset_only=False: events.append("reset" if reset_only else "pre"),
        post_hook=lambda named, exception: events.append("post"),
    )(triton.heuristics({"MOST": lambda named: named["BLOCK"]})(double))
    kernel[grid_for(64)](ones(64), y := ones(70), 64)
    assert y.tolist() == [2] * 64 + [0] * 6
    assert [c.name.partition(",")[0] for c in only_result(kernel).candidates] == ["BLOCK=64", "BLOCK=32"]
    assert events == ["pre", "post"] * (len(events) // 2) + ["reset"]

    events.clear()
    kernel[grid_for(16)](ones(16), y, 16)
    of_a_lone_config = ["reset"] if triton.__version__.startswith("3.6.") else []
    assert (events, kernel.best_config.kwargs) == (of_a_lone_config, {"BLOCK": 16})


def test_a_config_that_fails_is_passed_over_and_if_all_do_the_error_is_tritons(autotune):
    kernel = autotune(blocks(48, 64), key=["n"])(double)
    kernel[grid_for(9)](ones(9), ones(9), 9)
    assert kernel.best_config.kwargs == {"BLOCK": 64}
    with pytest.raises(triton.TritonError):
        autotune(blocks(48, 96), key=["n"])(double)[grid_for(9)](ones(9), ones(9), 9)
    with pytest.raises(ValueError, match="Conflicting meta-parameters: BLOCK"):
        kernel[grid_for(8)](ones(8), ones(8), 8, BLOCK=64)


@triton.jit
def negated(v):
    return -v


@triton.jit
def apply(x, n, FUNCTION: tl.constexpr, KIND: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + 2 * at, FUNCTION(tl.load(x + 2 * at, at < n).to(KIND)), at < n)


def test_functions_and_dtypes_may_be_arguments_and_a_pointer_may_reach_past_its_view(autotune):
    kernel, x = autotune(blocks(16, 32), key=["n", "FUNCTION", "KIND"])(apply), ones(81)
    kernel[grid_for(40)](x[1:2], 40, negated, tl.float32)
    assert x.tolist() == [1, -1] * 40 + [1]
    assert only_result(kernel).checked == "agreement"


def test_a_timer_of_the_users_own_decides(autotune):
    seen = []

    def do_bench(call, quantiles):
        call()
        return [seen[-1]] * len(quantiles)

    configs = blocks(64, 16, 32, pre_hook=lambda named: seen.append(named["BLOCK"]))
    kernel = autotune(configs, key=["n"], do_bench=do_bench)(double)
    kernel[grid_for(64)](ones(64), ones(64), 64)
    assert (kernel.best_config.kwargs, only_result(kernel).winner.time_us) == ({"BLOCK": 16}, 16_000)


def test_another_machine_gets_the_answer_through_the_service(client, monkeypatch, tmp_path):
    def launch(configs, on_miss):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / on_miss))
        tuner = st.Tuner(st.Client(client.url, TOKEN), on_miss=on_miss)
        kernel = st.triton.autotune(configs, key=["n"], tuner=tuner)(double)
        kernel[grid_for(77)](ones(77), ones(77), 77)
        return only_result(kernel)

    assert launch(blocks(16, 128), "wait") == launch(blocks(16, 128), "fail")
    with pytest.raises(st.NotTuned):
        launch(blocks(16, 64), "fail")


def test_with_fallback_a_config_runs_while_the_tune_goes_on(autotune):
    tuner = st.Tuner(on_miss="fallback")
    kernel = autotune(blocks(32, 64), key=["n"], tuner=tuner)(double)
    kernel[grid_for(64)](ones(64), y := ones(64), 64)
    assert (y.sum().item(), kernel.cache) == (128, {})
    assert tuner.wait(120)
    kernel[grid_for(64)](ones(64), y, 64)
    assert only_result(kernel).checked == "agreement"


@pytest.mark.cuda
def test_nothing_is_tuned_during_a_capture(autotune):
    kernel, x, y = autotune(blocks(32, 64), key=["n"])(double), ones(96), ones(96)
    kernel[grid_for(64)](x, y, 64)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        kernel[grid_for(96)](x, y, 96)
    graph.replay()
    assert (y.sum().item(), len(kernel.cache)) == (192, 1)


@triton.jit
def partial_sums(x, parts, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(parts + tl.program_id(0), tl.sum(tl.load(x + at, at < n, 0.0)))


def wrong_ones(kernel):
    return [c.name.partition(",")[0] for c in only_result(kernel).candidates if c.status == "wrong_result"]


def test_partial_sums_may_differ_by_config_if_their_totals_agree(autotune):
    x = torch.randn(1024, device=DEVICE)
    for grid, wrong in [(grid_for(1024), []), (lambda meta: (min(4, 1024 // meta["BLOCK"]),), ["BLOCK=128"])]:
        kernel = autotune(
            blocks(128, 256, 512), key=["n"], reset_to_zero=["parts"], tuner=st.Tuner(), atol=len(wrong) or None
        )
        (kernel := kernel(partial_sums))[grid](x, parts := ones(8), 1024)
        assert (wrong_ones(kernel), only_result(kernel).checked) == (wrong, "agreement")
        assert parts.sum().item() == pytest.approx(x.sum().item(), abs=1e-3)


@triton.jit
def with_scratch(x, y, scratch, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(scratch, 1 + BLOCK / 1000)
    tl.store(y + at, -tl.load(x + at, at < n), at < n)


def test_an_output_with_no_majority_is_an_error_unless_the_author_says_how_to_take_it(autotune):
    def launch(**options):
        kernel = autotune(blocks(16, 32), key=["n"], **options)(with_scratch)
        kernel[grid_for(32)](ones(32), ones(32), ones(1), 32)
        return only_result(kernel)

    with pytest.raises(st.TuneFailed, match=r"no majority.*scratch\[0\] is wrong.*ignore="):
        launch()
    for options in [{"ignore": ["scratch"]}, {"rtol": 0.02}, {"compare": {"scratch": lambda got, expected: got > 1}}]:
        assert len(launch(**options).ranking) == 2
    with pytest.raises(st.InvalidRequest, match="ignore: unknown argument 'scrach'"):
        launch(ignore=["scrach"])


@triton.jit
def double_in_place(x, n, TAG: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + at, 2 * tl.load(x + at, at < n), at < n)


@pytest.mark.parametrize("trouble", ["an object in the key", "no memory for copies", "another vendor's device"])
def test_no_path_leaves_a_benchmark_in_the_callers_tensor_or_keeps_it_alive(autotune, monkeypatch, trouble):
    def no_memory(*args):
        raise torch.OutOfMemoryError

    def do_bench(call, quantiles):
        return [call() or 1.0, call() or 1.0, 1.0]

    if trouble == "no memory for copies":
        monkeypatch.setattr("shapetune.client.calls.copies.Copy.private", no_memory)
    if trouble == "another vendor's device":
        monkeypatch.setattr("shapetune.triton.dispatcher.is_supported", lambda call: False)
    kernel = autotune(blocks(32, 64), key=["n", "TAG"], do_bench=do_bench)(double_in_place)
    reference = weakref.ref(x := ones(64))
    kernel[grid_for(64)](x, 64, object() if trouble == "an object in the key" else 0)
    assert x.tolist() == [2] * 64
    del x
    gc.collect()
    assert reference() is None


@triton.jit
def add_one_to_each(table, rows, n, BLOCK: tl.constexpr):
    row = tl.load(table + tl.program_id(1)).to(tl.pointer_type(tl.float32))
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(row + at, tl.load(row + at, at < n) + 1, at < n)


@pytest.mark.parametrize("on_miss", ["wait", "fallback"])
def test_tensors_that_a_table_of_addresses_leads_to_change_once(autotune, on_miss):
    kernel, rows = autotune(blocks(32, 64), key=["n"], tuner=st.Tuner(on_miss=on_miss))(add_one_to_each), ones((2, 64))
    table = torch.tensor([row.data_ptr() for row in rows], device=DEVICE)
    kernel[lambda meta: (64 // meta["BLOCK"], 2)](table, rows, 64)
    assert (rows == 2).all()
    assert only_result(kernel).checked == "partial"  # the table might lead elsewhere too


def test_a_config_that_is_wrong_at_a_later_length_of_the_key_gives_way(autotune):
    def by_block(call, quantiles):
        call()
        return [seen[-1]] * 3

    seen = []
    configs = blocks(16, 32, 64, pre_hook=lambda named: seen.append(named["BLOCK"]))
    kernel = autotune(configs, key=[], do_bench=by_block)(double)
    for n, block in [(30, 16), (60, 32), (30, 32)]:
        kernel[(2,)](ones(n), y := ones(n), n)
        assert (y.tolist(), kernel.best_config.kwargs["BLOCK"]) == ([2] * n, block)


@triton.jit
def store_at(pointer, offset, value):
    tl.store(pointer + offset, value)


def writes_through_a_helper(a, b, c, d, indices, n, FUNCTION: tl.constexpr):
    target, source = b + n, a + n
    for step in range(2):
        store_at(target, tl.load(indices + step), value=tl.load(source).to(a.dtype.element_ty))
    tl.make_tensor_descriptor(c, [n], [1], [16]).store([0], tl.zeros([16], tl.float32))
    FUNCTION(d)


def test_what_a_kernel_writes_is_read_from_its_source():
    from shapetune.triton.effects import effects_of

    effects = effects_of(writes_through_a_helper)
    assert effects.written - {"n", "FUNCTION"} == {"b", "c", "d"}
    assert not (effects.makes_pointers or effects.draws_random or effects.multiplies_matrices)


PEAK = """
import resource, torch, shapetune.triton
from tests.client.test_triton import blocks, double, grid_for
kernel = shapetune.triton.autotune(blocks(64, 128, 256), key=["n"])(double)
kernel[grid_for(255)](torch.ones(255), torch.ones(255), 255)
x, cache = torch.ones(2**25), torch.ones(2**25)
before = resource.getrusage(0).ru_maxrss
kernel[grid_for(256)](x, cache, 256)
print((resource.getrusage(0).ru_maxrss - before) * 1024 / cache.nbytes, int(cache.sum(dtype=torch.int64)) - len(cache))
"""


@pytest.mark.slow
@pytest.mark.skipif(DEVICE != "cpu", reason="it measures the host's memory")
def test_two_copies_of_a_cache_that_is_written_and_none_of_what_is_read():
    copies, growth = map(float, subprocess.check_output([sys.executable, "-c", PEAK], cwd=ROOT).split())
    assert copies < 2.2
    assert growth == 256


def test_a_running_kernel_follows_a_pin(client):
    kernel, x, y = st.triton.autotune(blocks(128, 256), key=["n"], tuner=st.Tuner(client))(double), ones(77), ones(77)
    kernel[grid_for(77)](x, y, 77)
    name = next(each.name for each in client.sets() if each.name.endswith("double"))
    tuned = next(each for each in client.winners(name) if "77" in each.key)
    first, (_, second) = kernel.best_config, only_result(kernel).ranking
    client.pin(name, tuned.key, second.name)
    client.service.follower.poll()
    kernel[grid_for(77)](x, y, 77)
    assert kernel.best_config is not first and only_result(kernel).winner.pinned
