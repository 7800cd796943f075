"""`client.kernel(name)`: a set as a function, which runs the winner for its arguments' shapes."""

import logging
import math
from collections.abc import Callable, Hashable
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

import numpy as np

from shapetune import messages
from shapetune.client import arrays, errors
from shapetune.client.arrays import SIGNATURES
from shapetune.client.flights import Flights, OnMiss, valid_on_miss
from shapetune.client.kernels.launcher import Launcher
from shapetune.client.kernels.supplier import Supplier
from shapetune.client.operations import Shape, dtype_name
from shapetune.devices import driver
from shapetune.devices.identity import Hardware, hardware_at
from shapetune.spec.binding import bind
from shapetune.spec.dtypes import DTYPES
from shapetune.spec.errors import SpecError, unknown
from shapetune.spec.model import Arg, SetSpec
from shapetune.spec.problem import Problem
from shapetune.spec.recipe import Binary, Call
from shapetune.spec.resolve import resolve

_Launch = Callable[[tuple[Any, ...]], Any]
_MOST_SHAPES = 4096
_NUMPY_FLOATS = frozenset({np.float16, np.float32, np.float64})
log = logging.getLogger("shapetune")


class Kernel:
    """Call it with the set's input arrays and free scalars, in order or by name. An `out` array is allocated
    unless it is given by name. Returns the outputs: one array, or a tuple."""

    def __init__(self, supply: Callable[[Hardware], Supplier], on_miss: OnMiss, timeout: float | None) -> None:
        self._supply = supply
        self._on_miss, self._timeout = valid_on_miss(on_miss), timeout
        self._suppliers: dict[int | None, Supplier] = {}
        self._launches: dict[Hashable, _Launch] = {}
        self._interim: dict[Hashable, tuple[_Launch, Callable[[], bool]]] = {}
        self._provisionals: dict[Hashable, messages.Provisional] = {}
        self._floats_only_pass = True
        self._flights = Flights()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        signature: tuple[Any, ...]
        values, signature = (args + tuple(kwargs.values()), tuple(kwargs)) if kwargs else (args, ())
        for value in values:
            if (kind := type(value)) in SIGNATURES:
                signature += SIGNATURES[kind](value)
            elif kind in _NUMPY_FLOATS:
                return self(*map(_plain, args), **{name: _plain(value) for name, value in kwargs.items()})
            else:
                signature += (float if kind is float and self._floats_only_pass else _describe(value),)
        return (self._launches.get(signature) or self._prepare(args, kwargs, signature))(values)

    def wait(self, timeout: float | None = None) -> bool:
        """Wait for the tunes that `on_miss="fallback"` started. False if some are still going."""
        return self._flights.finish(timeout)

    def _connect(self, ordinal: int | None) -> Supplier:
        def connect() -> Supplier:
            if ordinal not in self._suppliers:
                self._suppliers[ordinal] = self._supply(hardware_at(ordinal))
            return self._suppliers[ordinal]

        return self._flights.join(ordinal, connect, self._timeout)

    def _prepare(self, args: tuple[Any, ...], kwargs: dict[str, Any], signature: Hashable) -> _Launch:
        if interim := self._interim.get(signature):
            if interim[1]():
                return interim[0]
            self._interim.clear()
        library, ordinal = _place([*args, *kwargs.values()])
        supplier = self._suppliers.get(ordinal) or self._connect(ordinal)
        spec = supplier.kernel_set.spec
        order = [arg.name for arg in spec.args if arg.is_free or (arg.shape is not None and arg.role != "out")]
        given = dict(zip(order, args, strict=False), **kwargs)
        if len(given) != len(args) + len(kwargs):
            raise errors.InvalidRequest(f"{spec.name} takes ({', '.join(order)}), each of them once")
        try:
            problem = _bind(supplier, given, library)
            with nullcontext() if ordinal is None else driver.using(ordinal):
                launcher = _for_empty_arrays(problem) if problem.is_empty else self._winner(supplier, problem)
            is_final, holds = True, None
        except _Untuned as miss:
            launcher, is_final, holds = miss.safe, False, miss.holds
        except SpecError as error:
            raise errors.InvalidRequest(str(error)) from None

        floats = {a.name for a in spec.scalars if a.is_free and not DTYPES[problem.dtype(a.dtype)].exact}
        passed = {
            name: position
            for position, (name, value) in enumerate(given.items())
            if arrays.library_of(value) or (type(value) is float and name in floats)
        }

        launch = launcher.taking(library, ordinal, passed)

        # Only a float that no expression reads may change from call to call under one signature.
        varying = {name for name, value in given.items() if type(value) is float}
        if varying - (floats - spec.names_in_expressions) and self._floats_only_pass:
            self._floats_only_pass = False
            self._launches.clear()
            self._interim.clear()
        elif holds and len(self._interim) < _MOST_SHAPES:
            self._interim[signature] = launch, holds
        elif is_final:
            if len(self._launches) >= _MOST_SHAPES:
                self._launches.clear()
            self._launches[signature] = launch
        return launch

    def _winner(self, supplier: Supplier, problem: Problem, own_build: bool = False) -> Launcher:
        flight = (id(supplier), problem.key, problem.standing)
        ranking = supplier.ranking(problem, not self._flights.is_handled(flight), note_shape=self._on_miss == "fail")
        trouble = None
        ranking = ranking or self._on_a_miss(supplier, problem, flight)
        for entry in ranking:
            try:
                if launcher := _launcher(supplier, problem, entry):
                    launcher.for_captures = partial(_best_compiled, supplier, problem, ranking)
                    return launcher
            except errors.Unavailable:
                if safe := _reference(problem):
                    raise _Untuned(safe) from None
                raise
            except (ImportError, OSError) as error:
                log.warning("%s cannot run here, so the next best does: %s", entry.name, error)
                trouble = error
                continue
            if not own_build:
                return self._winner(supplier, problem.with_own_build(), own_build=True)
        raise errors.ShapetuneError(f"no checked candidate of {problem.kernel_set.name} can run here: {trouble}")

    def _on_a_miss(self, supplier: Supplier, problem: Problem, flight: Hashable) -> list[messages.Winner]:
        missing = errors.NotTuned(f"{problem.kernel_set.name} has no winner for {problem.key} on this hardware")
        if self._on_miss == "fail":
            raise missing
        safe = _reference(problem)
        if arrays.is_capturing():
            raise _Untuned(safe) if safe else missing
        try:
            if safe and self._on_miss == "fallback":
                if not self._flights.is_handled(flight):
                    supplier.ensure_a_worker()
                    self._flights.launch(flight, partial(self._tune_meanwhile, supplier, problem, flight))
                raise self._stand_in(supplier, problem, flight) or _Untuned(safe)
            return self._flights.join(flight, partial(supplier.tune, problem, self._timeout), self._timeout)
        except errors.Unavailable:
            if safe:
                raise _Untuned(safe) from None
            raise

    def _tune_meanwhile(self, supplier: Supplier, problem: Problem, flight: Hashable) -> None:
        try:
            supplier.tune(problem, self._timeout, on_provisional=partial(self._provisionals.__setitem__, flight))
        finally:
            self._provisionals.pop(flight, None)

    def _stand_in(self, supplier: Supplier, problem: Problem, flight: Hashable) -> "_Untuned | None":
        provisional = self._provisionals.get(flight) if self._flights.is_handled(flight) else None
        with suppress(ImportError, OSError):
            if provisional and (launcher := _launcher(supplier, problem, provisional)):
                return _Untuned(
                    launcher, holds=lambda: flight in self._provisionals and self._flights.is_handled(flight)
                )
        return None


