"""T4 results and Kernel Tuner's caches, as histories, and those in a set's own terms."""

import gzip
import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as draw

from shapetune.formats import files, matching
from shapetune.formats.history import most_informative
from shapetune.formats.reading import read_file
from shapetune.protocol.transfers import MAX_RESULTS
from shapetune.server.api.middleware import MAX_BODY_BYTES
from shapetune.spec.errors import SpecError
from shapetune.spec.model import TunableSpec
from tests.formats.foreign import cache_text, notes_of, read, real, t4_result
from tests.sets import kernel

ENTRIES = [{"B": 32, "time": 2.0}, {"B": 64, "time": 1.0}, {"B": 128, "time": 2.0}]


def times(reading):
    return {tuple(trial.values): trial.seconds for trial in reading.contents.results}


@pytest.mark.parametrize(
    ("name", "set_name", "count", "failed", "fastest", "note"),
    [
        ("t4_convolution_A100_excerpt.json", "s", 50, 10, 1.65664e-3, ""),
        ("ktcache_vector_add_A4000.json", None, 15, 0, 3.17577e-5, ""),
        ("ktcache_fp32_A100.json", None, 10, 0, 0.19624, "tune_params.nvml_gr_clock: no device is set"),
    ],
)
def test_real_results_are_read(name, set_name, count, failed, fastest, note):
    reading = read_file(real(name), set_name)
    seconds = [trial.seconds for trial in reading.contents.results]
    assert (len(seconds), seconds.count(None), seconds[0]) == (count, failed, pytest.approx(fastest, rel=1e-4))
    assert note in notes_of(reading)


def test_each_t4_verdict_and_each_way_to_give_a_time(tmp_path):
    results = [
        t4_result({"B": 1}, 5),
        t4_result({"B": 2}, 0, measurements=[{"name": "Time", "value": 2, "unit": "ms"}, {"name": "watts"}]),
        t4_result({"B": 3}, 0, measurements=[], times={"runtimes": [1, 3]}, objectives=["energy"]),
        t4_result({"B": 4}, 1, "timeout"),
        t4_result({"B": 5}, 1, correctness=0),
        t4_result({"B": 6}, "RuntimeFailedConfig"),
        t4_result({"B": 7}, 1, "constraints"),
        t4_result({"B": 8}, float("nan")),
        t4_result({"B": "1"}, "7.5"),
    ]
    reading = read(tmp_path, {"metadata": {"timeunit": "Microseconds"}, "results": results})
    failures = dict.fromkeys([(4,), (5,), (6,)])
    assert times(reading) == pytest.approx({(1,): 5e-6, (2,): 2e-3, (3,): 2e-6} | failures)
    for words in ("energy is not used", "not watts", "1 left out: they broke", "1 left out: they have no", "1 repeat"):
        assert words in notes_of(reading)


def test_a_caches_failures_are_read_as_old_and_new_releases_write_them(tmp_path):
    entries = [
        {"B": 1, "time": 3.0, "GFLOP/s": 9},
        {"B": 2, "__error__": "CompilationFailedConfig"},
        {"B": 3, "GFLOP/s": "RuntimeFailedConfig"},
        {"B": 4, "time": 1e20},
        {"B": 5, "time": "InvalidConfig"},
    ]
    reading = read(tmp_path, cache_text(entries, objective="GFLOP/s", device_name="Some GPU\0"), name=None)
    assert times(reading) == {(1,): 3e-3, (2,): None, (3,): None, (4,): None}
    assert (reading.contents.set, reading.contents.device) == ("scale", "Some GPU")
    assert "objective: searches here look for the least time, so 'GFLOP/s' is not used" in notes_of(reading)


def test_a_cache_that_is_cut_anywhere_keeps_its_whole_lines(tmp_path):
    text = cache_text(ENTRIES)
    for end in range(len(cache_text(ENTRIES[:1])), len(text) + 1):
        reading = read(tmp_path, text[:end])
        assert len(times(reading)) == text[:end].partition('"cache": {')[2].count("}")
        assert "unclosed" in notes_of(reading)


def test_the_same_results_have_one_id_however_they_were_saved(tmp_path):
    closed = cache_text(ENTRIES)[:-1] + "}\n}"
    forms = [
        closed,
        gzip.compress(closed.encode(), mtime=0),
        closed.encode("utf-16"),
        "\ufeff" + cache_text(ENTRIES[::-1]),
    ]
    forms.append(cache_text([entry | {"B": float(entry["B"])} for entry in ENTRIES]).replace("\n", "\r\n"))
    (only,) = {read(tmp_path, form).contents.id for form in forms}
    assert only not in (
        read(tmp_path, closed, "other").contents.id,
        read(tmp_path, cache_text(ENTRIES[1:])).contents.id,
    )


