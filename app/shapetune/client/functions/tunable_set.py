"""A set of plain functions."""

import functools
import inspect
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from shapetune.client import errors
from shapetune.client.calls.buffers import Run, Writes
from shapetune.client.calls.values import RESULT, Compare, valid_compare
from shapetune.client.functions.fingerprint import fingerprint, fingerprints
from shapetune.tuning.bounds import AutotuneBound
from shapetune.tuning.plan import RacePlan, Tunable, make_plan

Function = Callable[..., Any]


class TunableSet:
    """Functions that compute the same thing.

    `key(*args)` says which calls share a tune. `reference` defines what is right; without one, the majority
    does. `bounds(key, *args)` says what is fast enough. `inputs(key, *args)` returns the arguments to tune on,
    in place of the caller's and of random ones. `rtol` and `atol` replace the tolerance of the dtype.
    `compare(got, expected)` replaces the comparison of the result; a dictionary has one for each argument that is
    written, by its name, or for "result".
    """

    def __init__(
        self,
        name: str,
        key: Function | None = None,
        tunables: Iterable[Function | Tunable[Function]] = (),
        *,
        reference: Function | Tunable[Function] | str | None = None,
        bounds: Callable[..., Sequence[AutotuneBound]] | Sequence[AutotuneBound] = (),
        inputs: Function | None = None,
        rtol: float | None = None,
        atol: float | None = None,
        compare: Compare | None = None,
    ) -> None:
        if not isinstance(name, str) or not 0 < len(name) <= 200 or not name.isprintable():
            raise errors.invalid_request("name", "a set's name is 1 to 200 printable characters")
        self.name = name
        self.key = _lenient(key or (lambda: ()))
        self.tunables = _named(tunables)
        if isinstance(reference, str):
            if reference not in self.tunables:
                raise errors.invalid_request("reference", f"{name} has no tunable named {reference!r}")
            reference = self.tunables[reference]
        self.reference = reference.function if isinstance(reference, Tunable) else reference
        self.bounds = _lenient(bounds) if callable(bounds) else lambda *args, **kwargs: bounds
        self.inputs = inputs and _lenient(inputs)
        self.rtol, self.atol, self.compare = rtol, atol, valid_compare(compare, [RESULT, *self.argument_names])
        self.writes = Writes()
        self._runs: dict[int, Run] = {}

    @cached_property
    def argument_names(self) -> list[str]:
        """Of the positional arguments, as the reference or the first candidate that tells has them."""
        for function in filter(None, [self.reference, *(tunable.function for tunable in self.tunables.values())]):
            with suppress(TypeError, ValueError):
                parameters = inspect.signature(function).parameters.values()
                if names := [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]:
                    return names
        return []

    def run_of(self, function: Function) -> Run:
        """The same object each time, under which what it writes is remembered."""
        return self._runs.setdefault(id(function), lambda call: function(*call.args, **call.kwargs))

    @cached_property
    def version(self) -> str:
        """Taken at first use, when the globals that the functions name exist."""
        tunables = [
            (t.name, t.function, t.baseline, [(g.name, g.priority, g.ordered, p) for g, p in t.memberships])
            for t in self.tunables.values()
        ]
        parts = (self.name, self.key, tunables, self.reference, self.bounds, self.inputs, self.rtol, self.atol)
        return fingerprint((*parts, self.compare) if self.compare else parts)

    @cached_property
    def common_version(self) -> str:
        """Of all but the tunables, so it stays the same when one is added."""
        return fingerprint((self.name, self.key, self.reference, self.inputs, self.rtol, self.atol, self.compare))

    @cached_property
    def digests(self) -> dict[str, str]:
        """By which a later version of the set knows each tunable that it has kept."""
        parts = ((self.common_version, name, tunable.function) for name, tunable in self.tunables.items())
        return dict(zip(self.tunables, fingerprints(parts), strict=True))

    def plan(self, key: Any) -> RacePlan:
        plan = make_plan(list(self.tunables.values()), key)
        if not plan.names:
            raise errors.TuneFailed(f"{self.name}: every candidate has a negative priority for the key {key!r}")
        return plan

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"writes": Writes(), "_runs": {}}


def _named(tunables: Iterable[Function | Tunable[Function]]) -> dict[str, Tunable[Function]]:
    given = list(tunables)
    taken = Counter(tunable.name for tunable in given if isinstance(tunable, Tunable))
    if repeated := [name for name, count in taken.items() if count > 1]:
        raise errors.invalid_request("tunables", f"two are named {repeated[0]!r}")
    named = {}
    for index, item in enumerate(given):
        tunable = item if isinstance(item, Tunable) else Tunable(_own_name(item), item)
        if not callable(tunable.function):
            raise errors.invalid_request(f"tunables[{index}]", f"{tunable.function!r:.80} is not callable")
        if tunable is not item:  # lambdas, and closures from one factory, all have one name
            taken[tunable.name] += 1
            if taken[tunable.name] > 1:
                tunable = replace(tunable, name=f"{tunable.name}#{taken[tunable.name]}")
        named[tunable.name] = tunable
    if not named:
        raise errors.invalid_request("tunables", "a set needs at least one")
    return named


def _own_name(function: Any) -> str:
    if isinstance(function, functools.partial):
        plain = (f"{k}={v}" for k, v in function.keywords.items() if isinstance(v, int | float | str))
        settings = ",".join(plain)
        return _own_name(function.func) + (f"[{settings}]" if settings else "")
    return str(getattr(function, "__name__", type(function).__name__))


def _lenient(function: Function) -> Function:
    """A function of no arguments at all ignores the call's."""
    try:
        takes_none = not inspect.signature(function).parameters
    except (TypeError, ValueError):
        return function
    return (lambda *args, **kwargs: function()) if takes_none else function
