"""`Tuner`: calls the fastest right function of a set, tuning in this process when nobody has yet."""

import time
from collections.abc import Callable, Collection
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any, Protocol

from shapetune import messages
from shapetune.client import arrays, errors
from shapetune.client.flights import Flights, OnMiss, valid_on_miss
from shapetune.client.functions.arguments import Arguments
from shapetune.client.functions.contest import Contest
from shapetune.client.functions.fleet import Fleet
from shapetune.client.functions.keys import key_text
from shapetune.client.functions.tunable_set import Function, TunableSet
from shapetune.client.http import Client
from shapetune.client.shelf import Shelf, StrPath
from shapetune.devices import driver
from shapetune.devices.identity import hardware_at

_MOST_KEYS = 50_000
_Address = tuple[str, int | None, str]  # version, GPU, key


class Field(Protocol):
    """Candidates that can be tuned together: a `TunableSet`, or a Triton kernel's configs."""

    @property
    def name(self) -> str: ...
    @property
    def version(self) -> str: ...
    @property
    def tunables(self) -> Collection[str]: ...


class Tuner:
    """With a `client`, results are shared through its service; without, through this machine's disk cache.

    For a key with no result yet, `on_miss` is "wait" (up to `timeout` seconds), "fallback" (run a safe
    candidate while a thread tunes) or "fail". `lock` is a file from `export_lock`.
    """

    def __init__(
        self,
        client: Client | None = None,
        *,
        on_miss: OnMiss = "wait",
        timeout: float | None = 600,
        lock: StrPath | None = None,
    ) -> None:
        self._fleet = Fleet(client.link if client else None, client.shelf if client and not lock else Shelf(lock))
        self._on_miss, self._timeout = valid_on_miss(on_miss), timeout
        self._results: dict[_Address, messages.Published] = {}
        self._flights = Flights()
        self._token = object()

    def execute(self, tunable_set: TunableSet, /, *args: Any, **kwargs: Any) -> Any:
        """What the winner for these arguments returns. If it raises, the next best is called."""
        key = tunable_set.key(*args, **kwargs)
        # The same key may come with arrays on another device. CuPy's devices have no hash, but an id.
        device = getattr(args[0] if args else next(iter(kwargs.values()), None), "device", None)
        try:
            winner = tunable_set.winners[self._token][key, getattr(device, "id", device)]
        except (KeyError, TypeError):
            winner = None
        winner = winner or self._first_call(tunable_set, key, getattr(device, "id", device), Arguments(args, kwargs))
        try:
            return winner(*args, **kwargs)
        except Exception as error:
            rejection = error
        return self._next_best(tunable_set, key, Arguments(args, kwargs), winner, rejection)

    def result(self, tunable_set: TunableSet, key: Any) -> messages.Published | None:
        """The key's ranking on this machine, if it has one. This never tunes, and waits for nobody's tune."""
        text, places = key_text(key), [*_gpus_in_use(), None]
        known = (self._results.get((tunable_set.version, ordinal, text)) for ordinal in places)
        found = (self._find(tunable_set, (tunable_set.version, ordinal, text)) for ordinal in places)
        return next(filter(None, known), None) or next(filter(None, found), None)

    def fastest_identity(self, tunable_set: TunableSet, key: Any) -> Any:
        """The identity that the winner was given by `Tunable.identified`, or None."""
        result = self.result(tunable_set, key)
        return tunable_set.tunables[result.winner.name].identity if result else None

    def wait(self, timeout: float | None = None) -> bool:
        """Wait for the tunes that `on_miss="fallback"` started. False if some are still going."""
        return self._flights.finish(timeout)

    def resolve(
        self, tunable_set: Field, text: str, call: Arguments, contest: Callable[[Arguments, float], messages.Published]
    ) -> messages.Published | None:
        """The result for a key, by whatever `on_miss` allows. None means: run something safe for now."""
        gpu, address = call.gpu(), _address(tunable_set, text, call)
        if result := self._results.get(address):
            return result
        if not self._flights.is_handled(address) and (result := self._find(tunable_set, address)):
            return result
        if self._on_miss == "fail":
            raise errors.NotTuned(f"{tunable_set.name} has no result for {text} on this hardware")
        if arrays.is_capturing():
            return None

        def obtain(source: Arguments, in_background: bool) -> messages.Published:
            if gpu and in_background:
                driver.spare_other_threads_captures()
            deadline = self._deadline()
            with gpu[0].using(gpu[1], own_stream=in_background) if gpu else nullcontext():
                return self._results.get(address) or self._remember(
                    address,
                    self._fleet.obtain(
                        _subject(tunable_set, address),
                        tunable_set.tunables,
                        hardware_at(address[1]).serial,
                        deadline,
                        partial(contest, source, deadline),
                    ),
                )

        if self._on_miss == "wait":
            return self._flights.join(address, partial(obtain, call, False), self._timeout)
        if not self._flights.is_handled(address):
            snapshot = call.copy()  # the caller goes on using its arrays
            if gpu:
                (copied := gpu[0].event()).record()
                copied.synchronize()
            self._flights.launch(address, partial(obtain, snapshot, True))
        return None

    def _first_call(self, tunable_set: TunableSet, key: Any, device: object, call: Arguments) -> Function:
        result = self.resolve(
            tunable_set, key_text(key), call, lambda source, deadline: Contest(tunable_set, key, source).run(deadline)
        )
        if result is None:
            return tunable_set.reference or partial(_first_that_serves, tunable_set, key)
        winner = tunable_set.tunables[result.winner.name].function
        gpu = call.gpu()
        # Only where the first argument tells the device may later calls skip all this.
        if not gpu or device not in (None, "cpu"):
            winners = tunable_set.winners.setdefault(self._token, {})
            if len(winners) >= _MOST_KEYS:
                winners.clear()
            with suppress(TypeError):  # a key with no hash
                winners[key, device] = winner
        return winner

    def _next_best(self, tunable_set: TunableSet, key: Any, call: Arguments, failed: Function, error: Exception) -> Any:
        """Others that were checked come first. If none serves the call, the plan goes on for it."""
        address = _address(tunable_set, key_text(key), call)
        result = self._results.get(address)
        if result is None:
            raise error
        tried = [entry.name for entry in result.ranking]
        for function in (tunable_set.tunables[name].function for name in tried):
            if function is not failed:
                with suppress(Exception):
                    return function(*call.args, **call.kwargs)
        if arrays.is_capturing() or self._on_miss != "wait":
            if tunable_set.reference and tunable_set.reference is not failed:
                return tunable_set.reference(*call.args, **call.kwargs)
            raise error
        try:
            further = Contest(tunable_set, key, call).run(self._deadline(), on_the_call=True)
        except errors.TuneFailed:
            raise error from None
        added = [entry for entry in further.ranking if entry.name not in tried]
        self._remember(address, result.model_copy(update={"ranking": result.ranking + added}))
        return tunable_set.tunables[further.winner.name].function(*call.args, **call.kwargs)

    def _find(self, tunable_set: Field, address: _Address) -> messages.Published | None:
        result = self._fleet.find(_subject(tunable_set, address), tunable_set.tunables)
        return result and self._remember(address, result)

    def _remember(self, address: _Address, result: messages.Published) -> messages.Published:
        if len(self._results) >= _MOST_KEYS:
            self._results.clear()
        self._results[address] = result
        return result

    def _deadline(self) -> float:
        return time.monotonic() + (float("inf") if self._timeout is None else self._timeout)


def _address(tunable_set: Field, text: str, call: Arguments) -> _Address:
    gpu = call.gpu()
    return tunable_set.version, gpu[1] if gpu else None, text


def _subject(tunable_set: Field, address: _Address) -> messages.Subject:
    version, ordinal, key = address
    return messages.Subject(set=tunable_set.name, version=version, device=hardware_at(ordinal).id, key=key)


def _gpus_in_use() -> list[int]:
    ordinals = []
    for library in arrays.gpu_libraries():
        with suppress(RuntimeError):  # imported, with no GPU
            ordinals.append(library.current_ordinal())
    return [ordinal for ordinal in dict.fromkeys(ordinals) if ordinal is not None]


def _first_that_serves(tunable_set: TunableSet, key: Any, /, *args: Any, **kwargs: Any) -> Any:
    *others, last = (tunable_set.tunables[name].function for name in tunable_set.plan(key).names)
    for function in others:
        with suppress(Exception):
            return function(*args, **kwargs)
    return last(*args, **kwargs)
