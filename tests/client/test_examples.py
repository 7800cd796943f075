"""The programs in `examples/sdk/`, against a real service."""

import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.gpu import gpus
from tests.service_process import TOKEN, clean_environment
from tests.sets import EXAMPLES


@pytest.fixture
def output_of(service, tmp_path):
    def run(name):
        settings = {"SHAPETUNE_URL": service.url, "SHAPETUNE_TOKEN": TOKEN, "TRITON_INTERPRET": int(not gpus())}
        command, env = [sys.executable, EXAMPLES / f"sdk/{name}.py"], clean_environment(tmp_path, **settings)
        done = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.splitlines()

    return run


def test_call_the_winner(output_of):
    assert float(output_of("call_the_winner")[0].split()[-1]) < 1e-3


def test_tune_functions(output_of):
    lines = output_of("tune_functions")
    assert [line.split()[0] for line in lines if "wrong_result" in line] == ["unshifted"]
    assert len(lines) == 5


def test_one_tune_for_the_fleet(output_of):
    lines = output_of("one_tune_for_the_fleet")
    assert lines == [lines[0]] * 4
    assert "checked by agreement" in lines[0]


@pytest.mark.slow
@pytest.mark.skipif(not (find_spec("triton") and find_spec("torch")), reason="needs Triton and PyTorch")
def test_triton_autotune(output_of):
    assert output_of("triton_autotune")[0] == "right: True"


@pytest.mark.slow
def test_never_in_the_way(output_of):
    assert [line.split()[-1] for line in output_of("never_in_the_way")] == ["48.0"] * 3
