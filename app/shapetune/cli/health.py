"""The check of `shapetune health`, for containers. It loads next to nothing, since it runs all the time."""

import time
from pathlib import Path

from shapetune import local
from shapetune.cli.failure import Failure

_STALE_SECONDS = 6.0


def check_health(data: str | None) -> None:
    folder = Path(data).expanduser() if data else local.default_data_folder()
    try:
        age = time.time() - local.health_file(folder).stat().st_mtime
    except OSError:
        raise Failure(f"no service is running on {folder}") from None
    if age > _STALE_SECONDS:
        raise Failure(f"the service on {folder} was last healthy {age:.0f} s ago")
    print("ok")
