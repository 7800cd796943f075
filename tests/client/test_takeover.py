"""Triton's own autotuners after `install`, and what ours has in common with them."""

import copy
import functools
import math
import os
import random
import subprocess
import sys
from importlib.util import module_from_spec, spec_from_file_location

import pytest

import shapetune as st
from tests.client import test_triton as kernels
from tests.client.test_triton import DEVICE, blocks, double, grid_for, ones, tl, total, triton, with_scratch
from tests.sets import ROOT

pytestmark = kernels.pytestmark
TritonAutotuner = triton.runtime.Autotuner


@pytest.fixture
def install(monkeypatch, tmp_path):
    """Undone after the test. It returns a function that reads what a summary would be made from."""
    from shapetune.triton import dispatcher, run_log, takeover

    def install():
        for name in ("run", "__getitem__", "_bench"):
            monkeypatch.setattr(TritonAutotuner, name, getattr(TritonAutotuner, name))
        monkeypatch.setenv("PYTHONPATH", os.environ.get("PYTHONPATH", ""))
        monkeypatch.setenv(run_log.VARIABLE, str(tmp_path / "log"))
        takeover.take_over.cache_clear()
        dispatcher._default_tuner.cache_clear()
        st.triton.install()
        return lambda: run_log.read(tmp_path / "log")

    yield install
    dispatcher._default_tuner.cache_clear()


def kinds(log):
    return [event.kind for event in log() if event.kind not in ("rejected", "recorded")]


LAST = {}


def note_block(named):
    LAST["block"] = named["BLOCK"]


def timed(*sizes):
    return blocks(*sizes, pre_hook=note_block)


def smallest_wins(call, quantiles):
    """A `timed` config takes a millisecond for each element of its block."""
    call()
    return [float(LAST["block"])] * 3


def launch(kernel, n=64):
    kernel[grid_for(n)](ones(n), y := ones(n), n)
    assert y.tolist() == [2] * n
    return kernel.best_config.kwargs["BLOCK"]


