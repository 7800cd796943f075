"""Plain functions as tunables."""

import dataclasses
import enum
import functools
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import shapetune as st
from shapetune.client.functions.keys import key_text
from tests.client.scripted_time import pause
from tests.client.test_kernel import library, random  # noqa: F401

CALLS = []


@pytest.fixture(autouse=True)
def no_calls_yet():
    CALLS.clear()


def slowly(function, seconds=0.3, wait=pause):
    def slow(*args, **kwargs):
        wait(seconds)
        return function(*args, **kwargs)

    return slow


def twice(x):
    CALLS.append("twice")
    return 2 * x


def added(x):
    pause(0.2)
    return x + x


def summed(x):
    pause(0.4)
    return sum([x, x])


def thrice(x):
    return 3 * x


def by_length(x):
    return len(x)


def tuned(tunables, *args, key=by_length, **options):
    """What the call returned, and each candidate's result."""
    tunable_set, tuner = st.TunableSet("test", key, tunables, **options), st.Tuner()
    returned = tuner.execute(tunable_set, *args)
    result = tuner.result(tunable_set, tunable_set.key(*args))
    return returned, result, {candidate.name: candidate for candidate in result.candidates}


def test_the_fastest_function_that_matches_the_reference_is_called(library):  # noqa: F811
    x = library.array(random(100))
    y, result, found = tuned([added, thrice, twice], x, reference=added)
    assert (library.host(y) == 2 * library.host(x)).all()
    assert (result.winner.name, result.checked) == ("twice", "reference")
    assert (found["thrice"].status, found["thrice"].detail[:12]) == ("wrong_result", "result[0] is")


def test_with_no_reference_the_majority_decides_with_one_vote_for_each_function():
    _, result, found = tuned([thrice, added, summed], random(100))
    assert (result.winner.name, result.checked, found["thrice"].status) == ("added", "agreement", "wrong_result")
    copies = [st.Tunable(str(index), functools.partial(thrice)) for index in range(3)]
    assert tuned([*copies, added, summed], random(100))[1].winner.name == "added"
    assert tuned([twice], random(100))[1].checked == "none"


def test_closures_of_one_factory_share_a_vote_unless_that_is_a_tie():
    def scaling(factor):
        return lambda x: factor * x

    assert tuned([scaling(3), scaling(3), scaling(3), added, summed], random(100))[1].winner.name == "added"
    assert tuned([thrice, scaling(2), scaling(2)], random(101))[2]["thrice"].status == "wrong_result"
    with pytest.raises(st.TuneFailed, match="no majority"):
        tuned([st.Tunable("a", thrice), st.Tunable("b", thrice), twice], random(100))


@pytest.mark.parametrize("x", [random(100), np.zeros(100)], ids=["random", "zeros"])
def test_two_that_disagree_are_an_error_that_says_so(x):
    with pytest.raises(st.TuneFailed, match=r"disagree, with no majority.*thrice against twice"):
        tuned([twice, thrice], x)


@pytest.mark.parametrize("has_reference", [True, False])
def test_a_softmax_that_overflows_does_not_win_on_small_inputs(has_reference):
    def naive(x):
        return np.exp(x) / np.exp(x).sum()

    stable = slowly(lambda x: naive(x - x.max()))
    _, result, found = tuned([naive, stable], random(100), reference=stable if has_reference else None)
    assert (result.winner.name, found["naive"].status) == ("slow", "wrong_result")


def test_an_input_generator_states_the_domain():
    def assumes_sorted(x):
        return x.copy()

    options = {"reference": np.sort, "key": lambda x: x.shape}
    candidates, x = [assumes_sorted, slowly(np.sort)], np.arange(50.0)
    assert tuned(candidates, x, **options)[1].winner.name == "slow"
    assert (
        tuned(candidates, x, inputs=lambda key, x: np.sort(random(*key)), **options)[1].winner.name == "assumes_sorted"
    )


