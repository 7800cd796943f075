"""One job's use of a runner: starting it, making trials in it, and replacing it when it dies."""

import signal
import threading
import time
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TypeVar

import numpy as np

from shapetune.locks import Cancelled
from shapetune.server.sandbox.calls import RemoteCall
from shapetune.server.sandbox.children import Fatal
from shapetune.server.worker.device_session import DeviceSession, DeviceUnavailable, RunnerHandle
from shapetune.server.worker.programs import Programs
from shapetune.server.worker.runner import TIMED, Program, Runner, TrialOrder, Voters
from shapetune.server.worker.voters import VoterList
from shapetune.spec.candidates import Candidate
from shapetune.spec.problem import Problem
from shapetune.spec.recipe import Binary
from shapetune.tuning.outcome import Rejection, Sample, Status
from shapetune.verify.cases import Case, Cases, Check

T = TypeVar("T")
_SLOWEST_BYTES_PER_SECOND = 100e6  # our own copying and comparing must not count against a timeout
_GPU_LIBRARY_SECONDS = 20.0  # a Python kernel's first call on a GPU may compile, or load cuBLAS
_REFERENCE_TIMEOUT_FACTOR = 5  # a reference may be plain and slow, and runs more than once for a trial
_OPTIONAL_SECONDS = 2.0  # a reference may hang on a scalar that it was not written for
_KILLED_RETRIES = 2
_MEMORY_PAUSES = (0.05, 0.5)
_OWN_SHARE = 0.75  # of a GPU's memory. With less to be had, another program is holding it.
_RUNNER_BYTES = 2 * 2**30
_CACHED_TRIAL_BYTES = 2**27
_LEAST_SAMPLE, _MOST_SAMPLE = 1e-12, 1e7  # in seconds; no ratio or sum of such times overflows


class ReferenceFailed(Exception):
    """Without the reference nothing can be checked, so the job fails."""

    def __init__(self, detail: str, conclusive: bool) -> None:
        super().__init__(detail)
        self.conclusive = conclusive


class StartAgain(Exception):
    """The runner is gone, through nobody's proven fault, so the step gets another try in a fresh one."""


class _OutOfMemory(Rejection):
    """Again and again, on a device that nothing else is filling."""


