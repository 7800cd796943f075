"""`Tuner`: calls the fastest right function of a set, tuning in this process when nobody has yet."""

from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cache, partial
from typing import Any

from pydantic import ValidationError

from shapetune.client import errors
from shapetune.client.calls.arguments import Arguments
from shapetune.client.calls.chooser import Chooser
from shapetune.client.calls.first_calls import Checking, is_checking
from shapetune.client.calls.signature import SignatureReader, reader_for
from shapetune.client.functions.candidates import FunctionCandidates
from shapetune.client.functions.tunable_set import Function, TunableSet
from shapetune.client.http import Client
from shapetune.client.local_cache import LocalCache, StrPath
from shapetune.client.single_flight import OnMiss
from shapetune.dynamo import hide_from_dynamo
from shapetune.protocol import messages
from shapetune.spec.errors import invalid

_Remember = Callable[[Function], None]
_MOST_SETS, _MOST_SIGNATURES = 1000, 50_000


class _Warm:
    """What one tuner calls at once for one set. `read` is for the form of the latest call."""

    __slots__ = ("functions", "read")

    def __init__(self, read: SignatureReader) -> None:
        self.read = read
        self.functions: dict[Hashable, Function] = {}


class Tuner:
    """With a `client`, results are shared through its service; without, through this machine's disk cache.

    For a key with no result yet, `on_miss` is "wait", "fallback" (run a safe candidate while the key is tuned) or
    "fail". The default is `SHAPETUNE_ON_MISS`, or else "wait". After `timeout` seconds a tune gives the best candidate
    so far. `budget` is a `Budget` or "exhaustive", for more candidates than are raced whole. `lock` is a lock file.
    `check="never"` turns off the check of each first call on the caller's own data.
    """

    def __init__(
        self,
        client: Client | None = None,
        *,
        on_miss: OnMiss | None = None,
        timeout: float | None = 600,
        lock: StrPath | None = None,
        check: Checking | None = None,
        budget: messages.BudgetChoice = None,
    ) -> None:
        local_cache = client.local_cache if client and not lock else LocalCache(lock)
        service = client.service if client else None
        self.chooser = Chooser(service, local_cache, on_miss, timeout, is_checking(check), _valid_budget(budget))
        self._warm: dict[TunableSet, _Warm] = {}
        self.chooser.caches.add(self)
        _hide_from_torch_compile()

    def execute(self, tunable_set: TunableSet, /, *args: Any, **kwargs: Any) -> Any:
        """What the winner for these arguments returns. If it raises, the next best is called."""
        try:
            warm = self._warm[tunable_set]
            function = warm.functions[warm.read(*args, **kwargs) if kwargs else warm.read(*args)]
        except Exception:
            function = None
        if function is None:
            return self._first_call(tunable_set, args, kwargs)
        try:
            return function(*args, **kwargs) if kwargs else function(*args)
        except Exception:
            # Another function must not start on what this one may have half written.
            if not tunable_set.writes.is_read_only:
                raise
        return self._choose_and_call(tunable_set, args, kwargs, remember=None)

    def result(self, tunable_set: TunableSet, key: Any) -> messages.Published | None:
        """The key's ranking on this machine, if it has one. This never tunes, and waits for nobody's tune."""
        return self.chooser.result(FunctionCandidates(tunable_set, key))

    def fastest_identity(self, tunable_set: TunableSet, key: Any) -> Any:
        """The identity that the winner was given by `Tunable.identified`, or None."""
        result = self.result(tunable_set, key)
        return tunable_set.tunables[result.winner.name].identity if result else None

    def wait(self, timeout: float | None = None) -> bool:
        """Wait for the tunes that `on_miss="fallback"` started. False if some are still going."""
        return self.chooser.wait(timeout)

    def forget(self) -> None:
        """Choose anew for each signature, from the results as they now are."""
        for warm in list(self._warm.values()):
            warm.functions.clear()

    def _first_call(self, tunable_set: TunableSet, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Of a signature, or of another form of call than the last."""
        read = reader_for(args, kwargs, tunable_set.key)
        if tunable_set not in self._warm and len(self._warm) >= _MOST_SETS:
            self._warm.clear()
        warm = self._warm.setdefault(tunable_set, _Warm(read))
        warm.read, signature = read, read(*args, **kwargs)
        try:
            known = warm.functions.get(signature)
        except TypeError:  # a key with no hash
            return self._choose_and_call(tunable_set, args, kwargs, lambda function: None)
        if known and tunable_set.writes.is_read_only:
            with suppress(Exception):
                return known(*args, **kwargs)
            return self._choose_and_call(tunable_set, args, kwargs, remember=None)
        if known:
            return known(*args, **kwargs)
        if len(warm.functions) >= _MOST_SIGNATURES:
            warm.functions.clear()
        return self._choose_and_call(tunable_set, args, kwargs, partial(warm.functions.__setitem__, signature))

    def _choose_and_call(
        self, tunable_set: TunableSet, args: tuple[Any, ...], kwargs: dict[str, Any], remember: _Remember | None
    ) -> Any:
        """With nothing to `remember` it by, the usual function has raised, on this call's data."""
        candidates = FunctionCandidates(tunable_set, tunable_set.key(*args, **kwargs))
        call, declined = Arguments(args, kwargs, tunable_set.argument_names), dict[str, Exception]()
        while True:
            generation = self.chooser.caches.generation
            choice = self.chooser.choose(candidates, call, declined, force=remember is None)
            name = choice.name if choice else candidates.next_untuned(declined)
            if name is None and tunable_set.reference is None:
                raise (
                    next(iter(declined.values()), None) or (choice and choice.error) or errors.NotTuned(candidates.name)
                )
            function = tunable_set.tunables[name].function if name else tunable_set.reference
            assert function
            with candidates.undoing(call, needed=bool(name) and not (choice and choice.has_run)) as undo:
                try:
                    returned = function(*args, **kwargs)
                except Exception as error:
                    if not name or not undo():
                        raise
                    declined[name] = error
                    continue

            def check_now(*args: Any, **kwargs: Any) -> Any:
                return self._choose_and_call(tunable_set, args, kwargs, remember)

            later = choice.until_due(function, check_now) if choice else self.chooser.never_tunes and function
            if remember and later:
                remember(later)
                if self.chooser.caches.generation != generation:
                    self.forget()
            return returned


@cache
def _hide_from_torch_compile() -> None:
    """Once a program makes a tuner, since one that makes none should get no import hook."""
    for method in (Tuner.execute, Tuner.result, Tuner.fastest_identity, Tuner.wait):
        hide_from_dynamo(method)


def _valid_budget(budget: messages.BudgetChoice) -> messages.BudgetChoice:
    try:
        return budget if budget is None else messages.Order(set="", budget=budget).budget
    except ValidationError as error:
        raise errors.refusal(invalid(error.errors())) from None
