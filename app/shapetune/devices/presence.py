"""Whether this host has GPUs to tune on, found without loading their driver into this process."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

_COUNT_GPUS = "from shapetune.devices import driver; print(driver.device_count())"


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
