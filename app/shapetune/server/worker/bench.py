"""The race's bench on a worker: candidates are compiled in the pool, and timed and checked in a runner."""

import threading
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from shapetune.protocol import messages
from shapetune.server.worker.device_session import DeviceSession
from shapetune.server.worker.programs import Programs
from shapetune.server.worker.runner_session import RunnerSession, StartAgain
from shapetune.spec.candidates import Candidate
from shapetune.spec.problem import Problem
from shapetune.spec.problem.coverage import Coverage
from shapetune.spec.recipe import Binary, Unit
from shapetune.tuning.outcome import Rejection, Sample, Status
from shapetune.tuning.tune import SMALL_FIELD
from shapetune.verify.cases import Cases, Check
from shapetune.verify.guards import Placement

_CRASHED_ELSEWHERE_TIMEOUT = 0.3
_CACHE_SENSITIVE_SECONDS = 0.02


class WorkerBench:
    """Times and checks one job's candidates.

    `crashed_elsewhere` have hung or crashed on record. Once there is a cutoff to keep, they get little more time.
    `data` has a user's own inputs, to time and check on."""

    def __init__(
        self,
        device_session: DeviceSession,
        problem: Problem,
        coverage: Coverage,
        cancel: threading.Event,
        crashed_elsewhere: Collection[str] = (),
        retry: bool = False,
        data: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        self._device_session, self._problem = device_session, problem
        self._coverage, self._crashed_elsewhere = coverage, crashed_elsewhere
        self._candidates = problem.kernel_set.candidates
        planned = problem.plan.names
        self._has_many_candidates = len(planned) > SMALL_FIELD or any(
            self._candidates.planned[n].is_family for n in planned
        )
        self.programs = Programs(device_session, problem, cancel, retry)
        self._cases = Cases(problem, coverage)
        self._session = RunnerSession(device_session, self.programs, self._cases, cancel, crashed_elsewhere, data or {})
        self.new_crashes, self.disturbance = self._session.crashes, self._session.disturbance
        self.wrong_when_timed: dict[str, str] = {}
        self._originals: dict[Hashable, str] = {}
        self._checked_further: set[str] = set()
        self._is_cold = False

    def close(self) -> None:
        self.programs.close()
        self._session.close()

    def clock(self) -> float:
        return self._session.busy

    def binary(self, candidate: Candidate) -> tuple[Unit, Binary]:
        unit, _ = self.programs.resolve(candidate, self._problem)
        return unit, self.programs.binary(unit)

    def how_checked(self) -> messages.Checked:
        """What its candidates were held against."""
        if not (voters := self._session.voters):
            return "reference"
        compared = {array.name for array in self._problem.layout.arrays if array.is_output and not array.compare}
        left_out = set(self._session.left_out())
        if len(voters.chosen()) < 2 or not compared - left_out:
            return "none"
        return "partial" if left_out else "agreement"

    def prepare(self, names: Sequence[str]) -> None:
        self.programs.order([self._problem.reference, *(self._candidates[name] for name in names)])
        with suppress(StartAgain):
            self._session.start()
        if self._device_session.kind == "cpu":
            self.programs.finish()
            self._is_cold = True

    def duplicate_of(self, name: str) -> str | None:
        candidate = self._candidates[name]
        program = self.programs.get(candidate, self._problem)
        # Launches equal at this shape may differ at another, unless the same expressions make them.
        launch_inputs = (
            (expression.text, *(candidate.params.get(n) for n in sorted(expression.names)))
            for expression in candidate.kernel.expressions
        )
        same = (program.binary, program.call, *launch_inputs, self._coverage.restriction(candidate))
        original = self._originals.setdefault(same, name)
        return None if original == name else original

    def sample(self, name: str, cutoff: float | None) -> Sample:
        candidate, session = self._candidates[name], self._session
        most = max(_CRASHED_ELSEWHERE_TIMEOUT, 4 * cutoff) if cutoff and name in self._crashed_elsewhere else None
        stop_at = cutoff if self._has_many_candidates else None

        def attempt() -> Sample:
            first = name not in session.sampled
            program = session.load(name, self.programs.get(candidate, self._problem)) if first else None
            timeout = session.timeout(candidate, self._problem, first, most)
            self.programs.keep_compilers_out()
            return session.sample(name, program, stop_at, timeout)

        # The compilers leave the core's caches cold, which can double the time of a run of a millisecond.
        was_cold, self._is_cold = self._is_cold, False
        sample = session.run_candidate(name, attempt)
        return (
            session.run_candidate(name, attempt) if was_cold and sample.seconds < _CACHE_SENSITIVE_SECONDS else sample
        )

    def check(self, name: str, thorough: bool) -> None:
        """The timed case is checked again after further samples, for what goes wrong only after some runs."""
        candidate = self._candidates[name]
        try:
            self._check_all(candidate, [Check(self._cases.timed)])
        except Rejection as rejection:
            if rejection.status is Status.WRONG_RESULT:
                self.wrong_when_timed[name] = rejection.detail
            raise
        if thorough and name not in self._checked_further:
            self._check_all(candidate, self._cases.further(candidate))
            self._checked_further.add(name)

    def is_right_when_shifted(self, name: str) -> bool:
        """Failing this is no fault: it only means that clients must align their arrays."""
        candidate = self._candidates[name]
        try:
            self._session.start()
            for check in self._cases.shifted(candidate):
                self._run(candidate, self._cases.shrunk(check, candidate) or check)
        except (Rejection, StartAgain):
            return False
        return True

    def _check_all(self, candidate: Candidate, checks: Iterable[Check]) -> None:
        may_shrink = True
        for check in checks:
            small = self._cases.shrunk(check, candidate) if may_shrink else None
            if small and (may_shrink := self._passes_small(candidate, small)):
                continue
            try:
                self._session.run_candidate(
                    candidate.name, partial(self._run, candidate, check.in_full() if small else check)
                )
            except Rejection as rejection:
                is_at_a_guard_page = (
                    check.placement is not Placement.GUARDED and rejection.status is Status.RUNTIME_ERROR
                )
                status = Status.WRONG_RESULT if is_at_a_guard_page else rejection.status
                rejection = Rejection(status, self._cases.explain(check, rejection.detail))
                if candidate.name in self.new_crashes:
                    self.new_crashes[candidate.name] = rejection
                raise rejection from None

    def _passes_small(self, candidate: Candidate, small: Check) -> bool:
        """False also where the small shape can tell nothing."""

        def attempt() -> bool:
            ordinary = small.case.ordinary or small.case
            if not self._is_same_code(candidate, small) or self._session.trial(ordinary) is None:
                return False
            self._run(candidate, small)
            return True

        try:
            return self._session.run_candidate(candidate.name, attempt)
        except Rejection:
            self.new_crashes.pop(candidate.name, None)
            return False

    def _run(self, candidate: Candidate, check: Check) -> None:
        session, problem = self._session, check.case.problem
        # A shape with other `defines` gets a tune of its own when a client asks for it.
        if not check.case.required and not self._is_same_code(candidate, check):
            return
        if (number := session.trial(check.case)) is not None:
            program = session.load(candidate.name, self.programs.get(candidate, problem))
            timeout = session.check_timeout(candidate, problem) + check.seconds
            session.check(number, program, check, timeout)

    def _is_same_code(self, candidate: Candidate, check: Check) -> bool:
        language = candidate.kernel.language
        if language == "python" or not (candidate.kernel.defines or language == "triton"):
            return True
        here, there = (self.programs.resolve(candidate, problem)[0] for problem in (self._problem, check.case.problem))
        return here == there
