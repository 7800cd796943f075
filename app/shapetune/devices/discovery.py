"""How GPUs are named, and whether this host has any, found without loading their driver into this process."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

_COUNT_GPUS = "from shapetune.devices.cuda import driver; print(driver.device_count())"
# `cuda`, `cuda:2`, a hardware id or a device id.
GPU_NAME = r"cuda(:[0-9]{1,4}|-[a-z0-9.-]+)?"


def has_driver() -> bool:
    return Path("/dev/nvidiactl").exists() or Path("/dev/dxg").exists()


def count_gpus() -> int:
    """Raises `RuntimeError` where there is a driver, and its GPUs cannot be used."""
    if not has_driver():
        return 0
    if not find_spec("cupy"):
        raise RuntimeError(
            "this host has a GPU, but CuPy is missing: install shapetune's cuda12 or cuda13 extra to tune on it"
        )
    probe = subprocess.run([sys.executable, "-P", "-c", _COUNT_GPUS], capture_output=True, text=True)
    if probe.returncode:
        raise RuntimeError("the GPU driver does not answer: " + probe.stderr.strip().rpartition("\n")[2])
    return int(probe.stdout)
