"""From a call to the candidate that serves it, for functions and Triton kernels alike."""

import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from shapetune.client import arrays, errors
from shapetune.client.calls import random_state
from shapetune.client.calls.arguments import Arguments
from shapetune.client.calls.bench import Tuned
from shapetune.client.calls.first_calls import Choice, KeyChecks
from shapetune.client.calls.fleet import Fleet
from shapetune.client.calls.signature import signature_text
from shapetune.client.circuit_breaker import CircuitBreaker
from shapetune.client.local_cache import LocalCache
from shapetune.client.single_flight import OnMiss, SingleFlight, valid_on_miss
from shapetune.client.updates import CallCaches
from shapetune.devices.cuda import driver
from shapetune.devices.identity import hardware_at
from shapetune.protocol import messages
from shapetune.tuning.outcome import Status
from shapetune.verify.first_call import Finding

_MOST_KEYS = 50_000


class KeyCandidates(Protocol):
    """Candidates that are tuned together at one key: a set's functions, or a Triton kernel's configs."""

    @property
    def name(self) -> str: ...
    @property
    def version(self) -> str: ...
    @property
    def key(self) -> str: ...
    @property
    def tunables(self) -> Collection[str]: ...
    @property
    def is_shared(self) -> bool:
        """False if its key means nothing to another process."""

    def tune(
        self, call: Arguments, deadline: float, rejected: Mapping[str, str], on_the_call: bool = False
    ) -> Tuned: ...

    def check(self, call: Arguments, ranked: Sequence[str]) -> Finding: ...

    def needs_the_foreground(self, call: Arguments) -> bool: ...


@dataclass(eq=False)
class _Key:
    """What this process knows of one key on one device."""

    subject: messages.Subject
    ordinal: int | None
    first_calls: KeyChecks
    result: messages.Published | None = None
    was_invalidated: bool = False
    has_retuned: bool = False  # or tried to, since an operator last asked


