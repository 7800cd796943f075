import subprocess
import sys

import pytest

from tests.service_process import TOKEN, clean_environment


@pytest.fixture
def shapetune(tmp_path):
    def run(*arguments, prefix=(), **environment):
        command = [*prefix, sys.executable, "-m", "shapetune", *map(str, arguments)]
        env = clean_environment(tmp_path, COLUMNS=120, **environment)
        return subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)

    return run


@pytest.fixture
def connected(shapetune, service):
    return lambda *arguments: shapetune(*arguments, SHAPETUNE_URL=service.url, SHAPETUNE_TOKEN=TOKEN)
