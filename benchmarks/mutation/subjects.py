"""The kernels that are mutated, each with one choice of params and the shape at which it is tuned."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import shapetune as st
from benchmarks.standalone import Standalone, only
from shapetune.spec.files import read_set

_ROOT = Path(__file__).parents[2]
_FORMULA = "where(x < y, a * x + y, maximum(x, y) / (1 + abs(y))) - minimum(x, 0.5) ** 2"


@dataclass(frozen=True)
class Subject:
    """`answer` is the operation in NumPy, on float64 arguments by name. Each kernel has one output."""

    name: str
    kernel: Standalone
    dims: dict
    answer: Callable

    def expected(self, values):
        with np.errstate(all="ignore"):
            return np.float32(self.answer(**{name: np.float64(value) for name, value in values.items()})).ravel()


def _product(a, b, **_):
    return a @ b


def _rmsnorm(x, weight, eps, **_):
    return x / np.sqrt((x * x).mean(axis=1, keepdims=True) + eps) * weight


def _softmax(x, **_):
    powers = np.exp(x - x.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


def _sum(x, **_):
    return x.sum(axis=-1)


def _transpose(x, **_):
    return x.swapaxes(-1, -2)


def _formula(x, y, a, **_):
    return np.where(x < y, a * x + y, np.maximum(x, y) / (1 + abs(y))) - np.minimum(x, 0.5) ** 2


def _attraction(x, source, **_):
    return (1 / (1 + (x[:, None] - source) ** 2)).sum(axis=1)


def _polynomial(x, **_):
    return np.polyval([0.25, 0.5, -1.5, 2], x)


def _convolution(image, weights, **_):
    return np.einsum("yxij,ij->yx", np.lib.stride_tricks.sliding_window_view(image, weights.shape), weights)


def subjects(vector_bytes):
    def subject(name, document, tunable, answer, dims, constants=None, **params):
        kernel = Standalone(only(document, tunable, **params), {"vector_bytes": vector_bytes} | (constants or {}))
        return Subject(name, kernel, dims, answer)

    def builtin(name, tunable, *rest, **params):
        document = read_set(_ROOT / f"app/shapetune/kernels/{name}/{name}.toml")
        return subject(f"{name}/{tunable}", document, tunable, *rest, **params)

    def example(name, *rest, **params):
        return subject(f"examples/{name}", read_set(_ROOT / f"examples/{name}/{name}.toml"), *rest, **params)

    def benchmark(name, *rest, **params):
        return subject(
            f"benchmarks/{name}", read_set(_ROOT / f"benchmarks/kernels/{name}.toml"), "cpu", *rest, **params
        )

    fused = dict(st.elementwise(_FORMULA, scalars="a"))
    square = read_set(Path(__file__).with_name("square_transpose.toml"))
    tile = {name: values[0] for name, values in square["tunables"][0]["params"].items()}
    blocking = {"ROWS": 3, "VECTORS": 2, "LANES": 8, "DEPTH": 64, "TILES": 4, "PACK": 1}
    return [
        builtin("matmul", "panels", _product, {"M": 50, "N": 100, "K": 200}, ROWS=4, VECTORS=2, DEPTH=128),
        builtin("matmul", "dots", _product, {"M": 128, "N": 4, "K": 256}, ROWS=4),
        builtin("matmul", "streams", _product, {"M": 6, "N": 200, "K": 100}, ROWS=4, DEPTH=8),
        builtin("rmsnorm", "along_rows", _rmsnorm, {"M": 32, "N": 768}, ROWS=8, UNROLL=4),
        builtin("rmsnorm", "across_rows", _rmsnorm, {"M": 1000, "N": 16}),
        builtin("softmax", "along_rows", _softmax, {"M": 30, "N": 1000}, ROWS=8),
        builtin("softmax", "across_rows", _softmax, {"M": 512, "N": 10}),
        builtin("sum", "along_rows", _sum, {"M": 20, "N": 1000}, UNROLL=4),
        builtin("sum", "across_rows", _sum, {"M": 1024, "N": 12}),
        builtin("transpose", "squares", _transpose, {"M": 100, "N": 200}, ROWS=16, COLUMNS=64),
        builtin("transpose", "strands", _transpose, {"M": 1000, "N": 3}),
        subject("elementwise/strips", fused, "strips", _formula, {"D0": 10_000}, VEC=vector_bytes // 4, ITEMS=2),
        example("convolution", "strips", _convolution, {"H": 100, "W": 128}, {"F": 5}, STRIP=16),
        example("reduction", "lanes", _sum, {"N": 10_000}, LANES=32),
        example("saxpy", "loop", lambda y, x, alpha, **_: y + alpha * x, {"N": 10_000}, STEP=8),
        subject("examples/from_kernel_tuner", square, "cpu", lambda a, **_: a.T, {"N": 128}, **tile),
        benchmark("attraction", _attraction, {"N": 500, "S": 300}, POINTS=8, UNROLL=3, CHUNK=128),
        benchmark("blocked", _product, {"M": 100, "N": 100, "K": 100}, **blocking),
        benchmark("polynomial", _polynomial, {"N": 10_000}, LANES=8, UNROLL=4, AHEAD=256),
        benchmark("product", _product, {"M": 64, "N": 64, "K": 64}, TALL=16, WIDE=32, DEEP=16),
        benchmark("transpose", _transpose, {"M": 150, "N": 100}, TALL=16, WIDE=8, BY_COLUMN=1),
    ]
