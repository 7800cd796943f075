"""From a call to the candidate that serves it, for functions and Triton kernels alike."""

import time
from collections import defaultdict, deque
from collections.abc import Collection, Sequence
from contextlib import ExitStack, suppress
from functools import partial

from shapetune.client import arrays, errors, recording
from shapetune.client.calls import random_state
from shapetune.client.calls.arguments import Arguments
from shapetune.client.calls.bench import Tuned
from shapetune.client.calls.earlier import LatestResults
from shapetune.client.calls.events import Event, emit
from shapetune.client.calls.first_calls import Choice
from shapetune.client.calls.fleet import Fleet
from shapetune.client.calls.forecast import Forecast, SetHistory
from shapetune.client.calls.known import CacheEntry, Key, KeyCandidates, KnownKeys, usable
from shapetune.client.calls.local_tune import TuneTerms
from shapetune.client.calls.signature import signature_text
from shapetune.client.circuit_breaker import CircuitBreaker
from shapetune.client.local_cache import LocalCache
from shapetune.client.replay import tune_remotely
from shapetune.client.single_flight import OnMiss, SingleFlight, valid_on_miss
from shapetune.client.updates import CallCaches
from shapetune.devices.cuda import driver
from shapetune.devices.identity import hardware_at
from shapetune.protocol import messages
from shapetune.tuning.ranges import SMALL, RecordedLengths, small_extents
from shapetune.tuning.tune import SMALL_FIELD

_HISTORY = 4  # tunes of other keys, which a search learns from
# Another's tune ends a little after its timeout, and a caller that has waited so long should get that result.
_PATIENCE = 2


