"""The one CUDA timer, for workers, `Tuner` and Triton. It takes only the driver.

A run is timed between two events, behind a kernel that holds the stream until the host has queued all of it. So what
a launch costs the host stays out. docs/cuda.md has the whole method.
"""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from ctypes import Structure, c_uint32, c_uint64, c_void_p, sizeof
from dataclasses import dataclass
from functools import cache, partial
from importlib import resources
from itertools import pairwise
from statistics import fmean, median

from shapetune.devices.cuda import driver
from shapetune.devices.identity import cuda_hardware
from shapetune.devices.protocol import Prepare

_HOLD_CYCLES = 4_000_000  # about 2 ms
_RETAKES = 2
_LONG_SECONDS = 5e-3  # beside which the host's share does not matter
_FINEST_TICK = 32e-9
_PRECISION, _MOST_RUNS = 0.01, 64
_STRAY_SECONDS = 3e-6  # less is within the noise of joining the streams
_WATCH_EVERY_SECONDS = 0.1
_WATCH_CYCLES = 8_000_000  # longer than a process's turn on a shared GPU
_GAP_NANOSECONDS = 100_000
_SHARED, _SLOWED, _THROTTLED = 0.2, 0.95, 0.85  # the share of time lost; then shares of the clock's usual rate
_MOST_WATCHES = 50
_DISTURBED_SHARE = 0.25
_MAPPED_FOR_ALL = 3  # CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP


class _Pinned(Structure):
    """Host memory that the kernels in timer.ptx read and write."""

    _fields_ = (
        *((name, c_uint32) for name in ("released", "gave_up")),
        *((name, c_uint64) for name in ("cycles", "nanoseconds", "lost")),
    )


@dataclass(frozen=True)
class _Run:
    own: float  # seconds on the timed stream
    whole: float  # until every stream had finished
    host_was_late: bool


@dataclass(frozen=True)
class _Baseline:
    """What is measured with nothing to time, and how much an empty kernel adds."""

    own: float
    whole: float
    empty_kernel: float