class RunnerSession:
    """A job's calls to its runner.

    `crashed_elsewhere` have hung or crashed on record. `data` has a user's own inputs for the timed case."""

    def __init__(
        self,
        device_session: DeviceSession,
        programs: Programs,
        cases: Cases,
        cancel: threading.Event,
        crashed_elsewhere: Collection[str],
        data: Mapping[str, np.ndarray],
    ) -> None:
        self.busy = 0.0  # seconds spent making trials, timing and checking
        self.crashes: dict[str, Rejection] = {}  # of those that took a runner down
        self.sampled: set[str] = set()  # in this runner
        self._device_session, self._programs, self._cases, self._cancel = device_session, programs, cases, cancel
        self._crashed_elsewhere, self._data = crashed_elsewhere, data
        self._problem = cases.timed.problem
        self._spec = self._problem.kernel_set.spec
        self._runner: RunnerHandle | None = None
        self._numbers: dict[Hashable, int] = {}  # of every trial that this runner has made
        self._held: dict[Hashable, int] = {}  # the bytes of those that it still has, besides the first two
        self._unusable: set[Hashable] = set()  # cases that the reference does not cope with
        self._has_run: set[str] = set()  # whose code has run in this runner
        self._imported: set[str] = set()
        self._has_no_failure = True
        self._killed_retries = _KILLED_RETRIES
        self._room = 0
        self._reference_seconds = 0.0
        self.voters = VoterList(self._problem) if self._spec.recorded else None

    def close(self) -> None:
        if self._runner:
            # Python can leave anything behind in an interpreter, and a CPU runner is cheap to replace.
            interpreted = any(tunable.language in ("python", "triton") for tunable in self._spec.tunables)
            reusable = self._device_session.kind == "cuda" or (self._has_no_failure and not interpreted)
            self._device_session.give_back(self._runner, reusable and not self._data)

    def start(self) -> None:
        """The first two trials are made before any candidate's code is loaded."""
        if self._runner and self._runner.child.alive:
            return
        layout = self._problem.layout
        self._runner = self._device_session.take_runner(self._problem.kernel_set.version)
        extra = 4 * layout.tune_bytes + (4 * _RUNNER_BYTES if self._device_session.kind == "cuda" else 0)
        self._runner.child.memory_limit = _RUNNER_BYTES + extra
        self._numbers, self._held = {}, {}
        self._has_run, self.sampled, self._imported, self._has_no_failure = set(), set(), set(), True
        budget = min(self._problem.memory_budget, self._free_memory())
        if budget < layout.tune_bytes:
            raise DeviceUnavailable(f"the tune needs {_mib(layout.tune_bytes)}, and the GPU has {_mib(budget)} free")
        self._room = budget - layout.nbytes - 2 * layout.trial_bytes
        if self.voters:
            self.voters.fill(self._programs.order, self._try_alone)
        started = self.busy
        for case in (self._cases.timed, self._cases.large()):
            self.trial(case)
        self._reference_seconds, self._held = self.busy - started, {}

    def run_candidate(self, name: str, attempt: Callable[[], T]) -> T:
        """Make the `attempt`, which runs that candidate's code. A crash may be the doing of an earlier candidate, so it
        counts only when it happens again in a fresh runner."""
        while True:
            if self._cancel.is_set():
                raise Cancelled
            try:
                self.start()
                alone = self._has_run <= {name}
                self._has_run.add(name)
                return attempt()
            except Fatal as fatal:
                if fatal.status is Status.WRONG_RESULT:
                    raise
                if alone or fatal.status is Status.TIMEOUT or name in self._crashed_elsewhere:
                    self.crashes[name] = fatal
                    raise
            except StartAgain:
                continue
            except Rejection:
                self._has_no_failure = False
                raise

    def trial(self, case: Case) -> int | None:
        """Its number in the runner. None if the reference does not cope with it."""
        identity = case.identity
        if self._numbers.get(identity, TIMED + 2) < TIMED + 2 or identity in self._held:
            return self._numbers[identity]
        ordinary = self._numbers.get(case.ordinary.identity) if case.ordinary else None
        if case.ordinary and ordinary is None:
            ordinary = self.trial(case.ordinary)
        if identity in self._unusable or (case.ordinary and ordinary is None):
            return None
        problem, number = case.problem, self._numbers.get(identity, TIMED + len(self._numbers))
        nbytes = problem.layout.nbytes + problem.layout.trial_bytes
        try:
            voters = self.voters and self._as_voters(self.voters.chosen())
            reference = voters or self.load("", self._programs.get(problem.reference, problem))
            data = self._data if identity == self._cases.timed.identity else {}
            order = TrialOrder(number, problem.layout, reference, case.values, ordinary, data)
            call = RemoteCall.to(Runner.make_trial, order=order, drop=self._make_room(nbytes))
            copes = self._timed_call(call, self._trial_timeout(case))
        except Rejection as rejection:
            copes = self._reference_failed(case, rejection)
        if not copes:
            self._unusable.add(identity)
            return None
        self._numbers[identity], self._held[identity] = number, nbytes
        return number

    def load(self, owner: str, program: Program) -> Program:
        """Send the runner its code, unless it has that. Returns the program without it, for later calls."""
        assert self._runner
        binary = program.binary
        if binary.language == "python" and owner not in self._imported:
            try:
                self._call(RemoteCall.to(Runner.load, Program(owner, binary, program.call)), self._spec.compile_timeout)
            except Rejection as rejection:
                raise Rejection(Status.COMPILE_ERROR, rejection.detail) from None
            self._imported.add(owner)
        elif binary.digest not in self._runner.loaded:
            self._call(RemoteCall.to(Runner.load, program), self._spec.compile_timeout)
        self._runner.loaded.add(binary.digest)
        return Program(owner, Binary(binary.language, binary.digest, binary.symbols, b""), program.call)

    def timeout(self, candidate: Candidate, problem: Problem, first: bool, most: float | None = None) -> float:
        """For one run."""
        seconds = min(self._spec.timeout, most or self._spec.timeout)
        if candidate.kernel.language in ("python", "triton") and first:
            seconds += seconds + (_GPU_LIBRARY_SECONDS if self._device_session.kind == "cuda" else 0)
        growth = max(1.0, problem.layout.nbytes / self._problem.layout.nbytes) ** 2
        rate = _SLOWEST_BYTES_PER_SECOND * (50 if self._device_session.kind == "cuda" else 1)
        return seconds * min(growth, 64) + problem.layout.nbytes / rate

    def check_timeout(self, candidate: Candidate, problem: Problem) -> float:
        """A mismatch has the reference run several times more, to measure its noise."""
        return self.timeout(candidate, problem, first=True) + 2 * _REFERENCE_TIMEOUT_FACTOR * self._reference_seconds

    def disturbance(self) -> str | None:
        """Why this job's timings should not be kept, if they should not."""
        if self._device_session.kind == "cuda" and self._runner and self._runner.child.alive:
            with suppress(Rejection, StartAgain):
                call = RemoteCall.to(Runner.disturbance).checked_by(lambda why: why is None or why.isprintable())
                return self._call_once(call, self._spec.compile_timeout)
        return None

    def sample(self, name: str, program: Program | None, cutoff: float | None, timeout: float) -> Sample:
        """Time one run. `program` is needed only for a candidate that is not among those `sampled`."""

        def is_possible(reply: tuple[float, bool]) -> bool:
            seconds, stopped = reply
            return _LEAST_SAMPLE <= seconds <= _MOST_SAMPLE and (cutoff is not None or not stopped)

        call = RemoteCall.to(Runner.sample, owner=name, program=program, cold=self._problem.cold, cutoff=cutoff)
        sample = Sample(*self._timed_call(call.checked_by(is_possible), timeout))
        self.sampled.add(name)
        return sample

    def check(self, trial: int, program: Program, check: Check, timeout: float) -> None:
        """Raises `Rejection` unless the program is right in the trial of that number."""
        call = RemoteCall.to(
            Runner.check, trial, program, placement=check.placement, runs=check.runs, seconds=check.seconds
        )
        self._timed_call(call, timeout)

    def left_out(self) -> list[str]:
        """The outputs that candidates were not compared on, since they are random."""
        return self.run_candidate("", lambda: self._call(RemoteCall.to(Runner.left_out), self._spec.compile_timeout))

    def _as_voters(self, candidates: Collection[Candidate]) -> Voters:
        assert self._spec.recorded
        programs = [self.load(each.name, self._programs.get(each, self._problem)) for each in candidates]
        return Voters(programs, self._spec.recorded.draws_random)

    def _try_alone(self, candidate: Candidate) -> None:
        """Before it may vote, since a crash in the middle of a vote could be anyone's."""
        assert self._runner and self.voters
        case = self._cases.timed
        try:
            order = TrialOrder(TIMED, case.problem.layout, self._as_voters([candidate]), case.values, None, {})
            call = RemoteCall.to(Runner.make_trial, order=order, drop=[TIMED])
            self._timed_call(call, self.timeout(candidate, self._problem, first=True))
        except Rejection as rejection:
            self.voters.exclude(candidate, rejection)
            if not self._runner.child.alive:
                raise StartAgain from None

    def _timed_call(self, call: RemoteCall[T], timeout: float) -> T:
        with self._counted_as_busy():
            return self._call(call, timeout)

    def _call(self, call: RemoteCall[T], timeout: float) -> T:
        """Memory that is short now may be there in a moment, and is no fault of the code that asked for it."""
        for pause in (*_MEMORY_PAUSES, None):
            try:
                return self._call_once(call, timeout)
            except Rejection as rejection:
                if isinstance(rejection, Fatal) or not self._call_once(
                    RemoteCall.to(Runner.ran_out_of_memory), timeout
                ):
                    raise
                detail = rejection.detail
            if pause and self._cancel.wait(pause):
                raise Cancelled
        held = self._problem.layout.tune_bytes + sum(self._held.values())
        if self._free_memory() + held < _OWN_SHARE * self._problem.device.memory_bytes:
            raise DeviceUnavailable(f"other programs hold the GPU's memory ({detail})")
        raise _OutOfMemory(Status.RUNTIME_ERROR, detail)

    def _call_once(self, call: RemoteCall[T], timeout: float) -> T:
        assert self._runner
        try:
            return self._runner.child.call(call, timeout, self._cancel)
        except Fatal as fatal:
            # No fault raises SIGKILL. An operator or the OOM killer sent it, unless it keeps happening.
            if self._killed_retries and fatal.killed_by == signal.SIGKILL:
                self._killed_retries -= 1
                raise StartAgain from None
            raise

    def _free_memory(self) -> int:
        if self._device_session.kind == "cpu":
            return self._problem.device.memory_bytes
        try:
            return self._call_once(RemoteCall.to(Runner.free_memory), self._spec.compile_timeout)
        except Rejection as rejection:
            raise DeviceUnavailable(rejection.detail) from None

    def _make_room(self, nbytes: int) -> list[int]:
        """The numbers of the oldest trials, which the runner is to drop."""
        most, drop = min(self._room, max(2 * nbytes, _CACHED_TRIAL_BYTES)) - nbytes, []
        while self._held and sum(self._held.values()) > most:
            oldest = next(iter(self._held))
            del self._held[oldest]
            drop.append(self._numbers[oldest])
        return drop

    def _trial_timeout(self, case: Case) -> float:
        timeout = _REFERENCE_TIMEOUT_FACTOR * self.timeout(case.problem.reference, case.problem, first=True)
        timeout *= len(self.voters.chosen()) if self.voters else 1
        usual = _OPTIONAL_SECONDS + 100 * self._reference_seconds
        return timeout if case.required else min(timeout, usual)

    def _reference_failed(self, case: Case, rejection: Rejection) -> bool:
        """False, for a case that need not count."""
        died = isinstance(rejection, Fatal)
        if died and rejection.status is not Status.TIMEOUT and self.sampled:
            raise StartAgain from None  # it ran after candidates had
        if not case.required:
            self._unusable.add(case.identity)
            if died:
                raise StartAgain from None
            return False
        where = self._cases.difference(case)
        at = f" at {where} (the key covers it; if the set does not, give the set `requires`)" if where else ""
        # Memory that other programs hold now may be free for the next request.
        conclusive = not isinstance(rejection, _OutOfMemory)
        what = "the recorded call cannot be checked" if self.voters else f"the reference failed{at}"
        raise ReferenceFailed(f"{what}: {rejection.detail}", conclusive) from None

    @contextmanager
    def _counted_as_busy(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.busy += time.perf_counter() - started


def _mib(nbytes: int) -> str:
    return f"{nbytes / 2**20:,.0f} MiB"
