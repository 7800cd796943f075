"""`client.kernel(name)`: a set as a function, which runs the winner for its arguments' shapes."""

import math
from collections.abc import Callable, Hashable
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np

from shapetune.client import arrays, errors
from shapetune.client.arrays import SIGNATURES
from shapetune.client.kernels.checking import KernelCall
from shapetune.client.kernels.selection import Selector
from shapetune.client.kernels.set_source import SetSource
from shapetune.client.operations import Shape, dtype_name
from shapetune.client.single_flight import OnMiss
from shapetune.devices.cuda import driver
from shapetune.devices.identity import Hardware, hardware_at
from shapetune.spec.dtypes import DTYPES
from shapetune.spec.errors import SpecError, unknown
from shapetune.spec.model import Arg, SetSpec
from shapetune.spec.problem import Problem
from shapetune.spec.problem.binding import bind

_Launch = Callable[[tuple[Any, ...]], Any]
_MOST_SHAPES = 4096
_NUMPY_FLOATS = frozenset({np.float16, np.float32, np.float64})
_SPECIAL_FLOATS = {0.0: "zero", 1.0: "one"}  # kernels take other paths for these, so they have checks of their own


class Kernel:
    """Call it with the set's input arrays and free scalars, in order or by name. An `out` array is allocated
    unless it is given by name. Returns the outputs: one array, or a tuple."""

    def __init__(
        self, make_source: Callable[[Hardware], SetSource], on_miss: OnMiss, timeout: float | None, checks: bool
    ) -> None:
        self._make_source, self._timeout = make_source, timeout
        self._selector = Selector(on_miss, timeout, checks)
        self._sources: dict[int | None, SetSource] = {}
        self._launches: dict[Hashable, _Launch] = {}
        self._provisional: dict[Hashable, tuple[_Launch, Callable[[], bool]]] = {}
        self._floats_only_pass = True

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        signature: tuple[Any, ...]
        values, signature = (args + tuple(kwargs.values()), tuple(kwargs)) if kwargs else (args, ())
        for value in values:
            if (kind := type(value)) in SIGNATURES:
                signature += SIGNATURES[kind](value)
            elif kind in _NUMPY_FLOATS:
                return self(*map(_plain, args), **{name: _plain(value) for name, value in kwargs.items()})
            elif kind is float and self._floats_only_pass:
                signature += (_SPECIAL_FLOATS.get(value),)
            else:
                signature += (_describe(value),)
        return (self._launches.get(signature) or self._prepare(args, kwargs, signature))(values)

    def wait(self, timeout: float | None = None) -> bool:
        """Wait for the tunes that `on_miss="fallback"` started. False if some are still going."""
        return self._selector.single_flight.finish(timeout)

    def _connect(self, ordinal: int | None) -> SetSource:
        def connect() -> SetSource:
            if ordinal not in self._sources:
                self._sources[ordinal] = self._make_source(hardware_at(ordinal))
                self._sources[ordinal].caches.add(self)
            return self._sources[ordinal]

        return self._selector.single_flight.join(ordinal, connect, self._timeout)

    def _prepare(self, args: tuple[Any, ...], kwargs: dict[str, Any], signature: Hashable) -> _Launch:
        if provisional := self._provisional.get(signature):
            if provisional[1]():
                return provisional[0]
            self._provisional.clear()
        library, ordinal = _place([*args, *kwargs.values()])
        source = self._sources.get(ordinal) or self._connect(ordinal)
        spec = source.kernel_set.spec
        order = [arg.name for arg in spec.args if arg.is_free or (arg.shape is not None and arg.role != "out")]
        given = dict(zip(order, args, strict=False), **kwargs)
        if len(given) != len(args) + len(kwargs):
            raise errors.InvalidRequest(f"{spec.name} takes ({', '.join(order)}), each of them once")
        generation = source.caches.generation
        try:
            problem = _bind(source, given, library)
            floats = {a.name for a in spec.scalars if a.is_free and not DTYPES[problem.dtype(a.dtype)].exact}
            passed = {n: v for n, v in given.items() if arrays.library_of(v) or (type(v) is float and n in floats)}
            library.ensure_no_gradient(list(passed.values()))
            with nullcontext() if ordinal is None else driver.using(ordinal):
                selected = self._selector.select(source, problem, KernelCall(library, ordinal, passed))
        except SpecError as error:
            raise errors.refusal(error) from None
        positions = {name: position for position, name in enumerate(given) if name in passed}
        launch = selected.launcher.taking(library, ordinal, positions)

        # Only a float that no expression reads may change from call to call under one signature.
        varying = {name for name, value in given.items() if type(value) is float}
        if varying - (floats - spec.names_in_expressions) and self._floats_only_pass:
            self._floats_only_pass = False
            self.forget()
        elif selected.holds and len(self._provisional) < _MOST_SHAPES:
            self._provisional[signature] = launch, selected.holds
        elif later := selected.choice and selected.choice.until_due(launch, partial(self._check, [*kwargs], signature)):
            if len(self._launches) >= _MOST_SHAPES:
                self._launches.clear()
            self._launches[signature] = later
        if source.caches.generation != generation:
            self.forget()
        return launch

    def _check(self, keywords: list[str], signature: Hashable, values: tuple[Any, ...]) -> Any:
        """A call whose check was put off, and is now due."""
        count = len(values) - len(keywords)
        return self._prepare(values[:count], dict(zip(keywords, values[count:], strict=True)), signature)(values)

    def forget(self) -> None:
        """Choose anew for each signature, from the winners as they now are."""
        self._launches.clear()
        self._provisional.clear()


