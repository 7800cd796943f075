import time
from types import SimpleNamespace

import pytest

from shapetune.devices.cpu import timer
from tests.client import scripted_time


@pytest.fixture(autouse=True)
def scripted_pauses(monkeypatch):
    """The timer in this process sees each `scripted_time.pause` as work."""

    def with_pauses(clock):
        return lambda: clock() + scripted_time.paused()

    clocks = {name: with_pauses(getattr(time, name)) for name in ("perf_counter", "thread_time")}
    monkeypatch.setattr(timer, "time", SimpleNamespace(**clocks))


@pytest.fixture
def unchecked(monkeypatch):
    """For kernels that mark their output, to show that it was they that ran."""
    monkeypatch.setenv("SHAPETUNE_CHECK", "never")
