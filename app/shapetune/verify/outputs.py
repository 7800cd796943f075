"""What a run produced, and finding where it differs from what was expected."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from shapetune.devices.protocol import SAMPLE_SIZE, DeviceArray
from shapetune.verify.tolerance import PRECISIONS, Rule, Tolerance, distance, tolerance_for, typical_size

CHUNK = 1 << 18
_HEADROOM = 8
# With more elements out of tolerance than this, the first and the worst stand for the rest.
_MOST_SUSPECTS, _FIRST_SUSPECTS, _ENOUGH_SEEN = 4096, 64, 1 << 16


class Reader(Protocol):
    """Reads flat arrays where they lie. Every device is one."""

    def download(self, flat: DeviceArray, step: int = 1) -> np.ndarray: ...

    def first_mismatch(self, actual: DeviceArray, expected: DeviceArray, rtol: float, atol: float) -> int | None: ...


@dataclass(frozen=True, eq=False)
class Output:
    """One thing that a run returned or wrote. It is valid until the next run, unless it has been kept."""

    value: Any
    rule: Rule
    reader: Reader
    numbers: DeviceArray = None  # flat, with a complex number as two; None for a value that is not numbers
    dtype: str = ""  # of `numbers`
    shape: tuple[int, ...] = ()
    kind: str = ""  # in words, such as "a NumPy array of float32"
    before: "Output | None" = None  # a caller's argument as it was. A run that leaves it so has no such output.

    @property
    def size(self) -> int:
        return 0 if self.numbers is None else len(self.numbers)

    def chunk(self, start: int) -> np.ndarray:
        assert self.numbers is not None
        return self.reader.download(self.numbers[start : start + CHUNK])

    def chunks(self) -> Iterator[np.ndarray]:
        return map(self.chunk, range(0, self.size, CHUNK))

    def take(self, indices: np.ndarray) -> np.ndarray:
        """`indices` are in rising order."""
        parts = np.split(indices, np.flatnonzero(np.diff(indices // CHUNK)) + 1)
        return np.concatenate([self.chunk(part[0] // CHUNK * CHUNK)[part % CHUNK] for part in parts])

    def element_name(self, label: str, index: int) -> str:
        return element_name(label, index // (self.size // int(np.prod(self.shape))), self.shape)


@dataclass(frozen=True)
class Suspects:
    """Elements that are out of tolerance, and may yet be put down to noise."""

    indices: np.ndarray
    got: np.ndarray
    wanted: np.ndarray

    def only(self, chosen: np.ndarray) -> "Suspects":
        return Suspects(self.indices[chosen], self.got[chosen], self.wanted[chosen])

    def swapped(self) -> "Suspects":
        return Suspects(self.indices, self.wanted, self.got)

    def __len__(self) -> int:
        return len(self.indices)


class Expected:
    """A kept output to compare others with. `ordinary_size` is given for a trial on hard values."""

    def __init__(self, output: Output, ordinary_size: float | None = None) -> None:
        self.output = output
        self.measured_terms: int | None = None
        self._ordinary_size = ordinary_size

    @cached_property
    def magnitudes(self) -> np.ndarray:
        """Of an even sample of what was written. The odd step keeps it off any one column."""
        output = self.output
        if not output.size:
            return np.zeros(0)
        step = output.size // SAMPLE_SIZE | 1
        values = output.reader.download(output.numbers, step)
        if output.before is not None:
            values = values[distance(values, output.reader.download(output.before.numbers, step)) > 0]
        with np.errstate(invalid="ignore"):
            magnitudes: np.ndarray = np.abs(values.astype(np.float64))
        return magnitudes

    @cached_property
    def size(self) -> float:
        return typical_size(self.magnitudes, robust=self._ordinary_size is None)

    @cached_property
    def is_moderate(self) -> bool:
        """Is it finite, and clear of the edge of its type, where nothing agrees?"""
        precision = PRECISIONS.get(self.output.dtype)
        return precision is None or bool((self.magnitudes < precision.highest / _HEADROOM).all())

    @property
    def rule(self) -> Rule:
        rule = self.output.rule
        return replace(rule, terms=max(rule.terms, self.measured_terms)) if self.measured_terms else rule

    @property
    def tolerance(self) -> Tolerance:
        return tolerance_for(self.rule, self.size, self._ordinary_size)

    def counterpart(self, outputs: Mapping[str, Output], label: str) -> Output | None:
        return outputs.get(label) or self.output.before

    def other_form(self, got: Output) -> str | None:
        """Words for how `got` differs in anything but its numbers."""
        wanted = self.output
        if got.kind != wanted.kind and not _may_stand_for(got, wanted):
            return f"is {got.kind}, expected {wanted.kind}"
        if got.shape != wanted.shape:
            return f"has the shape {got.shape}, expected {wanted.shape}"
        if wanted.numbers is None or got.numbers is None:
            return None if _are_equal(got.value, wanted.value) else "has another value"
        return None

    def suspects(self, got: Output) -> Suspects | None:
        """Of an output of the same form."""
        wanted, allowed = self.output, self.tolerance
        if not wanted.size or (first := _first_mismatch(got, wanted, allowed)) is None:
            return None
        starts, found, seen = range(first // CHUNK * CHUNK, wanted.size, CHUNK), [], 0
        for start in starts:
            if seen < _ENOUGH_SEEN or start == starts[-1]:  # a lost tail must not hide behind noise
                ours, theirs = got.chunk(start), wanted.chunk(start)
                at = np.flatnonzero(distance(ours, theirs) > allowed.around(theirs))
                found.append((start + at, ours[at], theirs[at]))
                seen += len(at)
        suspects = Suspects(*map(np.concatenate, zip(*found, strict=True)))
        if seen > _MOST_SUSPECTS:
            excess = distance(suspects.got, suspects.wanted) - allowed.around(suspects.wanted)
            excess[:_FIRST_SUSPECTS] = np.inf
            suspects = suspects.only(np.sort(np.argsort(-excess, kind="stable")[:_MOST_SUSPECTS]))
        return suspects if seen else None

    def words(self, label: str, suspects: Suspects, private: bool) -> str:
        """For the first of them. Values that come from a user's own arrays are `private`."""
        name = self.output.element_name(label, int(suspects.indices[0]))
        if private:
            return f"{name} is wrong"
        limit = float(self.tolerance.around(suspects.wanted[:1])[0])
        within = f" within {limit:.2g}" if limit and np.isfinite(float(suspects.wanted[0])) else ""
        return f"{name} is {suspects.got[0]!s}, expected {suspects.wanted[0]!s}{within}"


