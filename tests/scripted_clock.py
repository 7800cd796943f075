"""The start of a Python kernel's source, for a kernel that says how long it took instead of being timed.

It replaces the timer in the runner that loads it. A runner that has run Python is never used for another tune.
"""

from shapetune.devices.cpu.device import CpuDevice
from shapetune.tuning.outcome import Sample


def took(seconds):
    CpuDevice.scripted_seconds = seconds


def _time(device, kernel, restores, cold, cutoff):
    kernel()
    return Sample(CpuDevice.scripted_seconds)


CpuDevice.time = _time