def test_sums_in_another_order_agree():
    for size in range(3000, 3030):
        x = random(size)
        x[-1] -= x.sum()  # so that the sum is all rounding error
        assert len(tuned([np.sum, lambda x: np.cumsum(x)[-1]], x)[1].ranking) == 2


def test_random_functions_are_raced_unchecked():
    def noise(x):
        return np.random.default_rng().random(len(x))

    assert tuned([slowly(noise), noise], random(100))[1].checked == "none"
    _, result, _ = tuned([slowly(noise), noise], random(100), reference=noise)
    assert (result.winner.name, result.checked) == ("noise", "none")


def test_results_of_any_form_are_compared():
    @dataclasses.dataclass
    class Stats:
        mean: float
        label: str

    def variant(shift=0, label="a", extra=()):
        return lambda x: ({"stats": Stats(float(x.mean()) + shift, label)}, [1, 2], None, *extra)

    tunables = [variant(), variant(shift=1), variant(label="b"), variant(extra=[1])]
    _, _, found = tuned(tunables, random(100), reference=variant())
    assert [c.status for c in found.values()] == ["measured", "wrong_result", "wrong_result", "wrong_result"]
    assert found["<lambda>#2"].detail.startswith("result[0]['stats'].mean is")


def test_the_callers_arrays_change_exactly_once(library):  # noqa: F811
    def times(x, log):
        x *= 2
        log.append(1)

    def plus(x, log):
        x += x
        log.append(1)

    def lazy(x, log):
        log.append(1)

    x, log = library.array(np.arange(6, dtype=np.float32)), []
    _, _, found = tuned([times, plus, lazy], x[::2], log, key=lambda x, log: len(x))
    assert (library.host(x).tolist(), log) == ([0, 1, 4, 3, 8, 5], [1])
    assert found["lazy"].status == "wrong_result"


@pytest.mark.parametrize("values", [[3, 1, 2], ["b", "a"], [(2, "x"), (1, "y")], np.ma.array([3.0, 1.0])], ids=repr)
def test_what_a_function_does_to_a_list_is_compared_too(values):
    def idle(values):
        pass

    sort, expected = slowly(lambda values: values.sort()), sorted(values)
    assert tuned([idle, sort], values, reference=sort)[2]["idle"].status == "wrong_result"
    assert list(values) == expected


def test_arrays_inside_objects_and_overlapping_arrays_are_copied_as_they_lie():
    class Box:
        def __init__(self, values):
            self.values = values

    def accumulate(box, same, *, out):
        assert np.shares_memory(box.values, same)
        assert same.strides == (-8,)
        out += box.values.sum()

    ones, out = np.ones(120), np.zeros(1)
    tunable_set = st.TunableSet("sum", lambda *args, out: 0, [accumulate, slowly(accumulate)], reference=accumulate)
    st.Tuner().execute(tunable_set, Box(ones), ones[::-1], out=out)
    assert out.tolist() == [120]


def test_an_exception_rejects_a_candidate_and_a_winner_that_rejects_a_call_gives_way():
    def even_only(x):
        if len(x) % 2:
            raise ValueError("odd length")
        return 2 * x

    def broken(x):
        raise NotImplementedError("not yet")

    first, later = st.TuneGroup("first", 1), st.TuneGroup("later", 0)
    for last in (added, st.Tunable("added", added).group(later)):
        tunables = [st.Tunable("even_only", even_only).group(first), broken, last]
        tunable_set, tuner = st.TunableSet("s", lambda x: st.anchor(len(x)), tunables, reference=twice), st.Tuner()
        for size in (128, 127, 125, 126):
            assert (tuner.execute(tunable_set, x := random(size)) == 2 * x).all()
        result = tuner.result(tunable_set, 128)
        assert [entry.name for entry in result.ranking] == ["even_only", "added"]
        assert result.candidates[1].detail == "NotImplementedError: not yet"

    with pytest.raises(st.TuneFailed, match="broken: NotImplementedError: not yet"):
        tuned([broken], random(3))
    lonely = st.TunableSet("lonely", lambda x: 0, [even_only])
    tuner.execute(lonely, random(2))
    with pytest.raises(ValueError, match="odd length"):
        tuner.execute(lonely, random(3))


