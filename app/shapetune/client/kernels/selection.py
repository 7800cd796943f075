"""Which of a set's candidates a call runs: the winner once it has passed a first-call check, or something safe."""

import logging
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from shapetune.client import arrays, errors, recording
from shapetune.client.calls.first_calls import Choice
from shapetune.client.kernels.checking import KernelCall
from shapetune.client.kernels.launcher import Launcher
from shapetune.client.kernels.set_source import SetSource
from shapetune.client.single_flight import OnMiss, SingleFlight, valid_on_miss
from shapetune.protocol import messages
from shapetune.spec.candidates import Candidate
from shapetune.spec.errors import SpecError
from shapetune.spec.problem import Problem
from shapetune.spec.problem.resolve import resolve
from shapetune.spec.recipe import Binary, Call
from shapetune.verify.first_call import Finding

Entry = messages.Winner | messages.Provisional
log = logging.getLogger("shapetune")


@dataclass
class Selected:
    """A winner comes with its `choice`. Anything else may be used again only for as long as it `holds`."""

    launcher: Launcher
    choice: Choice | None = None
    holds: Callable[[], bool] | None = None


class Selector:
    def __init__(self, on_miss: OnMiss, timeout: float | None, checks: bool) -> None:
        self.single_flight = SingleFlight()
        self._on_miss, self._timeout, self._checks = valid_on_miss(on_miss), timeout, checks
        self._provisionals: dict[Hashable, messages.Provisional] = {}

    def select(self, source: SetSource, problem: Problem, call: KernelCall, own_build: bool = False) -> Selected:
        if problem.is_empty:
            return Selected(_for_empty_arrays(problem), Choice(None))
        if recording.is_on():
            source.record(problem, call.signature(problem))
        task = (id(source), problem.key, problem.standing)
        ranking = source.ranking(problem, not self.single_flight.is_handled(task), note_shape=self._on_miss == "fail")
        if not ranking:
            if isinstance(found := self._on_a_miss(source, problem, call, task), Selected):
                return found
            ranking = found
        generation, trouble = source.caches.generation, None
        for entry in ranking:
            try:
                launcher = _launcher(source, problem, problem.kernel_set.candidates[entry.name], entry.build)
            except errors.Unavailable:
                if safe := _reference(problem):
                    return Selected(safe)
                raise
            except (ImportError, OSError) as error:
                log.warning("%s cannot run here, so the next best does: %s", entry.name, error)
                trouble = error
                continue
            if not launcher and not own_build:
                return self.select(source, problem.with_own_build(), call, own_build=True)
            if launcher and (choice := self._checked(source, problem, call, entry, launcher, ranking)).name:
                if launcher.is_python and problem.device.kind == "cuda":
                    launcher.for_captures = self._best_compiled(source, problem, call, ranking)
                return Selected(launcher, choice)
        if source.caches.generation != generation:
            return self.select(source, problem, call, own_build)
        raise errors.ShapetuneError(f"no checked candidate of {problem.kernel_set.name} can run here: {trouble}")

    def _best_compiled(
        self, source: SetSource, problem: Problem, call: KernelCall, ranking: Sequence[Entry]
    ) -> Launcher | None:
        """For CUDA graphs, which cannot capture Python that waits for the GPU or calls cuBLAS. It is found now,
        since nothing can be checked during a capture."""
        for entry in (entry for entry in ranking if entry.build):
            launcher = _launchers(source, problem, [entry]).get(entry.name)
            if launcher and self._checked(source, problem, call, entry, launcher, ranking).name:
                return launcher
        return None

    def _checked(
        self,
        source: SetSource,
        problem: Problem,
        call: KernelCall,
        entry: Entry,
        launcher: Launcher,
        ranking: Sequence[Entry],
    ) -> Choice:
        if not self._checks:
            return Choice(entry.name)

        def check(names: Sequence[str]) -> Finding:
            reference = _reference(problem)
            if not reference and entry.build and entry.build.reference:
                with suppress(errors.ShapetuneError, OSError):
                    reference = _launcher(source, problem, problem.reference, entry.build.reference)
            others = {} if reference else _launchers(source, problem, ranking)
            return call.check(problem, entry.name, {**others, entry.name: launcher}, reference)

        seconds = entry.time_us / 1e6 if isinstance(entry, messages.Winner) else 0.0
        choice = source.first_calls(problem).choose(
            {entry.name: seconds}, call.signature(problem), check, problem.values
        )
        if choice.name is None:
            source.caches.clear()
        return choice

    def _on_a_miss(
        self, source: SetSource, problem: Problem, call: KernelCall, task: Hashable
    ) -> list[messages.Winner] | Selected:
        missing = errors.NotTuned(f"{problem.kernel_set.name} has no winner for {problem.key} on this hardware")
        safe = _reference(problem) or (_locked_reference(source, problem) if source.is_lock_only else None)
        # The key had a winner, so its caller did not expect to wait or to fail, and the next may be no better.
        has_lost = bool(safe and source.has_lost_its_winner(problem))
        # The service has begun to tune an outdated key, whatever `on_miss` is.
        is_joined = bool(safe and source.is_outdated(problem) and self._on_miss != "wait")
        if recording.is_on() or (source.is_lock_only and (self._on_miss != "fail" or has_lost)):
            if source.is_lock_only:
                source.warn_of_a_miss(problem, "runs the reference" if safe else "needs the service")
            if safe:
                return Selected(safe, Choice(None))
        if (self._on_miss == "fail" and not is_joined) or arrays.is_capturing():
            if safe and (has_lost or is_joined or self._on_miss != "fail"):
                return Selected(safe)
            raise missing
        try:
            if safe and (has_lost or self._on_miss != "wait"):
                if not self.single_flight.is_handled(task):
                    if not (has_lost or is_joined):
                        source.ensure_a_worker()
                    self.single_flight.launch(task, partial(self._tune_meanwhile, source, problem, task))
                return self._provisional(source, problem, call, task) or Selected(safe)
            return self.single_flight.join(task, partial(source.tune, problem, self._timeout), self._timeout)
        except errors.Unavailable:
            if safe:
                return Selected(safe)
            raise

    def _tune_meanwhile(self, source: SetSource, problem: Problem, task: Hashable) -> None:
        try:
            source.tune(problem, self._timeout, on_provisional=partial(self._provisionals.__setitem__, task))
        finally:
            self._provisionals.pop(task, None)

    def _provisional(self, source: SetSource, problem: Problem, call: KernelCall, task: Hashable) -> Selected | None:
        entry = self._provisionals.get(task) if self.single_flight.is_handled(task) else None
        launcher = entry and _launchers(source, problem, [entry]).get(entry.name)
        if not entry or not launcher or not (choice := self._checked(source, problem, call, entry, launcher, [])).name:
            return None

        def holds() -> bool:
            return task in self._provisionals and self.single_flight.is_handled(task)

        return Selected(launcher, holds=holds if choice.is_settled else None)


