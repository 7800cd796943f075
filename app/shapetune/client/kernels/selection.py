"""Which of a set's candidates a call runs: the winner once it has passed a first-call check, or something safe."""

import logging
import time
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from shapetune.client import arrays, errors, recording
from shapetune.client.calls.first_calls import Choice
from shapetune.client.kernels.checking import KernelCall
from shapetune.client.kernels.guesses import Guess, StandIns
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

Entry = messages.Winner | messages.Provisional | Guess
_ASK_AGAIN_SECONDS = 1.0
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
        self._stand_ins = StandIns()

    def select(self, source: SetSource, problem: Problem, call: KernelCall, own_build: bool = False) -> Selected:
        if problem.is_empty:
            return Selected(_for_empty_arrays(problem), Choice(None))
        ask = not self.single_flight.is_handled(_task(source, problem))
        ranking = source.ranking(problem, ask, note_shape=self._on_miss == "fail")
        # Whether lengths are many depends on the calls so far, which a locked program's choices must not.
        stand_ins = self._stand_ins.meet(problem) if self._checks and not (own_build or source.is_lock_only) else []
        if recording.is_on():
            alike = (other for other in stand_ins if not ranking and other.standing == problem.standing)
            source.record(recorded := next(alike, problem), call.signature(recorded))
        while not ranking:
            if isinstance(wanted := self._borrowed(source, problem, call, stand_ins), Selected):
                return wanted
            try:
                found = self._on_a_miss(source, problem, call, wanted)
            except errors.TuneFailed:
                if wanted is problem:
                    raise
                stand_ins.remove(wanted)
                continue
            if isinstance(found, Selected):
                return found
            ranking = found if wanted is problem else []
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
        ranking: Iterable[Entry],
    ) -> Choice:
        """A guess is checked at each signature, even with checks off, and is passed over if it cannot be."""
        is_guess = isinstance(entry, Guess)
        if not self._checks and not is_guess:
            return Choice(entry.name)

        def check(names: Sequence[str]) -> Finding:
            reference = _reference(problem)
            if not reference and entry.build and entry.build.reference:
                with suppress(errors.ShapetuneError, OSError):
                    reference = _launcher(source, problem, problem.reference, entry.build.reference)
            others = {} if reference else _launchers(source, problem, ranking)
            finding = call.check(problem, entry.name, {**others, entry.name: launcher}, reference)
            return finding if finding.is_checked or not is_guess else Finding()

        seconds = entry.time_us / 1e6 if isinstance(entry, messages.Winner) else 0.0
        checks = source.first_calls(problem)
        choose = partial(checks.choose, {entry.name: seconds}, call.signature(problem), check, problem.values)
        if is_guess:
            choice = choose(force=True) if (choice := choose()).budget else choice
            return choice if choice.is_settled or choice.has_run else Choice(None)
        if (choice := choose()).name is None:
            source.caches.clear()
        return choice

    def _on_a_miss(
        self, source: SetSource, problem: Problem, call: KernelCall, wanted: Problem
    ) -> list[messages.Winner] | Selected:
        """`wanted` is the shape to tune: this one, or one that stands in for it."""
        missing = errors.NotTuned(f"{problem.kernel_set.name} has no winner for {problem.key} on this hardware")
        safe = _reference(problem) or (_locked_reference(source, problem) if source.is_lock_only else None)
        task = _task(source, wanted)

        def guessed(holds: Callable[[], bool] | None = None) -> Selected | None:
            found = self._first_to_pass(source, problem, call, partial(source.rule.guesses, problem))
            is_final = not holds or not (found and found.choice and found.choice.is_settled)
            return found if is_final or not found else Selected(found.launcher, holds=holds)

        # The key had a winner, so its caller did not expect to wait or to fail, and the next may be no better.
        has_lost = bool(safe and source.has_lost_its_winner(problem))
        # The service has begun to tune an outdated key, whatever `on_miss` is.
        is_joined = bool(safe and source.is_outdated(problem) and self._on_miss != "wait")
        if recording.is_on() or (source.is_lock_only and (self._on_miss != "fail" or has_lost)):
            if found := guessed():
                return found
            if source.is_lock_only:
                source.warn_of_a_miss(problem, "runs the reference" if safe else "needs the service")
            if safe:
                return Selected(safe, None if arrays.is_capturing() else Choice(None))
        if (self._on_miss == "fail" and not is_joined) or arrays.is_capturing():
            if safe and (has_lost or is_joined or self._on_miss != "fail"):
                return Selected(safe)
            raise missing
        try:
            if safe and (has_lost or self._on_miss != "wait"):
                if not self.single_flight.is_handled(task):
                    if not (has_lost or is_joined):
                        source.ensure_a_worker()
                    self.single_flight.launch(task, partial(self._tune_meanwhile, source, wanted, task))
                meanwhile = guessed(partial(self.single_flight.is_handled, task))
                waiting = Selected(safe, holds=partial(self._has_no_answer_yet, task))
                return meanwhile or self._provisional(source, problem, call, task) or waiting
            return self.single_flight.join(task, partial(source.tune, wanted, self._timeout), self._timeout)
        except errors.Unavailable:
            until = time.monotonic() + _ASK_AGAIN_SECONDS

            def is_recent() -> bool:
                return time.monotonic() < until

            if found := guessed(is_recent) or (Selected(safe, holds=is_recent) if safe else None):
                return found
            raise

    def _has_no_answer_yet(self, task: Hashable) -> bool:
        return self.single_flight.is_handled(task) and task not in self._provisionals

    def _first_to_pass(
        self, source: SetSource, problem: Problem, call: KernelCall, guesses: Callable[[], Iterable[Guess]]
    ) -> Selected | None:
        for guess in guesses():
            launcher = _launchers(source, problem, [guess]).get(guess.name)
            if launcher and (choice := self._checked(source, problem, call, guess, launcher, guesses())).name:
                if launcher.is_python and problem.device.kind == "cuda":
                    launcher.for_captures = self._best_compiled(source, problem, call, list(guesses()))
                return Selected(launcher, choice)
        return None

    def _borrowed(
        self, source: SetSource, problem: Problem, call: KernelCall, stand_ins: Sequence[Problem]
    ) -> Selected | Problem:
        """What a stand-in's ranking has for this shape, or else the shape that should be tuned."""
        for other in stand_ins:
            if other.key == problem.key:
                break
            if not (ranking := source.ranking(other, not self.single_flight.is_handled(_task(source, other)), False)):
                return other
            guesses = [Guess(entry.name, entry.build) for entry in ranking if problem.is_served_by(entry.name)]
            if guesses and not _launchers(source, problem, guesses[:1]):
                break  # the best is built for one length, and the others may be far slower
            if found := self._first_to_pass(source, problem, call, guesses.copy):
                return found
        return problem

    def _tune_meanwhile(self, source: SetSource, problem: Problem, task: Hashable) -> None:
        try:
            source.tune(problem, self._timeout, on_provisional=partial(self._provisionals.__setitem__, task))
        finally:
            self._provisionals.pop(task, None)

    def _provisional(self, source: SetSource, problem: Problem, call: KernelCall, task: Hashable) -> Selected | None:
        entry = self._provisionals.get(task) if self.single_flight.is_handled(task) else None
        launcher = entry and problem.is_served_by(entry.name) and _launchers(source, problem, [entry]).get(entry.name)
        if not entry or not launcher or not (choice := self._checked(source, problem, call, entry, launcher, [])).name:
            return None

        def holds() -> bool:
            return task in self._provisionals and self.single_flight.is_handled(task)

        return Selected(launcher, holds=holds if choice.is_settled else None)


def _task(source: SetSource, problem: Problem) -> Hashable:
    """Equal for shapes that one tune answers."""
    return id(source), problem.key, problem.standing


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


def _launchers(source: SetSource, problem: Problem, entries: Iterable[Entry]) -> dict[str, Launcher]:
    """Of those that can run here."""
    found = {}
    for entry in entries:
        with suppress(errors.Unavailable, ImportError, OSError, SpecError):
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