def element_name(name: str, index: int, shape: tuple[int, ...]) -> str:
    return f"{name}[{', '.join(str(int(i)) for i in np.unravel_index(index, shape))}]" if shape else name


def _first_mismatch(got: Output, wanted: Output, allowed: Tolerance) -> int | None:
    if got.dtype != wanted.dtype:  # a Python number beside a NumPy one
        return 0
    return wanted.reader.first_mismatch(got.numbers, wanted.numbers, allowed.rtol, allowed.atol)


def _may_stand_for(got: Output, wanted: Output) -> bool:
    """A Python number has no dtype of its own, so a NumPy one of its sort will do."""
    values = (got.value, wanted.value)
    return (
        all(isinstance(value, int | float | complex | np.generic) for value in values)
        and not all(isinstance(value, np.generic) for value in values)
        and len({np.asarray(value).dtype.kind.replace("u", "i") for value in values}) == 1
    )


def _are_equal(left: Any, right: Any) -> bool:
    if is_opaque(left):
        return type(left) is type(right)
    try:
        return bool(np.all(left == right))
    except (TypeError, ValueError, RuntimeError):
        return False


def is_opaque(value: Any) -> bool:
    """None, a generator or a handle: all that shows is its type."""
    equals: object = type(value).__eq__
    return value is None or equals is object.__eq__
