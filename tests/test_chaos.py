import subprocess
import sys

import pytest

from tests.postgres_process import INITDB
from tests.sets import ROOT


@pytest.mark.slow
@pytest.mark.skipif(not INITDB, reason="needs PostgreSQL's server programs")
@pytest.mark.timeout(600)
def test_a_short_chaos_run_loses_nothing():
    """How soon jobs are taken over is left to the benchmark, since a busy machine decides that too."""
    command = [sys.executable, "-m", "benchmarks.chaos", "--jobs=140", "--rounds=1", "--takeover=60"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "140 accepted jobs, 140 keys: {'done': 140}" in done.stdout
