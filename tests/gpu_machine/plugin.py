"""The pytest plugin of `.ci/gpu`, for a machine that has a GPU and lacks some of the test tools."""

import pytest

from tests.gpu import gpus


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    """Skip a module that imports what is not installed. `.ci/gpu check` proves that no `cuda` test is lost so."""
    report = yield
    error = report.call.excinfo.value if report.failed else None
    while error and not isinstance(error, ModuleNotFoundError):
        error = error.__cause__
    if error and error.name and error.name.partition(".")[0] not in ("shapetune", "tests", "benchmarks"):
        report.outcome, report.longrepr = "skipped", (str(collector.path), 0, f"Skipped: needs {error.name}")
    return report


def pytest_sessionstart(session):
    if not session.config.option.collectonly and not gpus():
        pytest.exit("shapetune finds no GPU, and a test double does not count as one", returncode=2)


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if "double" in item.fixturenames])
    items[:] = [item for item in items if "double" not in item.fixturenames]
