"""Layouts, leading dimensions and defaults, from a request to its key."""

import re

import numpy as np
import pytest

from shapetune.spec import strides
from shapetune.spec.errors import SpecError
from shapetune.spec.kernel_set import KernelSet
from shapetune.spec.problem.binding import bind
from shapetune.spec.problem.coverage import Coverage
from shapetune.spec.problem.shape_text import read_named
from shapetune.spec.problem.shapes import bind_named, inputs_of, shape_of_key
from shapetune.tuning.key import parse_key
from tests.kernels.catalogue import SETS
from tests.sets import CPU, X, Y, make_set, python

MATRIX = {"shape": ["M", "N"]}


def set_of(x=None, y=None, requires=(), **fields):
    args = [X | MATRIX | (x or {"strides": ["DOWN", "ACROSS"]}), Y | MATRIX | (y or {})]
    tunable = python("def f(x): return 2 * x", "k", requires=list(requires))
    return KernelSet.parse(make_set(tunable, args=args, key={"N": "anchor(N)"}, **fields))


def random_views(count):
    rng = np.random.default_rng(0)
    for _ in range(count):
        rank = rng.integers(1, 5)
        view = np.arange(6**rank, dtype=np.uint16).reshape((6,) * rank).transpose(rng.permutation(rank))
        view = view[tuple(slice(0, rng.choice([1, 3, 6, 6]), rng.choice([1, 1, 2])) for _ in range(rank))]
        view = np.broadcast_to(view, [rng.choice([1, 4]) if size == 1 else size for size in view.shape])
        yield view, [stride // 2 for stride in view.strides]


def test_a_word_gives_back_the_strides_of_any_sliced_permuted_or_broadcast_array():
    for view, steps in random_views(500):
        word = strides.word_of(view.shape, steps)
        again = strides.strides_of(word, view.shape)
        assert all(a == b or size == 1 for a, b, size in zip(again, steps, view.shape, strict=True)), word
        assert strides.word_of(view.shape, again) == word
        assert (word == strides.row_major(view.ndim)) == view.flags.c_contiguous


def test_leading_dimensions_fold_just_where_numpy_can_make_a_view():
    for view, steps in random_views(500):
        for count in range(view.ndim + 1):
            flat, folded = view.reshape(-1, *view.shape[count:]), strides.folded(view.shape, steps, count)
            assert (folded is not None) == np.shares_memory(flat, view)
            if folded:
                assert (np.lib.stride_tricks.as_strided(view, flat.shape, [2 * s for s in folded]) == flat).all()


@pytest.mark.parametrize(
    ("declared", "steps", "layout"),
    [
        (None, [6, 1], ""),
        (None, [1, 4], ",x_layout=ji"),
        (None, [100, 1], ",x_layout=i+j"),
        (None, [0, 2], ",x_layout=i0j+"),
        (None, [-6, 1], ""),
        (None, [1, 1], ""),
        ({"strides": ["DOWN", 1]}, [7, 1], ",x_layout=i+j"),
        ({"strides": ["DOWN", 1]}, [1, 4], ""),
        ({"layouts": ["ji"]}, [1, 4], ",x_layout=ji"),
        ({"layouts": ["ji"]}, [1, 5], ""),
        ({"role": "in"}, [1, 4], ""),
        ({"role": "inout", "strides": ["DOWN", "ACROSS"]}, [0, 1], ""),
    ],
)
def test_the_key_has_a_layout_that_the_set_takes_and_any_other_is_row_major(declared, steps, layout):
    kernel_set = set_of(declared)
    problem = bind(kernel_set, CPU, {"x": ([4, 6], None, steps)}, {})
    assert problem.key == "N=8" + layout
    assert problem.layout.arrays[0].strides == (tuple(steps) if layout else None)
    assert bind(kernel_set, CPU, inputs_of(problem), {}).values == problem.values
    assert shape_of_key(kernel_set, CPU, parse_key(problem.key), {"M": 3}).key == problem.key


def test_a_condition_on_a_stride_does_not_hold_for_the_whole_key_unless_the_layout_fixes_it():
    def restriction(condition):
        problem = bind_named(set_of(requires=[condition]), CPU, {"M": 4, "N": 8, "x_layout": "i+8j"})
        assert problem.is_served_by("k")
        return Coverage(problem).restriction(problem.kernel_set.candidates["k"])

    assert restriction("DOWN % 4 == 0")
    assert restriction("ACROSS == 1 and DOWN > 4") is None


@pytest.mark.parametrize(
    ("name", "words", "key"),
    [
        ("matmul", {"a": "2x3x64", "b": "64x32"}, "K=64,M=8,N=32,T=float32"),
        ("matmul", {"a": "64", "b": "64x32/1x64"}, "K=64,M=1,N=32,T=float32,b_layout=ji"),
        ("matmul", {"M": "1", "K": "64", "N": "1", "b_layout": "ji"}, "K=64,M=1,N=1,T=float32"),
        ("rmsnorm", {"x": "4x8:float16"}, "M=4,N=8,T=float16"),
        ("rmsnorm", {"x": "4x8:float16", "W": "float32"}, "M=4,N=8,T=float16,W=float32"),
        ("transpose", {"M": "4", "N": "8"}, "M=4,N=8,T=float32"),
        ("transpose", {"x": "3x2x4x8"}, "B=8,M=4,N=8,T=float32"),
    ],
)
def test_a_built_in_key_has_only_the_fields_that_are_not_at_their_defaults(name, words, key):
    named = {word: read_named(SETS[name], word, text) for word, text in words.items()}
    assert bind_named(SETS[name], CPU, named).key == key


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        (lambda: set_of({"strides": ["DOWN"]}), "needs a stride for each"),
        (lambda: set_of({"strides": [1, "ACROSS"]}), "only the last may be 1"),
        (lambda: set_of({"strides": ["N", 1]}), "'N' is used twice"),
        (lambda: set_of({"layouts": ["jj"]}), "each of the letters ij once"),
        (lambda: set_of({"layouts": ["i+4j"]}), "write only its +"),
        (lambda: set_of({"layouts": ["ji"], "memory": "constant"}), "constant memory is row-major"),
        (lambda: set_of(y={"shape": ["M", "DOWN + 1"]}), "a size cannot depend on DOWN"),
        (lambda: set_of(leading="N"), "leading: unknown first dimension"),
        (lambda: set_of(defaults={"Q": 1}), "unknown dimension or dtype variable"),
        (lambda: set_of(defaults={"M": 0}), "must be at least 1"),
        (lambda: bind(set_of(), CPU, {"x": ([4, 6], None, [1])}, {}), "one for each of its 2 dimensions"),
        (lambda: bind(SETS["softmax"], CPU, {"x": ([2, 3, 4], None), "y": ([3, 2, 4], None)}, {}), "3x2 here but 2x3"),
        (lambda: bind(SETS["softmax"], CPU, {"x": ([], None)}, {}), "has the dimensions [..., N], not 0"),
        (lambda: bind(SETS["softmax"], CPU, {"x": ([-2, -3, 4], None)}, {}), "from 1 to 2**48, not -2"),
        (lambda: bind_named(SETS["matmul"], CPU, {"M": 2, "K": 2, "N": 2, "b_layout": "i+j"}), "does not take b in"),
        (lambda: read_named(SETS["matmul"], "b", "4x4/1"), "a whole stride for each size"),
    ],
)
def test_a_mistake_names_its_cause(attempt, words):
    with pytest.raises(SpecError, match=re.escape(words)):
        attempt()
