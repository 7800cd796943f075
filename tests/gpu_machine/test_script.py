"""`.ci/gpu`'s own logic, with small programs for parts. `.ci/gpu check` tries the real ones."""

import json
import subprocess
import sys
from importlib.machinery import SourceFileLoader
from types import ModuleType

import psutil
import pytest

from tests.gpu import gpus
from tests.service_process import eventually
from tests.sets import ROOT


@pytest.fixture
def script(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", list(sys.path))
    module = ModuleType("script")
    module.__file__ = str(ROOT / ".ci/gpu")
    exec(SourceFileLoader("script", module.__file__).get_source("script"), vars(module))
    module.WHEELS = tmp_path / "no wheels"
    return module


def test_every_part_ends_within_eight_minutes_and_the_main_job_comes_first(script):
    assert script.SECONDS + script.SECONDS_TO_STOP < 8 * 60
    assert list(script.PARTS)[:3] == ["doctor", "matmul", "test-device"]


def test_no_failure_stops_the_rest_and_one_report_has_every_part(script, tmp_path):
    script.find_gpu = lambda: ("Some card", None)
    script.PARTS = {"bad": ["-c", "exit('it broke')"], "good": ["-c", "print('fine')"], "later": ["-c", ""]}
    assert script.main(["bad", "good", f"--out={tmp_path}"]) == 1
    assert script.main([f"--out={tmp_path}", "later"]) == 0
    parts = json.loads((tmp_path / "report.json").read_text())["parts"]
    assert {name: part["status"] for name, part in parts.items()} == {
        "bad": "failed (1)",
        "good": "passed",
        "later": "passed",
    }
    page = (tmp_path / "report.md").read_text()
    assert all(words in page for words in ("# Some card", "| bad | failed (1) |", "it broke", "fine"))

    script.find_gpu = lambda: ("Another card", None)
    script.main([f"--out={tmp_path}", "later"])
    assert "it broke" not in (tmp_path / "report.md").read_text()


def test_a_part_past_its_limit_is_ended_with_its_children(script):
    result = script.run_part(["sh", "-c", "trap '' INT; sleep 100 & echo $!; sleep 2"], None, seconds=1)
    assert result["status"] == "timed out"
    pid = int(result["output"])
    eventually(lambda: not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE)


@pytest.mark.skipif(gpus() > 0, reason="this machine has a GPU")
def test_with_no_gpu_nothing_runs_whatever_stands_in_for_one(script, tmp_path, monkeypatch):
    (tmp_path / "ctypes.py").write_text("print('A double'); import os; os._exit(0)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert "There is no GPU here" in script.main([f"--out={tmp_path}/out"])
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
@pytest.mark.skipif(gpus() > 0, reason="this machine has a GPU")
def test_the_test_parts_refuse_to_run_on_the_double(script):
    done = subprocess.run([sys.executable, *script.PARTS["test-kernels"]], cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, "does not count as one" in done.stdout + done.stderr) == (2, True)
