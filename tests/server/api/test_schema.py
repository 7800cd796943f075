"""Schemathesis against the OpenAPI spec: no 500, no hang, and no reply that the spec does not describe."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.service_process import TOKEN

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_generated_requests_get_the_replies_that_the_spec_promises(start_service, database_url, tmp_path):
    service = start_service(f"--database={database_url}")
    options = [
        f"--checks={CHECKS}",
        "--max-examples=25",
        "--seed=1",
        "--request-timeout=60",
        "--generation-database=none",
    ]
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{service.url}/openapi.json", *options]
    command += ["--phases=examples,coverage,fuzzing", f"--header=Authorization: Bearer {TOKEN}"]
    done = subprocess.run(
        command, cwd=tmp_path, env=service.environment | {"NO_PROXY": "*"}, capture_output=True, text=True
    )
    assert done.returncode == 0, "\n".join(line[:300] for line in done.stdout.splitlines()) + done.stderr
    assert "Traceback" not in service.log.read_text()
