import json

import pytest

from shapetune.cli.shape_lists import alternatives, read_shapes, setting
from shapetune.spec.errors import SpecError
from tests.sets import bowl, kernel, make_set, sleeper


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("64", "64"),
        ("3, 5", "3 5"),
        ("3..24", "3 6 12 24"),
        ("4..31,100", "4 8 16 100"),
        ("100..320+100", "100 200 300"),
    ],
)
def test_a_grid_has_lists_and_ranges(text, values):
    assert alternatives("N", text) == values.split()


@pytest.mark.parametrize("text", ["8..4", "0..4", "1..9+0", "1...4", "a..b", "1..99999999999+1"])
def test_a_bad_range_is_refused(text):
    with pytest.raises(SpecError, match=r"^N: "):
        alternatives("N", text)


def read(tmp_path, text, name="shapes.csv"):
    (tmp_path / name).write_bytes(text.encode())
    shapes = read_shapes(tmp_path / name).values()
    return [{name: setting(name, value, False) for name, value in shape.items()} for shape in shapes]


@pytest.mark.parametrize(
    "text",
    [
        "M,T\n8,float16\n512,\n",
        "\ufeffM,T\r\n8,float16\r\n512\r\n\r\n",
        "\nM; T;\n8; float16;\n;;\n512;;",
        '"M"\t"T"\n"8"\tfloat16\n512.0\t',
        "M,T\r8,float16\r512,\r",
        "sep=;\n# From the profiler, in order\nM;T\n8;float16\n512,0;\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    assert read(tmp_path, text) == [{"M": 8, "T": "float16"}, {"M": 512}]


def test_numbers_are_read_as_spreadsheets_and_scripts_write_them(tmp_path):
    assert read(tmp_path, "M;a;b;c\n11\xa0008;1,5;0,125;\uff11\uff0e\uff15") == [
        {"M": 11008, "a": 1.5, "b": 0.125, "c": 1.5}
    ]
    assert read(tmp_path, '[{"M": "8", "T": null}]', "s.json") == [{"M": 8}]
    assert repr(setting("a", ["1", 4096.0], True).shape) == "[1, 4096]"


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        ('M,N\n"1,024",8\n', "s.csv", "M: 1,024 could be 1024 or 1.024"),
        ("8,16\n32,64\n", "s.csv", "the first line must name the columns"),
        ("M,M\n1,2\n", "s.csv", "'M' is there twice"),
        ("M,N\n1,024,8\n", "s.csv", "line 2 has a value in a column"),
        ("M,N\n", "s.csv", "it has 0 shapes"),
        ('{"M": 1}', "s.json", "expected a list of objects"),
        ('[{"M": 1, "M": 2}]', "s.json", "given twice"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, text, name, message):
    with pytest.raises(SpecError, match=message):
        read(tmp_path, text, name)


def test_a_sweep_needs_no_service_and_goes_on_from_the_store(shapetune, tmp_path):
    (tmp_path / "set.json").write_text(json.dumps(make_set(kernel("k", requires=["N != 5"]))))
    first = shapetune("sweep", "set.json", "N=2..8", "--device=cpu")
    assert first.returncode == 0, first.stderr
    assert [line.split()[:2] for line in first.stdout.splitlines()[2:5]] == [[f"N={n}", "done"] for n in (2, 4, 8)]
    second = shapetune("sweep", "set.json", "--json", "x=4,5", "--device=cpu")
    assert (second.returncode, second.stderr.splitlines()[-1]) == (1, "shapetune: 1 of 2 shapes have no winner")
    assert [(s["status"], s["cached"]) for s in json.loads(second.stdout)["shapes"]] == [
        ("done", True),
        ("failed", False),
    ]


def test_a_file_of_arrays_takes_the_dtype_and_a_mistake_is_named_by_its_line(connected, tmp_path):
    (tmp_path / "shapes.csv").write_text("a,b\n2x3,3x4\n\n2x2,2x2\n")
    done = connected("sweep", "matmul", "--shapes=shapes.csv", "--dtype=float64", "--device=cpu", "--json")
    assert {shape["shape"]["T"] for shape in json.loads(done.stdout)["shapes"]} == {"float64"}
    (tmp_path / "shapes.csv").write_text("M,N,K\n1,2,3\n\n1.000,2,3\n")
    bad = connected("sweep", "matmul", "--shapes=shapes.csv", "--device=cpu")
    assert (bad.returncode, "shapes.csv, line 4: M: expected a whole number" in bad.stderr) == (2, True), bad.stderr


def test_a_detached_sweep_is_cancelled_and_followed_by_its_id(connected, client):
    name = client.register(sleeper()).name
    sweep = connected("sweep", name, "N=1..100+1", "--detach", "--device=cpu").stdout.strip()
    assert "Cancelled: " in connected("sweep", "--cancel", sweep).stdout
    assert connected("sweep", "--follow", sweep).returncode == 1
    assert connected("sweep", "--follow", "none").returncode == 2


def test_tune_takes_a_budget_and_says_how_much_it_saw(connected, client):
    name = client.register(make_set(bowl())).name
    done = connected("tune", name, "x=8", "--evaluations=12", "--device=cpu")
    assert "Searched 12 of 400 candidates (3%); the budget ran out." in done.stdout
    assert connected("tune", name, "x=8", "--seconds=1", "--exhaustive").returncode == 2
    assert "budget.seconds" in connected("tune", name, "x=8", "--seconds=0").stderr
