"""A service for one command, when none is running. It keeps its results where `shapetune serve` would."""

import os
import secrets
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from shapetune.cli.failure import Failure
from shapetune.client import Client


@contextmanager
def embedded_service(device: str | None) -> Iterator[Client]:
    token = secrets.token_urlsafe(32)
    # The only code that it gets is the user's own, so a host that cannot confine is no reason to refuse.
    command = ["serve", "--embedded", "--unconfined", "--host=127.0.0.1", "--port=0"]
    command += ["--devices=cpu"] if device and device.startswith("cpu") else []
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "shapetune", *command],
        env={"SHAPETUNE_LOG_LEVEL": "error", **os.environ, "SHAPETUNE_TOKEN": token},
        stdin=subprocess.PIPE,  # it stops when this closes, however this process ends
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as service:
        assert service.stdout
        greeting = service.stdout.readline()
        if not greeting:
            raise Failure("no service is running, and one could not be started here")
        with Client(greeting.split()[-1], token) as client:
            yield client
