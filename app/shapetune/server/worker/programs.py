"""A job's candidates as programs: resolved for a shape, and compiled while nothing is timed on the CPU."""

import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from shapetune import locks
from shapetune.devices.cuda.limits import why_unlaunchable
from shapetune.devices.cuda.signature import why_mismatched
from shapetune.devices.triton.compiled import as_cuda
from shapetune.server.worker.device_session import DeviceSession
from shapetune.server.worker.runner import Program
from shapetune.spec.candidates import Candidate
from shapetune.spec.errors import SpecError
from shapetune.spec.problem import Problem
from shapetune.spec.problem.resolve import resolve
from shapetune.spec.recipe import Binary, Call, Layout, Unit
from shapetune.tuning.outcome import Rejection, Status


def launchable(unit: Unit, binary: Binary, call: Call, layout: Layout) -> tuple[Binary, Call]:
    """As a device takes them. Raises `Rejection` if the code's parameters are not the call's."""
    if reason := why_mismatched(unit, binary, call, layout):
        raise Rejection(Status.COMPILE_ERROR, reason)
    try:
        return as_cuda(binary, call) if binary.language == "triton" else (binary, call)
    except ValueError as error:
        raise Rejection(Status.COMPILE_ERROR, str(error)[:2000]) from None


class Programs:
    """One job's programs.

    `timed` is the job's own shape. With `retry`, compile errors on record are not taken for granted."""

    def __init__(self, device_session: DeviceSession, timed: Problem, cancel: threading.Event, retry: bool) -> None:
        self.seconds = 0.0  # spent waiting for compilers
        self._device_session, self._timed, self._cancel = device_session, timed, cancel
        self._pool = device_session.compile_pool(timed.kernel_set.spec.compile_timeout, retry, timed.kernel_set.name)
        self._resolved: dict[tuple[Candidate, Layout], tuple[Unit, Call]] = {}
        self._programs: dict[tuple[Candidate, Layout], Program] = {}
        self._quiet: ExitStack | None = None

    @property
    def compiled(self) -> int:
        return self._pool.compiled

    def close(self) -> None:
        self._let_compilers_in()
        self._device_session.later(self._pool.close)

    def order(self, candidates: Iterable[Candidate]) -> None:
        """Start compiling them."""
        units = []
        for candidate in candidates:
            with suppress(Rejection):  # it is raised again when this candidate's turn comes
                units.append(self.resolve(candidate, self._timed)[0])
        self._let_compilers_in()
        self._pool.submit(units)

    def finish(self) -> None:
        with self._waiting_for_compilers():
            self._pool.finish(self._cancel)

    def resolve(self, candidate: Candidate, problem: Problem) -> tuple[Unit, Call]:
        self._stop_if_cancelled()
        key = (candidate, problem.layout)
        if key not in self._resolved:
            if candidate.kernel.language == "triton" and (reason := self._why_no_triton()):
                raise Rejection(Status.SKIPPED, reason)
            try:
                self._resolved[key] = resolve(candidate, problem)
            except SpecError as error:
                raise Rejection(Status.RUNTIME_ERROR, str(error)) from None
        return self._resolved[key]

    def get(self, candidate: Candidate, problem: Problem) -> Program:
        self._stop_if_cancelled()
        key = (candidate, problem.layout)
        if (program := self._programs.get(key)) is None:
            unit, call = self.resolve(candidate, problem)
            binary, call = launchable(unit, self.binary(unit), call, problem.layout)
            scratch = sum(array.nbytes for array in call.scratch)
            if scratch + self._timed.layout.tune_bytes > problem.memory_budget:
                raise Rejection(Status.RUNTIME_ERROR, f"its scratch of {scratch} bytes does not fit on the device")
            if reason := why_unlaunchable(binary, call, problem.device):
                raise Rejection(Status.SKIPPED if problem is self._timed else Status.RUNTIME_ERROR, reason)
            program = self._programs[key] = Program(candidate.name, binary, call)
        return program

    def binary(self, unit: Unit) -> Binary:
        """As it is stored, and sent to clients."""
        with self._waiting_for_compilers():
            return self._pool.get(unit, self._cancel)

    def keep_compilers_out(self) -> None:
        """From one sample to the next, until this tune next needs a binary."""
        if self._device_session.kind == "cpu" and self._quiet is None:
            self._quiet = ExitStack()
            self._quiet.enter_context(locks.timing_on_the_cpu(self._cancel))

    def _why_no_triton(self) -> str | None:
        installed, recorded = self._device_session.toolchain.get("triton"), self._timed.kernel_set.spec.recorded
        is_cpu = self._device_session.kind == "cpu"
        if not installed:
            return (
                "a CPU runs Triton only if it is installed, and under TRITON_INTERPRET=1"
                if is_cpu
                else "this worker has no Triton"
            )
        if recorded and recorded.interpreted != is_cpu:
            return f"the call was recorded {'in' if recorded.interpreted else 'outside'} Triton's interpreter"
        if recorded and recorded.triton != installed.partition("+")[0]:
            return f"the call was recorded with Triton {recorded.triton}, and this worker has {installed}"
        return None

    def _stop_if_cancelled(self) -> None:
        """Every candidate passes here, even one that never runs: a duplicate, or one that is known not to compile."""
        if self._cancel.is_set():
            raise locks.Cancelled

    def _let_compilers_in(self) -> None:
        if self._quiet:
            self._quiet.close()
        self._quiet = None

    @contextmanager
    def _waiting_for_compilers(self) -> Iterator[None]:
        self._let_compilers_in()
        started = time.perf_counter()
        try:
            yield
        finally:
            self.seconds += time.perf_counter() - started
