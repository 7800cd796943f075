"""The race's bench for code that runs in this process, and one whole tune on it."""

import os
import socket
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial

from shapetune import messages
from shapetune.client import errors
from shapetune.client.functions.arguments import Arguments
from shapetune.client.functions.timers import Timer
from shapetune.client.functions.trial import Run, Trial
from shapetune.tuning.outcome import Rejection, Sample, Status, why_all_failed
from shapetune.tuning.plan import Plan
from shapetune.tuning.tune import tune

_RUNNERS_UP = 16


class LocalBench:
    """Candidates are timed on the first trial. One that raises on another only declines those arguments.

    `around(name, arguments)` gives the call to time, inside whatever should stay out of the timing.
    """

    def __init__(
        self,
        runs: Mapping[str, Run],
        trials: Sequence[Trial],
        timer: Timer,
        deadline: float,
        around: Callable[[str, Arguments], AbstractContextManager[Callable[[], object]]] | None = None,
    ) -> None:
        self.first_error: Exception | None = None
        self._runs, self._trials, self._timer, self._deadline = runs, trials, timer, deadline
        self._around = around or (lambda name, arguments: nullcontext(partial(runs[name], arguments)))
        self._warm: set[str] = set()
        self._busy = 0.0

    def race(self, subject: str, plan: Plan, limit: float | None) -> messages.Published:
        result = tune(plan, self, limit=limit)
        if not result.ranking:
            failure = errors.TuneFailed(f"{subject}: {why_all_failed(list(result.outcomes.values()))}")
            raise failure from self.first_error
        return messages.Published(
            origin=f"{socket.gethostname()}:{os.getpid()}",
            checked=self._trials[0].checked,
            ranking=[
                messages.Winner.of(result.outcomes[n], tunable=n, params={}) for n in result.ranking[:_RUNNERS_UP]
            ],
            candidates=[messages.CandidateResult.of(outcome) for outcome in result.outcomes.values()],
        )

    def prepare(self, names: Sequence[str]) -> None:
        pass

    def twin(self, name: str) -> None:
        for trial in self._trials:
            if name in trial.dissent:
                raise Rejection(Status.WRONG_RESULT, trial.dissent[name])

    def clock(self) -> float:
        return self._busy

    def sample(self, name: str, cutoff: float | None) -> Sample:
        stage = self._trials[0].stage
        with self._running():
            if name not in self._warm:  # it may compile or import, and it shows what it writes
                stage.observe(self._runs[name])
                self._warm.add(name)
            return Sample(self._timer(lambda: self._around(name, stage.ready())))

    def check(self, name: str, thorough: bool) -> None:
        for trial in self._trials if thorough else self._trials[:1]:
            try:
                with self._running():
                    fault = trial.fault(self._runs[name])
            except Rejection:
                if trial is self._trials[0]:
                    raise
                continue
            if fault:
                raise Rejection(Status.WRONG_RESULT, fault)

    @contextmanager
    def _running(self) -> Iterator[None]:
        if time.monotonic() > self._deadline:
            raise errors.TuneTimeout("the tune did not finish before its timeout")
        started = time.perf_counter()
        try:
            yield
        except Exception as error:
            self.first_error = self.first_error or error
            raise Rejection(Status.RUNTIME_ERROR, f"{type(error).__name__}: {error}"[:2000]) from None
        finally:
            self._busy += time.perf_counter() - started
