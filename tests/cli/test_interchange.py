import json
import sqlite3

from tests.sets import EXAMPLES

EXAMPLE = EXAMPLES / "from_kernel_tuner"


def test_results_need_no_service_and_go_to_the_store_that_is_named(shapetune):
    first = shapetune("import", EXAMPLE / "cache.json")
    assert "They guide searches of transpose; none is a checked winner." in first.stdout, first.stderr
    # It is new to this store, and the service that the environment names is not asked.
    other = shapetune("import", EXAMPLE / "cache.json", "--data=other", "--json", SHAPETUNE_URL="not a URL")
    assert json.loads(other.stdout)["history"]["added"]
    tables = json.loads(shapetune("export", "other.db", "--data=other", "--json").stdout)["tables"]
    assert (tables["imported_tunes"], tables["winners"]) == ({"exported": 1}, {"exported": 0})


def test_an_import_is_added_once_listed_and_deleted(connected):
    arguments = ("import", EXAMPLE / "cache.json", "--set=listed")
    id = json.loads(connected(*arguments, "--json").stdout)["history"]["id"]
    assert connected(*arguments).stdout.startswith("Nothing added")
    assert connected("import", "--list", "--set=listed").stdout.splitlines()[1].split()[:2] == [id, "listed"]
    assert [connected("import", "--delete", id).returncode for _ in range(2)] == [0, 2]


def test_bad_input_is_named_and_leaves_nothing(connected, tmp_path):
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
        done = connected(*arguments)
        assert (done.returncode, message in done.stderr, "Traceback" in done.stderr) == (2, True, False), done.stderr
    assert not list(tmp_path.glob("out*"))
