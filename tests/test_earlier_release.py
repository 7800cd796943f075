"""Release 0.2.0 itself, from this repository's history, writes a store, an export and a lock file for today's code."""

import shutil
import subprocess
import sys
from importlib.util import find_spec

import pytest

import shapetune as st
from tests.gpu import gpus
from tests.service_process import TOKEN, Service, clean_environment
from tests.sets import ROOT

pytestmark = pytest.mark.slow
RELEASE = "aab560a"
# Prints what a registered set and a set of functions run. Its argument is `on_miss`.
PROGRAM = """
import sys, numpy as np, shapetune as st

def times(x): return x * 2
def plus(x): return x + x

client, x = st.Client(), np.ones(1000, "float32")
tuner, doubling = st.Tuner(client, on_miss=sys.argv[1]), st.TunableSet("doubling", len, [times, plus], reference=times)
print(client.kernel("saxpy", on_miss=sys.argv[1])(x=x, y=x.copy()).sum(), tuner.execute(doubling, x).sum())
print(tuner.result(doubling, 1000).origin)
st.export_lock(f"{sys.argv[1]}.lock")
"""


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """Its tree, with the package laid out as pip installs it."""
    folder = tmp_path_factory.mktemp("release")
    archive = shutil.which("git") and subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True).stdout
    if not archive:
        pytest.skip("needs git, and this repository's history")
    subprocess.run(["tar", "x"], input=archive, cwd=folder, check=True)
    (folder / "app").rename(folder / "site-packages")
    (folder / "migrations").rename(folder / "site-packages/shapetune/store/migrations")
    return folder


def test_what_it_stored_is_served_with_no_new_tune(release, tmp_path):
    old = ["env", f"PYTHONPATH={release}/site-packages"]

    def run(*arguments, prefix=("env",), home="home", **settings):
        environment = clean_environment(tmp_path / home, SHAPETUNE_TOKEN=TOKEN, **settings)
        return subprocess.check_output([*prefix, sys.executable, *arguments], env=environment, cwd=tmp_path, text=True)

    with Service(tmp_path, "--devices=cpu", "--unconfined", prefix=old) as service:
        service.client.register(release / "examples/saxpy/saxpy.toml")
        before = run("-c", PROGRAM, "wait", prefix=old, SHAPETUNE_URL=service.url)
        winners, jobs = service.client.winners("saxpy"), service.client.jobs()
        run("-m", "shapetune", "export", "export.db", f"--data={service.data}", prefix=old)
    assert len(winners) == len(jobs) == 1

    locked = {"SHAPETUNE_LOCK": tmp_path / "wait.lock", "SHAPETUNE_URL": "http://127.0.0.1:1"}
    assert run("-c", PROGRAM, "fail", home="locked", **locked) == before
    run("-m", "shapetune", "lock", "merged.lock", "--merge", "wait.lock", "fail.lock")
    assert run("-c", PROGRAM, "fail", home="merged", **locked | {"SHAPETUNE_LOCK": tmp_path / "merged.lock"}) == before
    with st.Store(data=tmp_path / "imported/data", create=True) as store:
        store.import_file(tmp_path / "export.db")
    for folder in (tmp_path, tmp_path / "imported"):
        with Service(folder, "--devices=cpu", "--unconfined") as service:
            assert run("-c", PROGRAM, "fail", home=f"{folder.name}-host", SHAPETUNE_URL=service.url) == before
            assert service.client.winners("saxpy") == winners
            assert [job.job for job in service.client.jobs()] == [jobs[0].job]


def test_its_example_programs_run(release, service, tmp_path):
    settings = {"SHAPETUNE_URL": service.url, "SHAPETUNE_TOKEN": TOKEN, "TRITON_INTERPRET": int(not gpus())}
    has_triton = find_spec("triton") and find_spec("torch")
    programs = [path for path in (release / "examples/sdk").glob("*.py") if has_triton or "triton" not in path.name]
    assert len(programs) >= 4
    for program in programs:
        command, environment = [sys.executable, program], clean_environment(tmp_path, **settings)
        done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, ""), program.name
