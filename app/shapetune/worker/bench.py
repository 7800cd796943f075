"""The race's bench: candidates compiled in the pool and run in a runner, which is replaced when it dies."""

import threading
import time
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from shapetune.locks import Cancelled
from shapetune.spec.candidates import Candidate
from shapetune.spec.coverage import Coverage
from shapetune.spec.problem import Problem
from shapetune.spec.recipe import Binary, Layout, Unit
from shapetune.tuning.outcome import Rejection, Sample, Status
from shapetune.tuning.tune import SMALL_FIELD
from shapetune.worker.children import Fatal
from shapetune.worker.programs import Programs
from shapetune.worker.runner import TIMED, Program
from shapetune.worker.station import RunnerHandle, Station

T = TypeVar("T")
_SLOWEST_BYTES_PER_SECOND = 100e6  # our own copying and comparing must not count against a timeout
_GPU_LIBRARY_SECONDS = 20.0  # a Python kernel's first call on a GPU may compile, or load cuBLAS
_REFERENCE_PATIENCE = 5  # a reference may be plain and slow, and runs more than once for a trial
_LEASH_SECONDS = 0.3
_PARDONS = 2
_FEELS_THE_COLD = 0.02
_RUNNER_BYTES = 2 * 2**30


class ReferenceFailed(Exception):
    """Without the reference nothing can be checked, so the job fails."""

    def __init__(self, detail: str, conclusive: bool) -> None:
        super().__init__(detail)
        self.conclusive = conclusive


