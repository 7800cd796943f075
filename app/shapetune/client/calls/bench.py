"""The race's bench for code that runs in this process, with its timer and its queue for compiling."""

import math
import time
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

from shapetune.client.calls.arguments import Arguments
from shapetune.client.calls.trials import CallTrials, LocalCandidates
from shapetune.devices.cpu.timer import CallStopwatch
from shapetune.devices.cuda.timer import CudaTimer
from shapetune.devices.identity import usable_cores
from shapetune.devices.protocol import Prepare
from shapetune.protocol import messages
from shapetune.tuning.outcome import Rejection, Sample, Status

_WAVE_PER_CORE = 8


@dataclass(frozen=True)
class Timer:
    seconds: Callable[[Prepare], float]  # for one run
    disturbance: Callable[[], str | None] = lambda: None
    buffer: Any = None  # which a GPU's timer empties the cache with


def timer_for(call: Arguments) -> Timer:
    """On a GPU it times on the current stream of the arguments' library."""
    if not (gpu := call.gpu()):
        return Timer(lambda prepare: CallStopwatch(prepare).sample().seconds)
    library, ordinal = gpu
    buffer = library.empty((CudaTimer.buffer_bytes(ordinal),), "uint8", ordinal)
    timer = CudaTimer(ordinal, library.current_stream(ordinal), library.address(buffer))
    return Timer(timer.time, timer.disturbance, buffer)


@dataclass(frozen=True)
class Tuned:
    """With a `doubt`, the result is good for this process, and is not kept for others."""

    result: messages.Published
    doubt: str | None
    is_on_the_call: bool = True  # whether the candidates were checked on the caller's own data


class CompileQueue:
    """Compiles the candidates that are about to run, many at once. It goes in waves, so that a tune which ends early
    has not compiled them all."""

    def __init__(self, compile_all: Callable[[Sequence[str]], None] = lambda names: None) -> None:
        self._compile_all = compile_all
        self._waiting: dict[str, None] = {}
        self._done: set[str] = set()

    def add(self, names: Iterable[str]) -> None:
        self._waiting |= dict.fromkeys(name for name in names if name not in self._done)

    def ensure(self, name: str) -> None:
        if name not in self._done:
            wave = list(dict.fromkeys([name, *islice(self._waiting, _WAVE_PER_CORE * usable_cores())]))
            self._done.update(wave)
            for each in wave:
                self._waiting.pop(each, None)
            self._compile_all(wave)


class OutOfTime(Exception):
    """The bench raises this once, and can then be used to finish."""


class LocalBench:
    """`rejected` says why some are out already. `around(name, arguments)` gives the call to time, inside whatever
    should stay out of the timing. Close it after use."""

    def __init__(
        self,
        candidates: LocalCandidates,
        trials: CallTrials,
        timer: Timer,
        rejected: Mapping[str, str],
        compiler: CompileQueue,
        around: Callable[[str, Arguments], AbstractContextManager[Callable[[], object]]] | None = None,
    ) -> None:
        self._candidates, self._trials, self._timer = candidates, trials, timer
        self._rejected, self._compiler, self._around = rejected, compiler, around
        self.first_error: Exception | None = None
        self._deadline = math.inf
        self._known: Container[str] = ()
        self._warm: set[str] = set()
        self._timed: dict[str, float] = {}  # those that have not failed since
        self._failed: dict[str, tuple[Status, str]] = {}
        self._has_progressed = False
        self._busy = 0.0

    def close(self) -> None:
        self.first_error = None  # its traceback holds the arguments

    @property
    def checked(self) -> messages.Checked:
        return self._trials.checked

    def doubt(self) -> str | None:
        return self._candidates.writes.take_shortage() or self._timer.disturbance()

    def set_deadline(self, deadline: float, known: Container[str]) -> None:
        """It takes effect once a candidate that was not `known` has been tried, and one has passed every check. So a
        tune has a result however short its time is, and a series of them comes to an end."""
        self._deadline, self._known = deadline, known

    def prepare(self, names: Sequence[str]) -> None:
        self._compiler.add(name for name in names if name not in self._rejected)

    def duplicate_of(self, name: str) -> None:
        if words := self._rejected.get(name) or self._trials.dissent.get(name):
            raise Rejection(Status.WRONG_RESULT, words)
        self._stop_if_late()
        self._compiler.ensure(name)

    def clock(self) -> float:
        return self._busy

    def sample(self, name: str, cutoff: float | None) -> Sample:
        run = self._candidates.runs[name]

        def prepare() -> AbstractContextManager[Callable[[], object]]:
            arguments = buffers.ready(run)
            return self._around(name, arguments) if self._around else nullcontext(partial(run, arguments))

        self._stop_if_late()
        self._has_progressed |= name not in self._known
        with self._running(name):
            buffers = self._trials.for_timing()
            if name not in self._warm:  # it may compile or import, and it shows what it writes
                buffers.run(run)
                self._warm.add(name)
            self._timed[name] = self._timer.seconds(prepare)
            return Sample(self._timed[name])

    def check(self, name: str, thorough: bool) -> None:
        if name in self._failed:
            raise Rejection(*self._failed[name])
        with self._running(name):
            self._trials.check(name, thorough)

    def _stop_if_late(self) -> None:
        if not self._has_progressed or time.monotonic() <= self._deadline:
            return
        for name in sorted(self._timed, key=self._timed.__getitem__):
            with suppress(Rejection):
                self.check(name, thorough=True)
                self._deadline = math.inf
                raise OutOfTime

    @contextmanager
    def _running(self, name: str) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        except MemoryError:  # this is ours: a candidate's comes as another error
            raise
        except Exception as error:
            if isinstance(error, Rejection):
                status, detail = error.status, error.detail
            else:
                self.first_error = self.first_error or error
                status, detail = Status.RUNTIME_ERROR, f"{type(error).__name__}: {error}"[:2000]
            self._timed.pop(name, None)
            self._failed[name] = status, detail
            raise Rejection(status, detail) from None
        finally:
            self._busy += time.perf_counter() - started
