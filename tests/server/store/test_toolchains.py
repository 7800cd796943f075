"""A result depends on those parts of the toolchain that its candidates use, and on nothing else."""

import pytest

import shapetune as st
from shapetune.protocol import messages
from shapetune.server.store import checks, database, devices, listings, sets, winners
from shapetune.server.store.neighbours import Neighbours
from shapetune.server.store.records import RankingEntry
from shapetune.spec.dependencies import agree, parts_used
from shapetune.spec.kernel_set import KernelSet
from tests.sets import CPU, kernel, make_set, problem_of, python

BEFORE = {"c": "12", "c++": "12", "cores": "2", "python": "3.11", "numpy": "2.0", "torch": "2.12"}
TOOLCHAINS = {"old": BEFORE, "scipy": BEFORE | {"scipy": "1.16"}, "gcc": BEFORE | {"c": "13"}}
DOCUMENT = make_set(kernel("a"), kernel("b"))
PROBLEM = problem_of(DOCUMENT, x=[100])
VERSION = PROBLEM.kernel_set.version


def concerns(kind, *tunables):
    parts = parts_used(KernelSet.parse(make_set(*tunables)).spec, kind)
    names = ["c", "c++", "cuda", "python", "numpy", "scipy", "torch", "cupy-cuda13x", "nvidia-cublas", "cores"]
    return " ".join(name for name in names if not agree(parts, {name: "1"}, {name: "2"}))


def in_python(first_line=""):
    return python(f"{first_line}\ndef f(x): return 2 * x  # as torch does", "library")


def test_what_a_set_depends_on():
    assert concerns("cpu", kernel("k"), kernel("g", device="cuda")) == "c cores"
    assert concerns("cuda", kernel("k"), kernel("g", device="cuda")) == "cuda cores"
    assert concerns("cpu", kernel("k"), in_python("import math")) == "c python numpy cores"
    assert concerns("cpu", in_python("from scipy.linalg import blas")) == "python numpy scipy cores"
    assert concerns("cuda", in_python()) == "cuda python cupy-cuda13x nvidia-cublas cores"


@pytest.mark.parametrize("line", ["import einops", "import importlib", "__import__('torch')", "(", "-" * 100_000 + "1"])
def test_code_that_may_use_anything_depends_on_everything(line):
    assert "scipy torch" in concerns("cpu", in_python(line))


@pytest.fixture
def connection(database_url):
    engine = database.open_database(database_url)
    with engine.begin() as connection:
        sets.register(connection, PROBLEM.kernel_set)
        for name, toolchain in TOOLCHAINS.items():
            devices.register(connection, f"cpu-test.{name}", "Test", "cpu-test", toolchain, CPU)
        devices.register(connection, "cpu-other.old", "Other", "cpu-other", BEFORE, CPU)
        yield connection
    engine.dispose()


def at(toolchain, key=PROBLEM.key, version=VERSION):
    return winners.Address(version, f"cpu-test.{toolchain}", key)


def tune(connection, address, names, replace=False):
    ranking = [RankingEntry(name=name, tunable=name, params={}, time_us=1) for name in names]
    return winners.merge(connection, address, "job", PROBLEM, ranking, (), replace).name


def served(connection, address):
    listed = listings.tuned_keys(connection, address.version, address.device, listings.Page(10))
    stored = winners.read(connection, address)
    first = [st.Winner.model_validate(stored.ranking[0])] if stored else []
    assert [each.winner for each in listed if each.key == address.key] == first
    return stored and stored.ranking[0].name


def test_toolchains_that_agree_have_one_ranking(connection):
    tune(connection, at("old"), "ab")
    assert [served(connection, at(name)) for name in TOOLCHAINS] == ["a", "a", None]
    assert served(connection, at("old")._replace(device="cpu-other.old")) is None
    assert tune(connection, at("scipy"), "ba") == "a"
    assert tune(connection, at("scipy"), "ba", replace=True) == "b" == served(connection, at("old"))
    winners.pin(connection, at("scipy"), "a")
    assert served(connection, at("old")) == "a"
    tune(connection, at("old", "N=1"), "a")
    assert winners.invalidate(connection, VERSION, "cpu-test.scipy", None) == (1, 1)
    assert [served(connection, at("old", key)) for key in (PROBLEM.key, "N=1")] == ["a", None]


def test_a_store_that_tuned_a_key_with_each_serves_each_its_own(connection):
    tune(connection, at("old"), "ab")
    tune(connection, at("gcc"), "ba")
    connection.exec_driver_sql("UPDATE winners SET device = 'cpu-test.scipy' WHERE device = 'cpu-test.gcc'")
    assert [served(connection, at(name)) for name in ("old", "scipy")] == ["a", "b"]
    assert winners.invalidate(connection, *at("scipy")) == (1, 0)
    assert served(connection, at("scipy")) is None


def test_an_outdated_winner_is_offered_and_its_pin_goes_on(connection):
    tune(connection, at("old"), "ab")
    winners.pin(connection, at("old"), "b")
    provisional_answer = Neighbours().provisionals(connection, at("gcc"), PROBLEM)[0]
    assert (provisional_answer.name, provisional_answer.from_key, provisional_answer.from_device) == (
        "b",
        PROBLEM.key,
        "cpu-test.old",
    )
    assert tune(connection, at("gcc"), "ab") == "b" == served(connection, at("gcc"))
    tune(connection, at("old", "N=1"), "a")
    assert [row.key for row in winners.shapes(connection, VERSION, "cpu-test.gcc", None, 9)] == [PROBLEM.key, "N=1"]


def test_a_new_description_keeps_the_winners_and_new_code_is_offered_them(connection):
    tune(connection, at("old"), "ab")
    target = checks.Target(DOCUMENT["name"], VERSION, "cpu-test.old", "cpu-test", PROBLEM.key)
    checks.add_rejection(connection, target, messages.FirstCall(candidate="c", signature="", passed=False), "t", None)
    described = KernelSet.parse(DOCUMENT | {"description": "Doubles."})
    sets.register(connection, described)
    assert served(connection, at("old", version=described.version)) == "a"
    assert [each.candidate for each in checks.rejections_at(connection, at("old", version=described.version))] == ["c"]

    edited = problem_of(DOCUMENT | {"tunables": [kernel("b", before="// edited")]}, x=[100])
    sets.register(connection, edited.kernel_set)
    address = at("old", version=edited.kernel_set.version)
    assert served(connection, address) is None
    provisionals = Neighbours().provisionals(connection, address, edited)
    assert [(provisional_answer.name, provisional_answer.from_version) for provisional_answer in provisionals] == [
        ("b", described.version)
    ]
