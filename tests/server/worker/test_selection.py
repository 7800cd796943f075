"""Which devices get a worker."""

import os
import re
import subprocess
import sys

import pytest
from pydantic import ValidationError

import shapetune as st
from shapetune.server.settings import Settings
from shapetune.server.worker import supervisor

MODELS = ["cuda-a-1", "cuda-b-2", "cuda-b-2", "cuda-a-1"]
# Every process believes in four GPUs, though no worker can open one.
FOUR_GPUS = f"""
from types import SimpleNamespace
from shapetune.devices import discovery, identity
from shapetune.devices.cuda import driver
discovery.count_gpus = driver.device_count = lambda: 4
identity.hardware_at = lambda ordinal: SimpleNamespace(id={MODELS}[ordinal])
"""


@pytest.mark.parametrize(
    ("devices", "served", "embedded", "absent"),
    [
        ("all", [None, 0, 1, 2, 3], [None, 0, 1, 2, 3], []),
        ("none", [], [], []),
        ("cpu", [None], [None], []),
        ("cuda", [0, 1, 2, 3], [0], []),
        ("cuda:2", [2], [2], []),
        ("cuda:3, cpu,cuda:1,cuda:3", [3, None, 1], [3, None, 1], []),
        ("cuda-b-2", [1, 2], [1], []),
        ("cuda-b-2.0123abcd", [1, 2], [1], []),
        ("cuda:4,cpu,cuda-c-3", [None], [None], ["cuda:4", "cuda-c-3"]),
    ],
)
def test_the_setting_names_devices(monkeypatch, devices, served, embedded, absent):
    monkeypatch.setattr(supervisor, "hardware_ids", MODELS.copy)
    devices = Settings(devices=devices).devices
    assert supervisor.select_devices(devices, 4) == (served, absent)
    assert supervisor.select_devices(devices, 4, one_of_each=True) == (embedded, absent)


@pytest.mark.parametrize("devices", ["gpu", "cuda:", "cuda:-1", "cpu,", "all,cpu"])
def test_a_bad_list_of_devices_is_refused(devices):
    with pytest.raises(ValidationError, match="such as cpu,cuda:2"):
        Settings(devices=devices)


def test_a_gpu_that_is_not_there_stops_a_service_but_not_an_embedded_one(monkeypatch):
    monkeypatch.setenv("SHAPETUNE_DEVICES", "cpu,cuda:99")
    done = subprocess.run([sys.executable, "-m", "shapetune", "worker"], capture_output=True, text=True)
    assert (done.returncode, done.stderr.splitlines()[-1]) == (1, "shapetune: no GPU was found for cuda:99")
    with st.embedded("cuda-absent-0") as client:
        assert client.devices() == []


@pytest.mark.slow
@pytest.mark.parametrize(("device", "ordinal"), [("cuda", 0), ("cuda-b-2", 1), ("cuda-b-2.0123abcd", 1)])
def test_an_embedded_service_starts_a_worker_for_one_gpu_of_four(tmp_path, monkeypatch, capfd, device, ordinal):
    (tmp_path / "sitecustomize.py").write_text(FOUR_GPUS)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(st.ShapetuneError, match="could not be started"), st.embedded(device):
        pass
    assert re.findall(r"cannot tune on (GPU \d|the CPU)", capfd.readouterr().err) == [f"GPU {ordinal}"]