class Chooser:
    def __init__(
        self,
        service: CircuitBreaker | None,
        local_cache: LocalCache,
        on_miss: OnMiss | None,
        timeout: float | None,
        checks: bool,
        budget: messages.BudgetChoice = None,
    ) -> None:
        self._local_cache = local_cache.under(on_miss)
        self._fleet = Fleet(service, self._local_cache)
        self._on_miss, self._timeout, self._checks = valid_on_miss(on_miss), timeout, checks
        self._single_flight, self._on_workers = SingleFlight(), SingleFlight()
        self.caches = CallCaches()
        self._known = KnownKeys(self._fleet, self.caches.clear)
        self._recorded, self._budget = RecordedLengths(), budget
        self._history: dict[str, deque[messages.Published]] = defaultdict(partial(deque, maxlen=_HISTORY))
        self._set_histories: dict[tuple[str, str, int | None], SetHistory] = defaultdict(SetHistory)

    def choose(
        self, candidates: KeyCandidates, call: Arguments, declined: Collection[str] = (), force: bool = False
    ) -> Choice | None:
        """None means that there is no result yet, and something safe should run. With `force`, the call is checked
        though its signature has been."""
        key, signature = self._key(candidates, call), signature_text(call.by_name)
        while True:
            try:
                result = self._resolve(candidates, key, call, signature)
            except (errors.NotTuned, errors.TuneFailed) as error:
                if not key.first_calls.rejected:
                    raise
                return Choice(None, error=error)
            if result is None:
                return None
            ranking = {entry.name: entry.time_us / 1e6 for entry in result.ranking if entry.name not in declined}
            if ranking and not (self._checks and key.is_comparable(result)):
                return Choice(next(iter(ranking)))
            choice = key.first_calls.choose(ranking, signature, partial(candidates.check, call), force=force)
            if (rest := usable(candidates, key.reasons, result)) is not result:
                self.caches.clear()
            if choice.name or rest:
                return choice if choice.name else self._look_further(candidates, key, call, declined, choice)

    def result(self, candidates: KeyCandidates) -> messages.Published | None:
        ordinals = [*_gpus_in_use(), None]
        met = (key for ordinal in ordinals for key in self._known.met(candidates, ordinal) if key.was_looked_up)
        # With no call to tell whether small integers are sizes, both readings are tried.
        ranges = dict.fromkeys(candidates.ranged(extents) for extents in ((), range(SMALL + 1)))
        keys = (self._known.key(candidates, at, ranged, self._shuns_ranges) for at in ordinals for ranged in ranges)
        answer = next(filter(None, (key.answer(candidates) for key in met)), None)
        answer = answer or next(filter(None, (self._known.find(candidates, key) for key in keys)), None)
        return answer[1] if answer else None

    def stored(self, candidates: KeyCandidates, call: Arguments) -> messages.Published | None:
        """The result that `choose` would start from. This never tunes, checks or runs anything."""
        answer = self._look_up(candidates, self._key(candidates, call), call)
        return answer[1] if answer else None

    def resolved(self, candidates: KeyCandidates, call: Arguments) -> messages.Published | None:
        """The same, after a tune if `on_miss` allows one. It is for made-up arguments, which need no check."""
        return self._resolve(candidates, self._key(candidates, call), call, signature_text(call.by_name))

    def known(self, candidates: KeyCandidates, call: Arguments) -> messages.Published | None:
        answer = self._key(candidates, call).answer(candidates)
        return answer[1] if answer else None

    def tune_seconds(self, candidates: KeyCandidates, call: Arguments) -> float | None:
        """How long the tune that answers this call took, if it ran in this process."""
        answer = self._key(candidates, call).answer(candidates)
        return answer[0].tune_seconds if answer else None

    def wait(self, timeout: float | None = None, *, here_only: bool = False) -> bool:
        """With `here_only`, not for the tunes that were sent to workers."""
        started = time.monotonic()
        if not here_only and not self._on_workers.finish(timeout):
            return False
        return self._single_flight.finish(timeout and max(0, timeout - (time.monotonic() - started)))

    @property
    def never_tunes(self) -> bool:
        """Then a miss stays a miss, until `caches` are cleared."""
        return self._local_cache.is_lock_only or recording.is_on()

    @property
    def _shuns_ranges(self) -> bool:
        """With no first-call checks, only a tune shows that a candidate is right at a new length."""
        return not self._checks and self._on_miss != "fail" and not recording.is_on()

    def _key(self, candidates: KeyCandidates, call: Arguments) -> Key:
        gpu = call.gpu()
        shapes = [array.shape for array in call.arrays.values()]
        shapes += [(len(value),) for value in call.by_name.values() if isinstance(value, list | bytes)]
        ranged = candidates.ranged(small_extents(shapes), call)
        if_locked = bool(ranged) and (self._shuns_ranges or arrays.is_capturing() or not candidates.can_check(call))
        return self._known.key(candidates, gpu[1] if gpu else None, ranged, if_locked)

    def _resolve(
        self, candidates: KeyCandidates, key: Key, call: Arguments, signature: str
    ) -> messages.Published | None:
        """By whatever `on_miss` allows."""
        answer = self._look_up(candidates, key, call)
        if recording.is_on():
            return answer[1] if answer else None
        if answer:
            entry, result = answer
            if result.retune and not entry.has_retuned and self._on_miss != "fail" and not arrays.is_capturing():
                entry.has_retuned = True
                with suppress(errors.TuneFailed, errors.TuneTimeout):  # the result so far still serves
                    return self._tune(candidates, key, entry, call, signature) or result
            return result
        if self._on_miss == "fail":
            if any(entry.was_invalidated for entry in key.entries):  # its caller does not expect to fail
                return None
            raise errors.NotTuned(f"{candidates.name} has no result for {candidates.key} on this hardware")
        if self._local_cache.is_lock_only:
            self._local_cache.warn_of_a_miss(candidates.name, candidates.key)
        if self._local_cache.is_lock_only or arrays.is_capturing():
            return None
        entry = key.target = self._target(key)
        if self._on_miss == "fallback" and (self._is_handled(entry) or self._send(candidates, key, call)):
            return None
        return self._tune(candidates, key, entry, call, signature)

    def _look_up(
        self, candidates: KeyCandidates, key: Key, call: Arguments
    ) -> tuple[CacheEntry, messages.Published] | None:
        if key.was_called and (key.is_recorded or not recording.is_on()):
            answer = key.answer(candidates)
            if answer or self.never_tunes or self._is_handled(key.target):
                return answer
        answer = self._known.find(candidates, key)
        key.was_called = True
        if key.ranged and (lengths := self._known.lengths(key)):
            lengths.meet(candidates.key, key.ranged)
            lengths.are_many |= bool(key.range and key.range.result)
        if answer and not key.target:
            emit(Event("hit", key.own.subject))
        if recording.is_on() and not key.is_recorded:
            self._record(candidates, key, call, answer[0] if answer else None)
        return answer

    def _is_handled(self, entry: CacheEntry | None) -> bool:
        return self._single_flight.is_handled(entry) or self._on_workers.is_handled(entry)

    def _target(self, key: Key) -> CacheEntry:
        """What a miss tunes. A key that its range's result does not serve needs a tune of its own."""
        if not key.range or key.range.result or key.first_calls.rejected or key.own.was_invalidated:
            return key.own
        lengths = self._known.lengths(key)
        return key.target or (key.range if lengths and lengths.are_many else key.own)

    def _record(self, candidates: KeyCandidates, key: Key, call: Arguments, hit: CacheEntry | None) -> None:
        """The line names the result that answers this key, now or once it is tuned."""
        key.is_recorded, line = True, None
        entry = hit or (key.range if key.ranged and not self._recorded.wants_its_own(key.ranged) else None) or key.own
        if not entry.is_recorded and not entry.is_tuned_here:
            line = candidates.recorded(call, entry.subject)
            entry.is_tuned_here = not line.document
        if not hit and entry.is_tuned_here and (target := self._target(key)) is not entry:
            entry, line = target, None  # which a run of the program will tune
        if not entry.is_recorded:
            entry.is_recorded = True
            recording.write(line or candidates.recorded(call, entry.subject))
            emit(Event("recorded", entry.subject))

    def _send(self, candidates: KeyCandidates, key: Key, call: Arguments) -> bool:
        """Have a worker tune the key's target, if one may be able to."""
        entry, service = key.target, self._fleet.service
        if not entry or not service or entry.is_tuned_here:
            return False
        line = candidates.recorded(call, entry.subject)
        if not line.document:
            return False

        def tune() -> None:
            is_done = False
            try:
                is_done = tune_remotely(service, line, self._deadline()) and bool(self._known.find(candidates, key))
            finally:
                entry.is_tuned_here = not is_done

        emit(Event("sent", entry.subject))
        self._on_workers.launch(entry, tune)
        return True

    def _tune(
        self, candidates: KeyCandidates, key: Key, entry: CacheEntry, call: Arguments, signature: str
    ) -> messages.Published | None:
        """None if that goes on in the background."""
        obtain = partial(self._obtain, candidates, key, entry, signature)
        if self._on_miss == "wait" or candidates.needs_the_foreground(call):
            patience = self._timeout and _PATIENCE * self._timeout
            return self._single_flight.join(entry, partial(obtain, call, None), patience)
        snapshot, modes = call.copy(), arrays.thread_modes()  # the caller goes on using its arrays
        if gpu := call.gpu():
            (copied := gpu[0].event()).record()
            copied.synchronize()
        self._single_flight.launch(entry, partial(obtain, snapshot, modes))
        return None

    def _obtain(
        self,
        candidates: KeyCandidates,
        key: Key,
        entry: CacheEntry,
        signature: str,
        call: Arguments,
        modes: arrays.ThreadModes | None,
    ) -> messages.Published:
        """`modes` are the caller's, for a tune in the background."""
        deadline, patience, gpu = self._deadline(), self._deadline(_PATIENCE), call.gpu()

        def tune(earlier: Sequence[messages.Published]) -> Tuned:
            if not before and (result := self._take_members(candidates, entry)):
                return Tuned(result, doubt=None)
            started, history = time.monotonic(), self._history[candidates.common_version]
            taught = self._set_histories[candidates.name, candidates.common_version, entry.ordinal]
            forecast = Forecast(taught, candidates.key, may_shortlist=not (self._budget or before))
            terms = TuneTerms(deadline, key.reasons, self._budget, earlier, list(history), forecast=forecast)
            tuned = candidates.tune(call, terms)
            if len(tuned.result.candidates) > SMALL_FIELD:
                history.appendleft(tuned.result)
            entry.tune_seconds = time.monotonic() - started
            if key.range and entry is key.own and candidates.is_shared and not key.reasons:
                key.range.member = entry.subject
            if tuned.is_on_the_call and tuned.result.checked != "none":
                key.first_calls.note_tuned(tuned.result.winner.name, signature)
            failed = {each.name: each.detail or each.status for each in tuned.result.candidates if each.status.failed}
            emit(Event("tuned", entry.subject, entry.tune_seconds, failed))
            return tuned

        with ExitStack() as stack:
            stack.enter_context(modes() if modes else random_state.preserved())
            if gpu and modes:
                driver.spare_other_threads_captures()
            if gpu:
                stack.enter_context(gpu[0].using(gpu[1], own_stream=modes is not None))
            accept = partial(usable, candidates, key.reasons if entry is key.own else {})
            if (before := entry.result and accept(entry.result)) and not before.retune:
                return before
            serial, latest = hardware_at(entry.ordinal).serial, LatestResults(entry.subject, candidates.common_version)
            result = (
                self._fleet.obtain(entry.subject, accept, serial, patience, tune, latest, may_resume=bool(before))
                if candidates.is_shared
                else tune([]).result
            )
        entry.has_retuned |= result.unfinished  # this process has had its turn
        entry.result = result
        if before:
            self.caches.clear()
        return result

    def _take_members(self, candidates: KeyCandidates, entry: CacheEntry) -> messages.Published | None:
        """A range needs no tune if this process has just tuned one of its keys, and that result still stands."""
        member, entry.member = entry.member, None
        result = self._fleet.find(member, partial(usable, candidates, {})) if member else None
        return result if result and not (result.retune or result.winner.pinned or entry.was_invalidated) else None

    def _look_further(
        self, candidates: KeyCandidates, key: Key, call: Arguments, declined: Collection[str], none: Choice
    ) -> Choice:
        """Every ranked candidate declines this call, so the plan goes on for it. That is kept for this process."""
        answer = key.answer(candidates)
        if self._on_miss != "wait" or arrays.is_capturing() or self.never_tunes or not answer:
            return none
        rejected = key.reasons | dict.fromkeys(declined, "it declines this call")
        try:
            with random_state.preserved():
                further = candidates.tune(
                    call, TuneTerms(self._deadline(), rejected, self._budget, on_the_call=True)
                ).result
        except errors.TuneFailed as error:
            return Choice(None, error=none.error or error)
        entry, result = answer
        ranked = {each.name for each in result.ranking}
        added = [each for each in further.ranking if each.name not in ranked]
        entry.result = (whole := entry.result or result).model_copy(update={"ranking": whole.ranking + added})
        return Choice(further.winner.name, has_run=True)

    def _deadline(self, timeouts: int = 1) -> float:
        return time.monotonic() + (float("inf") if self._timeout is None else timeouts * self._timeout)


def _gpus_in_use() -> list[int]:
    ordinals = []
    for library in arrays.gpu_libraries():
        with suppress(RuntimeError):  # imported, with no GPU
            ordinals.append(library.current_ordinal())
    return [ordinal for ordinal in dict.fromkeys(ordinals) if ordinal is not None]
