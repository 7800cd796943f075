"""The catalogue as the tests see it."""

import os

import numpy as np
import pytest

from shapetune.kernels import builtin_sets
from shapetune.kernels.elementwise import elementwise
from shapetune.spec.kernel_set import KernelSet
from tests.sets import needs_cpp

SETS = {kernel_set.name: kernel_set for kernel_set in builtin_sets()}
SETS["elementwise"] = KernelSet.parse(elementwise("a * x + y", scalars="a"))
DTYPES = ["float16", "float32", "bfloat16", "float64"]
VARIANTS = {"matmul": {"b_layout": "ji"}, "rmsnorm": {"W": "float32"}, "transpose": {"B": 3}}
RIGS = ["cpu", pytest.param("emulated", marks=needs_cpp), pytest.param("cuda", marks=pytest.mark.cuda)]
EXHAUSTIVE = bool(os.environ.get("EXHAUSTIVE"))


def _softmax(x):
    powers = np.exp(x - x.max(axis=1, keepdims=True, initial=-np.inf))
    return powers / powers.sum(axis=1, keepdims=True)


# Written apart from the sets' own references.
TRUTH = {
    "softmax": _softmax,
    "rmsnorm": lambda x, weight: x * weight * ((x * x).sum(axis=1, keepdims=True) / max(x.shape[1], 1) + 1e-6) ** -0.5,
    "sum": lambda x: x @ np.ones(x.shape[1]),
    "transpose": lambda x: x.swapaxes(-1, -2),
}


def serving(problem):
    """All that claim to serve the shape, whatever their priority."""
    return [name for name in problem.kernel_set.candidates if name not in problem.exclusions]


def dealt(problems, exhaustive=EXHAUSTIVE):
    """Dtype -> the candidates to try with it, given dtype -> problems. Each candidate gets the first dtype that
    it serves, and each tunable gets every dtype. With `exhaustive`, each candidate gets every dtype."""
    seen, hands = set(), {}
    for dtype, shapes in problems.items():
        names = list(dict.fromkeys(name for problem in shapes for name in serving(problem)))
        firsts = {name.partition("[")[0]: name for name in reversed(names)}.values()
        hands[dtype] = [name for name in names if exhaustive or name not in seen or name in firsts]
        seen.update(names)
    return hands
