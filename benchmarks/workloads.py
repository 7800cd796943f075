"""The kernels that the benchmarks tune, and eight shapes of each for each device."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import shapetune as st
from shapetune.spec.files import read_set
from shapetune.spec.kernel_set import KernelSet
from shapetune.spec.problem.binding import bind
from shapetune.spec.properties import Properties


def _vectors(*sizes):
    return [{"x": (n,)} for n in sizes]


def _matrices(*sizes):
    return [{"x": shape} for shape in sizes]


def _products(*sizes):
    return [{"a": (m, k), "b": (k, n)} for m, k, n in sizes]


def _clouds(*sizes):
    return [{"x": (n,), "source": (s,)} for n, s in sizes]


# fmt: off
SHAPES = {
    "cpu": {
        "polynomial": _vectors(8192, 1000, 2048, 3001, 5000, 16384, 30000, 50000),
        "transpose": _matrices((600, 800), (256, 256), (300, 500), (512, 512), (1000, 200), (768, 1024),
                               (1000, 1000), (100, 3000)),
        "product": _products((512, 512, 512), (128, 128, 128), (200, 300, 400), (256, 256, 256), (384, 384, 384),
                             (64, 1024, 512), (640, 640, 640), (1024, 1024, 1024)),
        "attraction": _clouds((4096, 2048), (500, 500), (1024, 1024), (2000, 300), (3000, 3000), (8192, 512),
                              (256, 8192), (10000, 2000)),
    },
    "cuda": {
        "polynomial": _vectors(2**20, 10_000, 65536, 200_000, 500_001, 2**21, 3_000_000, 2**22),
        "transpose": _matrices((2048, 2048), (512, 512), (1000, 1000), (1024, 4096), (3000, 500), (256, 8192),
                               (2500, 2500), (4096, 2048)),
        "product": _products((2048, 2048, 2048), (512, 512, 512), (1000, 1000, 1000), (1024, 4096, 1024),
                             (256, 2048, 4096), (1536, 1536, 1536), (3000, 500, 2000), (2048, 65536, 2048)),
        "attraction": _clouds((2**18, 4096), (20_000, 1000), (65536, 2048), (100_000, 500), (200_000, 3000),
                              (2**19, 1024), (50_000, 8192), (10**6, 2000)),
    },
}
# fmt: on
HELD_OUT = "attraction"


@dataclass
class Workload:
    name: str
    device: str

    @cached_property
    def document(self):
        """The set, with this device's tunable alone."""
        document = read_set(Path(__file__).with_name("kernels") / f"{self.name}.toml")
        mine = [t for t in document["tunables"] if (t["language"] == "cuda") == (self.device == "cuda")]
        return document | {"tunables": mine}

    @property
    def label(self):
        return self.name + " (held out)" * (self.name == HELD_OUT)

    @property
    def shapes(self):
        return SHAPES[self.device][self.name]

    def problem(self, shapes, properties=None):
        properties = properties or Properties(self.device, 1, 2**40, 0, 0)
        return bind(KernelSet.parse(self.document), properties, {n: (s, None) for n, s in shapes.items()}, {})

    def tune(self, client, shapes, **options):
        inputs = {name: st.Shape(shape) for name, shape in shapes.items()}
        return client.tune(self.name, inputs, device=self.device, **options)


def workloads(device, names=None):
    return [Workload(name, device) for name in names or SHAPES[device]]
