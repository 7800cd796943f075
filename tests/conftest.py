import inspect
import os
import shutil
import sqlite3
import tempfile
from contextlib import ExitStack, closing, nullcontext
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings

import shapetune as st
from shapetune.server.settings import Settings
from tests.fork_server import ForkServer
from tests.postgres_process import INITDB, Postgres
from tests.service_process import TOKEN, Service, users_settings

SEEDED = {"SHAPETUNE_SEARCH_SEED": 0}

settings.register_profile("quick", derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.hookimpl(tryfirst=True, optionalhook=True)
def pytest_xdist_auto_num_workers(config):
    """None at all for one file, where they would not pay for their start, or beside a GPU, where tunes would
    disturb each other."""
    is_one_file = len(config.args) == 1 and ".py" in config.args[0]
    return 0 if is_one_file or Path("/dev/nvidiactl").exists() else None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        for mark in item.iter_markers("slow_when"):
            is_slow = mark.kwargs["case"]
            if is_slow(*(item.callspec.params[name] for name in inspect.signature(is_slow).parameters)):
                item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session", autouse=True)
def own_locks(tmp_path_factory):
    """Tunes do not wait for those of another test process, or for the user's."""
    os.environ["SHAPETUNE_LOCKS"] = str(tmp_path_factory.mktemp("locks"))


@pytest.fixture(scope="session")
def forks():
    with closing(ForkServer()) as server:
        yield server


@pytest.fixture(autouse=True)
def quick_starts(request, forks):
    """The commands and services that a test starts are forked. Shared services start as a user's would, as do all
    those of the CUDA path."""
    with nullcontext() if request.node.get_closest_marker("cuda") else forks.in_use():
        yield


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    folder = tmp_path_factory.mktemp("service") / "50% naïve?"
    with Service(folder, "--unconfined", DUMMY_SECRET="hunter2", **SEEDED) as running:
        yield running


@pytest.fixture(scope="session")
def ready_made(tmp_path_factory):
    """Gives a data folder whose store is migrated and whose CPU is measured, which is half of a first start."""

    @cache
    def folder():
        with Service(tmp_path_factory.mktemp("ready"), "--devices=cpu", "--unconfined") as first:
            return first.data

    return folder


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
def start_service(tmp_path, ready_made):
    """For tests that stop, break or configure a service of their own."""
    with ExitStack() as stack:

        def start(*options, folder="own", devices="cpu", unconfined=True, **more):
            options += (f"--devices={devices}",) if devices else ("--no-worker",)
            options += ("--unconfined",) if unconfined else ()
            if devices == "cpu" and not (tmp_path / folder).exists():
                _copy_data(ready_made(), tmp_path / folder / "data", options)
            return stack.enter_context(Service(tmp_path / folder, *options, **SEEDED | more))

        yield start


def _copy_data(source, data, options):
    data.mkdir(mode=0o700, parents=True)
    shutil.copytree(source / "binaries", data / "binaries")
    named = (option.removeprefix("--database=") for option in options if option.startswith("--database="))
    for file in Settings(data=data, database=next(named, None)).database_files[:1]:
        if not file.exists():
            with closing(sqlite3.connect(source / "shapetune.db")) as store, closing(sqlite3.connect(file)) as copy:
                store.backup(copy)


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
