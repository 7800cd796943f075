"""A service of this process's own. It keeps its results where `shapetune serve` would."""

import os
import secrets
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from shapetune.client import errors


@contextmanager
def embedded_service(device: str | None) -> Iterator[tuple[str, str]]:
    """Its URL and token. For the device `none` it has no worker."""
    token, parent = secrets.token_urlsafe(32), os.getpid()
    # It gets only code that this user chose to run, so a host that cannot confine is no reason to refuse.
    command = ["serve", "--embedded", "--unconfined", "--host=127.0.0.1", "--port=0"]
    command += ["--no-worker"] if device == "none" else ["--devices=cpu"] if (device or "").startswith("cpu") else []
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
            raise errors.ShapetuneError("a service could not be started here; it printed why")
        try:
            yield greeting.split()[-1], token
        finally:
            if os.getpid() == parent:
                service.terminate()  # a forked child may be holding its standard input open
