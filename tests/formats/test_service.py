"""Imports and exports, through the SDK and a real service."""

import csv
import json
import re

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as draw

import shapetune as st
from shapetune.client.operations import transfers
from shapetune.formats.spreadsheet import inert
from tests.formats.foreign import cache_text, published_schema, t4_result
from tests.service_process import TOKEN
from tests.sets import CRASH, DOUBLE, dawdle, kernel, make_set, python, run, scripted_bowl

CENTRE = (41, 6, 23)
WRONG = {"P0": 41, "P1": 6, "P2": 22}  # and what the other tuner liked best


def gap(point):
    return sum(abs(a - b) for a, b in zip(point, CENTRE, strict=True))


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_an_import_gives_a_warm_start_and_no_winner(client, tmp_path):
    document = make_set(scripted_bowl((50, 50, 50), CENTRE, body=f"return x if p == {WRONG} else 2 * x"))
    name, path = document["name"], tmp_path / "cache"
    points = [(p0, p1, p2) for p0 in range(1, 50, 8) for p1 in range(6, 50, 8) for p2 in range(7, 50, 8)]
    times = {point: 1 + 0.04 * gap(point) for point in points} | {tuple(WRONG.values()): 0.99}
    entries = [{"P0": p0, "P1": p1, "P2": p2, "time": time} for (p0, p1, p2), time in times.items()]
    path.write_text(cache_text(entries, ["P0", "P1", "P2"]))

    history = client.import_file(path, set=name).history
    assert (history.added, history.results, history.fastest) == (True, 253, WRONG)
    client.register(document)
    assert client.winner(name, "N=100", device="cpu") is None
    assert client.winners(name, device="cpu") == []

    job = run(client, document, budget={"evaluations": 12})
    assert (job.cached, job.search.earlier_tunes) == (False, 1)
    # 231 of the 125,000 are this near, so twelve blind draws would have one in 2% of runs.
    assert gap(job.winner.params.values()) <= 5
    assert "bowl[P0=41,P1=6,P2=22]" in {candidate.name for candidate in job.candidates}
    assert job.winner.params != WRONG

    client.delete_import(history.id)
    assert run(client, document, size=7, budget={"evaluations": 1}).search.earlier_tunes == 1  # only our own


def test_imports_are_added_once_listed_and_deleted(start_service, database_url, tmp_path):
    client = start_service(f"--database={database_url}", devices=None).client
    results = [t4_result({"B": 2**70, "naïve": "é"}, 1.0), t4_result({"B": 2}, 1.0, "compile")]
    for name in ("a.json", "b.json"):
        (tmp_path / name).write_text(json.dumps({"results": results}))
    first, again, other = (
        client.import_file(tmp_path / file, set=name).history
        for file, name in [("a.json", "one"), ("b.json", "one"), ("a.json", "two")]
    )
    assert (first.added, first.failed, first.fastest) == (True, 1, {"B": 2**70, "naïve": "é"})
    assert again == first.model_copy(update={"added": False})
    assert [imported.id for imported in client.imports()] == [other.id, first.id]
    assert client.delete_import(first.id).file == "a.json"
    assert client.imports("one") == []
    with pytest.raises(st.NotFound, match="there is no import"):
        client.delete_import(first.id)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"set": "a b"}, "set: 'a b' is not a name"),
        ({"params": ["B", "B"]}, "a name is there twice"),
        ({"params": []}, "results[0].values: expected one for each"),
        ({"results": [{"values": [1], "seconds": None}]}, "none has a time"),
        ({"results": [{"values": [1], "seconds": -1}]}, "results[0].seconds"),
    ],
)
def test_a_bad_history_is_refused(service, change, message):
    body = {"set": "s", "format": "t4", "params": ["B"], "results": [{"values": [1], "seconds": 1}]}
    reply = service.http.post("/v1/imports", json=body | change)
    assert (reply.status_code, message in reply.json()["detail"]) == (422, True), reply.text


