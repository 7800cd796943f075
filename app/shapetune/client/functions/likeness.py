"""Whether two values that functions gave are the same, by the tolerance that workers use."""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from shapetune.client import arrays
from shapetune.client.functions.arguments import Arguments
from shapetune.devices import comparison
from shapetune.devices.host_memory import HostMemory, unequal
from shapetune.devices.protocol import SAMPLE_SIZE
from shapetune.spec.dtypes import DTYPES
from shapetune.spec.recipe import Array

_COARSEST_FIRST = ("bfloat16", "float16", "float32", "float64")
_HOST = HostMemory()


@dataclass(frozen=True)
class Precision:
    """What a call's inputs say about the rounding to expect in its results."""

    dtypes: frozenset[str]
    terms: int
    rtol: float | None
    atol: float | None

    @classmethod
    def of(cls, arguments: Arguments, rtol: float | None, atol: float | None, at_best: str) -> "Precision":
        found = list(arguments.arrays.values())
        terms = max(map(arrays.size_of, found), default=1)
        return cls(frozenset(map(_real_dtype, found)) | {at_best}, terms, rtol, atol)


class Expected:
    """One value to compare others with. `ordinary_size` is given for a trial at large magnitudes."""

    def __init__(self, label: str, value: Any, precision: Precision, ordinary_size: float | None) -> None:
        self.label, self.value = label, value
        self._precision, self._ordinary_size = precision, ordinary_size
        self._array = _as_array(value)
        self._magnitudes: np.ndarray | None = None

    @property
    def is_few(self) -> bool:
        return self._is_float and arrays.size_of(self._array) < comparison.FEW_ELEMENTS

    @property
    def magnitudes(self) -> np.ndarray:
        if self._magnitudes is None:
            self._magnitudes = _sample(self._array) if self._is_float else np.zeros(0)
        return self._magnitudes

    @property
    def size(self) -> float:
        return comparison.typical_size(self.magnitudes, robust=self._ordinary_size is None)

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.magnitudes).all())

    def pool(self, others: Iterable[Any]) -> None:
        """Let the same result on other inputs have a say in what size is typical."""
        found = [array for other in others if (array := _as_array(other)) is not None]
        self._magnitudes = np.concatenate([self.magnitudes, *map(_sample, found)])

    def difference(self, value: Any) -> str | None:
        """Words for how `value` differs, if it does."""
        if value is self.value:
            return None
        got, wanted = _as_array(value), self._array
        if got is None or wanted is None:
            return (
                None if _are_equal(value, self.value) else f"{self.label} is {value!r:.80}, expected {self.value!r:.80}"
            )
        if tuple(got.shape) != tuple(wanted.shape):
            return f"{self.label} has the shape {tuple(got.shape)}, expected {tuple(wanted.shape)}"
        if not arrays.size_of(got):
            return None

        ours, theirs = _library(got), _library(wanted)
        together = (ours, ours.ordinal(got), got.dtype) == (theirs, theirs.ordinal(wanted), wanted.dtype)
        if together and "float8" not in ours.dtype_name(got) and ours.equal(got, wanted):
            return None
        allowed = self._tolerance()
        on_one_gpu = together and self._is_float and ours.ordinal(got) is not None
        if on_one_gpu and unequal(ours.widened(got), ours.widened(wanted), allowed.rtol, allowed.atol) is None:
            return None  # with no trip to the host
        left, right = ours.to_host(got), theirs.to_host(wanted)
        if left.dtype.kind in "SUMm" or right.dtype.kind in "SUMm" or left.dtype.names or right.dtype.names:
            return None if np.array_equal(left, right) else f"{self.label} differs"
        common = np.result_type(*(np.float32 if a.dtype.kind == "V" else a.dtype for a in (left, right)))
        common = common if common.name in DTYPES else np.dtype(np.complex128 if common.kind == "c" else np.float64)
        left, right = (np.asarray(array, common, order="C") for array in (left, right))
        return comparison.mismatch(_HOST, self.label, left, right, allowed)

    @property
    def _is_float(self) -> bool:
        return self._array is not None and _real_dtype(self._array) in _COARSEST_FIRST

    def _tolerance(self) -> comparison.Tolerance:
        precision = self._precision
        if not self._is_float:
            return comparison.Tolerance(0, 0)
        dtype = next(name for name in _COARSEST_FIRST if name in precision.dtypes | {_real_dtype(self._array)})
        # How many inputs add up to one output is unknown: at most all of a row, or all there are for each.
        terms = max(precision.terms // arrays.size_of(self._array), math.isqrt(precision.terms))
        array = Array(self.label, (), dtype, "out", rtol=precision.rtol, atol=precision.atol, terms=terms)
        return comparison.tolerance_for(array, self.size, self._ordinary_size)


def is_float(array: Any) -> bool:
    return _library(array).dtype_name(array) in _COARSEST_FIRST


def _library(array: Any) -> arrays.NumPyArrays:
    return arrays.library_of(array) or arrays.NUMPY


def _real_dtype(array: Any) -> str:
    name = _library(array).dtype_name(array)
    return "bfloat16" if "float8" in name else DTYPES[name].component.name if name in DTYPES else name


def _as_array(value: Any) -> Any:
    if arrays.library_of(value):
        return value
    if isinstance(value, int | float | complex | list | tuple) or hasattr(value, "__array__"):
        with suppress(TypeError, ValueError, RuntimeError):
            array = np.asarray(value)
            return array if array.dtype.kind in "biufcV" else None
    return None


def _sample(array: Any) -> np.ndarray:
    library = _library(array)
    flat = array.reshape(-1)[:: arrays.size_of(array) // SAMPLE_SIZE | 1]
    values: np.ndarray = np.abs(arrays.NUMPY.widened(library.to_host(flat))).astype(np.float64)
    return values


def _are_equal(left: Any, right: Any) -> bool:
    equals: object = type(left).__eq__
    if equals is object.__eq__:  # None, a generator or a handle: all that shows is its type
        return type(left) is type(right)
    try:
        return bool(np.all(left == right))
    except (TypeError, ValueError, RuntimeError):
        return False
