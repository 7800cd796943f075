import json
from pathlib import Path

import pytest

from shapetune.cli.shape_lists import alternatives, read_shapes
from shapetune.spec.errors import SpecError
from shapetune.spec.kernel_set import KernelSet
from tests.sets import N, X, Y, bowl, kernel, make_set, sleeper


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


SCALARS = [{"name": name, "dtype": "float32", "value": 1} for name in ("alpha", "beta")]
MATRIX = KernelSet.parse(make_set(kernel("k"), args=[X | {"shape": ["M", "N"], "dtype": "T"}, Y, N, *SCALARS]))


def read(tmp_path, text, name="shapes.csv"):
    (tmp_path / name).write_bytes(text.encode())
    shapes, ignored = read_shapes(tmp_path / name, MATRIX)
    return list(shapes.values()), ignored


@pytest.mark.parametrize(
    ("text", "ignored"),
    [
        ("M,T\n8,float16\n512,\n", []),
        ("\ufeffM,T\r\n8,float16\r\n512\r\n\r\n", []),
        ("\nM; T;\n8; float16;\n;;\n512;;", []),
        ('"M"\t"T"\n"8"\tfloat16\n512.0\t', []),
        ("M,T\r8,float16\r5.12e2,\r", []),
        ("sep=;\n# From the profiler, in order\nM;T\n8;float16\n512,0;\n", []),
        ('Layers of the 7" model, by M\n\nm;dtype\n8;float16\n512;\n', []),
        (",M,T\n0,8,float16\n1,512,\n", []),
        ('layer,M,t,T,Time (us)\n"q, k\nand v",8,1,float16,nan\nout,512,2,,3', ["layer", "t", "Time (us)"]),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text, ignored):
    assert read(tmp_path, text) == ([{"M": 8, "T": "float16"}, {"M": 512}], ignored)


def test_numbers_are_read_as_spreadsheets_and_scripts_write_them(tmp_path):
    shapes, _ = read(tmp_path, "M;alpha;beta\n11\xa0008;1,5;0,125\n1.6e1;\u22121.125;\uff11\uff0e\uff15")
    assert repr(shapes) == repr([{"M": 11008, "alpha": 1.5, "beta": 0.125}, {"M": 16, "alpha": -1.125, "beta": 1.5}])
    objects = '[{"m": "8", "T": null, "calls": 3}, {"x": ["1", 4096.0]}, {"x": {"shape": [1, 2], "dtype": "int8"}}]'
    shapes = [{"M": 8}, {"x": ([1, 4096], None)}, {"x": ([1, 2], "int8")}]
    assert repr(read(tmp_path, objects, "s.json")) == repr((shapes, ["calls"]))


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        ('M,N\n"1,024",8\n', "s.csv", "line 2: M: 1,024 could be 1024 or 1.024"),
        ("M,N\n1,2\n3,NaN\n", "s.csv", "line 3: N: expected a whole number .* not 'NaN'"),
        ("M,alpha\n1,nan\n", "s.csv", "line 2: alpha: expected a number, not 'nan'"),
        ("M,x\n1,#N/A\n", "s.csv", "line 2: x: expected a shape"),
        ('[{"M": NaN}]', "s.json", "item 1: M: expected a whole number .* not nan"),
        ('[{"M": true}]', "s.json", "item 1: M: expected a whole number"),
        ("layer,M\nq,1\nTotal,1\n", "s.csv", "line 3: it looks like a row of totals"),
        ("M,alpah\n1,2\n", "s.csv", "'alpah' may be 'alpha' misspelt"),
        ("8,16\n32,64\n", "s.csv", "must name the columns, with some of M, N, T,"),
        ("M,M\n1,2\n", "s.csv", "'M' is there twice"),
        ("ALPHA,Alpha\n1,2\n", "s.csv", "alpha: it is given twice"),
        ("M,N,\n1,024,8\n", "s.csv", "line 2: it has more values than the header"),
        ('M,N\n1,"2\n', "s.csv", "line 3: unexpected end"),
        ("M,N\n", "s.csv", "it has no shapes"),
        ("M\n" + "1\n" * 10_001, "s.csv", "it has too many shapes"),
        ('{"M": 1}', "s.json", "expected a list of objects"),
        ('[{"M": 1, "M": 2}]', "s.json", "given twice"),
    ],
    ids=lambda value: value[:20],
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, text, name, message):
    with pytest.raises(SpecError, match=message):
        read(tmp_path, text, name)


def test_a_file_with_no_end_is_refused():
    with pytest.raises(SpecError, match="larger than 8 MiB"):
        read_shapes(Path("/dev/zero"), MATRIX)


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
    (tmp_path / "shapes.csv").write_text("M,N,KK\n1,2,3\n")
    bad = connected("sweep", "matmul", "--shapes=shapes.csv", "--device=cpu")
    assert "no use for these in shapes.csv: KK" in bad.stderr
    assert (bad.returncode, "shapes.csv, line 2: inputs: K is not bound" in bad.stderr) == (2, True), bad.stderr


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
