"""The race's bench: candidates compiled in the pool and run in a runner, which is replaced when it dies."""

import threading
import time
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, TypeVar

from shapetune import locks
from shapetune.devices.limits import why_unlaunchable
from shapetune.locks import Cancelled
from shapetune.spec.candidates import Candidate
from shapetune.spec.coverage import Coverage
from shapetune.spec.errors import SpecError
from shapetune.spec.problem import Problem
from shapetune.spec.recipe import Binary, Call, Layout, Unit
from shapetune.spec.resolve import resolve
from shapetune.tuning.outcome import Rejection, Sample, Status
from shapetune.tuning.tune import SMALL_FIELD
from shapetune.worker.children import Fatal
from shapetune.worker.runner import TIMED, Program
from shapetune.worker.station import RunnerHandle, Station

T = TypeVar("T")
_SLOWEST_BYTES_PER_SECOND = 100e6  # our own copying and comparing must not count against a timeout
_GPU_LIBRARY_SECONDS = 20.0  # a Python kernel's first call on a GPU may compile, or load cuBLAS
_REFERENCE_PATIENCE = 5  # a reference may be plain and slow, and runs more than once for a trial
_LEASH_SECONDS = 0.3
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
        self.compile_seconds = 0.0
        self._station, self._problem, self._coverage = station, problem, coverage
        self._cancel = cancel
        self._suspects = suspects
        self._spec = problem.kernel_set.spec
        self._candidates = problem.kernel_set.candidates
        planned = problem.plan.names
        self._is_crowded = len(planned) > SMALL_FIELD or any(self._candidates.planned[n].is_family for n in planned)
        self._pool = station.compile_pool(self._spec.compile_timeout, retry)
        self._resolved: dict[tuple[Candidate, Layout], tuple[Unit, Call]] = {}
        self._programs: dict[tuple[Candidate, Layout], Program] = {}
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
        self._quiet: ExitStack | None = None

    @property
    def compiled(self) -> int:
        return self._pool.compiled

    def close(self) -> None:
        self._let_compilers_in()
        self._station.later(self._pool.close)
        if self._runner:
            # Python can leave anything behind in an interpreter, and a CPU runner is cheap to replace.
            interpreted = any(tunable.language == "python" for tunable in self._spec.tunables)
            reusable = self._station.kind == "cuda" or (self._spotless and not interpreted)
            self._station.give_back(self._runner, reusable)

    def clock(self) -> float:
        return self._busy

    def binary(self, name: str) -> tuple[Unit, Binary]:
        unit, _ = self._resolve(self._candidates[name], self._problem)
        return unit, self._program(self._candidates[name], self._problem).binary

    def prepare(self, names: Sequence[str]) -> None:
        units = []
        for candidate in [self._problem.reference, *(self._candidates[name] for name in names)]:
            try:
                units.append(self._resolve(candidate, self._problem)[0])
            except Rejection:
                continue  # it is raised again when this candidate's turn comes
        self._let_compilers_in()
        self._pool.submit(units)
        self._start_runner()
        if self._station.kind == "cpu":
            with self._waiting_for_compilers():
                self._pool.finish(self._cancel)

    def twin(self, name: str) -> str | None:
        candidate = self._candidates[name]
        program = self._program(candidate, self._problem)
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
            program = self._sendable(name, self._program(candidate, self._problem)) if first else None
            timeout = self._timeout(candidate, self._problem, leash, first)
            self._keep_compilers_out()
            with self._on_the_clock():
                seconds, stopped = self._call("sample", name, program, self._problem.cold, stop_at, timeout=timeout)
            self._sampled.add(name)
            return Sample(float(seconds), bool(stopped))

        return self._blaming(name, attempt)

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
        self._start_runner()
        try:
            for problem in [self._problem, *self._coverage.awkward_shapes(candidate)]:
                self._check_on(candidate, problem, large=False, shifted=True)
        except (Rejection, _ReferenceCrashed):
            return False
        return True

    def _check_on(self, candidate: Candidate, problem: Problem, large: bool, shifted: bool = False) -> None:
        number = self._trial(problem, large)
        program = self._sendable(candidate.name, self._program(candidate, problem))
        with self._on_the_clock():
            self._call("check", number, program, shifted, timeout=self._timeout(candidate, problem, None, True))

    def _blaming(self, name: str, attempt: Callable[[], T]) -> T:
        """A crash may be the doing of an earlier candidate, so it counts only when it happens alone."""
        while True:
            if self._cancel.is_set():
                raise Cancelled
            self._start_runner()
            alone = self._visitors <= {name}
            self._visitors.add(name)
            try:
                return attempt()
            except Fatal as fatal:
                if fatal.status is Status.WRONG_RESULT:
                    raise
                if alone or fatal.status is Status.TIMEOUT or name in self._suspects:
                    self.casualties[name] = fatal
                    raise
            except _ReferenceCrashed:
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
            program = self._sendable("", self._program(problem.reference, problem))
            timeout = _REFERENCE_PATIENCE * self._timeout(problem.reference, problem, None, True)
            with self._on_the_clock():
                self._call("make_trial", number, layout, program, large, drop, timeout=timeout)
        except Rejection as rejection:
            if isinstance(rejection, Fatal) and rejection.status is not Status.TIMEOUT and self._sampled:
                raise _ReferenceCrashed from None
            where = self._difference(problem)
            advice = " (the key covers it; if the set does not, give the set `requires`)" if where else ""
            at = f" at {where}{advice}" if where else ""
            # Memory that other programs hold now may be free for the next request.
            conclusive = "MemoryError" not in rejection.detail
            raise ReferenceFailed(f"the reference failed{at}: {rejection.detail}", conclusive) from None
        self._trials[layout, large] = number
        return number

    def _resolve(self, candidate: Candidate, problem: Problem) -> tuple[Unit, Call]:
        key = (candidate, problem.layout)
        if key not in self._resolved:
            try:
                self._resolved[key] = resolve(candidate, problem)
            except SpecError as error:
                raise Rejection(Status.RUNTIME_ERROR, str(error)) from None
        return self._resolved[key]

    def _program(self, candidate: Candidate, problem: Problem) -> Program:
        key = (candidate, problem.layout)
        if (program := self._programs.get(key)) is None:
            unit, call = self._resolve(candidate, problem)
            scratch = sum(array.nbytes for array in call.scratch)
            if scratch + self._problem.layout.tune_bytes > problem.memory_budget:
                raise Rejection(Status.RUNTIME_ERROR, f"its scratch of {scratch} bytes does not fit on the device")
            with self._waiting_for_compilers():
                binary = self._pool.get(unit, self._cancel)
            if reason := why_unlaunchable(binary, call, problem.device):
                raise Rejection(Status.SKIPPED if problem is self._problem else Status.RUNTIME_ERROR, reason)
            program = self._programs[key] = Program(candidate.name, binary, call)
        return program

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
        return self._runner.child.call(method, *args, timeout=timeout, cancel=self._cancel)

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

    def _keep_compilers_out(self) -> None:
        """Held from one sample to the next, until this tune next needs a binary."""
        if self._station.kind == "cpu" and self._quiet is None:
            self._quiet = ExitStack()
            self._quiet.enter_context(locks.timing_on_the_cpu(self._cancel))

    def _let_compilers_in(self) -> None:
        if self._quiet:
            self._quiet.close()
        self._quiet = None

    @contextmanager
    def _on_the_clock(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self._busy += time.perf_counter() - started

    @contextmanager
    def _waiting_for_compilers(self) -> Iterator[None]:
        self._let_compilers_in()
        started = time.perf_counter()
        try:
            yield
        finally:
            self.compile_seconds += time.perf_counter() - started


class _ReferenceCrashed(Exception):
    """It ran after candidates had, so it gets another try in a fresh runner."""
