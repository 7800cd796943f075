import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import settings

import shapetune as st
from tests.postgres_process import INITDB, Postgres
from tests.service_process import TOKEN, Service

settings.register_profile("quick", derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("service") / "50% naïve?", "--unconfined", DUMMY_SECRET="hunter2") as running:
        yield running


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    """No test sees the user's service or cache, or another test's."""
    for name in [name for name in os.environ if name.startswith("SHAPETUNE_")]:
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


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/store.db"
    return request.getfixturevalue("postgres_server").new_database()
