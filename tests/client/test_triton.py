"""`shapetune.triton.autotune`, on a GPU if there is one and in Triton's interpreter if not."""

import os

import pytest

import shapetune as st
from tests.gpu import gpus
from tests.service_process import TOKEN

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
    assert (events, kernel.best_config.kwargs) == ([], {"BLOCK": 16})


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