def test_identities_groups_and_bounds():
    @dataclasses.dataclass(frozen=True)
    class Tile:
        size: int

    ordered = st.TuneGroup("ordered", priority=lambda key: key[1], ordered=True)
    tunables = [
        st.Tunable.identified(Tile(8), twice).group(ordered, 0),
        st.Tunable.identified(Tile(64), added).group(ordered, lambda key: 1),
    ]

    def bounds(key, x):
        return [st.AutotuneBound(throughput=x.nbytes, threshold=1, ops_count=x.nbytes)]

    tunable_set, tuner = st.TunableSet("s", lambda x: ("a", 2), tunables, reference=summed, bounds=bounds), st.Tuner()
    assert tuner.fastest_identity(tunable_set, ("a", 2)) is None
    tuner.execute(tunable_set, random(9))
    assert tuner.fastest_identity(tunable_set, ("a", 2)) is tunables[1].identity
    assert st.Tuner().result(tunable_set, ("a", 2)).winner.name == str(Tile(64))
    assert CALLS == []


class Mode(enum.Enum):
    FAST = 1


@dataclasses.dataclass
class Size:
    rows: int
    mode: Mode


def test_keys_mean_the_same_everywhere():
    assert key_text((np.int64(1), 2.0, True, None, "a", np.dtype("f4"))) == "(1, 2, 1, None, 'a', float32)"
    assert key_text(Size(3, Mode.FAST)) == "Size(rows=3, mode=Mode.FAST)"
    assert key_text(frozenset("cab")) == "{'a', 'b', 'c'}"
    assert key_text("1") != key_text(1)
    with pytest.raises(st.InvalidRequest, match="cannot hold a object"):
        key_text((1, object()))


def test_a_key_may_have_no_hash_and_a_set_no_arguments():
    tunable_set, tuner = st.TunableSet("s", lambda x: Size(len(x), Mode.FAST), [twice, added]), st.Tuner()
    tuner.execute(tunable_set, random(3))
    CALLS.clear()
    tuner.execute(tunable_set, random(3))
    assert CALLS == ["twice"]
    assert tuner.execute(st.TunableSet("none", lambda: "only", [lambda: 42, lambda: 6 * 7])) == 42
    assert tuner.execute(st.TunableSet("ignored", lambda: (), [twice]), 4) == 8


def version_of(source, **names):
    exec(source, names)
    return st.TunableSet("s", tunables=[names["f"]]).version


@pytest.mark.parametrize(
    "template",
    [
        "def f(x): return x * {}",
        "def f(x, k={}): return x * k",
        "def f(x): return [v * {} for v in x]",
        "K = {}\ndef f(x): return x * K",
        "def helper(x): return x * {}\ndef f(x): return helper(x)",
        "def make(k): return lambda x: x * k\nf = make({})",
        "def make(k): return lambda x: x * k['a']\nf = make(dict(a={}))",
        "import numpy\ndef make(k): return lambda x: x * k\nf = make(numpy.full(9999, {}))",
        "import functools, operator\nf = functools.partial(operator.mul, {})",
        "import functools\n@functools.cache\ndef g(x): return x * {}\ndef f(x): return g(x)",
        "class F:\n  def __init__(self, k): self.k = k\n  def __call__(self, x): return x * self.k\nf = F({})",
        "class F:\n  def go(self, x): return self.more(x)\n  def more(self, x): return x * {}\nf = F().go",
    ],
)
def test_an_edit_or_another_captured_value_is_another_version(template):
    def version(k, before=""):
        return version_of(before + template.format(k), __name__="__main__")

    assert version(2) == version(2, before="# a comment\n\n")
    assert version(2) != version(3)