class _Untuned(Exception):
    """What to run instead of a winner. It may be used again for as long as it `holds`."""

    def __init__(self, safe: Launcher, holds: Callable[[], bool] | None = None) -> None:
        self.safe, self.holds = safe, holds


def _launcher(supplier: Supplier, problem: Problem, entry: messages.Winner | messages.Provisional) -> Launcher | None:
    """None if its `defines` come out differently for this shape than for the one that it was built for."""
    unit, call = resolve(problem.kernel_set.candidates[entry.name], problem)
    if entry.build is None:
        return Launcher(problem, Binary.of_source(unit), call, alignment=1)
    if entry.build.unit != unit.fingerprint:
        return None
    binary = Binary(unit.language, entry.build.digest, tuple(entry.build.symbols), supplier.code(entry.build.digest))
    return Launcher(problem, binary, call, entry.build.alignment)


def _best_compiled(supplier: Supplier, problem: Problem, ranking: list[messages.Winner]) -> Launcher | None:
    """Compiled code can always be captured in a CUDA graph. Python may wait for the GPU, or call cuBLAS."""
    for entry in ranking:
        with suppress(errors.Unavailable, OSError):
            if entry.build and (launcher := _launcher(supplier, problem, entry)):
                return launcher
    return None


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
        raise errors.InvalidRequest(f"{name}: expected a plain array or a number, not {type(value).__name__}")
    return number


def _bind(supplier: Supplier, given: dict[str, Any], library: arrays.NumPyArrays) -> Problem:
    spec = supplier.kernel_set.spec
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
    return bind(supplier.kernel_set, supplier.properties, inputs, scalars, least=0)


def _only_passes(scalar: Arg, spec: SetSpec) -> bool:
    """Is it a float that reaches the kernel as it is, and that nothing else reads?"""
    is_exact = scalar.dtype in DTYPES and DTYPES[scalar.dtype].exact
    return scalar.is_free and not is_exact and scalar.name not in spec.names_in_expressions


def _reference(problem: Problem) -> Launcher | None:
    """The safe candidate: right by definition, and runnable with no compiler if it is in Python."""
    if problem.reference.kernel.language != "python":
        return None
    unit, call = resolve(problem.reference, problem)
    try:
        return Launcher(problem, Binary.of_source(unit), call, alignment=1)
    except ImportError:  # on a GPU it takes CuPy, which a compiled winner does not
        return None


def _for_empty_arrays(problem: Problem) -> Launcher:
    if not any(array.nbytes for array in problem.layout.arrays if array.is_output):
        return Launcher(problem, None, Call(()), alignment=1)
    if launcher := _reference(problem):
        return launcher
    raise SpecError(
        "inputs", "only a reference in Python, with what it imports, can say what this set makes of empty inputs"
    )
