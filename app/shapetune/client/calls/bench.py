"""The race's bench for code that runs in this process, its timer, and one whole tune on it."""

import os
import socket
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

from shapetune.client import errors
from shapetune.client.calls.arguments import Arguments
from shapetune.client.calls.trials import CallTrials, LocalCandidates
from shapetune.devices.cpu.timer import CallStopwatch
from shapetune.devices.cuda.timer import CudaTimer
from shapetune.devices.protocol import Prepare
from shapetune.protocol import messages
from shapetune.tuning.outcome import Rejection, Sample, Status, why_all_failed
from shapetune.tuning.plan import RacePlan
from shapetune.tuning.tune import tune

_RUNNERS_UP = 16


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


class LocalBench:
    """`rejected` says why some are out already. `around(name, arguments)` gives the call to time, inside whatever
    should stay out of the timing."""

    def __init__(
        self,
        candidates: LocalCandidates,
        trials: CallTrials,
        timer: Timer,
        deadline: float,
        rejected: Mapping[str, str],
        around: Callable[[str, Arguments], AbstractContextManager[Callable[[], object]]] | None = None,
    ) -> None:
        self._candidates, self._trials, self._timer, self._deadline = candidates, trials, timer, deadline
        self._rejected, self._around = rejected, around
        self._first_error: Exception | None = None
        self._warm: set[str] = set()
        self._busy = 0.0

    def race(self, subject: str, plan: RacePlan, limit: float | None) -> Tuned:
        try:
            result = tune(plan, self, limit=limit)
            if not result.ranking:
                failure = f"{subject}: {why_all_failed(list(result.outcomes.values()))}"
                raise errors.TuneFailed(failure) from self._first_error
        finally:
            self._first_error = None  # its traceback holds the arguments
        ranked = (result.outcomes[name] for name in result.ranking[:_RUNNERS_UP])
        published = messages.Published(
            origin=f"{socket.gethostname()}:{os.getpid()}",
            checked=self._trials.checked,
            ranking=[messages.Winner.of(outcome, tunable=outcome.name, params={}) for outcome in ranked],
            candidates=[messages.CandidateResult.of(outcome) for outcome in result.outcomes.values()],
        )
        return Tuned(published, self._candidates.writes.take_shortage() or self._timer.disturbance())

    def prepare(self, names: Sequence[str]) -> None:
        pass

    def duplicate_of(self, name: str) -> None:
        if words := self._rejected.get(name) or self._trials.dissent.get(name):
            raise Rejection(Status.WRONG_RESULT, words)

    def clock(self) -> float:
        return self._busy

    def sample(self, name: str, cutoff: float | None) -> Sample:
        run = self._candidates.runs[name]

        def prepare() -> AbstractContextManager[Callable[[], object]]:
            arguments = buffers.ready(run)
            return self._around(name, arguments) if self._around else nullcontext(partial(run, arguments))

        with self._running():
            buffers = self._trials.for_timing()
            if name not in self._warm:  # it may compile or import, and it shows what it writes
                buffers.run(run)
                self._warm.add(name)
            return Sample(self._timer.seconds(prepare))

    def check(self, name: str, thorough: bool) -> None:
        with self._running():
            self._trials.check(name, thorough)

    @contextmanager
    def _running(self) -> Iterator[None]:
        if time.monotonic() > self._deadline:
            raise errors.TuneTimeout("the tune did not finish before its timeout")
        started = time.perf_counter()
        try:
            yield
        except (Rejection, MemoryError):  # the second is ours: a candidate's comes as another error
            raise
        except Exception as error:
            self._first_error = self._first_error or error
            raise Rejection(Status.RUNTIME_ERROR, f"{type(error).__name__}: {error}"[:2000]) from None
        finally:
            self._busy += time.perf_counter() - started
