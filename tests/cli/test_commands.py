import json
import subprocess
import sys
import zipfile

import pytest

from tests.server.sandbox.test_confinement import WITHOUT_LANDLOCK
from tests.sets import EXAMPLES, ROOT, kernel, make_set, python

MATMUL = ["tune", "matmul", "a=64x32", "b=32x48", "--device", "cpu"]


def test_tune_needs_no_service_and_remembers(shapetune):
    first, second = shapetune(*MATMUL), shapetune(*MATMUL)
    assert first.returncode == 0, first.stderr
    assert "matmul K=32,M=64,N=64,T=float32 on cpu-" in first.stdout
    assert "tuned in" in first.stdout
    assert second.stderr == ""
    assert "from the store" in second.stdout
    assert first.stdout.splitlines()[:-1] == second.stdout.splitlines()[:-1]
    times = [
        float(line.split()[2].replace(",", "")) for line in first.stdout.splitlines() if line[:2].strip().isdigit()
    ]
    assert len(times) > 3
    assert times == sorted(times)


def test_tune_runs_the_users_own_file_on_a_host_that_cannot_confine(shapetune):
    done = shapetune("tune", EXAMPLES / "saxpy/saxpy.toml", "x=1000", "--device=cpu", "--json", prefix=WITHOUT_LANDLOCK)
    assert json.loads(done.stdout)["winner"]["tunable"] == "loop"


def test_tune_takes_dtypes_and_scalars(connected):
    assert json.loads(connected(*MATMUL, "--dtype", "float64", "--json").stdout)["key"].endswith("T=float64")
    done = connected("tune", EXAMPLES / "saxpy/saxpy.toml", "--device=cpu", "x=33:float32", "alpha=2", "--json")
    assert json.loads(done.stdout)["key"] == "N=64"


def test_a_failed_tune_shows_each_reason_as_plain_text(connected, tmp_path):
    noisy = python("def f(x): raise ValueError('[red]\\x1b[2J[/oops]')", "noisy")
    (tmp_path / "set.json").write_text(json.dumps(make_set(kernel("empty", ""), noisy)))
    done = connected("tune", "set.json", "x=10", "--device=cpu")
    assert done.returncode == 1
    assert "empty: y[0] is nan" in done.stdout
    assert "ValueError: [red] [2J[/oops]" in done.stdout
    assert "every candidate failed" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["matmul", "a=8x4", "b=5x8"], "K is 5 here but 4"),
        (["matmul", "a=8xfour"], "a: expected a shape"),
        (["matmul", "8x4"], "expected NAME=VALUE"),
        (["matmul", "z=8x4"], "unknown argument 'z'"),
        (["matmull", "a=8x4"], "did you mean 'matmul'"),
        (["gone.toml", "a=8x4"], "cannot read gone.toml"),
    ],
)
def test_bad_input_is_one_line_and_exit_code_2(connected, arguments, words):
    done = connected("tune", *arguments)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert words in done.stderr


def test_serve_says_why_it_cannot_start(shapetune, service):
    for options, environment, words in [
        ([f"--port={service.url.rpartition(':')[2]}"], {}, "cannot listen"),
        (["--port=0", "--no-worker", "--database=mysql://x/y"], {}, "sqlite:///FILE or postgresql"),
        (["--port=0", "--devices=cpu"], {"CC": "no-such-compiler"}, "no C compiler"),
    ]:
        done = shapetune("serve", *options, **environment)
        assert (done.returncode, words in done.stderr, "Traceback" in done.stderr) == (1, True, False), done.stderr


@pytest.mark.slow
def test_the_wheel_tunes_outside_the_checkout(shapetune, tmp_path):
    pytest.importorskip("hatchling")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    zipfile.ZipFile(*tmp_path.glob("*.whl")).extractall(site := tmp_path / "site")
    assert list(site.glob("shapetune/server/store/migrations/versions/0001_*.py"))
    done = shapetune(*MATMUL, PYTHONPATH=site)
    assert "Winner:" in done.stdout, done.stderr


@pytest.mark.slow
def test_a_command_says_which_store_it_uses_while_the_service_is_away(shapetune, start_service, tmp_path):
    service = start_service(devices=None, XDG_DATA_HOME=tmp_path, SHAPETUNE_TOKEN="")
    assert shapetune("register", EXAMPLES / "saxpy/saxpy.toml").stderr == ""
    assert not (tmp_path / "shapetune/shapetune.db").exists()
    for leave in (service.stop, service.kill):
        leave()
        note = shapetune("register", EXAMPLES / "saxpy/saxpy.toml").stderr
        assert f"{service.data}/shapetune.db is not running" in note
        assert f"uses the store {tmp_path}/shapetune/shapetune.db" in note
        service.start()
    assert f"for your service's, {service.data}/shapetune.db" in shapetune("prune").stderr
    assert shapetune("prune", f"--data={service.data}").stderr == ""
