"""`shapetune health`, for a container's health check. It loads next to nothing, since it runs all the time."""

import argparse
import time
from pathlib import Path

from shapetune import local
from shapetune.cli.failure import Failure

_STALE_SECONDS = 6.0


def run(options: argparse.Namespace) -> None:
    data = Path(options.data).expanduser() if options.data else local.default_data_folder()
    try:
        silence = time.time() - local.health_file(data).stat().st_mtime
    except OSError:
        raise Failure(f"no service is running on {data}") from None
    if silence > _STALE_SECONDS:
        raise Failure(f"the service on {data} was last healthy {silence:.0f} s ago")
    print("ok")
