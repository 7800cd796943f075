"""`client.kernel(name)`: a set as a function, which runs the winner for its arguments' shapes."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext
from functools import partial
from sys import modules
from typing import Any

import numpy as np

from shapetune.client import arrays, errors
from shapetune.client.arrays import SIGNATURES
from shapetune.client.kernels.binding import named, problem_of
from shapetune.client.kernels.checking import KernelCall
from shapetune.client.kernels.selection import Selector
from shapetune.client.kernels.set_source import SetSource
from shapetune.client.operations import Shape, dtype_name
from shapetune.client.single_flight import OnMiss
from shapetune.devices.cuda import driver
from shapetune.devices.identity import Hardware, hardware_at
from shapetune.spec.dtypes import DTYPES
from shapetune.spec.errors import SpecError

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
        if "torch._dynamo" in modules and modules["torch"].compiler.is_dynamo_compiling():
            return as_an_operator(self, args, kwargs)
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

    def for_ranks(self, keywords: Sequence[str], ranks: Sequence[int]) -> "Kernel":
        """The kernel for such a call. Only an element-wise expression has more than one."""
        return self

    def source_for(self, ordinal: int | None) -> SetSource:
        """The set, as it is for that GPU or for the CPU."""

        def connect() -> SetSource:
            if ordinal not in self._sources:
                self._sources[ordinal] = self._make_source(hardware_at(ordinal))
                self._sources[ordinal].caches.add(self)
            return self._sources[ordinal]

        return self._sources.get(ordinal) or self._selector.single_flight.join(ordinal, connect, self._timeout)

    def _prepare(self, args: tuple[Any, ...], kwargs: dict[str, Any], signature: Hashable) -> _Launch:
        if provisional := self._provisional.get(signature):
            if provisional[1]():
                return provisional[0]
            self._provisional.clear()
        if any(map(is_traced, (*args, *kwargs.values()))):
            return lambda values: as_an_operator(self, args, kwargs)
        library, ordinal = _place([*args, *kwargs.values()])
        source = self.source_for(ordinal)
        spec = source.kernel_set.spec
        given = named(spec, args, kwargs)
        generation = source.caches.generation
        try:
            problem = problem_of(source, given, library)
            floats = {a.name for a in spec.scalars if a.is_free and not DTYPES[problem.dtype(a.dtype)].exact}
            passed = {n: v for n, v in given.items() if arrays.library_of(v) or (type(v) is float and n in floats)}
            library.ensure_no_gradient(list(passed.values()))
            with nullcontext() if ordinal is None else driver.using(ordinal):
                selected = self._selector.select(source, problem, KernelCall(library, ordinal, passed))
        except SpecError as error:
            raise errors.refusal(error) from None
        positions = {name: position for position, name in enumerate(given) if name in passed}
        launch = selected.launcher.taking(library, ordinal, positions, tuple(given.values()))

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


def as_an_operator(kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    from shapetune.client.kernels import torch_op

    return torch_op.call(kernel, args, kwargs)


def is_traced(value: Any) -> bool:
    """`torch.export` runs a program's own Python, on subclasses of Tensor that hold no elements."""
    return type(value).__module__.startswith("torch._subclasses.")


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