class WorkerBench:
    """`suspects` have hung or crashed on record. Once there is a pace to keep, they get little more time."""

    def __init__(
        self,
        station: Station,
        problem: Problem,
        coverage: Coverage,
        cancel: threading.Event,
        suspects: Collection[str] = (),
        retry: bool = False,
    ) -> None:
        self.casualties: dict[str, Rejection] = {}  # those that took a runner down
        self._station, self._problem, self._coverage = station, problem, coverage
        self._cancel = cancel
        self._suspects = suspects
        self._spec = problem.kernel_set.spec
        self._candidates = problem.kernel_set.candidates
        planned = problem.plan.names
        self._is_crowded = len(planned) > SMALL_FIELD or any(self._candidates.planned[n].is_family for n in planned)
        self.programs = Programs(station, problem, cancel, retry)
        self._originals: dict[Hashable, str] = {}
        self._second = coverage.second_scalars()
        self._busy = 0.0
        self._runner: RunnerHandle | None = None
        self._trials: dict[tuple[Layout, bool], int] = {}
        self._trial_count = 0
        self._visitors: set[str] = set()  # whose code has run in this runner
        self._sampled: set[str] = set()
        self._imported: set[str] = set()
        self._spotless = True
        self._pardons = _PARDONS
        self._is_cold = False

    def close(self) -> None:
        self.programs.close()
        if self._runner:
            # Python can leave anything behind in an interpreter, and a CPU runner is cheap to replace.
            interpreted = any(tunable.language == "python" for tunable in self._spec.tunables)
            reusable = self._station.kind == "cuda" or (self._spotless and not interpreted)
            self._station.give_back(self._runner, reusable)

    def clock(self) -> float:
        return self._busy

    def binary(self, name: str) -> tuple[Unit, Binary]:
        unit, _ = self.programs.resolve(self._candidates[name], self._problem)
        return unit, self.programs.get(self._candidates[name], self._problem).binary

    def prepare(self, names: Sequence[str]) -> None:
        self.programs.order([self._problem.reference, *(self._candidates[name] for name in names)])
        with suppress(_StartAgain):
            self._start_runner()
        if self._station.kind == "cpu":
            self.programs.finish()
            self._is_cold = True

    def twin(self, name: str) -> str | None:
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
        candidate = self._candidates[name]
        leash = max(_LEASH_SECONDS, 4 * cutoff) if cutoff and name in self._suspects else None
        stop_at = cutoff if self._is_crowded else None

        def attempt() -> Sample:
            first = name not in self._sampled
            program = self._sendable(name, self.programs.get(candidate, self._problem)) if first else None
            timeout = self._timeout(candidate, self._problem, leash, first)
            self.programs.keep_compilers_out()
            with self._on_the_clock():
                seconds, stopped = self._call("sample", name, program, self._problem.cold, stop_at, timeout=timeout)
            self._sampled.add(name)
            return Sample(float(seconds), bool(stopped))

        # The compilers leave the core's caches cold, which can double the time of a run of a millisecond.
        was_cold, self._is_cold = self._is_cold, False
        sample = self._blaming(name, attempt)
        return self._blaming(name, attempt) if was_cold and sample.seconds < _FEELS_THE_COLD else sample

    def check(self, name: str, thorough: bool) -> None:
        candidate = self._candidates[name]
        trials = [(self._problem, False)]
        if thorough:
            trials.append((self._coverage.second_scalars(candidate), True))
            trials += [(shape, False) for shape in self._coverage.awkward_shapes(candidate)]
        for problem, large in trials:
            try:
                self._blaming(name, partial(self._check_on, candidate, problem, large))
            except Rejection as rejection:
                if where := self._difference(problem):
                    rejection = Rejection(rejection.status, f"at {where}: {rejection.detail}")
                raise rejection from None

    def is_right_when_shifted(self, name: str) -> bool:
        """Failing this is no fault: it only means that clients must align their arrays."""
        candidate = self._candidates[name]
        try:
            self._start_runner()
            for problem in [self._problem, *self._coverage.awkward_shapes(candidate)]:
                self._check_on(candidate, problem, large=False, shifted=True)
        except (Rejection, _StartAgain):
            return False
        return True

    def _check_on(self, candidate: Candidate, problem: Problem, large: bool, shifted: bool = False) -> None:
        number = self._trial(problem, large)
        program = self._sendable(candidate.name, self.programs.get(candidate, problem))
        with self._on_the_clock():
            self._call("check", number, program, shifted, timeout=self._timeout(candidate, problem, None, True))

    def _blaming(self, name: str, attempt: Callable[[], T]) -> T:
        """A crash may be the doing of an earlier candidate, so it counts only when it happens alone."""
        while True:
            if self._cancel.is_set():
                raise Cancelled
            try:
                self._start_runner()
                alone = self._visitors <= {name}
                self._visitors.add(name)
                return attempt()
            except Fatal as fatal:
                if fatal.status is Status.WRONG_RESULT:
                    raise
                if alone or fatal.status is Status.TIMEOUT or name in self._suspects:
                    self.casualties[name] = fatal
                    raise
            except _StartAgain:
                continue
            except Rejection:
                self._spotless = False
                raise

    def _start_runner(self) -> None:
        """The first two trials are made before any candidate's code is loaded."""
        if self._runner and self._runner.child.alive:
            return
        self._runner = self._station.take_runner(self._problem.kernel_set.version)
        extra = 4 * self._problem.layout.tune_bytes + (4 * _RUNNER_BYTES if self._station.kind == "cuda" else 0)
        self._runner.child.memory_limit = _RUNNER_BYTES + extra
        self._trials, self._trial_count = {}, TIMED
        self._visitors, self._sampled, self._imported, self._spotless = set(), set(), set(), True
        self._trial(self._problem, large=False)
        self._trial(self._second, large=True)

    def _trial(self, problem: Problem, large: bool) -> int:
        layout = problem.layout
        if (layout, large) in self._trials:
            return self._trials[layout, large]
        timed = self._problem.layout
        room = problem.memory_budget - timed.nbytes - 2 * timed.trial_bytes - layout.nbytes - layout.trial_bytes
        # Besides the first two, the latest is kept if it fits, since awkward shapes come in pairs.
        later = list(self._trials)[2:]
        keep = [k for k in later[-1:] if k[0].nbytes + k[0].trial_bytes <= room]
        drop = [self._trials.pop(key) for key in later if key not in keep]
        number, self._trial_count = self._trial_count, self._trial_count + 1
        try:
            program = self._sendable("", self.programs.get(problem.reference, problem))
            timeout = _REFERENCE_PATIENCE * self._timeout(problem.reference, problem, None, True)
            with self._on_the_clock():
                self._call("make_trial", number, layout, program, large, drop, timeout=timeout)
        except Rejection as rejection:
            if isinstance(rejection, Fatal) and rejection.status is not Status.TIMEOUT and self._sampled:
                raise _StartAgain from None  # it ran after candidates had
            where = self._difference(problem)
            advice = " (the key covers it; if the set does not, give the set `requires`)" if where else ""
            at = f" at {where}{advice}" if where else ""
            # Memory that other programs hold now may be free for the next request.
            conclusive = "MemoryError" not in rejection.detail
            raise ReferenceFailed(f"the reference failed{at}: {rejection.detail}", conclusive) from None
        self._trials[layout, large] = number
        return number

    def _sendable(self, owner: str, program: Program) -> Program:
        """Without its code, which the runner is sent once."""
        assert self._runner
        binary = program.binary
        if binary.language == "python" and owner not in self._imported:
            try:
                self._call("load", Program(owner, binary, program.call), timeout=self._spec.compile_timeout)
            except Rejection as rejection:
                raise Rejection(Status.COMPILE_ERROR, rejection.detail) from None
            self._imported.add(owner)
        elif binary.digest not in self._runner.loaded:
            self._call("load", program, timeout=self._spec.compile_timeout)
        self._runner.loaded.add(binary.digest)
        return Program(owner, Binary(binary.language, binary.digest, binary.symbols, b""), program.call)

    def _call(self, method: str, *args: object, timeout: float) -> Any:
        assert self._runner
        try:
            return self._runner.child.call(method, *args, timeout=timeout, cancel=self._cancel)
        except Fatal as fatal:
            # No fault raises SIGKILL. An operator or the OOM killer sent it, unless it keeps happening.
            if self._pardons and fatal.detail.startswith("it crashed: SIGKILL"):
                self._pardons -= 1
                raise _StartAgain from None
            raise

    def _timeout(self, candidate: Candidate, problem: Problem, leash: float | None, first: bool) -> float:
        seconds = min(self._spec.timeout, leash or self._spec.timeout)
        if candidate.kernel.language == "python" and first:
            seconds += seconds + (_GPU_LIBRARY_SECONDS if self._station.kind == "cuda" else 0)
        growth = max(1.0, problem.layout.nbytes / self._problem.layout.nbytes) ** 2
        rate = _SLOWEST_BYTES_PER_SECOND * (50 if self._station.kind == "cuda" else 1)
        return seconds * growth + problem.layout.nbytes / rate

    def _difference(self, problem: Problem) -> str:
        changed = {name: value for name, value in problem.values.items() if value != self._problem.values[name]}
        return ", ".join(f"{name}={value}" for name, value in changed.items())

    @contextmanager
    def _on_the_clock(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self._busy += time.perf_counter() - started


class _StartAgain(Exception):
    """The runner is gone, through nobody's proven fault, so the step gets another try in a fresh one."""