@pytest.mark.parametrize(("count", "padding"), [(MAX_RESULTS + 500, 0), (2500, 20)])
def test_a_big_file_is_thinned_to_fit_a_request_and_says_so(tmp_path, count, padding):
    wide = {f"P{index}": "w" * 200 for index in range(padding)}
    reading = read(tmp_path, {"results": [t4_result({"B": count - i} | wide, count - i) for i in range(count)]})
    kept = [trial.values[0] for trial in reading.contents.results]
    assert len(json.dumps(reading.contents.model_dump())) < MAX_BODY_BYTES
    assert (kept[:500], kept[-1]) == (list(range(1, 501)), count)
    assert f"{len(kept):,} of {count:,} configurations are kept" in notes_of(reading)


@given(draw.integers(0, 300), draw.integers(2, 100))
def test_thinning_keeps_the_order_and_both_ends_and_repeats_nothing(total, count):
    kept = most_informative(range(total), count)
    assert kept == sorted(set(kept))
    assert len(kept) == min(total, count)
    assert kept[: count // 2] + kept[-1:] == [*range(total)[: count // 2], *range(total)[-1:]]


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("", "not valid JSON"),
        ('{"results": [{"configuration": {}}', "line 1, column 35: not valid JSON: Expecting ',' delimiter"),
        ('{"ConfigurationSpace": {\n\n"a" 1}}', r"file.json, line 3, column 5: not valid JSON"),
        (b'{"results":\n"\xe9"}', "line 2: not valid JSON: it is not UTF-8"),
        ('{"ConfigurationSpace": {"TuningParameters": [{}, {}]}}', r"TuningParameters\[0\].Values: [^[]*$"),
        ("[" * 100_000, "not valid JSON"),
        (gzip.compress(b'{"results": []}', mtime=0)[:-9], "cannot read"),
        (gzip.compress(b" " * 2**21, mtime=0), "holds more than 1 MiB"),
        ([1], "expected an object with the fields of T1"),
        ({"tunables": []}, "goes straight to `shapetune tune`"),
        ({"results": {}}, "results: expected a list"),
        ({"results": [t4_result({"B": 1}, 1, "compile")]}, "no result has a time"),
        ({"results": [t4_result({"B": 1}, 1, "fine")]}, r"results\[0\].invalidity: unknown verdict 'fine'"),
        ({"results": [t4_result({"B": 1}, "1,5")]}, r"results\[0\].measurements: expected a time such as 1.25"),
        ({"results": [], "metadata": {"timeunit": "cycles"}}, "metadata.timeunit: unknown unit"),
        ({"cache": {"1": {"time": 1}}, "tune_params_keys": ["B"]}, r"cache\['1'\]: it has no value for B"),
        (cache_text([]), "no result has a time"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, monkeypatch, contents, message):
    monkeypatch.setattr(files, "MAX_BYTES", 2**20)
    with pytest.raises(SpecError, match=message):
        read(tmp_path, contents)


def test_a_small_file_of_very_many_objects_is_refused_unparsed(tmp_path):
    contents = gzip.compress(b'{"results": [') + gzip.compress(b"{}," * 10**6) * 60
    tracemalloc.start()
    try:
        with pytest.raises(SpecError, match="more than 8,000,000 objects"):
            read(tmp_path, contents)
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()


def matched(params, trials, **tunables):
    specs = [TunableSpec(**kernel(name, params=values)) for name, values in tunables.items()]
    return {outcome.name: outcome.seconds for outcome in matching.outcomes(specs, params, trials, 100)}


def test_rows_go_to_the_tunable_with_most_of_their_params_in_its_own_spelling():
    trials = [(None, [1, 32, 900], 3.0), (None, [1, 32, 1400], 2.0), (None, [0, 64, 900], None)]
    tiled = {"BLOCK": [32.0, 64.0], "pad": [False, True], "FIXED": [7]}
    assert matched(["pad", "block", "clock"], trials, tiled=tiled, simple={"BLOCK": [32]}, plain={}) == {
        "tiled[BLOCK=32.0,pad=True,FIXED=7]": 2.0,
        "tiled[BLOCK=64.0,pad=False,FIXED=7]": None,
    }
    assert matched(["other"], [(None, [1], 1.0)], tiled=tiled) == {}


def test_a_row_that_names_its_tunable_goes_only_there():
    trials = [("a", [1], 1.0), ("b", [2], 2.0), ("renamed", [3], 3.0)]
    found = matched(["B"], trials, a={"B": [1, 2, 3]}, b={"B": [1, 2, 3]})
    assert found == {"a[B=1]": 1, "b[B=2]": 2, "a[B=3]": 3, "b[B=3]": 3}


def test_values_that_the_set_lacks_count_only_as_numbers_and_for_want_of_others():
    trials = [(None, [value], 1.0) for value in (*range(40), "x],y=")]
    assert len(matched(["B"], trials, k={"B": [1, 2]})) == 40
    assert len(matched(["B"], trials, k={"B": list(range(20))})) == 20
