import time
from importlib.util import find_spec
from types import SimpleNamespace

import pytest

from shapetune.devices.cpu import timer
from tests.client import scripted_time

# These import from test_triton, which skips itself partway through its own import.
_BUILT_ON_TEST_TRITON = ["test_takeover.py", "test_triton_compiled.py", "test_triton_engine.py"]
collect_ignore = [] if find_spec("torch") and find_spec("triton") else _BUILT_ON_TEST_TRITON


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
