"""The trials of one tune in the caller's process, and the candidates that are put to them."""

import gc
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass

from shapetune.client import errors
from shapetune.client.calls.arguments import Arguments
from shapetune.client.calls.buffers import NO_FILLS, CallBuffers, Fills, Run, Writes
from shapetune.client.calls.values import CompareOptions
from shapetune.protocol import messages
from shapetune.tuning.outcome import Rejection, Status
from shapetune.verify.first_call import Finding, check_call
from shapetune.verify.inputs import Pattern, Values
from shapetune.verify.trial import REPEAT_SECONDS, REPEATS, Summary, Trial, hard_trial
from shapetune.verify.voting import Origin, vote

_KEPT_BYTES = 2**20  # trials of a larger call are held one at a time, and made again when they are needed
_WORTH_COLLECTING = 2**27


@dataclass(frozen=True)
class LocalCandidates:
    """Functions of a call's arguments that should all do the same. Those that `may_be_random` may differ even so."""

    runs: Mapping[str, Run]
    origins: Mapping[str, Origin]
    reference: Run | None
    rules: CompareOptions
    writes: Writes
    may_be_random: bool = False

    def buffers(self, call: Arguments, fills: Fills = NO_FILLS) -> CallBuffers:
        return CallBuffers(call, self.rules, self.writes, fills)

    def check(self, call: Arguments, ranked: Sequence[str], fills: Fills = NO_FILLS) -> Finding:
        """The first-call check."""
        with closing(self.buffers(call, fills)) as buffers:
            trial = Trial(buffers, private=True)
            return check_call(trial, ranked, self.runs, self.origins, self.reference, self.may_be_random)


class Unfit(Exception):
    """These arguments are not this key's kind of input, or nothing says what is right for them."""


class _CallTrial(Trial[CallBuffers]):
    def __init__(self, make: Callable[[], CallBuffers], where: str, ordinary: Summary | None, private: bool) -> None:
        super().__init__(make(), ordinary, private)
        self.make, self.where = make, where


class CallTrials:
    """The first is on the call's own arguments, and candidates are timed on it. `advice` says what to do about
    candidates that have no majority. Close it after use."""

    def __init__(self, subject: str, candidates: LocalCandidates, call: Arguments, advice: str) -> None:
        self.dissent: dict[str, str] = {}
        self.own = candidates.buffers(call)
        self._subject, self._candidates, self._advice = subject, candidates, advice
        self._trials: list[_CallTrial] = []
        self._held: _CallTrial | None = None
        self._voters = 0
        self._visible: set[str] = set()
        self._checked_further: set[str] = set()

    def begin(self) -> bool:
        """Find what is right for the call itself. False if there is nothing to compare a candidate with."""
        try:
            self._keep(self._decided(_CallTrial(lambda: self.own, "", None, private=True), strict=True))
        except Unfit as unfit:
            raise errors.TuneFailed(f"{self._subject}: {unfit}") from unfit.__cause__
        return self._candidates.reference is not None or self._voters > 1

    def add(
        self, make: Callable[[], Arguments], where: str, fills: Fills = NO_FILLS, private: bool = False
    ) -> Summary | None:
        """A trial on other ordinary arguments, if they are fit for one."""
        try:
            trial = self._new(lambda: self._candidates.buffers(make(), fills), where, None, private)
            return self._keep(self._decided(trial, strict=True)).summary
        except Unfit:
            return None

    def add_hard(self, make: Callable[[Values], Arguments], values: Values, ordinary: Summary, advice: str) -> None:
        def attempt(values: Values) -> _CallTrial:
            where = f" (with {values}; {advice})"
            trial = self._new(lambda: self._candidates.buffers(make(values)), where, ordinary, private=False)
            # On large inputs, a result that overflowed is no rival to one that did not.
            is_large = values.pattern is Pattern.LARGE
            return self._decided(trial, False, lambda: not (is_large and trial.overflows(ordinary)))

        dissent = dict(self.dissent)
        try:
            trial = hard_trial(values, attempt, ordinary)
        except Unfit:
            trial = None
        if trial:
            self._keep(trial)
        else:
            self.dissent = dissent

    @property
    def checked(self) -> messages.Checked:
        own = self._trials[0]
        is_lone = not self._candidates.reference and self._voters < 2
        if is_lone or not self._visible - own.left_out:
            return "none"
        if own.left_out or self.own.has_opaque_results:
            return "partial"
        return "reference" if self._candidates.reference else "agreement"

    def for_timing(self) -> CallBuffers:
        self._hold(self._trials[0], follow=False)
        return self.own

    def check(self, name: str, thorough: bool) -> None:
        """Raises `Rejection`, or what the candidate does on the call's own arguments. On others, that only means
        that it declines them."""
        run, (own, *others) = self._candidates.runs[name], self._trials
        is_new = thorough and name not in self._checked_further
        self._hold(own).check(run, REPEATS if is_new else 1, REPEAT_SECONDS)
        for trial in others if is_new else ():
            self._hold(trial)
            try:
                trial.check(run)
            except Rejection as rejection:
                raise Rejection(Status.WRONG_RESULT, rejection.detail + trial.where) from None
            except MemoryError:
                raise
            except Exception:
                continue
        if thorough:
            self._checked_further.add(name)

    def close(self) -> None:
        self.own.close()
        self._trials, self._held = [], None

    def _new(self, make: Callable[[], CallBuffers], where: str, ordinary: Summary | None, private: bool) -> _CallTrial:
        self._let_go()
        return _CallTrial(make, where, ordinary, private)

    def _decided(self, trial: _CallTrial, strict: bool, has_standing: Callable[[], bool] = lambda: True) -> _CallTrial:
        candidates = self._candidates
        if candidates.reference:
            try:
                trial.follow(candidates.reference)
            except MemoryError:
                raise
            except Exception as error:
                raise Unfit(f"the reference failed: {type(error).__name__}: {error}") from error
            return trial
        ballot = vote(trial, candidates.runs, candidates.origins, has_standing, candidates.may_be_random)
        if ballot.split and strict:
            words = next(iter(ballot.split.values())) + trial.where
            raise errors.TuneFailed(
                f"{self._subject}: the candidates disagree, with no majority: {words}; {self._advice}"
            )
        if not self._trials:
            self._voters = len(ballot.voted)
        elif not ballot.oracle:
            raise Unfit
        self.dissent = {name: words + trial.where for name, words in ballot.dissent.items()} | self.dissent
        return trial

    def _keep(self, trial: _CallTrial) -> _CallTrial:
        self._trials.append(trial)
        self._held = trial
        self._visible |= trial.buffers.visible
        return trial

    def _hold(self, trial: _CallTrial, follow: bool = True) -> _CallTrial:
        if trial is not self._held:
            self._let_go()
            self._held = trial
        if follow and not trial.expected and trial.oracle:
            trial.buffers = trial.make()
            trial.follow(trial.oracle, trial.is_peer)
        return trial

    def _let_go(self) -> None:
        if (trial := self._held) and trial.buffers.call.nbytes + trial.expected_bytes > _KEPT_BYTES:
            trial.expected = {}
            trial.buffers.close()
            trial.buffers = self.own  # so that the other arguments go too
            if self.own.call.nbytes > _WORTH_COLLECTING and not self.own.call.gpu():
                gc.collect()  # Triton's interpreter leaves a run's arguments in a cycle
        self._held = None