def _place(values: list[Any]) -> tuple[arrays.NumPyArrays, int | None]:
    places = {(library, library.ordinal(value)) for value in values if (library := arrays.library_of(value))}
    if len(places) != 1:
        raise errors.InvalidRequest(
            "a kernel takes NumPy, CuPy or PyTorch arrays, all of one library and on one device"
        )
    return places.pop()


def _describe(value: Any) -> Hashable:
    """For a signature: all that is not an array of a type seen before."""
    if isinstance(value, Shape):
        return tuple(value.shape), dtype_name(value.dtype)
    return value if isinstance(value, int | float | np.generic) else object()


def _plain(value: Any) -> Any:
    """As a Python float, a NumPy one can change from call to call without a new signature."""
    return float(value) if type(value) in _NUMPY_FLOATS else value


def _number(name: str, value: Any) -> float:
    number = value.item() if type(value).__module__ in ("numpy", "ml_dtypes") else value
    if not isinstance(number, int | float):
        raise errors.invalid_request(name, f"expected a plain array or a number, not {type(value).__name__}")
    return number


def _bind(source: SetSource, given: dict[str, Any], library: arrays.NumPyArrays) -> Problem:
    spec = source.kernel_set.spec
    declared = {arg.name: arg for arg in spec.args}
    inputs: dict[str, tuple[Any, str | None]] = {}
    scalars: dict[str, float] = {}
    for name, value in given.items():
        if name not in declared:
            raise SpecError("", unknown("argument", name, declared))
        is_array = arrays.library_of(value) is not None
        if declared[name].shape is None and not is_array:
            scalars[name] = _number(name, value)
            if type(value) is float and not math.isfinite(value) and _only_passes(declared[name], spec):
                del scalars[name]  # JSON cannot carry it, and the tune does as well with the default
        elif declared[name].shape is None or not (
            is_array or (isinstance(value, Shape) and declared[name].role == "out")
        ):
            raise SpecError(name, f"expected {'a number' if is_array else 'a plain array'}")
        else:
            inputs[name] = (value.shape, library.dtype_name(value) if is_array else dtype_name(value.dtype))
    for arg in spec.arrays:
        if arg.role != "out" and arg.name not in given:
            raise SpecError(arg.name, "this input is missing")
    return bind(source.kernel_set, source.properties, inputs, scalars, least=0)


def _only_passes(scalar: Arg, spec: SetSpec) -> bool:
    """Is it a float that reaches the kernel as it is, and that nothing else reads?"""
    is_exact = scalar.dtype in DTYPES and DTYPES[scalar.dtype].exact
    return scalar.is_free and not is_exact and scalar.name not in spec.names_in_expressions
