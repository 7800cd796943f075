"""The catalogue's benchmark cases: twelve shapes for each set, and the plain code that it stands in for."""

from collections.abc import Callable
from dataclasses import dataclass

ROWS = [
    *[(64, 128), (256, 1024), (1024, 1024), (4096, 4096), (32, 50257), (1, 1_000_003)],
    *[(127, 1021), (1000, 777), (2049, 255), (100_003, 3), (20_000, 17), (3, 65_537)],
]
GPU_ROWS = [
    *[(64, 128), (1024, 1024), (16384, 4096), (65536, 1024), (2048, 50257), (4, 16_000_057)],
    *[(127, 1021), (8191, 8191), (262_145, 255), (16_000_057, 3), (2_000_000, 17), (3, 65_537)],
]
PRODUCTS = [
    *[(64, 64, 64), (256, 256, 256), (1024, 1024, 1024), (127, 509, 251), (513, 255, 1025), (1, 4096, 1024)],
    *[(4096, 1024, 1), (4, 1024, 1024), (1021, 2039, 3), (4096, 16, 512), (16, 16384, 16), (32, 1024, 2048)],
]
GPU_PRODUCTS = [(4096, 4096, 4096), *PRODUCTS[1:5], (1, 8192, 8192), (8192, 8192, 1), *PRODUCTS[7:]]
LENGTHS = [1000, 4099, 16384, 50_021, 100_003, 262_144, 500_009, 1_000_003, 2**21, 4_000_037, 2**23, 16_000_057]
GPU_LENGTHS = [4099, 65536, 262_145, 1_000_003, 2**21, 4_000_037, 2**23, 16_000_057, 2**25, 2**26, 100_000_007, 2**28]


def softmax(xp, x):
    powers = xp.exp(x - x.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


def rmsnorm(xp, x, weight):
    return x / xp.sqrt((x * x).mean(axis=1, keepdims=True) + 1e-6) * weight


@dataclass(frozen=True)
class Case:
    """`arguments` makes a shape into those of the call: a tuple for an array's shape, or a number."""

    name: str
    plain: Callable
    arguments: Callable
    shapes: list
    gpu_shapes: list
    expression: str | None = None


def _fused(name, expression, plain, arguments):
    return Case(name, plain, arguments, [(n,) for n in LENGTHS], [(n,) for n in GPU_LENGTHS], expression)


CASES = [
    Case("softmax", softmax, lambda m, n: {"x": (m, n)}, ROWS, GPU_ROWS),
    Case("rmsnorm", rmsnorm, lambda m, n: {"x": (m, n), "weight": (n,)}, ROWS, GPU_ROWS),
    Case("sum", lambda xp, x: x.sum(axis=1), lambda m, n: {"x": (m, n)}, ROWS, GPU_ROWS),
    Case("transpose", lambda xp, x: x.T.copy(), lambda m, n: {"x": (m, n)}, ROWS, GPU_ROWS),
    Case("matmul", lambda xp, a, b: a @ b, lambda m, k, n: {"a": (m, k), "b": (k, n)}, PRODUCTS, GPU_PRODUCTS),
    _fused("axpy", "a * x + y", lambda xp, a, x, y: a * x + y, lambda n: {"a": 2.5, "x": (n,), "y": (n,)}),
    _fused(
        "swiglu", "x / (1 + exp(-x)) * y", lambda xp, x, y: x / (1 + xp.exp(-x)) * y, lambda n: {"x": (n,), "y": (n,)}
    ),
]