def test_a_version_is_the_same_in_every_process():
    code = """
import dataclasses, enum, logging, threading, numpy as np, shapetune as st
@dataclasses.dataclass(frozen=True)
class Tile:
    size: int
    def __call__(self, x): return x in {"a", "b", "c"} and Mode.ON
class Mode(enum.Enum):
    ON = 1
def make(names, lock, log): return lambda x: (names, lock, log, np.sort(x))
print(st.TunableSet("s", len, [Tile(4), make({"x", "y", "z"}, threading.Lock(), logging.getLogger()), np.exp]).version)
"""
    versions = {
        subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "123"
    }
    assert len(versions) == 1


def test_sixteen_threads_on_a_cold_key_make_one_tune():
    def reference(x):
        CALLS.append("reference")
        return 2 * x

    def tune_with(threads, name):
        CALLS.clear()
        tunable_set, tuner = st.TunableSet(name, by_length, [twice, added], reference=reference), st.Tuner()
        with ThreadPoolExecutor(threads) as pool:
            inputs = [random(100) for _ in range(threads)]
            results = list(pool.map(functools.partial(tuner.execute, tunable_set), inputs))
        assert all((y == 2 * x).all() for x, y in zip(inputs, results, strict=True))
        return CALLS.count("reference")

    assert tune_with(16, "many") == tune_with(1, "one")


def test_on_a_miss_the_caller_may_fail_or_go_on(library):  # noqa: F811
    tunable_set, x = (
        st.TunableSet("s", by_length, [slowly(slowly(twice), 0.02, time.sleep), added], reference=summed),
        library.array(random(9)),
    )
    with pytest.raises(st.NotTuned):
        st.Tuner(on_miss="fail").execute(tunable_set, x)
    eager = st.Tuner(on_miss="fallback")
    assert (eager.execute(tunable_set, x) == 2 * x).all()
    assert eager.result(tunable_set, 9) is None
    x[:] = 0
    assert eager.wait(60)
    assert eager.result(tunable_set, 9).winner.name == "added"
    assert (st.Tuner(on_miss="fail").execute(tunable_set, x) == 0).all()


def test_a_candidate_may_itself_be_tuned():
    inner, tuner = st.TunableSet("inner", by_length, [twice, added]), st.Tuner(timeout=20)
    outer = st.TunableSet("outer", by_length, [lambda x: tuner.execute(inner, x), summed])
    assert (tuner.execute(outer, x := random(9)) == 2 * x).all()
    assert tuner.result(outer, 9).winner.name == "<lambda>"


@pytest.mark.cuda
def test_on_a_gpu_the_devices_time_counts_and_a_capture_is_never_tuned_in():
    torch = pytest.importorskip("torch")

    def light_on_the_gpu(x):
        until = time.perf_counter() + 150e-6
        while time.perf_counter() < until:
            pass
        return 2 * x

    def heavy_on_the_gpu(x):
        torch.cuda._sleep(60_000)
        return x + x

    tunable_set, tuner = st.TunableSet("s", by_length, [heavy_on_the_gpu, light_on_the_gpu]), st.Tuner()
    x = torch.ones(100, device="cuda")
    tuner.execute(tunable_set, x)
    assert tuner.result(tunable_set, 100).winner.name == "light_on_the_gpu"
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = tuner.execute(tunable_set, x[:50])
    graph.replay()
    assert (y.sum().item(), tuner.result(tunable_set, 50)) == (100, None)


def test_an_eight_bit_result_may_be_off_by_one_last_place_and_no_more():
    def rounded(steps):
        return lambda x: (np.ones(len(x), ml_dtypes.float8_e4m3fn).view("uint8") + steps).view(ml_dtypes.float8_e4m3fn)

    _, _, found = tuned(
        [st.Tunable("one", rounded(1)), st.Tunable("three", rounded(3))], random(9), reference=rounded(0)
    )
    assert (found["one"].checked, found["three"].status) == (True, "wrong_result")
