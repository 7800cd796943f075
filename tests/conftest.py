import os
import subprocess
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from hypothesis import settings

import shapetune as st
from tests.fork_server import ForkServer
from tests.postgres_process import INITDB, Postgres
from tests.service_process import TOKEN, Service, users_settings

settings.register_profile("quick", derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.hookimpl(tryfirst=True)
def pytest_xdist_auto_num_workers(config):
    """One file's tests are over before a second process would have paid for itself."""
    return 0 if len(config.args) == 1 and ".py" in config.args[0] else None


@pytest.fixture(scope="session", autouse=True)
def own_locks(tmp_path_factory):
    """Tunes do not wait for those of another test process, or for the user's."""
    os.environ["SHAPETUNE_LOCKS"] = str(tmp_path_factory.mktemp("locks"))


@pytest.fixture(scope="session")
def forks():
    with closing(ForkServer()) as server:
        yield server


@pytest.fixture(autouse=True)
def quick_starts(request, monkeypatch, forks):
    """The commands and services that a test starts are forked. Shared services start as a user's would, as do all
    those of the CUDA path."""
    if not request.node.get_closest_marker("cuda"):
        monkeypatch.setattr(subprocess.Popen, "_execute_child", forks.hook())


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("service") / "50% naïve?", "--unconfined", DUMMY_SECRET="hunter2") as running:
        yield running


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    """No test sees the user's service or cache, or another test's."""
    for name in users_settings():
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def client(service):
    with st.Client(service.url, TOKEN) as connected:
        yield connected


@pytest.fixture
def start_service(tmp_path):
    """For tests that stop, break or configure a service of their own."""
    with ExitStack() as stack:

        def start(*options, folder="own", devices="cpu", unconfined=True, **more):
            options += (f"--devices={devices}",) if devices else ("--no-worker",)
            options += ("--unconfined",) if unconfined else ()
            return stack.enter_context(Service(tmp_path / folder, *options, **more))

        yield start


@pytest.fixture(scope="session")
def postgres_server():
    if not INITDB:
        pytest.skip("needs PostgreSQL's server programs")
    with tempfile.TemporaryDirectory() as folder, Postgres(Path(folder)) as server:
        yield server


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def database_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/store.db"
    return request.getfixturevalue("postgres_server").new_database()