@pytest.fixture(scope="module")
def tuned(service):
    """A set with each kind of outcome, tuned at three keys."""
    document = make_set(
        kernel("k", dawdle("B * 3000") + DOUBLE, params={"B": [1, 9, 20], "SIGN": ["-x"]}, requires=["B < 20"]),
        kernel("broken", "not C"),
        kernel("wrong", ""),
        kernel("crash", CRASH),
        python("def f(x): raise ValueError('é;=1+1')", "raises"),
    )
    with st.Client(service.url, TOKEN) as client:
        return [run(client, document, size=size) for size in (100, 20, 3)]


@pytest.fixture
def export(client, tuned, tmp_path, monkeypatch):
    monkeypatch.setattr(transfers, "_RESULTS_AT_ONCE", 2)

    def to(name, **options):
        report = client.export(tuned[0].set, tmp_path / name, device="cpu", **options)
        return report, tmp_path / name

    return to


def test_t4_validates_against_the_published_schema(export):
    schema = published_schema("T4/1.0.0/results-schema.json")
    for report, path in (export("winners.json"), export("key.json", key="N=100")):
        assert report.results
        jsonschema.validate(json.loads(path.read_text()), schema)


def test_a_keys_t4_has_each_verdict_and_reads_back(export, tuned, client):
    report, path = export("key.json", key={"N": 100})
    results = {result["shapetune"]["candidate"]: result for result in json.loads(path.read_text())["results"]}
    verdicts = {"k[B=20,SIGN=-x]": "constraints", "broken": "compile", "wrong": "correctness", "crash": "runtime"}
    assert {name: results[name]["invalidity"] for name in verdicts} == verdicts
    best = results[tuned[0].winner.name]
    assert (report.results, best["configuration"]) == (7, {"tunable": "k", "B": 1, "SIGN": "-x"})
    assert best["measurements"] == [
        {"name": "time", "value": pytest.approx(tuned[0].winner.time_us / 1e3), "unit": "ms"}
    ]
    assert min(best["times"]["runtimes"]) == pytest.approx(tuned[0].winner.time_us / 1e3, rel=0.9)

    history = client.import_file(path).history
    assert (history.set, history.results, history.failed) == (tuned[0].set, 6, 4)
    assert history.fastest == tuned[0].winner.params


def test_winners_of_several_keys_read_back_without_comparing_their_times(export, client):
    report = client.import_file(export("winners.json")[1], set="elsewhere")
    assert "they are of 3 keys or devices" in report.notes[0].message


def test_csv_has_a_row_for_each_winner_or_candidate_and_no_formula(export, tuned):
    report, path = export("winners.txt", format="csv")
    assert path.read_bytes().startswith(b"\xef\xbb\xbf")
    assert report.results == 3
    assert {(r["key.N"], r["candidate"], float(r["time_us"]), r["params.SIGN"]) for r in rows_of(path)} == {
        (job.key.removeprefix("N="), job.winner.name, job.winner.time_us, "'-x") for job in tuned
    }
    rows = {row["candidate"]: row for row in rows_of(export("key.csv", key="N=100")[1])}
    assert {name: row["status"] for name, row in rows.items()} == {c.name: c.status for c in tuned[0].candidates}
    assert "é;'=1+1" in rows["raises"]["detail"]


@given(draw.text("=+-@;\"' \t\r\na1\uff1d", max_size=8))
def test_no_text_starts_a_formula_even_where_semicolons_part_cells(text):
    for cell in re.split("[;\t\r\n]", inert(text)):
        assert not cell.lstrip(' "').startswith(tuple("=+-@\uff1d"))


def test_numbers_and_harmless_text_stay_as_they_are():
    assert list(map(inert, [-1.5, "k[B=-1]", None])) == [-1.5, "k[B=-1]", None]


def test_a_failed_export_leaves_no_file_and_replaces_none(export, tmp_path):
    before = export("taken.csv")[1].read_bytes()
    for name, options, error, message in [
        ("taken.csv", {"key": "N=100"}, st.InvalidRequest, "exists already"),
        ("a.xlsx", {}, st.InvalidRequest, "format: give a.xlsx the suffix"),
        ("no/a.csv", {}, st.InvalidRequest, "cannot write"),
        ("a.csv", {"key": "N=5"}, st.NotFound, "no winner for N=5"),
        ("a.csv", {"version": "0"}, st.NotFound, "no version"),
    ]:
        with pytest.raises(error, match=message):
            export(name, **options)
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("taken.csv", before)]