class Chooser:
    def __init__(
        self,
        service: CircuitBreaker | None,
        local_cache: LocalCache,
        on_miss: OnMiss | None,
        timeout: float | None,
        checks: bool,
    ) -> None:
        self._fleet = Fleet(service, local_cache)
        self._on_miss, self._timeout, self._checks = valid_on_miss(on_miss), timeout, checks
        self._keys: dict[tuple[str, int | None, str], _Key] = {}
        self._single_flight = SingleFlight()
        self.caches = CallCaches()

    def choose(
        self, candidates: KeyCandidates, call: Arguments, declined: Collection[str] = (), force: bool = False
    ) -> Choice | None:
        """None means that there is no result yet, and something safe should run. With `force`, the call is checked
        though its signature has been."""
        gpu = call.gpu()
        key, signature = self._key(candidates, gpu[1] if gpu else None), signature_text(call.by_name)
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
            if ranking and (not self._checks or result.checked == "none"):
                return Choice(next(iter(ranking)))
            choice = key.first_calls.choose(ranking, signature, partial(candidates.check, call), force=force)
            if (rest := _usable(candidates, key, result)) is not result:
                key.result = rest
                self.caches.clear()
            if choice.name or key.result:
                return choice if choice.name else self._look_further(candidates, key, call, declined, choice)

    def result(self, candidates: KeyCandidates) -> messages.Published | None:
        keys = [self._key(candidates, ordinal) for ordinal in [*_gpus_in_use(), None]]
        found = (self._find(candidates, key) for key in keys)
        return next((key.result for key in keys if key.result), None) or next(filter(None, found), None)

    def known(self, candidates: KeyCandidates, call: Arguments) -> messages.Published | None:
        gpu = call.gpu()
        return self._key(candidates, gpu[1] if gpu else None).result

    def wait(self, timeout: float | None = None) -> bool:
        return self._single_flight.finish(timeout)

    def _key(self, candidates: KeyCandidates, ordinal: int | None) -> _Key:
        address = (candidates.version, ordinal, candidates.key)
        if (key := self._keys.get(address)) is None:
            device = hardware_at(ordinal).id
            subject = messages.Subject(
                set=candidates.name, version=candidates.version, device=device, key=candidates.key
            )
            first_calls = self._fleet.first_calls(subject) if candidates.is_shared else KeyChecks(subject, device)
            if len(self._keys) >= _MOST_KEYS:
                self._keys.clear()
            key = self._keys.setdefault(address, _Key(subject, ordinal, first_calls))
            if candidates.is_shared:
                self._fleet.follow(subject, partial(self._replace, key))
        return key

    def _replace(self, key: _Key, result: messages.Published | None) -> None:
        if result != key.result:
            key.was_invalidated, key.has_retuned, key.result = result is None, False, result
            self.caches.clear()

    def _find(self, candidates: KeyCandidates, key: _Key) -> messages.Published | None:
        if found := candidates.is_shared and self._fleet.find(key.subject, partial(_usable, candidates, key)):
            key.result = found
        return key.result

    def _resolve(
        self, candidates: KeyCandidates, key: _Key, call: Arguments, signature: str
    ) -> messages.Published | None:
        """By whatever `on_miss` allows."""
        if (known := key.result) and (usable := _usable(candidates, key, known)) is not known:
            key.result = usable
        if not key.result and not self._single_flight.is_handled(key):
            self._find(candidates, key)
        if result := key.result:
            if result.retune and not key.has_retuned and self._on_miss != "fail" and not arrays.is_capturing():
                key.has_retuned = True
                with suppress(errors.TuneFailed, errors.TuneTimeout):  # the result so far still serves
                    return self._tune(candidates, key, call, signature) or result
            return result
        if self._on_miss == "fail":
            if key.was_invalidated:  # its caller had an answer, and does not expect to fail
                return None
            raise errors.NotTuned(f"{candidates.name} has no result for {candidates.key} on this hardware")
        if arrays.is_capturing() or (self._on_miss == "fallback" and self._single_flight.is_handled(key)):
            return None
        return self._tune(candidates, key, call, signature)

    def _tune(self, candidates: KeyCandidates, key: _Key, call: Arguments, signature: str) -> messages.Published | None:
        """None if that goes on in the background."""
        if self._on_miss == "wait" or candidates.needs_the_foreground(call):
            return self._single_flight.join(
                key, partial(self._obtain, candidates, key, call, signature, None), self._timeout
            )
        snapshot, modes = call.copy(), arrays.thread_modes()  # the caller goes on using its arrays
        if gpu := call.gpu():
            (copied := gpu[0].event()).record()
            copied.synchronize()
        self._single_flight.launch(key, partial(self._obtain, candidates, key, snapshot, signature, modes))
        return None

    def _obtain(
        self, candidates: KeyCandidates, key: _Key, call: Arguments, signature: str, modes: arrays.ThreadModes | None
    ) -> messages.Published:
        """`modes` are the caller's, for a tune in the background."""
        deadline, gpu = self._deadline(), call.gpu()

        def tune() -> Tuned:
            tuned = candidates.tune(call, deadline, _reasons(key))
            if tuned.is_on_the_call and tuned.result.checked != "none":
                key.first_calls.note_tuned(tuned.result.winner.name, signature)
            return tuned

        with ExitStack() as stack:
            stack.enter_context(modes() if modes else random_state.preserved())
            if gpu and modes:
                driver.spare_other_threads_captures()
            if gpu:
                stack.enter_context(gpu[0].using(gpu[1], own_stream=modes is not None))
            usable, serial = partial(_usable, candidates, key), hardware_at(key.ordinal).serial
            if (before := key.result) and not before.retune:
                return before
            result = (
                self._fleet.obtain(key.subject, usable, serial, deadline, tune)
                if candidates.is_shared
                else tune().result
            )
        key.result = result
        if before:
            self.caches.clear()
        return result

    def _look_further(
        self, candidates: KeyCandidates, key: _Key, call: Arguments, declined: Collection[str], none: Choice
    ) -> Choice:
        """Every ranked candidate declines this call, so the plan goes on for it. That is kept for this process."""
        if self._on_miss != "wait" or arrays.is_capturing() or not key.result:
            return none
        rejected = _reasons(key) | dict.fromkeys(declined, "it declines this call")
        try:
            with random_state.preserved():
                further = candidates.tune(call, self._deadline(), rejected, on_the_call=True).result
        except errors.TuneFailed as error:
            return Choice(None, error=none.error or error)
        ranked = {entry.name for entry in key.result.ranking}
        added = [entry for entry in further.ranking if entry.name not in ranked]
        key.result = key.result.model_copy(update={"ranking": key.result.ranking + added})
        return Choice(further.winner.name, has_run=True)

    def _deadline(self) -> float:
        return time.monotonic() + (float("inf") if self._timeout is None else self._timeout)


def _reasons(key: _Key) -> dict[str, str]:
    return {name: rejected.reason for name, rejected in key.first_calls.rejected.items()}


def _usable(candidates: KeyCandidates, key: _Key, result: messages.Published) -> messages.Published | None:
    """Without those that a first call has rejected. None if it names a stranger, or nothing is left."""
    reasons = _reasons(key)
    ranking = [entry for entry in result.ranking if entry.name not in reasons]
    if not ranking or any(entry.name not in candidates.tunables for entry in result.ranking):
        return None
    if len(ranking) == len(result.ranking):
        return result
    wrong = {"status": Status.WRONG_RESULT, "checked": False}
    outcomes = [
        each.model_copy(update=wrong | {"detail": reasons[each.name]}) if each.name in reasons else each
        for each in result.candidates
    ]
    return result.model_copy(update={"ranking": ranking, "candidates": outcomes})


def _gpus_in_use() -> list[int]:
    ordinals = []
    for library in arrays.gpu_libraries():
        with suppress(RuntimeError):  # imported, with no GPU
            ordinals.append(library.current_ordinal())
    return [ordinal for ordinal in dict.fromkeys(ordinals) if ordinal is not None]
