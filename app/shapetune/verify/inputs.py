"""The values that trials put in their inputs."""

import math
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np

from shapetune.devices.protocol import DeviceArray, Memory
from shapetune.devices.python_kernel import accepted_keywords, load_function
from shapetune.spec.dtypes import DTYPES
from shapetune.spec.recipe import Array, Layout, Scalar

NEAR_ONE = 0.875  # for a scalar, where 0 or 1 would hide a term
MOST_ARRAYS = 4  # that get masks or NaN, one at a time
# Powers of two, so that a serial sum gains no bias from them.
_OFFSETS = {"float32": 2.0**10, "float64": 2.0**24, "float8_e4m3fn": 8.0, "float8_e5m2": 4.0}
_HALF_OFFSET = 16.0
_SPARSE_SHARE, _END_WEIGHT = 0.02, 32
_MASKED_SHARE = 0.1
_HOT_SHARE = 0.75


class Pattern(StrEnum):
    """Each reads as the end of "with ..."."""

    ORDINARY = "random inputs"
    LARGE = "inputs up to {magnitude:g}"
    OFFSET = "inputs at an offset far larger than their spread"
    NEGATIVE = "inputs that are all large and negative"
    SPARSE = "inputs that are mostly zero"
    MASKED = "masks of -inf in {array}"
    UNREAD = "NaN in {array}, which the reference does not read here"
    SKEWED = "one index far more common than the others, or one long row among empty ones"


