"""A service of this process's own. It keeps its results where `shapetune serve` would."""

import os
import re
import secrets
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from shapetune.client import errors
from shapetune.devices.discovery import GPU_NAME


@contextmanager
def embedded_service(device: str | None) -> Iterator[tuple[str, str]]:
    """Its URL and token. Given a `device`, it has one worker, and for the device `none` it has none."""
    if sys.platform != "linux":
        raise errors.ShapetuneError("a service runs only on Linux; set SHAPETUNE_URL and SHAPETUNE_TOKEN to reach one")
    token, parent = secrets.token_urlsafe(32), os.getpid()
    # As an owner it runs only the jobs that this process asks for, so a host that cannot confine is no reason to
    # refuse, and there are no other users to cap its searches for.
    own = {"SHAPETUNE_OWNER": secrets.token_hex(16), "SHAPETUNE_TOKEN": token}
    defaults = {"SHAPETUNE_LOG_LEVEL": "error", "SHAPETUNE_MAX_SEARCH_SECONDS": str(7 * 86400)}
    command = ["serve", "--embedded", "--unconfined", "--host=127.0.0.1", "--port=0"]
    devices = {"SHAPETUNE_DEVICES": _workers_for(device)} if device else {}
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "shapetune", *command],
        env={**defaults, **os.environ, **devices, **own},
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


def _workers_for(device: str) -> str:
    """A name that is no device's is left for the service to refuse, with the names that it knows."""
    if device == "none" or re.fullmatch(GPU_NAME, device):
        return device
    return "cpu"
