import json
import sqlite3
from pathlib import Path
from subprocess import CompletedProcess

import pytest

from shapetune.cli.main import main
from shapetune.spec.files import read_set
from shapetune.spec.kernel_set import KernelSet
from tests.service_process import TOKEN
from tests.sets import EXAMPLES

EXAMPLE = EXAMPLES / "from_kernel_tuner"


@pytest.fixture
def here(service, tmp_path, monkeypatch, capsys):
    """The command in this process, which spares a second of imports each time."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SHAPETUNE_URL", service.url)
    monkeypatch.setenv("SHAPETUNE_TOKEN", TOKEN)

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["shapetune", *map(str, arguments)])
        try:
            main()
        except SystemExit as ending:
            return CompletedProcess(arguments, ending.code, *capsys.readouterr())
        return CompletedProcess(arguments, 0, *capsys.readouterr())

    return run


def test_results_need_no_service_and_go_to_the_store_that_is_named(shapetune, here):
    first = shapetune("import", EXAMPLE / "cache.json")
    assert "They guide searches of transpose; none is a checked winner." in first.stdout, first.stderr
    # It is new to this store, and the service that the environment names is not asked.
    other = shapetune("import", EXAMPLE / "cache.json", "--data=other", "--json", SHAPETUNE_URL="not a URL")
    assert json.loads(other.stdout)["history"]["added"]
    tables = json.loads(here("export", "other.db", "--data=other", "--json").stdout)["tables"]
    assert (tables["imported_tunes"], tables["winners"]) == ({"exported": 1}, {"exported": 0})


def test_an_import_is_added_once_listed_and_deleted(here):
    arguments = ("import", EXAMPLE / "cache.json", "--set=listed")
    id = json.loads(here(*arguments, "--json").stdout)["history"]["id"]
    assert here(*arguments).stdout.startswith("Nothing added")
    assert here("import", "--list", "--set=listed").stdout.splitlines()[1].split()[:2] == [id, "listed"]
    assert [here("import", "--delete", id).returncode for _ in range(2)] == [0, 2]


def test_bad_input_is_named_and_leaves_nothing(here, tmp_path):
    (tmp_path / "t4.json").write_text('{"results": []}')
    with sqlite3.connect(tmp_path / "store.json") as store:
        store.execute("CREATE TABLE t (c)")
    for arguments, message in [
        (["export", "out.csv"], "out.csv is for one set's results: name it with --set"),
        (["export", "out.JSON.gz"], "name it with --set"),
        (["export", "out.db", "--key=N=1"], "--key is for one set's results"),
        (["export", "out.csv", "--set=matmull"], "did you mean 'matmul'"),
        (["export", "out.csv", "--set=matmul", "--data=out"], "there is no store at"),
        (["import", "t4.json"], "name one with --set"),
        (["import", "store.json", "--set=s"], "is a whole store, so it does not go with --set"),
        (["import", EXAMPLE / "cache.json", "--to=out.json"], "only T1 input can be written as a set"),
        (["import", EXAMPLE / "t1.json", "--kernel=absent.cu"], "cannot read absent.cu"),
    ]:
        done = here(*arguments)
        assert (done.returncode, message in done.stderr) == (2, True), done.stderr
    assert not list(tmp_path.glob("out*"))


def test_t1_is_written_as_a_set_with_no_service(here, monkeypatch):
    monkeypatch.setenv("SHAPETUNE_URL", "not a URL")
    report = json.loads(here("import", EXAMPLE / "t1.json", "--to=set.json", "--json").stdout)
    assert (report["set"], report["registration"]) == ("transpose", None)
    assert "KernelSpecification.GlobalSize" in [note["field"] for note in report["notes"]]
    assert len(KernelSet.parse(read_set(Path(report["written"]))).candidates) == 300
