"""Which of this host's devices get a worker."""

import logging
import subprocess
import sys
from functools import cache

_NAME_GPUS = (
    "from shapetune.devices import identity; from shapetune.devices.cuda import driver; "
    "print(*(identity.hardware_at(ordinal).id for ordinal in range(driver.device_count())))"
)
log = logging.getLogger(__name__)


def hardware_ids() -> list[str]:
    """Each GPU's, in order. A child asks, so that the driver stays out of this process."""
    probe = subprocess.run([sys.executable, "-P", "-c", _NAME_GPUS], capture_output=True, text=True)
    if probe.returncode:
        log.warning("the GPU driver does not answer: %s", probe.stderr.strip().rpartition("\n")[2])
    return probe.stdout.split()


def select_devices(devices: str, gpus: int, one_of_each: bool = False) -> tuple[list[int | None], list[str]]:
    """The ordinals that the `devices` setting names among so many `gpus`, with None for the CPU, and the names that
    match nothing. With `one_of_each`, `cuda` or an id stands for the first GPU that it matches."""
    models = cache(hardware_ids)

    def matching(name: str) -> list[int | None]:
        if name == "cpu":
            return [None]
        if name == "all":
            return [None, *range(gpus)]
        if name.startswith("cuda:"):
            return [ordinal for ordinal in range(gpus) if ordinal == int(name.removeprefix("cuda:"))]
        hardware = name.partition(".")[0]
        found = [ordinal for ordinal in range(gpus) if name == "cuda" or hardware in models()[ordinal : ordinal + 1]]
        return [*found[: 1 if one_of_each else None]]

    matches = {name: matching(name) for name in devices.split(",") if name != "none"}
    ordinals = dict.fromkeys(ordinal for found in matches.values() for ordinal in found)
    return list(ordinals), [name for name, found in matches.items() if not found]
