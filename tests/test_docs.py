"""The manual's pages and the programs in `examples/` work as they are written, and no link is dead."""

import json
import re
import shutil
from importlib.util import find_spec

import pytest

from tests.doc_pages import BLOCK, Reader
from tests.sets import EXAMPLES, ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
needs_triton = pytest.mark.skipif(not (find_spec("triton") and find_spec("torch")), reason="needs Triton and PyTorch")


def needs(*programs):
    return pytest.mark.skipif(not all(map(shutil.which, programs)), reason=f"needs {' and '.join(programs)}")


@pytest.fixture
def reader(service, tmp_path):
    return Reader(service, tmp_path)


@pytest.fixture
def lone_reader(start_service, tmp_path):
    """For pages that tune or change what other tests would see in the shared service."""
    return Reader(start_service(), tmp_path)


def test_the_tutorial(reader):
    output = reader.follow("docs/tutorial.md")
    expected = ("12 candidates", "Winner: loop[", "4 compiled.", "(99985,) 1.0", "Done: 10 done", "same")
    assert [part for part in expected if part not in output] == []
    assert "wrong_result" not in output
    source = reader.folder / "smooth.c"
    source.write_text(source.read_text().replace("j < count", "j < STEP"))
    assert "wrong_result" in reader.run("shapetune tune smooth.toml x=100000 --device=cpu")


@pytest.mark.slow
def test_the_pages_on_sets_and_tuning(lone_reader):
    assert "Key: K=256,M=512,N=512,T=float32" in lone_reader.follow("docs/concepts.md")
    assert "scale is valid" in lone_reader.follow("docs/sets.md")
    assert "loop[STEP=8]: at N=513: y[512] is nan" in lone_reader.follow("docs/checking.md")
    assert "Done: 6 done" in lone_reader.follow("docs/tuning.md")
    assert "Pinned loop[STEP=1]" in lone_reader.follow("docs/control.md")


@pytest.mark.slow
@needs_triton
def test_the_page_on_triton_on_the_workers(reader):
    assert "4 compiled." in reader.follow("docs/triton.md")


@pytest.mark.slow
def test_the_page_on_python(lone_reader):
    assert lone_reader.follow("docs/sdk.md").endswith(" reference\n64 32 8\n")


@pytest.mark.slow
@needs("c++", "curl", "jq")
def test_the_page_on_cpp_and_http(lone_reader):
    output = lone_reader.follow("docs/http.md")
    assert "y[0] = 1, y[1023] = 2047" in output
    assert '"has_data":true' in output


@pytest.mark.slow
def test_importing_and_exporting_files(reader):
    assert "{'block_size_x': 128," in reader.follow("docs/other-tuners.md", "Import and export files")
    assert "K=16,M=16,N=16,T=float32" in (reader.folder / "winners.csv").read_text()
    assert all(json.loads((reader.folder / name).read_text())["results"] for name in ("race.json", "winners.json"))


@pytest.mark.slow
def test_coming_from_kernel_tuner(reader):
    output = reader.follow("docs/other-tuners.md", "From Kernel Tuner")
    assert "reference: T1 has none, so candidates must agree with its default configuration" in output
    assert output.count("after 1 earlier tune") == output.count("Winner: ") == 2
    assert "wrong_result" not in output


@pytest.mark.slow
@needs_triton
def test_the_page_on_triton(reader):
    output = reader.follow("docs/pytorch.md")
    assert output.startswith("6000.0\n6000.0\n") and "BLOCK: " in output
    assert "negate" in (reader.folder / "winners.lock").read_text()


@pytest.fixture
def example(reader):
    def lines_of(name):
        done = reader.python(EXAMPLES / f"sdk/{name}.py")
        assert done.stderr == ""
        return done.stdout.splitlines()

    return lines_of


def test_the_example_that_calls_a_winner(example):
    assert float(example("call_the_winner")[0].split()[-1]) < 1e-3


def test_the_example_that_tunes_functions(example):
    lines = example("tune_functions")
    assert [line.split()[0] for line in lines if "wrong_result" in line] == ["unshifted"]
    assert len(lines) == 5


def test_the_example_of_one_tune_for_many_processes(example):
    lines = example("one_tune_for_the_fleet")
    assert lines == [lines[0]] * 4
    assert "checked by agreement" in lines[0]


@pytest.mark.slow
@needs_triton
def test_the_triton_example(example):
    assert example("triton_autotune")[0] == "right: True"


@pytest.mark.slow
def test_the_example_of_a_fallback_and_a_lock_file(example):
    assert [line.split()[-1] for line in example("never_in_the_way")] == ["48.0"] * 3


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    text = re.sub(r"`[^`]*`", "", BLOCK.sub("", page.read_text()))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_architecture_names_only_files_that_exist():
    paths = re.findall(r"`(\w+/[\w/]*(?:\.py)?)`", (ROOT / "docs/architecture.md").read_text())
    assert len(paths) > 50
    assert [path for path in paths if not ((ROOT / path).exists() or (ROOT / "app/shapetune" / path).exists())] == []
