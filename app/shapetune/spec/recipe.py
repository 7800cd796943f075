"""A set with every expression evaluated: plain values that compilers and devices act on."""

import hashlib
import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from shapetune.spec.dtypes import DTYPES
from shapetune.spec.strides import extent_of


@dataclass(frozen=True)
class Fill:
    kind: str = "random"
    low: float = 0
    high: float = 0
    source: str = ""
    entry: str = ""


@dataclass(frozen=True)
class Array:
    name: str
    shape: tuple[int, ...]
    dtype: str
    role: str  # in, out, inout, scratch or zeroed (scratch that each run starts by clearing)
    fill: Fill = Fill()
    constant: bool = False
    rtol: float | None = None
    atol: float | None = None
    terms: int = 1  # about how many input elements add up to one of this output's
    compare: tuple[str, str] | None = None  # the source and entry of the author's own test
    precision: str | None = None  # the type whose rounding to expect, if not its own
    strides: tuple[int, ...] | None = None  # in elements, unless it is row-major

    @cached_property
    def nbytes(self) -> int:
        """Of its elements."""
        return math.prod(self.shape) * DTYPES[self.dtype].size

    @cached_property
    def extent(self) -> int:
        """The bytes from its first element to its last, with any gaps."""
        return extent_of(self.shape, self.strides) * DTYPES[self.dtype].size if self.strides else self.nbytes

    @property
    def byte_strides(self) -> tuple[int, ...] | None:
        return self.strides and tuple(stride * DTYPES[self.dtype].size for stride in self.strides)

    @property
    def is_input(self) -> bool:
        return self.role in ("in", "inout")

    @property
    def is_output(self) -> bool:
        return self.role in ("out", "inout")


@dataclass(frozen=True)
class Scalar:
    name: str
    dtype: str
    value: float


@dataclass(frozen=True)
class Layout:
    """A call's arguments, in order, and the dimensions that they came from."""

    args: tuple[Array | Scalar, ...]
    dims: tuple[tuple[str, int], ...]

    def __hash__(self) -> int:
        return hash(self.dims)  # a tune looks layouts up all the time, and has few with the same dimensions

    @cached_property
    def arrays(self) -> list[Array]:
        return [arg for arg in self.args if isinstance(arg, Array)]

    @cached_property
    def nbytes(self) -> int:
        return sum(max(array.nbytes, array.extent) for array in self.arrays)

    @property
    def trial_bytes(self) -> int:
        """What one trial keeps besides the arguments: the inputs as they were, and the reference's outputs."""
        return sum(array.extent * array.is_input + array.nbytes * array.is_output for array in self.arrays)

    @property
    def tune_bytes(self) -> int:
        """Two trials at this shape, and one at another shape of the same size."""
        return 2 * self.nbytes + 3 * self.trial_bytes


@dataclass(frozen=True)
class Entry:
    """A function to export. Each parameter is a scalar's dtype, or None for a pointer. For Triton, see `triton.py`."""

    name: str
    parameters: tuple[str | None, ...]


@dataclass(frozen=True)
class Unit:
    """All that a compiler sees of one candidate."""

    language: str
    source: str
    entries: tuple[Entry, ...]
    headers: tuple[tuple[str, str], ...] = ()
    flags: tuple[str, ...] = ()
    macros: tuple[tuple[str, str], ...] = ()
    types: tuple[tuple[str, str], ...] = ()

    @property
    def fingerprint(self) -> str:
        entries = [(entry.name, entry.parameters) for entry in self.entries]
        parts = (self.language, self.source, entries, self.headers, self.flags, self.macros, self.types)
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Resources:
    """What one CUDA kernel uses. Shared memory is a block's static part, and the rest is for each thread."""

    registers: int
    shared_bytes: int
    stack_bytes: int
    spill_store_bytes: int
    spill_load_bytes: int
    max_threads: int | None  # from its __launch_bounds__


@dataclass(frozen=True)
class Binary:
    """Compiled code, or a Python kernel's source. It may hold other candidates besides these `symbols`."""

    language: str
    digest: str
    symbols: tuple[str, ...]
    code: bytes = field(repr=False, compare=False)
    resources: tuple[Resources, ...] = field(default=(), compare=False)  # for each symbol, where they are known

    @classmethod
    def of(cls, language: str, code: bytes, symbols: Iterable[str], resources: Iterable[Resources] = ()) -> "Binary":
        return cls(language, hashlib.sha256(code).hexdigest(), tuple(symbols), code, tuple(resources))

    @classmethod
    def of_source(cls, unit: Unit) -> "Binary":
        """For a Python kernel, which needs no compiler."""
        return cls.of("python", unit.source.encode(), [unit.entries[0].name])


@dataclass(frozen=True)
class Step:
    """One launch. An argument is an array's name or a scalar."""

    args: tuple[str | Scalar, ...]
    grid: tuple[int, ...] = ()
    block: tuple[int, ...] = ()
    shared: int = 0


@dataclass(frozen=True)
class Call:
    """How to run a binary at one shape: a step for each of its symbols."""

    steps: tuple[Step, ...]
    scratch: tuple[Array, ...] = ()
    keywords: tuple[tuple[str, Any], ...] = ()
    stoppable: bool = False  # it starts no threads, so a hopeless run can be abandoned
    optimization_factor: int | None = None  # if its operands are packed
    views: tuple[tuple[str, str, int], ...] = ()  # further names for arrays: the name, the array, and an offset


Arrays = Mapping[str, Any]  # by name; it may also hold a free scalar's value for one call
