"""The CPU's timer beside threads that spin, as those of OpenBLAS and OpenMP do after a call."""

import ctypes
import os
import threading
import time
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from shapetune.devices.cpu import spinning
from shapetune.devices.cpu.timer import CallStopwatch

LIBC = ctypes.CDLL(None)


class Spinners:
    def __init__(self, count):
        self._lock = ctypes.pointer(ctypes.c_int())
        LIBC.pthread_spin_init(self._lock, 0)
        LIBC.pthread_spin_lock(self._lock)
        self.threads = [threading.Thread(target=self._spin) for _ in range(count)]
        for thread in self.threads:
            thread.start()

    def _spin(self):
        LIBC.pthread_spin_lock(self._lock)
        LIBC.pthread_spin_unlock(self._lock)

    def stop(self):
        if self.threads:
            LIBC.pthread_spin_unlock(self._lock)
        while self.threads:
            self.threads.pop().join()


@pytest.fixture
def beside(monkeypatch):
    """Samples beside so many spinning threads, on two cores. Gives how many spun during each run, and the waits."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 1})
    monkeypatch.setattr(CallStopwatch, "_others", spinning.OtherThreads())
    monkeypatch.setattr(spinning, "_LONGEST_SPIN", 0.02)
    CallStopwatch._others.ignore()  # whatever other tests have left running

    def sample(count, they_stop, samples=1):
        spinners, runs, waits = Spinners(count), [], []

        def sleep(seconds):
            waits.append(len(runs))
            spinners.stop() if they_stop else time.sleep(seconds)

        def call():
            runs.append(len(spinners.threads))
            time.sleep(0.06)

        monkeypatch.setattr(spinning, "time", SimpleNamespace(**vars(time) | {"sleep": sleep}))
        try:
            for _ in range(samples):
                CallStopwatch(lambda: nullcontext(call)).sample()
        finally:
            spinners.stop()
        return runs, waits

    return sample


def test_a_sample_beside_two_libraries_threads_is_taken_again_once_they_sleep(beside):
    runs, _ = beside(2, they_stop=True)
    assert runs == [2, 0]


def test_one_library_s_threads_are_not_waited_for(beside):
    assert beside(1, they_stop=True) == ([1], [])


def test_threads_that_never_sleep_are_waited_for_once(beside):
    runs, waits = beside(2, they_stop=False, samples=2)
    assert (runs, set(waits)) == ([2, 2, 2], {1})


def test_the_run_that_wakes_a_library_s_threads_is_not_its_sample(monkeypatch):
    class Scripted(CallStopwatch):
        def _mean_of(self, runs):
            seconds = next(times, 0.01)
            clock[0] += seconds
            return seconds

    times, clock = iter([0.017, 0.0015, 0.003]), [0.0]
    monkeypatch.setattr("shapetune.devices.cpu.timer.time", SimpleNamespace(perf_counter=lambda: clock[0]))
    monkeypatch.setattr(Scripted, "_others", SimpleNamespace(cpu_seconds=lambda: clock[0]))
    assert Scripted(nullcontext)._warm_run(0) == 0.0015
