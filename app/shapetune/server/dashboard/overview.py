"""What the first page shows: devices, the queue, sweeps, and the latest tunes and rejections."""

from collections import Counter, defaultdict
from typing import Any

import sqlalchemy as sa

from shapetune.protocol import messages
from shapetune.server.store import checks, counters, dashboard, devices, sets, sweeps
from shapetune.server.store.listings import Page

_QUEUE_ROWS = 10
_SWEEPS = 5
_LATEST = 8
_REJECTIONS = 5
_SETS = 40


def overview(connection: sa.Connection) -> dict[str, Any]:
    depths: dict[str, Counter[str]] = defaultdict(Counter)
    for row in counters.queue_depths(connection):
        depths[row.device][row.status] += row.jobs
    return {
        "devices": sorted(devices.listing(connection), key=lambda device: not device.workers),
        "depths": depths,
        "unfinished": sum(depth.total() for depth in depths.values()),
        "queue": dashboard.front_of_the_queue(connection, _QUEUE_ROWS),
        "sweeps": sweep_list(connection, Page(_SWEEPS)),
        "latest": dashboard.latest_ended(connection, _LATEST),
        "rejections": checks.latest(connection, Page(_REJECTIONS)),
        "sets": sets.names(connection, _SETS),
    }


def sweep_list(connection: sa.Connection, page: Page) -> list[tuple[messages.Sweep, float]]:
    """Each with when it was started."""
    rows = dashboard.latest_sweeps(connection, page)
    return [(sweep, row.created_at) for row in rows if (sweep := sweeps.read(connection, row.id))]
