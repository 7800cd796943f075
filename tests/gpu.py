"""A pytest plugin that decides where the `cuda` tests run: on a GPU, or with none on `tests/devices/double/`.

`@pytest.mark.cuda(needs="a real clock")` marks a test that the double cannot run.
"""

import shutil
from contextlib import contextmanager
from functools import cache

import pytest

from shapetune.server.worker.supervisor import count_gpus
from tests.devices import double as test_double
from tests.service_process import Service

gpus = cache(count_gpus)  # real ones: it is first asked before the double can be in place
_WHOLE_FILES = {
    "test_functions.py": "PyTorch on a GPU",
    "test_triton.py": "PyTorch on a GPU",
    "test_catalogue.py": "a GPU's speed; the `emulated` rig runs the same kernels",
}


def pytest_report_header():
    if gpus():
        return f"cuda tests: on real GPUs, of which there are {gpus()}"
    return "cuda tests: there is no GPU, so they run on a test double, and count as slow"


def _uses_the_double(item):
    return "double" in item.fixturenames or bool(item.get_closest_marker("cuda") and not gpus())


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    gpus()
    for item in filter(_uses_the_double, items):
        needs = [mark.kwargs["needs"] for mark in item.iter_markers("cuda") if mark.kwargs]
        needs += [_WHOLE_FILES[item.path.name]] if item.path.name in _WHOLE_FILES else []
        if "double" in item.fixturenames:
            needs = []
        if not shutil.which("c++"):
            needs.append("a GPU, or a C++ compiler for the test double")
        item.add_marker(pytest.mark.cuda)
        item.add_marker(pytest.mark.slow)
        item.add_marker(pytest.mark.timeout(600))  # each candidate is compiled twice
        if needs:
            item.add_marker(pytest.mark.skip(reason=f"needs {needs[0]}"))


@pytest.fixture(scope="session", params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return request.param


@contextmanager
def _double_in_place():
    try:
        with pytest.MonkeyPatch.context() as monkeypatch:
            test_double.enter(monkeypatch)
            yield
    finally:
        test_double.leave()


@pytest.fixture(scope="session")
def _doubles_folder(tmp_path_factory):
    test_double.create(tmp_path_factory.mktemp("double"))


@pytest.fixture(scope="session")
def _doubles_service(_doubles_folder, tmp_path_factory):
    with _double_in_place():
        service = Service(tmp_path_factory.mktemp("service"), "--unconfined", DUMMY_SECRET="hunter2")
    with service:
        yield service


@pytest.fixture
def double(_doubles_folder):
    """The double's settings, through which a test injects faults."""
    with _double_in_place():
        yield test_double.settings()


@pytest.fixture(autouse=True)
def _on_the_double(request, monkeypatch):
    """For as long as a test is on the double, the shared `service`, and so `client`, lead to one that is on it too."""
    if not _uses_the_double(request.node):
        return
    if "service" in request.fixturenames:
        for name, value in vars(request.getfixturevalue("_doubles_service")).items():
            monkeypatch.setattr(request.getfixturevalue("service"), name, value)
    request.getfixturevalue("double")
