"""A pytest plugin that decides where the `cuda` tests run."""

from functools import cache

import pytest

from shapetune.worker.supervisor import count_gpus

gpus = cache(count_gpus)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not gpus():
        pytest.skip("needs an NVIDIA GPU and the cuda extra")


@pytest.fixture(scope="session", params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return request.param
