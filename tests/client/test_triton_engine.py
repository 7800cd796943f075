"""Many lengths, budgets and added configs, through the Triton decorator."""

import importlib

import pytest

import shapetune as st
from shapetune.client import recording
from tests.client.test_lengths import seen  # noqa: F401
from tests.client.test_triton import DEVICE, double, grid_for, ones, pytestmark, torch, triton  # noqa: F401

RAN = []


def _note(named):
    RAN.append((named["num_stages"], named["num_warps"]))


def _scripted(call, quantiles):
    call()
    return [2.0 ** RAN[-1][0] * RAN[-1][1]] * 3


def configs(stages, warps=(1,)):
    return [triton.Config({"BLOCK": 1024}, w, s, pre_hook=_note) for s in stages for w in warps]


def launch(configs, **options):
    """The winner's stages and warps, and those of each config that ran."""
    RAN.clear()
    kernel = st.triton.autotune(configs, key=["n"], do_bench=_scripted, tuner=st.Tuner(**options))(double)
    kernel[grid_for(8)](ones(8), y := ones(8), 8)
    assert (y == 2).all()
    return (kernel.best_config.num_stages, kernel.best_config.num_warps), set(RAN)


@pytest.fixture
def compiled(monkeypatch):
    """The names in each wave that is handed to Triton's compilers."""
    waves = []
    compile_all = importlib.import_module("shapetune.triton.candidates").ConfigCandidates._compile

    def noting(self, candidates, call, names):
        waves.append(names)
        compile_all(self, candidates, call, names)

    monkeypatch.setattr("shapetune.triton.candidates.ConfigCandidates._compile", noting)
    return waves


def test_lengths_share_tunes_and_constexprs_do_not(seen):  # noqa: F811
    kernel = st.triton.autotune(configs([1, 2]), key=["n", "MOST"], do_bench=_scripted, tuner=st.Tuner())(double)
    calls = [(n, most) for most in (2000, 2001) for n in range(600, 606)]
    for n, most in calls:
        x, y = torch.randn(n, device=DEVICE), ones(n)
        kernel[grid_for(n)](x, y, n, MOST=most)
        assert torch.equal(y, 2 * x)
    assert [key[:2] for key in kernel.cache] == calls and len(kernel.results) == len(calls)
    assert [key[:10] for key in seen("tuned")] == [f"({n}, {most}" for n, most in calls if n < 604]


def test_a_config_that_is_wrong_at_one_length_of_a_range_gives_way_only_there():
    sized = [triton.Config({"BLOCK": 256 * stages}, 1, stages, pre_hook=_note) for stages in (1, 2, 4)]
    kernel = st.triton.autotune(sized, key=["n"], do_bench=_scripted, tuner=st.Tuner())(double)
    for n, block in [*((n, 256) for n in range(600, 606)), (800, 512), (700, 256)]:
        kernel[(3,)](ones(n), y := ones(n), n)
        assert (bool((y == 2).all()), kernel.best_config.kwargs["BLOCK"]) == (True, block)


def test_a_recording_has_a_few_lines_for_many_lengths(monkeypatch, tmp_path, seen):  # noqa: F811
    monkeypatch.setenv("SHAPETUNE_RECORD", str(tmp_path / "calls"))
    kernel = st.triton.autotune(configs([1, 2]), key=["n"], tuner=st.Tuner())(double)
    for n in range(1, 1001, 37):
        kernel[grid_for(n)](ones(n), ones(n), n)
    assert 6 <= len(recording.read(tmp_path / "calls")) <= 11 and not seen("tuned")


def test_only_the_voters_and_what_the_search_asks_for_are_compiled(compiled):
    _, ran = launch(configs(range(1, 41), (1, 2, 4, 8)), budget=st.Budget(evaluations=16))
    assert 16 <= len(ran) == sum(map(len, compiled)) <= 16 + 12
    assert max(map(len, compiled)) > 1


def test_an_added_config_is_compiled_and_timed_with_only_the_leaders(compiled):
    assert launch(configs(range(2, 16)))[0] == (2, 1)
    compiled.clear()
    assert launch(configs([*range(2, 16), 1])) == ((1, 1), {(1, 1), (2, 1), (3, 1), (4, 1)})
    assert sum(map(len, compiled)) == 4


def test_a_timeout_gives_a_config_and_the_next_tune_finishes():
    assert launch(configs([3, 2, 1]), timeout=0)[0] == (3, 1)
    assert launch(configs([3, 2, 1]))[0] == (1, 1)
