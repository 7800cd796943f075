"""The CUDA timer's logic, against the double's scripted clock."""

import os
import subprocess
import threading
from contextlib import nullcontext
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import pytest

import shapetune as st
from shapetune.client.calls import bench
from shapetune.client.calls.arguments import Arguments
from shapetune.devices.cuda import driver
from shapetune.devices.cuda import timer as cuda_timer
from shapetune.spec.recipe import Call, Entry, Step, Unit
from tests.devices.double import cupy, machine
from tests.sets import ROOT, by_name, kernel, make_set, python, run


def busy(microseconds, stream=0):
    return lambda: machine.current().stream(stream).queue(lambda: 1000 * microseconds)


def new_timer():
    return bench.timer_for(Arguments((cupy.empty(1),), {}))


def microseconds(timer, call):
    return 1e6 * timer.seconds(partial(nullcontext, call))


@pytest.mark.parametrize("arch", ["sm_75", "sm_90", "sm_120"])
def test_its_kernels_assemble(arch, tmp_path):
    if not (triton := find_spec("triton")):
        pytest.skip("needs the ptxas that comes with Triton")
    ptxas = Path(triton.origin).parent / "backends/nvidia/bin/ptxas"
    source = ROOT / "app/shapetune/devices/cuda/timer.ptx"
    subprocess.run([ptxas, f"-arch={arch}", source, "-o", tmp_path / "cubin"], check=True)
    assert b"hold_stream" in (tmp_path / "cubin").read_bytes()


def test_fine_ticks_take_one_run_and_coarse_ones_are_averaged_out(double):
    runs = []
    assert microseconds(new_timer(), lambda: runs.append(busy(3.3)())) == pytest.approx(3.3, abs=0.05)
    assert len(runs) == 1

    cuda_timer._instruments.cache_clear()
    double.tick_nanoseconds = 1024
    timer = new_timer()
    # One reading would be 2.1 or 3.1 for both.
    fast, slow = (sorted(microseconds(timer, busy(length)) for _ in range(9))[4] for length in (2.8, 3.0))
    assert (fast, slow) == (pytest.approx(2.8, rel=0.03), pytest.approx(3.0, rel=0.03))


def test_work_on_another_stream_is_timed(double):
    timer, other = new_timer(), cupy.cuda.Stream(non_blocking=True).ptr
    assert microseconds(timer, busy(2, other)) == pytest.approx(2, abs=1.1)
    assert microseconds(timer, lambda: (busy(5)(), busy(50, other)())) == pytest.approx(50, abs=1.1)


@pytest.mark.parametrize("why", ["an old driver", "a tune in the background"])
def test_where_streams_cannot_be_joined_such_work_is_refused(double, why):
    timer, other = new_timer(), cupy.cuda.Stream(non_blocking=True)
    if why == "an old driver":
        double.driver_version = 12040
    else:
        driver.spare_other_threads_captures()
        (capturing := cupy.cuda.Stream(non_blocking=True)).begin_capture()
    assert microseconds(timer, busy(5)) == pytest.approx(5, abs=0.05)
    with pytest.raises(RuntimeError, match="no work on the current stream"):
        microseconds(timer, busy(50, other.ptr))
    if why != "an old driver":
        capturing.end_capture()  # which raises if the capture was broken


def test_a_run_that_the_host_was_late_for_is_taken_again(double):
    timer, waits = new_timer(), [True]

    def call():
        if waits and waits.pop():
            cupy.cuda.Stream.null.synchronize()
        busy(10)()

    assert microseconds(timer, call) == pytest.approx(10, abs=0.05)


def test_another_process_on_the_gpu_is_noticed_even_if_it_comes_late(double):
    timer = new_timer()
    microseconds(timer, busy(10))
    assert timer.disturbance() is None
    microseconds(timer, busy(10))
    double.other_process_share = 0.5
    assert timer.disturbance() == "another process was using the GPU"
    double.other_process_share = 0.05  # as a desktop takes
    microseconds(timer, busy(10))
    assert timer.disturbance() is None


def test_a_clock_that_falls_disturbs_that_tune_and_not_the_next(double):
    timer = new_timer()
    microseconds(timer, busy(10))
    double.megahertz = 1000
    assert timer.disturbance() == "the GPU's clock fell from 2000 to 1000 MHz"
    microseconds(timer, busy(10))
    assert timer.disturbance() is None


def test_timing_waits_for_the_clock_of_a_gpu_that_was_at_rest(double, monkeypatch):
    watch, seen = cuda_timer._Instruments.watch, []

    def speeding_up(self, stream):
        double.megahertz = min(2000, 3 * double.megahertz // 2)
        return watch(self, stream)

    monkeypatch.setattr(cuda_timer._Instruments, "watch", speeding_up)
    double.megahertz = 200
    microseconds(new_timer(), lambda: seen.append(double.megahertz) or busy(10)())
    assert seen == [2000]


@pytest.mark.parametrize("on_miss", ["wait", "fallback"])
def test_a_tuner_goes_by_the_gpus_time_and_opens_no_other_gpu(double, on_miss):
    def heavy(x):
        return x + x + x - x

    def light(x):
        threading.Event().wait(0.001)  # the host's time is no part of it
        return 2 * x

    double.devices, double.only_in = 4, os.getpid()
    cupy.cuda.Device(3).use()
    x, tuner = cupy.ones(100), st.Tuner(on_miss=on_miss)
    tunable_set = st.TunableSet(f"doubling-{on_miss}", len, [heavy, light])
    assert tuner.execute(tunable_set, x).tolist() == [2] * 100
    assert tuner.wait(60)
    assert tuner.result(tunable_set, 100).winner.name == "light"
    assert list(double.opens[:4]) == [0, 0, 0, 1]


@pytest.mark.cuda
def test_a_worker_times_work_on_another_stream(client):
    source = """
other = xp.cuda.Stream(non_blocking=True)
def f(x, y):
    with other:
        for _ in range(10):
            xp.multiply(x, 2, out=y)
"""
    job = run(client, make_set(python(source, "elsewhere"), kernel("plain", device="cuda")), "cuda", size=1)
    assert job.winner.name == "plain"
    assert by_name(job)["elsewhere"].time_us > 2 * job.winner.time_us


def test_a_device_never_times_a_first_launch_and_stays_unusable_after_a_sticky_error(double):
    from shapetune.devices.cuda import nvrtc
    from shapetune.devices.cuda.device import CudaDevice

    support = Unit("cuda", (ROOT / "app/shapetune/devices/cuda/support.cu").read_text(), ())
    device = CudaDevice(nvrtc.compile_unit(support, "sm_90"), 0)
    source = """__device__ int calls;
        __global__ void f() { if (!calls++) for (long long began = clock64(); clock64() - began < 2000000;); }"""
    binary = nvrtc.compile_unit(Unit("cuda", source, (Entry("f", ()),)), "sm_90")
    slow_at_first = device.bind(binary, Call((Step((), (1,), (1,)),)), {}, [])
    assert device.time(slow_at_first, (), cold=True, cutoff=None).seconds < 3e-6
    assert device.disturbance() is None

    double.launches_until_sticky, double.only_in = 2, os.getpid()
    slow_at_first()
    device.synchronize()
    slow_at_first()
    for _ in range(2):
        with pytest.raises(driver.DriverError, match="illegal memory access"):
            device.synchronize()