class WithItsOwnChoices(TritonAutotuner):
    """As flash-linear-attention's, which reads some keys' configs from files."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.calls, self.results, self.version = 0, "its own", "its own"

    def run(self, *args, **kwargs):
        self.calls += 1
        if args[2] == 32:
            self.cache[32, "torch.float32", "torch.float32"] = triton.Config({"BLOCK": 8})
        return super().run(*args, **kwargs)

    def prune_configs(self, kwargs):
        return [config for config in super().prune_configs(kwargs) if config.kwargs["BLOCK"] <= self.nargs["n"]]


def test_autotuners_of_every_making_are_taken_over_and_share_one_tune(install):
    def make():
        arguments = (double, double.arg_names, blocks(16, 32, 64), ["n"], None, None)
        return [triton.autotune(blocks(16, 32, 64), ["n"])(double), TritonAutotuner(*arguments)]

    before, log = make(), install()
    for kernel in [*before, *make()]:
        kernel[(2,)](ones(64), y := ones(64), 64)  # which the smallest block does not cover
        assert y.tolist() == [2] * 64
        assert kernel.configs_timings[kernel.configs[0]] == [math.inf] * 3
    assert (kinds(log).count("tuned"), kinds(log).count("hit")) == (1, 0)
    assert {event.config.partition(",")[0] for event in log() if event.kind == "rejected"} == {"BLOCK=16"}
    assert st.triton.autotune(blocks(16, 32, 64), ["n"])(double).version == before[0]._shapetune.version


def test_a_subclass_keeps_its_own_logic_and_attributes(install):
    log = install()
    kernel = WithItsOwnChoices(double, double.arg_names, timed(128, 32, 16), ["n"], None, None, do_bench=smallest_wins)
    assert [launch(kernel, n) for n in (64, 32, 64)] == [16, 8, 16]
    assert (kernel.calls, kernel.results, kernel.version, len(kernel.configs_timings)) == (3, "its own", "its own", 2)
    assert kinds(log) == ["tuned"]


def test_a_wrapper_that_a_library_puts_around_run_is_called(install):
    install()
    run, calls = TritonAutotuner.run, []
    TritonAutotuner.run = functools.wraps(run)(lambda *args, **kwargs: calls.append(1) or run(*args, **kwargs))
    st.triton.install()
    kernel = triton.autotune(timed(32, 16), ["n"], do_bench=smallest_wins)(double)
    assert [launch(kernel), launch(kernel), len(calls)] == [16, 16, 2]


def test_a_subclass_that_tunes_by_itself_is_named(install):
    class Apart(TritonAutotuner):
        def run(self, *args, **kwargs):
            self.nargs = {}
            self.best_config = min(self.configs, key=lambda config: self._bench(*args, config=config, **kwargs))
            return self.fn.run(*args, **kwargs, **self.best_config.all_kwargs())

    log = install()
    assert launch(Apart(double, double.arg_names, timed(32, 16), ["n"], None, None, do_bench=smallest_wins)) == 16
    assert {(event.kind, event.reason[:9]) for event in log()} == {("unchecked", "Apart.run")}


def test_configs_with_no_majority_run_untuned_and_are_named_once(install, caplog):
    log = install()
    kernel = triton.autotune(blocks(48, 32, 16), key=[])(with_scratch)
    for n in (32, 32, 64):
        kernel[grid_for(n)](ones(n), y := ones(n), ones(1), n)
        assert (y.tolist(), kernel.best_config.kwargs) == ([-1] * n, {"BLOCK": 32})
    (event,) = log()
    assert event.kind == "untuned" and "no majority" in event.reason and "ignore=" not in event.reason
    assert list(kernel.cache.values()) == [kernel.best_config]
    assert caplog.text.count("with_scratch runs untuned") == 1
    with pytest.raises(st.NotTuned):
        ours = st.triton.autotune(blocks(48, 32, 16), key=[], tuner=st.Tuner(on_miss="fail"))(with_scratch)
        ours[grid_for(32)](ones(32), ones(32), ones(1), 32)


def test_a_winner_stays_when_a_later_call_has_no_majority(install):
    log = install()
    kernel = triton.autotune(timed(32, 16), key=[], do_bench=smallest_wins)(double)
    for n in (16, 32):
        kernel[(1,)](ones(n), ones(n), n)
    assert (kernel.best_config.kwargs, kinds(log)) == ({"BLOCK": 16}, ["tuned", "untuned"])


def test_a_kernel_that_fails_under_triton_raises_tritons_error(install):
    install()
    with pytest.raises(triton.TritonError):
        launch(triton.autotune(blocks(48, 96), key=["n"])(double))
    with pytest.raises(ValueError, match="Conflicting meta-parameters: BLOCK"):
        triton.autotune(blocks(16, 32), key=["n"])(double)[(1,)](ones(8), ones(8), 8, BLOCK=64)


@triton.jit
def adds_and_then_fails(x, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + at, tl.load(x + at, at < n) + 1, at < n)
    tl.atomic_add(out, 1.0)
    tl.static_assert(BLOCK > 16)


def test_while_recording_the_first_config_that_launches_runs_once_and_is_kept(install, monkeypatch, tmp_path):
    log = install()
    monkeypatch.setenv("SHAPETUNE_RECORD", str(tmp_path / "calls"))
    kernel = triton.autotune(blocks(16, 32, 64), key=["n"], reset_to_zero=["out"])(adds_and_then_fails)
    kernel[grid_for(64)](x := ones(64), out := ones(1), 64)
    assert (x.tolist(), out.item(), list(kernel.cache.values())) == ([2] * 64, 2, [kernel.configs[1]])
    monkeypatch.setattr("shapetune.client.calls.chooser.Chooser.choose", None)
    kernel[grid_for(64)](x, out, 64)
    assert (x.tolist(), out.item(), kinds(log)) == ([3] * 64, 4, ["untuned"])


def test_with_fallback_only_the_first_call_is_reset():
    tuner, out = st.Tuner(on_miss="fallback"), ones(1)
    kernel = st.triton.autotune(blocks(32, 64), key=["n"], reset_to_zero=["out"], tuner=tuner)(total)
    for expected in (64, 128):
        kernel[grid_for(64)](ones(64), out, 64)
        assert tuner.wait(120) and out.item() == expected
    assert len(kernel.results) == 1


def test_one_config_needs_nothing_of_shapetune(install):
    log = install()
    kernel = triton.autotune(timed(32), key=["n"], do_bench=smallest_wins)(double)
    kept = kernel[grid_for(64)]
    assert (launch(kernel), kernel.cache, "_shapetune" in vars(kernel), log()) == (32, {}, False, [])
    kernel.configs += timed(16)
    kept(ones(64), ones(64), 64)
    assert kernel.best_config.kwargs == {"BLOCK": 16}


def change(kernel, rng):
    """One of the things that programs do to an autotuner. It returns the autotuner to go on with."""
    key, size = (rng.choice([8, 16]), "torch.float32", "torch.float32"), rng.choice([16, 32, 64])
    match rng.randrange(9):
        case 0:
            kernel.cache[key] = triton.Config({"BLOCK": 8 * size})
        case 1:
            kernel.cache.pop(key, None)
        case 2:
            kernel.cache = rng.choice([{}, dict(kernel.cache)])
        case 3:
            kernel.configs = timed(*rng.sample([16, 32, 64], rng.choice([1, 2])))
        case 4:
            kernel.configs[:] = timed(size, 128)
        case 5:
            return rng.choice([copy.copy, copy.deepcopy])(kernel) if DEVICE == "cpu" else kernel
    return kernel


@pytest.mark.parametrize("is_taken_over", [False, True])
def test_cache_and_configs_behave_as_in_triton(install, is_taken_over):
    def history(autotune):
        rng, kernel = random.Random(is_taken_over), autotune(timed(64, 32), ["n"], do_bench=smallest_wins)(double)
        for _ in range(60):
            kernel = change(kernel, rng)
            yield launch(kernel, rng.choice([8, 16])), {key: each.kwargs for key, each in kernel.cache.items()}

    expected = list(history(triton.autotune))
    if is_taken_over:
        install()
    assert list(history(triton.autotune if is_taken_over else st.triton.autotune)) == expected


def test_a_config_that_is_changed_in_place_runs_as_it_now_is():
    kernel, seen = st.triton.autotune(blocks(16, 32), ["n"], tuner=st.Tuner())(double), []
    launch(kernel)
    kernel.best_config.kwargs["BLOCK"] = 64
    kernel[lambda meta: seen.append(meta["BLOCK"]) or (4,)](ones(64), ones(64), 64)
    assert seen[-1] == 64


@pytest.mark.skipif(DEVICE != "cpu", reason="Triton cannot copy a compiled function's lock")
def test_a_copy_goes_on_checking_first_calls():
    kernel = st.triton.autotune(timed(16, 32, 64), key=[], do_bench=smallest_wins, tuner=st.Tuner())(double)
    kernel[(2,)](ones(30), ones(30), 30)
    twin = copy.deepcopy(kernel)
    twin[(2,)](ones(60), y := ones(60), 60)
    assert (y.tolist(), twin.best_config.kwargs, kernel.best_config.kwargs) == ([2] * 60, {"BLOCK": 32}, {"BLOCK": 16})


def test_our_class_takes_tritons_arguments_and_tells_its_listener(monkeypatch):
    heard, tuner = [], st.Tuner()
    monkeypatch.setattr(triton.knobs.autotuning, "listener", lambda **told: heard.append(told), raising=False)
    for _ in ("tuned", "found"):
        arguments = (double, double.arg_names, timed(32, 16), ["n"], None, None, None, None, None, 25, 100, False)
        kernel = st.triton.Autotuner(*arguments, smallest_wins, True, tuner=tuner)
        assert len(kernel.warmup(ones(64), ones(64), 64, grid=(1,))) == 2 and not kernel.cache
        assert [launch(kernel), launch(kernel)] == [16, 16]
        assert kernel.configs_timings == {kernel.configs[0]: [32.0] * 3, kernel.configs[1]: [16.0] * 3}
    tuned, found = heard
    assert (tuned["fn"], tuned["key"], tuned["best_config"]) == (double, *next(iter(kernel.cache.items())))
    assert (tuned["cache_hit"], tuned["duration"] > 0, found["cache_hit"], found["duration"]) == (
        False,
        True,
        True,
        None,
    )


MODULE = """
import triton, triton.language as tl

