"""Properties of the comparison itself, on seeded data."""

from contextlib import closing

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as some

from shapetune.client.calls.arguments import Arguments
from shapetune.client.calls.buffers import CallBuffers, Writes
from shapetune.client.calls.values import CompareOptions
from shapetune.verify.first_call import CheckBudget
from shapetune.verify.trial import Trial


def faults(reference, candidate, x):
    with closing(CallBuffers(Arguments((x,), {}), CompareOptions(), Writes(written=()))) as buffers:
        trial = Trial(buffers)
        trial.follow(lambda on: reference(*on.args))
        return trial.faults(lambda on: candidate(*on.args))


def normalised(x, total):
    centred = x - total(x) / np.float32(len(x))
    return centred / np.sqrt(total(centred * centred) / np.float32(len(x)))


@settings(max_examples=40)
@given(some.integers(0, 2**32), some.integers(100, 30_000), some.sampled_from([0, 3, 1000]))
def test_a_serial_sum_passes_at_any_offset_and_one_wrong_element_does_not(seed, size, offset):
    rng = np.random.default_rng(seed)
    x, spoiled = (rng.standard_normal(size) + offset).astype("float32"), rng.integers(size)

    def pairwise(x):
        return normalised(x, np.sum)

    def serial(x):
        return normalised(x, lambda values: np.cumsum(values)[-1])

    assert faults(pairwise, serial, x) == {}
    wrong = faults(pairwise, lambda x: serial(x) + np.float32(0.5) * (np.arange(size) == spoiled), x)
    assert wrong["result"].startswith(f"result[{spoiled}] is")


def test_a_reference_that_is_itself_inaccurate_does_not_reject_the_truth():
    x = np.full(2_000_000, 0.1, "float32")
    assert faults(np.cumsum, lambda x: np.cumsum(x, dtype="float64").astype(x.dtype), x) == {}


def test_a_lost_tail_shows_behind_more_noisy_elements_than_are_looked_at():
    x = np.random.default_rng(0).uniform(1e4, 2e4, 1_000_000).astype("float32")

    def fused(x):
        return np.sin(3 * x.astype("float64")).astype("float32")

    assert faults(lambda x: np.sin(3 * x), fused, x) == {}
    assert (
        "result[999999] is nan"
        in faults(lambda x: np.sin(3 * x), lambda x: np.r_[fused(x)[:-1], np.float32("nan")], x)["result"]
    )


@pytest.mark.parametrize(
    ("candidate", "words"),
    [
        (lambda x: x.astype("float64"), "is a numpy array of float64, expected a numpy array of float32"),
        (lambda x: x.tolist(), "is a sequence"),
        (lambda x: x[None], "has the shape (1, 4)"),
        (lambda x: None, "is a NoneType"),
    ],
)
def test_a_results_kind_dtype_and_shape_count(candidate, words):
    assert words in faults(np.copy, candidate, np.ones(4, "float32"))["result"]


def test_a_python_number_stands_for_a_numpy_one_of_its_sort():
    x = np.ones(4, "float32")
    assert faults(np.sum, lambda x: float(x.sum()), x) == {}
    assert "is a int" in faults(np.sum, lambda x: int(x.sum()), x)["result"]


def test_checks_are_due_for_sixteen_signatures_each_new_power_of_two_and_then_as_earned():
    budget, checked = CheckBudget(()), []
    for size in range(600, 1100):
        if budget.is_due(signature := f"x=float32[{size}] beta=float"):
            budget.note(signature, seconds=1.0)
            checked.append(size)
    assert checked == [*range(600, 616), 1025]
    assert budget.is_due("x=float32[700] beta=0")
    budget.credit += budget.earnings(49)
    assert not budget.is_due("x=float32[700] beta=float")
    budget.credit += budget.earnings(2)
    assert budget.is_due("x=float32[700] beta=float")
    # Another process checks once, whatever is remembered.
    again = CheckBudget(budget.passed)
    assert not again.is_settled("x=float32[600] beta=float")
    again.note("x=float32[600] beta=float", seconds=1.0)
    assert again.is_settled("x=float32[601] beta=float")