@dataclass(frozen=True)
class Values:
    """`array` names the one input that gets the pattern, if the others stay ordinary."""

    pattern: Pattern = Pattern.ORDINARY
    magnitude: float = 1.0
    array: str | None = None
    seed: int = field(default_factory=lambda: secrets.randbits(63), compare=False)

    def __str__(self) -> str:
        return self.pattern.format(magnitude=self.magnitude, array=self.array)

    @property
    def are_finite(self) -> bool:
        return self.pattern not in (Pattern.MASKED, Pattern.UNREAD)

    def pattern_of(self, name: str) -> Pattern:
        return self.pattern if self.array in (None, name) else Pattern.ORDINARY

    def limits(self, name: str, dtype: str) -> tuple[float, float] | None:
        """Of a float input's values, if they are uniform."""
        offset = _OFFSETS.get(dtype, _HALF_OFFSET)
        return {
            Pattern.ORDINARY: (-1.0, 1.0),
            Pattern.SKEWED: (-1.0, 1.0),
            Pattern.LARGE: (-self.magnitude, self.magnitude),
            Pattern.OFFSET: (offset - 1, offset + 1),
            Pattern.NEGATIVE: (-self.magnitude, -self.magnitude / 2),
        }.get(self.pattern_of(name))

    def floats(self, name: str, shape: tuple[int, ...], dtype: str, rng: np.random.Generator) -> np.ndarray:
        """An input's values, on the host."""
        wide = np.float64 if dtype == "float64" else np.float32
        pattern, size = self.pattern_of(name), math.prod(shape)
        if pattern is Pattern.UNREAD:
            return np.full(shape, np.nan, wide)
        if pattern is Pattern.SPARSE:
            values = np.zeros(size, wide)
            chosen = rng.integers(size, size=math.ceil(_SPARSE_SHARE * size))
            values[chosen] = rng.uniform(-1, 1, len(chosen))
            rows = values.reshape(-1, shape[-1] if shape else 1)
            rows[:, 0] = rng.uniform(_END_WEIGHT / 4, _END_WEIGHT / 2, len(rows))
            rows[:, -1] = rng.uniform(_END_WEIGHT / 2, _END_WEIGHT, len(rows))
            return values.reshape(shape)
        low, high = self.limits(name, dtype) or (-1, 1)
        values = rng.random(size, wide) * (high - low) + low
        if pattern is Pattern.MASKED:
            # Every row starts masked, as under left padding, and no row or column is masked whole.
            rows = values.reshape(-1, shape[-1] if shape else 1)
            masked = (rng.random(rows.shape) < _MASKED_SHARE) | (np.arange(rows.shape[1]) <= rows.shape[1] // 4)
            masked[:, -1] = masked[max(len(rows) - 1, 1) :] = False
            rows[masked] = -np.inf
        return values.reshape(shape)


def large_magnitude(dtypes: Iterable[str]) -> float:
    """Past where exp() overflows: 89 in float32, and 710 in float64."""
    return 2048.0 if all(dtype == "float64" for dtype in dtypes) else 256.0


def finite_patterns(magnitude: float) -> list[Values]:
    """The hard values for every float input at once, besides large ones."""
    return [Values(Pattern.OFFSET), Values(Pattern.NEGATIVE, magnitude), Values(Pattern.SPARSE)]


def components(array: DeviceArray) -> DeviceArray:
    """A flat view, with each complex number as two real ones."""
    flat = array.reshape(-1)
    return flat.view(f"f{flat.itemsize // 2}") if flat.dtype.kind == "c" else flat


def takes_patterns(array: Array) -> bool:
    """A stated `init` is the whole of an input's domain."""
    return array.is_input and array.fill.kind == "random" and not DTYPES[array.dtype].exact


def takes_skew(array: Array) -> bool:
    return array.is_input and array.fill.kind in ("indices", "offsets", "range") and DTYPES[array.dtype].exact


def fill_input(memory: Memory, target: DeviceArray, array: Array, layout: Layout, values: Values) -> None:
    """As the array's `init` says."""
    fill, dtype = array.fill, DTYPES[array.dtype]
    rng = np.random.default_rng([values.seed, *array.name.encode()])
    limits = values.limits(array.name, dtype.component.name) if takes_patterns(array) else (fill.low, fill.high)
    if fill.kind == "zeros":
        memory.fill(target, 0)
    elif fill.kind in ("random", "range") and not dtype.exact and limits:
        memory.randomize(components(target), *limits, int(rng.integers(2**63)))
    else:
        if takes_patterns(array):
            made = values.floats(array.name, array.shape, dtype.component.name, rng)
        else:
            made = _made_on_the_host(array, layout, target.dtype, values.pattern is Pattern.SKEWED, rng)
        memory.upload(target, made.astype(target.dtype, copy=False).reshape(array.shape))


def _made_on_the_host(
    array: Array, layout: Layout, dtype: np.dtype, skewed: bool, rng: np.random.Generator
) -> np.ndarray:
    fill, size = array.fill, math.prod(array.shape)
    match fill.kind:
        case "ones":
            return np.ones(size, dtype)
        case "random":
            return rng.integers(2, size=size, dtype=np.bool_)
        case "range" | "indices":
            drawn = rng.integers(int(fill.low), int(fill.high), size, dtype if dtype.kind in "iu" else np.int64)
            if skewed:
                drawn[rng.random(size) < _HOT_SHARE] = int(fill.high) - 1
            return drawn
        case "permutation":
            return rng.permutation(size)
        case "offsets":
            offsets = np.sort(rng.integers(int(fill.high), size=size, endpoint=True))
            if skewed:  # the middle row takes nine tenths of the elements, and every other row is empty
                offsets = offsets[np.arange(size) // 2 * 2] // 10
                offsets[size // 2 :] += int(fill.high) - int(fill.high) // 10
            offsets[-1], offsets[0] = fill.high, 0
            return offsets
    generator = load_function(fill.source, fill.entry, np)
    offered = dict(layout.dims) | {arg.name: arg.value for arg in layout.args if isinstance(arg, Scalar)}
    keywords = accepted_keywords(generator, {**offered, "shape": array.shape, "dtype": dtype, "rng": rng})
    made = np.asarray(generator(**keywords))
    if made.shape != array.shape:
        raise ValueError(f"the generator of {array.name} returned the shape {made.shape}, not {array.shape}")
    return made