def _launcher(
    source: SetSource, problem: Problem, candidate: Candidate, build: messages.Build | None
) -> Launcher | None:
    """None if its `defines` come out differently for this shape than for the one that it was built for."""
    unit, call = resolve(candidate, problem)
    if build is None:
        return Launcher(problem, Binary.of_source(unit), call, alignment=1)
    if build.unit != unit.fingerprint:
        return None
    binary = Binary(unit.language, build.digest, tuple(build.symbols), source.code(build.digest))
    return Launcher(problem, binary, call, build.alignment)


def _launchers(source: SetSource, problem: Problem, entries: Sequence[Entry]) -> dict[str, Launcher]:
    """Of those that can run here."""
    found = {}
    for entry in entries:
        with suppress(errors.Unavailable, ImportError, OSError):
            if launcher := _launcher(source, problem, problem.kernel_set.candidates[entry.name], entry.build):
                found[entry.name] = launcher
    return found


def _reference(problem: Problem) -> Launcher | None:
    """The safe candidate: right by definition, and runnable with no compiler if it is in Python."""
    if problem.reference.kernel.language != "python":
        return None
    unit, call = resolve(problem.reference, problem)
    try:
        return Launcher(problem, Binary.of_source(unit), call, alignment=1)
    except ImportError:  # on a GPU it takes CuPy, which a compiled winner does not
        return None


def _locked_reference(source: SetSource, problem: Problem) -> Launcher | None:
    """A compiled reference, if the lock has a build that fits this shape."""
    launchers = (_launcher(source, problem, problem.reference, build) for build in source.locked_references(problem))
    return next(filter(None, launchers), None)


def _for_empty_arrays(problem: Problem) -> Launcher:
    if not any(array.nbytes for array in problem.layout.arrays if array.is_output):
        return Launcher(problem, None, Call(()), alignment=1)
    if launcher := _reference(problem):
        return launcher
    raise SpecError(
        "inputs", "only a reference in Python, with what it imports, can say what this set makes of empty inputs"
    )
