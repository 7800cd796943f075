"""Filling input arrays as their `init` says."""

import numpy as np

from shapetune.devices.protocol import DeviceArray, Memory
from shapetune.devices.python_kernel import accepted_keywords, load_function
from shapetune.spec.dtypes import DTYPES
from shapetune.spec.recipe import Array, Layout, Scalar


def components(array: DeviceArray) -> DeviceArray:
    """A flat view, with each complex number as two real ones."""
    flat = array.reshape(-1)
    return flat.view(DTYPES[flat.dtype.name].component.name) if flat.dtype.kind == "c" else flat


def fill_input(
    memory: Memory, target: DeviceArray, array: Array, layout: Layout, magnitude: float, rng: np.random.Generator
) -> None:
    fill = array.fill
    if fill.kind == "zeros":
        memory.fill(target, 0)
    elif fill.kind in ("random", "range") and not DTYPES[array.dtype].exact:
        low, high = (-magnitude, magnitude) if fill.kind == "random" else (fill.low, fill.high)
        memory.randomize(components(target), low, high, int(rng.integers(2**63)))
    else:
        values = _made_on_the_host(array, layout, target.dtype, target.size, rng)
        memory.upload(target, values.astype(target.dtype, copy=False).reshape(array.shape))


def _made_on_the_host(array: Array, layout: Layout, dtype: np.dtype, size: int, rng: np.random.Generator) -> np.ndarray:
    fill = array.fill
    match fill.kind:
        case "ones":
            return np.ones(size, dtype)
        case "random":
            return rng.integers(2, size=size, dtype=np.bool_)
        case "range" | "indices":
            return rng.integers(int(fill.low), int(fill.high), size, dtype if dtype.kind in "iu" else np.int64)
        case "permutation":
            return rng.permutation(size)
        case "offsets":
            offsets = np.sort(rng.integers(int(fill.high), size=size, endpoint=True))
            offsets[-1], offsets[0] = fill.high, 0
            return offsets
    generator = load_function(fill.source, fill.entry, np)
    offered = dict(layout.dims) | {arg.name: arg.value for arg in layout.args if isinstance(arg, Scalar)}
    keywords = accepted_keywords(generator, {**offered, "shape": array.shape, "dtype": dtype, "rng": rng})
    values = np.asarray(generator(**keywords))
    if values.shape != array.shape:
        raise ValueError(f"the generator of {array.name} returned the shape {values.shape}, not {array.shape}")
    return values
