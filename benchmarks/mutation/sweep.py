"""The shapes, scalars and data on which a mutant is compared with its original."""

import math
import random
from dataclasses import dataclass

import numpy as np

_SIZES = [*range(1, 10), 12, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65, 96, 100, 127, 128, 129, 200, 256, 257, 300]
_SIZES += [520, 1000, 1024, 1100, 2048, 2100, 4096, 4200, 8300]
_SHAPES_IN_KEY, _SHAPES_OUTSIDE, _MOST_ELEMENTS, _MOST_WORK = 16, 80, 40_000, 400_000


def _sprinkled(share, value):
    return lambda rng, shape: np.where(rng.random(shape) < share, value, rng.uniform(-1, 1, shape))


_DATA = {
    "uniform": lambda rng, shape: rng.uniform(-1, 1, shape),
    "large": lambda rng, shape: rng.normal(0, 300, shape),
    "small": lambda rng, shape: rng.normal(0, 1e-3, shape),
    "offset": lambda rng, shape: rng.normal(1000, 1, shape),
    "negative": lambda rng, shape: rng.normal(-200, 5, shape),
    "whole numbers": lambda rng, shape: rng.integers(-3, 4, shape),
    "mostly zero": _sprinkled(0.9, 0),
    "spikes": _sprinkled(0.01, 150),
    "some -inf": _sprinkled(0.02, -np.inf),
    "a few NaN": _sprinkled(0.002, np.nan),
}


@dataclass(frozen=True)
class Case:
    dims: dict
    data: str
    in_key: bool
    values: dict

    def __str__(self):
        floats = {
            name: value.item() for name, value in self.values.items() if not value.ndim and value.dtype.kind == "f"
        }
        return " ".join(f"{name}={value:g}" for name, value in (self.dims | floats).items()) + f", data: {self.data}"


def cases(subject):
    """The tuned shape first, then others of its key, then other keys. They do not depend on the run's seed."""
    kernel, rng, kinds = subject.kernel, np.random.default_rng(0), list(_DATA)

    def case(dims, data, is_plain=False):
        def fill(arg, shape):
            if "value" in arg:
                return arg["value"] if is_plain else rng.choice([arg["value"], 0, 1, 0.37])
            if arg.get("role") == "out":
                return np.full(shape, rng.choice([np.nan, 777]))
            return _DATA[data](rng, shape)

        return Case(dims, data, kernel.key(dims) == kernel.key(subject.dims), kernel.arguments(dims, fill))

    found = [case(subject.dims, data, is_plain) for is_plain in (True, False) for data in kinds]
    for dims in _shapes(subject):
        found += [case(dims, "uniform", True), *(case(dims, str(data)) for data in rng.choice(kinds[1:], 2, False))]
    return sorted(found, key=lambda case: not case.in_key)


def _shapes(subject):
    kernel, rng, key = subject.kernel, random.Random(0), subject.kernel.key(subject.dims)

    def near(size):
        top = 2 ** math.ceil(math.log2(size))
        return rng.choice([top, top - 1, top // 2 + 1, *(rng.randint(top // 2 + 1, top) for _ in range(3))])

    def is_small(dims):
        shapes = ([kernel.evaluate(size, dims) for size in arg.get("shape", [])] for arg in kernel.args)
        return math.prod(dims.values()) <= _MOST_WORK and max(map(math.prod, shapes)) <= _MOST_ELEMENTS

    def draw(count, size_for, is_wanted):
        found = []
        for _ in range(2000):
            dims = {name: size_for(size) for name, size in subject.dims.items()}
            if dims not in [subject.dims, *found] and is_wanted(dims) and kernel.serves(dims):
                found.append(dims)
            if len(found) == count:
                break
        return found

    inside = draw(_SHAPES_IN_KEY, near, lambda dims: kernel.key(dims) == key)
    return inside + draw(_SHAPES_OUTSIDE, lambda _: rng.choice(_SIZES), is_small)