@triton.jit
def fill(y, BLOCK: tl.constexpr):
    tl.store(y + tl.arange(0, BLOCK), tl.math.exp2(tl.zeros([BLOCK], tl.float32)))
"""


def test_a_version_depends_neither_on_the_folder_nor_on_what_has_run(tmp_path):
    versions = set()
    for has_run in (False, True):
        (path := tmp_path / f"{has_run}.py").write_text("\n" * has_run + MODULE)
        (spec := spec_from_file_location("library", path)).loader.exec_module(module := module_from_spec(spec))
        if has_run:
            module.fill[(1,)](ones(16), 16)
        versions.add(st.triton.autotune(blocks(16, 32), key=[])(module.fill).version)
    assert len(versions) == 1


def test_calls_of_several_forms_all_stay_warm(monkeypatch):
    kernel, x = st.triton.autotune(blocks(32, 16), key=[], tuner=st.Tuner())(double), ones(32)
    calls = [((x, x, 32), {}), ((x,), {"n": 32, "y": x}), ((x, x[:16], 16), {}), ((x, x, 32), {"MOST": 64})]
    for args, kwargs in calls:
        kernel[grid_for(32)](*args, **kwargs)
    monkeypatch.setattr("shapetune.client.calls.chooser.Chooser.choose", None)
    for args, kwargs in calls:
        kernel[grid_for(32)](*args, **kwargs)
    assert x.tolist() == [2**8] * 16 + [2**6] * 16
    for other in [(x, x, 31), (x, x.view(2, 16), 32), (x, x.half(), 32), (x, ones(64)[::2], 32)]:
        with pytest.raises(TypeError, match="'NoneType' object is not callable"):
            kernel[grid_for(32)](*other)


CHILDREN = """
import multiprocessing, os, subprocess, sys
from shapetune.triton import install

def is_taken_over():
    import triton
    assert triton.runtime.Autotuner.run.__module__ == "shapetune.triton.takeover"
    assert "shapetune.client" not in sys.modules

if __name__ == "__main__" and sys.argv[1:]:
    is_taken_over()
elif __name__ == "__main__":
    install()
    assert "triton" not in sys.modules
    subprocess.run([sys.executable, __file__, "child"], check=True)
    for method in ("spawn", "fork"):
        (child := multiprocessing.get_context(method).Process(target=is_taken_over)).start()
        child.join()
        assert child.exitcode == 0
"""


@pytest.mark.slow
def test_install_reaches_child_processes(tmp_path):
    (tmp_path / "program.py").write_text(CHILDREN)
    assert subprocess.run([sys.executable, tmp_path / "program.py"], cwd=ROOT).returncode == 0
