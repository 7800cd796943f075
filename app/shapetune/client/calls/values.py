"""What a function returned or wrote, as outputs that the checker can compare."""

import math
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from shapetune.client import arrays, errors
from shapetune.client.arrays import NumPyArrays
from shapetune.client.calls.arguments import Arguments
from shapetune.devices.cpu.memory import unequal
from shapetune.spec.errors import unknown
from shapetune.verify.outputs import Output
from shapetune.verify.tolerance import EIGHT_BITS, PRECISIONS, Rule

Compare = Callable[..., Any] | Mapping[str, Callable[..., Any]]
RESULT = "result"
_CHUNKS = {True: 1 << 16, False: 1 << 24}  # elements at a time: few enough for a CPU's cache, or to keep a GPU busy


@dataclass(frozen=True)
class CompareOptions:
    """How a call's outputs are compared. `at_best` is the finest rounding to expect, and `stated` has whole rules."""

    rtol: float | None = None
    atol: float | None = None
    compare: Compare | None = None
    ignore: Collection[str] = ()
    at_best: str = "float64"
    stated: Mapping[str, Rule] = field(default_factory=dict)
    beyond_views: bool = False  # a function may write all over an argument's storage

    def compare_for(self, label: str) -> Callable[..., Any] | None:
        return self.compare.get(label) if isinstance(self.compare, Mapping) else self.compare


def valid_compare(compare: Compare | None, names: Collection[str]) -> Compare | None:
    for name, function in compare.items() if isinstance(compare, Mapping) else [(None, compare)] if compare else []:
        if name is not None and name not in names:
            raise errors.invalid_request("compare", unknown("output", name, names))
        if not callable(function):
            raise errors.invalid_request("compare", f"{function!r:.80} is not a function of (got, expected)")
    return compare


class Converter:
    """Makes outputs of values, with the rounding that this call's inputs lead one to expect."""

    def __init__(self, call: Arguments, rules: CompareOptions) -> None:
        found = list(call.arrays.values())
        self.largest_input = max(map(arrays.size_of, found), default=1)
        self._rules = rules
        self._dtypes = {*map(real_dtype, found), rules.at_best}

    def output(
        self, label: str, value: Any, compare: Callable[..., Any] | None, before: Output | None = None
    ) -> Output:
        array = _as_array(value)
        if array is None:
            return Output(value, Rule("", compare=compare), _Reader(arrays.NUMPY), kind=_kind(value), before=before)
        library = arrays.library_of(array) or arrays.NUMPY
        numbers, dtype = library.components(array), real_dtype(array)
        # An 8-bit output may be off by a last place, though an 8-bit input makes no wider output so coarse.
        rounded_as = name if (name := library.dtype_name(array)) in EIGHT_BITS else dtype
        rule = self._rules.stated.get(label) or self.rule(rounded_as, len(numbers), compare)
        return Output(value, rule, _Reader(library), numbers, dtype, tuple(array.shape), _kind(value), before)

    def rule(self, dtype: str, size: int, compare: Callable[..., Any] | None) -> Rule:
        if dtype not in PRECISIONS:
            return Rule(dtype, compare=compare)
        coarsest = next(name for name in PRECISIONS if name == dtype or name in self._dtypes)
        # How many inputs add up to one output is unknown: at most all of a row, or all there are for each.
        terms = max(self.largest_input // max(size, 1), math.isqrt(self.largest_input))
        return Rule(coarsest, terms, self._rules.rtol, self._rules.atol, compare)


@dataclass(frozen=True)
class _Reader:
    library: NumPyArrays

    def download(self, flat: Any, step: int = 1) -> np.ndarray:
        return np.array(self.library.to_host(flat[::step]))

    def first_mismatch(self, actual: Any, expected: Any, rtol: float, atol: float) -> int | None:
        """The start of the first chunk that has one."""
        library, is_float = self.library, real_dtype(actual) in PRECISIONS
        step = _CHUNKS[library.ordinal(actual) is None]
        for start in range(0, len(actual), step):
            got, wanted = actual[start : start + step], library.beside(expected[start : start + step], actual)
            if not library.same_bytes(got, wanted) and (
                not is_float or unequal(library.widened(got), library.widened(wanted), rtol, atol) is not None
            ):
                return start
        return None


def real_dtype(array: Any) -> str:
    name = (arrays.library_of(array) or arrays.NUMPY).dtype_name(array)
    return "bfloat16" if "float8" in name else {"complex64": "float32", "complex128": "float64"}.get(name, name)


def _as_array(value: Any) -> Any:
    """None for all but numbers."""
    if (library := arrays.library_of(value)) and library is not arrays.NUMPY:
        return value
    if isinstance(value, int | float | complex | list | tuple) or hasattr(value, "__array__"):
        with suppress(TypeError, ValueError, RuntimeError):
            array = np.asarray(value)
            if array.dtype.kind in "fc" and real_dtype(array) not in PRECISIONS:  # long, or in another byte order
                return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)
            return array if array.dtype.kind in "biufc" or real_dtype(array) in PRECISIONS else None
    return None


def _kind(value: Any) -> str:
    """Two values of different kinds differ, whatever their numbers."""
    library = arrays.library_of(value)
    if isinstance(value, np.generic) or (library is arrays.NUMPY and not value.ndim):
        return f"a {value.dtype}"
    if library:
        place = "" if (ordinal := library.ordinal(value)) is None else f" on GPU {ordinal}"
        return f"a {library.xp.__name__} array of {library.dtype_name(value)}{place}"
    if isinstance(value, list | tuple):
        return "a sequence"
    return f"a {type(value).__name__}" + (f" of {value.dtype}" if hasattr(value, "dtype") else "")