class _Instruments:
    """What the timers of one GPU share. Use it under its lock, with that GPU current."""

    def __init__(self, ordinal: int) -> None:
        self.lock = threading.RLock()
        self.usual_hertz = 0.0
        self.tick: float | None = None
        self.baselines: dict[tuple[bool, bool], _Baseline] = {}
        self._context = driver.context(ordinal)
        self._blocks = 8 * cuda_hardware(ordinal).properties.cores
        module = driver.load_module(resources.files(__package__).joinpath("timer.ptx").read_bytes())
        self._kernels = {n: driver.module_function(module, n) for n in ("do_nothing", "evict", "hold_stream", "spin")}
        self._start, self._stop, self._joined, self._end = (driver.ask("cuEventCreate", c_void_p(), 0) for _ in "1234")
        self._address = driver.ask("cuMemHostAlloc", c_void_p(), sizeof(_Pinned), _MAPPED_FOR_ALL)
        self._pinned = _Pinned.from_address(self._address)
        self._pinned.released = self._pinned.gave_up = 0

    def do_nothing(self, stream: int) -> None:
        driver.launch(self._kernels["do_nothing"], 1, 1, stream)

    def evict(self, stream: int, address: int, nbytes: int) -> None:
        driver.launch(self._kernels["evict"], self._blocks, 256, stream, c_uint64(address), c_uint64(nbytes // 16))

    def spin(self, stream: int, cycles: int) -> None:
        report = self._address + _Pinned.cycles.offset
        driver.launch(self._kernels["spin"], 1, 1, stream, *map(c_uint64, (report, cycles, _GAP_NANOSECONDS)))

    def watch(self, stream: int) -> tuple[float, float]:
        """The clock's rate, and the share of the GPU's time that went to other processes."""
        self.spin(stream, _WATCH_CYCLES)
        driver.call("cuStreamSynchronize", stream)
        report = self._pinned
        return 1e9 * report.cycles / max(report.nanoseconds, 1), report.lost / max(report.lost + report.nanoseconds, 1)

    def run(self, stream: int, call: Callable[[], object], every_stream: bool) -> _Run:
        ticket = c_uint32(self._pinned.released + 1)
        hold = c_uint64(self._address), ticket, c_uint64(_HOLD_CYCLES)
        driver.launch(self._kernels["hold_stream"], 1, 1, stream, *hold)
        try:
            driver.call("cuEventRecord", self._start, stream)
            if every_stream:
                driver.call("cuCtxWaitEvent", self._context, self._start)
            call()
            driver.call("cuEventRecord", self._stop, stream)
            if every_stream:
                driver.call("cuCtxRecordEvent", self._context, self._joined)
                driver.call("cuStreamWaitEvent", stream, self._joined, 0)
                driver.call("cuEventRecord", self._end, stream)
        finally:
            self._pinned.released = ticket.value
        driver.call("cuStreamSynchronize", stream)
        own = driver.elapsed(self._start, self._stop)
        whole = driver.elapsed(self._start, self._end) if every_stream else own
        return _Run(own, whole, self._pinned.gave_up == ticket.value)


_instruments = cache(_Instruments)


class CudaTimer:
    """Times calls on one stream of one GPU. `buffer` is the address of `buffer_bytes(ordinal)` bytes there, which the
    caller keeps: its allocator may already hold all the GPU's memory."""

    def __init__(self, ordinal: int, stream: int, buffer: int) -> None:
        self._ordinal, self._stream, self._buffer = ordinal, stream, buffer
        with driver.using(ordinal):
            self._gpu = _instruments(ordinal)
        self._watched_at = -math.inf
        self._findings: list[str | None] = []

    @staticmethod
    def buffer_bytes(ordinal: int) -> int:
        return 2 * cuda_hardware(ordinal).properties.cache_bytes

    def time(self, prepare: Prepare, cold: bool = True, may_leave_stream: bool = True) -> float:
        """Seconds for one run of a call that has run before. With `cold`, L2 holds none of its data."""
        with self._in_use():
            if time.monotonic() - self._watched_at > _WATCH_EVERY_SECONDS:
                self._watch()
            # Joining the streams would break a capture in another thread, and would time that thread's work too.
            every_stream = may_leave_stream and _can_join_streams() and not driver.spares_other_threads_captures()
            baseline = self._baseline(cold, every_stream)
            own, whole = self._measure(prepare, cold, every_stream, baseline.own)
            own, whole = own - baseline.own, whole - baseline.whole
            is_idle = own < baseline.empty_kernel / 4
            if may_leave_stream and is_idle and not every_stream:
                raise RuntimeError("it queued no work on the current stream, and other streams cannot be timed here")
            return max(whole if is_idle or whole - own > _STRAY_SECONDS else own, _FINEST_TICK)

    def launch_overhead(self) -> float:
        """Seconds that an empty kernel measures."""
        with self._in_use():
            return max(self._baseline(cold=True, every_stream=False).empty_kernel, _FINEST_TICK)

    def disturbance(self) -> str | None:
        """Why the timings since this was last asked should not be kept, if they should not. Ask when a tune ends."""
        if not self._findings:
            return None
        with self._in_use():
            self._watch()
        findings, self._findings, self._watched_at = self._findings, [], -math.inf
        troubles = [finding for finding in findings if finding]
        return troubles[-1] if len(troubles) >= _DISTURBED_SHARE * len(findings) else None

    @contextmanager
    def _in_use(self) -> Iterator[None]:
        with self._gpu.lock, driver.using(self._ordinal):
            yield

    def _watch(self) -> None:
        """Look for other processes, and wait for the clock: it is slow after a rest, and after heavy work."""
        gpu, previous, trouble = self._gpu, 0.0, None
        hertz, lost = gpu.watch(self._stream)
        if lost > _SHARED and gpu.watch(self._stream)[1] > _SHARED:  # once may be a screen being drawn
            trouble = "another process was using the GPU"
        is_first = not self._findings
        for _ in range(_MOST_WATCHES):
            is_rising = is_first and previous < _SLOWED * hertz
            if not is_rising and hertz >= _SLOWED * gpu.usual_hertz:
                break
            previous, hertz = hertz, gpu.watch(self._stream)[0]
        if not is_first and hertz < _THROTTLED * gpu.usual_hertz:
            trouble = f"the GPU's clock fell from {gpu.usual_hertz / 1e6:.0f} to {hertz / 1e6:.0f} MHz"
        # A clock that does not come back is the usual one from now on.
        gpu.usual_hertz = hertz if hertz < _SLOWED * gpu.usual_hertz else max(hertz, gpu.usual_hertz)
        self._findings.append(trouble)
        self._watched_at = time.monotonic()

    def _run(self, prepare: Prepare, cold: bool, every_stream: bool) -> _Run:
        for _ in range(1 + _RETAKES):
            with prepare() as call:
                if cold:
                    self._gpu.evict(self._stream, self._buffer, self.buffer_bytes(self._ordinal))
                run = self._gpu.run(self._stream, call, every_stream)
            if not run.host_was_late or run.whole > _LONG_SECONDS:
                break
        return run

    def _measure(self, prepare: Prepare, cold: bool, every_stream: bool, overhead: float) -> tuple[float, float]:
        """A reading is off by up to a tick, at random, so a short call is run often enough for that to average out."""
        runs, tick = [self._run(prepare, cold, every_stream)], self._tick()
        if not runs[0].host_was_late:  # as a call that waits for the GPU always is
            wanted = (tick / 2 / (_PRECISION * max(runs[0].own - overhead, tick))) ** 2
            runs += [self._run(prepare, cold, every_stream) for _ in range(min(int(wanted), _MOST_RUNS - 1))]
        return self._average(runs)

    def _average(self, runs: list[_Run]) -> tuple[float, float]:
        def without_outliers(readings: list[float]) -> float:
            limit = 1.05 * median(readings) + 2 * self._tick()
            return fmean(reading for reading in readings if reading <= limit)

        return without_outliers([run.own for run in runs]), without_outliers([run.whole for run in runs])

    def _tick(self) -> float:
        """The step of the events' clock: the least difference between the readings of ever longer kernels."""
        if self._gpu.tick is None:
            spins = (partial(self._gpu.spin, self._stream, cycles) for cycles in range(0, 4800, 100))
            readings = {round(1e9 * self._gpu.run(self._stream, spin, False).own) for spin in spins}
            steps = [b - a for a, b in pairwise(sorted(readings)) if b - a > 1]  # 1 ns is rounding
            self._gpu.tick = max(min(steps, default=0) / 1e9, _FINEST_TICK)
        return self._gpu.tick

    def _baseline(self, cold: bool, every_stream: bool) -> _Baseline:
        def measure(call: Callable[[], object]) -> tuple[float, float]:
            count = 4 * _MOST_RUNS if self._tick() > 4 * _FINEST_TICK else 16
            return self._average([self._run(lambda: nullcontext(call), cold, every_stream) for _ in range(count)])

        if (cold, every_stream) not in self._gpu.baselines:
            own, whole = measure(lambda: None)
            empty_kernel = measure(partial(self._gpu.do_nothing, self._stream))[0] - own
            self._gpu.baselines[cold, every_stream] = _Baseline(own, whole, empty_kernel)
        return self._gpu.baselines[cold, every_stream]


def _can_join_streams() -> bool:
    return driver.version() >= 12050  # which brought cuCtxRecordEvent
