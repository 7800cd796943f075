"""`export_lock`: a lock of what this process has used."""

import logging
from collections import defaultdict
from contextlib import closing
from pathlib import Path

from shapetune.client import errors, local_cache
from shapetune.client.local_cache import StrPath
from shapetune.client.operations import locks
from shapetune.formats.lock_file import write_lock

log = logging.getLogger("shapetune")


def export_lock(path: StrPath) -> None:
    """Write every answer that this process has used, with its code, to a file that needs no service. If a set's
    service can still be reached, the file also gets its rule for other shapes, and the code of the runners-up."""
    lock, services = local_cache.used(), defaultdict(list)
    for part, connect in list(local_cache.used_services.items()):
        services[connect].append(part)
    for connect, parts in services.items():
        try:
            with closing(connect()) as client:
                for part in parts:
                    client.perform(locks.complete(lock, part))
        except errors.ShapetuneError as error:
            log.warning(
                "%s gets no new rule for shapes that it lacks, such as those of %s: %s", path, parts[-1].set, error
            )
    write_lock(Path(path), lock)
