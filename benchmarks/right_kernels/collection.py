"""The kernels in `sets/`, their two halves, and the calls that are made to each."""

import random
import tomllib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.standalone import Standalone, only
from shapetune.spec.files import read_set

HALVES = ("development", "held-out")
_HERE = Path(__file__).parent
_SPLIT_SEED = 0

_DATA = {
    "normal": lambda rng, shape: rng.standard_normal(shape),
    "after a ReLU": lambda rng, shape: np.maximum(rng.standard_normal(shape), 0),
    "heavy tails": lambda rng, shape: rng.standard_t(4, shape),
    "measurements near 10": lambda rng, shape: rng.normal(10, 2, shape),
    "small weights": lambda rng, shape: rng.normal(0, 0.02, shape),
}


@dataclass(frozen=True)
class RightKernel:
    name: str
    kernel: Standalone
    tuned: list[dict]
    only_called: list[dict]

    def calls(self):
        """(a label, the arguments): each shape with each kind of data.

        Only the first call at a shape is sure to be checked, so another kind comes first at each.
        """
        rng, kinds = np.random.default_rng(0), list(_DATA)
        for place, dims in enumerate(self.tuned + self.only_called):
            for data in kinds[place % len(kinds) :] + kinds[: place % len(kinds)]:
                yield f"{label(dims)}, data: {data}", self.arguments(dims, data, rng)

    def arguments(self, dims, data, rng):
        def fill(arg, shape):
            if "value" in arg:
                return arg["value"]
            if arg.get("role") == "out":
                return np.full(shape, 77)
            match arg.get("init"):
                case {"kind": "range", "low": low, "high": high}:
                    return rng.uniform(low, high, shape)
                case {"kind": "indices", "high": high}:  # a few are common, as words are
                    return (rng.zipf(1.3, shape) - 1) % dims[high]
                case {"kind": "offsets", "high": high}:
                    lengths = rng.multinomial(dims[high], rng.dirichlet(np.full(shape[0] - 1, 0.5)))
                    return np.cumsum([0, *lengths])
            return _DATA[data](rng, shape)

        return self.kernel.arguments(dims, fill)


def label(dims):
    return " ".join(f"{name}={size}" for name, size in dims.items())


def halves():
    """The kernels of each half. Those of one set stay together, so that the held-out operations are unseen too."""
    shapes = tomllib.loads((_HERE / "shapes.toml").read_text())
    paths = sorted((_HERE / "sets").glob("*.toml"))
    found = {half: [] for half in HALVES}
    for path in random.Random(_SPLIT_SEED).sample(paths, len(paths)):
        document, sizes, smaller = read_set(path), shapes[path.stem], min(found.values(), key=len)
        tuned, called = ([dict(zip(sizes["dims"], x, strict=True)) for x in sizes[use]] for use in ("tune", "call"))
        for tunable in document["tunables"]:
            name = f"{path.stem}.{tunable['name']}"
            smaller.append(
                RightKernel(name, Standalone(only(document, tunable["name"]) | {"name": name}, {}), tuned, called)
            )
    return {half: sorted(kernels, key=lambda kernel: kernel.name) for half, kernels in found.items()}
