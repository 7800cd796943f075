"""When an output counts as equal to the reference's."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from shapetune.devices.inputs import components
from shapetune.devices.protocol import SAMPLE_SIZE, DeviceArray, Memory
from shapetune.spec.dtypes import DTYPES
from shapetune.spec.recipe import Array

# dtype -> (what reordering and fast intrinsics may cost, the epsilon that sums accumulate in, least normal)
_PRECISION = {
    "float16": (4e-3, 1.2e-7, 6.2e-5),
    "bfloat16": (2.4e-2, 1.2e-7, 1.2e-38),
    "float32": (4e-5, 1.2e-7, 1.2e-38),
    "float64": (1e-11, 2.3e-16, 2.3e-308),
}
# Large inputs are there to expose overflow. Most functions are worse conditioned on them.
_SLACK_WHEN_LARGE = 4
# An output this small needs more draws to say what size is typical.
FEW_ELEMENTS, EXTRA_DRAWS = 64, 6


@dataclass(frozen=True)
class Tolerance:
    rtol: float
    atol: float


def large_magnitude(float_sizes: Iterable[int]) -> float:
    """Past where exp() overflows: 89 in float32, and 710 in float64."""
    return 2048.0 if all(size == 8 for size in float_sizes) else 256.0


def magnitudes(memory: Memory, array: DeviceArray) -> np.ndarray:
    """The absolute values of an even sample of the array. The odd step keeps it off any one column."""
    flat = components(array)
    with np.errstate(invalid="ignore"):
        values: np.ndarray = np.abs(memory.download(flat, flat.size // SAMPLE_SIZE | 1).astype(np.float64))
    return values


def typical_size(values: np.ndarray, robust: bool) -> float:
    """The root mean square. The robust form is not swayed by masks such as -1e9, which would hide every
    other element's error; for normally distributed values the two agree."""
    values = values[np.isfinite(values) & (values > 0)]
    if not values.size:
        return 0.0
    peak = values.max()
    rms = float(peak * np.sqrt(np.mean(np.square(values / peak))))
    if not robust or values.size < 16:
        return rms
    tenth = values.size // 10
    return min(rms, 8 * float(np.partition(values, tenth)[tenth]))


def tolerance_for(array: Array, size: float, ordinary_size: float | None = None) -> Tolerance:
    """`size` is typical of the reference's values. `ordinary_size` is given when the inputs are large."""
    dtype = DTYPES[array.dtype].component
    if dtype.exact:
        return Tolerance(array.rtol or 0.0, array.atol or 0.0)
    base, epsilon, least = _PRECISION[dtype.name]
    rtol = base + epsilon * array.terms**0.5 if array.rtol is None else array.rtol
    growth = 1.0
    if ordinary_size is not None:
        size = max(size, ordinary_size)
        growth = size / ordinary_size if ordinary_size else 1.0
        rtol *= _SLACK_WHEN_LARGE if array.rtol is None else 1
    if array.atol is not None:
        return Tolerance(rtol, array.atol * growth)
    return Tolerance(rtol, rtol * (size + least) + (least if rtol and dtype.size > 2 else 0))


def mismatch(memory: Memory, name: str, actual: DeviceArray, expected: DeviceArray, allowed: Tolerance) -> str | None:
    """Words for the first wrong element, if there is one."""
    got, wanted = components(actual), components(expected)
    if DTYPES[got.dtype.name].exact and allowed == Tolerance(0, 0):
        (offset,) = memory.first_differences([(got.view(np.uint8), wanted.view(np.uint8))])
        index = None if offset is None else offset // got.itemsize
    else:
        index = memory.first_mismatch(got, wanted, allowed.rtol, allowed.atol)
    if index is None:
        return None
    index //= got.size // actual.size
    found, right = (memory.download(array.reshape(-1)[index : index + 1])[0] for array in (actual, expected))
    words = f"{element_name(name, index, actual.shape)} is {found!s}, expected {right!s}"
    limit = allowed.atol + allowed.rtol * float(abs(right))
    return f"{words} within {limit:.2g}" if 0 < limit < np.inf else words


def element_name(name: str, index: int, shape: tuple[int, ...]) -> str:
    return f"{name}[{', '.join(str(int(i)) for i in np.unravel_index(index, shape))}]" if shape else name
