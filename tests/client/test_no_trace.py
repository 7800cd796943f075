"""Tuning functions leaves the caller's memory, random numbers and lifetimes as they would have been."""

import contextvars
import gc
import random
import subprocess
import sys
import time
import weakref

import numpy as np
import pytest

import shapetune as st
from tests.client.test_functions import slowly, tuned

PEAK = """
import resource, numpy as np, shapetune as st
{functions}
tunable_set, tuner = st.TunableSet("memory", len, [one, two], reference=one), st.Tuner()
tuner.execute(tunable_set, np.ones(100, "float32"))
x = np.ones(1 << 25, "float32")
before = resource.getrusage(0).ru_maxrss
tuner.execute(tunable_set, x)
print((resource.getrusage(0).ru_maxrss - before) * 1024 / x.nbytes, x.min(), x.max())
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("functions", "most", "after"),
    [
        ("def one(x): x *= 2\ndef two(x): x += x", 2.2, 2),
        ("def one(x): return x.max()\ndef two(x): return x[::-1].max()", 0.2, 1),
    ],
    ids=["written", "read"],
)
def test_two_copies_of_what_is_written_and_none_of_what_is_read(functions, most, after):
    output = subprocess.check_output([sys.executable, "-c", PEAK.format(functions=functions)])
    copies, *values = map(float, output.split())
    assert copies < most
    assert values == [after, after]


@pytest.mark.parametrize("name", ["numpy", "torch"])
def test_a_large_input_is_safe_from_a_candidate_that_writes_it_only_on_this_data(name):
    xp = pytest.importorskip(name)

    def cleans(x):
        x[x == 1234] = 0
        return x.max()

    x = xp.ones(3_000_000)
    x[-1] = 1234
    returned, _, found = tuned([cleans, xp.max], x, reference=xp.max)
    assert (returned, x[-1], found["cleans"].status) == (1234, 1234, "wrong_result")


def test_a_softmax_that_overflows_is_found_on_large_arrays_too():
    def naive(x):
        return (np.exp(x) / np.exp(x).sum(1, keepdims=True))[:, 0]

    def stable(x):
        return naive(x - x.max(1, keepdims=True))

    assert tuned([naive, stable], np.zeros((3000, 400)), reference=stable)[2]["naive"].status == "wrong_result"


def test_a_write_past_an_argument_is_caught_in_its_copy():
    def overruns(x):
        np.lib.stride_tricks.as_strided(x, [len(x) + 1])[:] *= 2

    def doubles(x):
        x *= 2

    block = np.ones(11)
    assert (
        tuned([overruns, slowly(doubles)], block[:10], reference=doubles)[2]["overruns"].detail
        == "it wrote past the end of x"
    )
    assert block.tolist() == [2] * 10 + [1]


def test_a_result_from_empty_cannot_inherit_the_right_answer_and_its_padding_is_not_compared():
    def writing(count):
        def double(x):
            y = np.empty(len(x) + 50)
            np.multiply(x[:count], 2, out=y[:count])
            return y

        return double

    found = tuned([writing(100), writing(60)], np.arange(100.0), reference=writing(100))[2]
    assert [candidate.checked for candidate in found.values()] == [True, False]


@pytest.mark.parametrize("check", ["first", "never"])
def test_a_winner_that_raises_halfway_is_undone_or_not_followed(check):
    def whole(x):
        x *= 2

    def halfway(x):
        x[:4] *= 2
        if len(x) % 2 or x[0] == 2468:
            raise ValueError("no further")
        x[4:] *= 2

    tunable_set, tuner = (
        st.TunableSet("s", lambda x: 0, [halfway, slowly(whole)], reference=whole),
        st.Tuner(check=check),
    )
    for size in range(8, 60):
        tuner.execute(tunable_set, x := np.ones(size))
        assert (x == 2).all()
    with pytest.raises(ValueError, match="no further"):
        tuner.execute(tunable_set, x := np.full(8, 1234.0))
    assert x.tolist() == [2468] * 4 + [1234] * 4


def test_a_winner_that_only_reads_gives_way_on_any_call():
    def modest(x):
        if x[0] == 1234:
            raise ValueError("too large")
        return 2 * x

    tunable_set, tuner = st.TunableSet("s", len, [modest, slowly(lambda x: x + x)]), st.Tuner()
    assert [tuner.execute(tunable_set, np.full(3, value))[0] for value in (1.0, 1234.0, 2.0)] == [2, 2468, 4]
    assert tuner.result(tunable_set, 3).winner.name == "modest"


@pytest.mark.parametrize("on_miss", ["wait", "fallback"])
def test_a_seeded_program_draws_the_same_numbers_whether_or_not_it_tunes(on_miss):
    torch = pytest.importorskip("torch")

    def noisy(x, generator):
        return x + random.random() + np.random.rand() + torch.rand(1).item() + torch.rand(1, generator=generator).item()

    def program(call):
        random.seed(1), np.random.seed(2), torch.manual_seed(3)
        generator = torch.Generator().manual_seed(4)
        return [call(np.zeros(size), generator)[0] for size in (3, 3, 4)]

    tunable_set, tuner = st.TunableSet("s", lambda *args: 0, [noisy, slowly(noisy)]), st.Tuner(on_miss=on_miss)
    assert program(lambda *args: tuner.execute(tunable_set, *args)) == program(noisy)


def test_nothing_keeps_the_arguments_alive():
    def broken(x):
        raise ValueError

    tunable_set, tuner = st.TunableSet("s", lambda x: 0, [broken, np.negative, lambda x: -x, np.abs]), st.Tuner()
    gc.disable()
    try:
        for size in (5, 6):
            reference = weakref.ref(x := np.linspace(-1, 1, size).copy())
            tuner.execute(tunable_set, x)
            del x
            assert reference() is None
    finally:
        gc.enable()


def test_a_tune_in_the_background_has_the_callers_context():
    allocator = contextvars.ContextVar("allocator")
    tunable_set = st.TunableSet("s", len, [lambda x: allocator.get() * x, slowly(np.copy)], reference=np.copy)
    allocator.set(1)
    (tuner := st.Tuner(on_miss="fallback")).execute(tunable_set, np.ones(3))
    assert tuner.wait(60)
    assert tuner.result(tunable_set, 3).winner.name == "<lambda>"


def test_a_tune_in_which_memory_ran_out_is_not_kept():
    shortages = [MemoryError("for a moment")]

    def unlucky(x):
        if shortages:
            raise shortages.pop()
        return np.copy(x)

    tunable_set = st.TunableSet("s", len, [unlucky, slowly(np.copy)], reference=np.copy)
    assert tunable_set.version  # before the list changes
    for tuner, winner in [(st.Tuner(), "slow"), (st.Tuner(), "unlucky")]:
        tuner.execute(tunable_set, np.ones(3))
        assert tuner.result(tunable_set, 3).winner.name == winner


def test_checked_says_no_more_than_was_compared():
    def checked(function):
        return tuned([function, slowly(function, 0)], np.ones(5), reference=function)[1].checked

    assert checked(lambda x: time.sleep(0)) == "none"
    assert checked(lambda x: (2 * x, iter(x))) == "partial"
    assert checked(lambda x: (2 * x, np.random.default_rng().random(5))) == "partial"
    assert checked(lambda x: (2 * x, None)) == "reference"


def test_functions_may_have_a_comparison_of_their_own():
    def largest(x):
        return np.argsort(-x)[:3]

    tunables, x = [lambda x: np.argsort(x)[-3:], lambda x: np.argsort(x)[:3]], np.arange(50.0)
    for compare in (
        lambda got, expected: set(got) == set(expected),
        {"result": lambda got, expected, x: x[got].min() == x[expected].min()},
    ):
        assert [c.checked for c in tuned(tunables, x, reference=largest, compare=compare)[2].values()] == [True, False]
    with pytest.raises(st.InvalidRequest, match="compare: unknown output 'y'"):
        st.TunableSet("s", len, tunables, compare={"y": np.array_equal})
