"""What a set's page shows: for one version and device, the map and the list of its winners."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import sqlalchemy as sa

from shapetune.api.catalogue import Catalogue
from shapetune.api.dashboard.key_table import KeyTable, KeyTables
from shapetune.api.dashboard.legend import legend_of
from shapetune.api.dashboard.paging import paged
from shapetune.api.dashboard.winner_map import lay_out
from shapetune.messages import Where
from shapetune.store import changes, dashboard, devices, listings

_VERSIONS = listings.Page(100)
_CHANGES = listings.Page(10)


class SetView:
    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue, self._tables = catalogue, KeyTables()

    def read(
        self, connection: sa.Connection, name: str, where: Where, page: int, query: Mapping[str, str]
    ) -> dict[str, Any]:
        kernel_set = self._catalogue.kernel_set(connection, name, where.version)
        version, listing = kernel_set.version, devices.listing(connection)
        stored = dashboard.winners_by_device(connection, version)
        counts = {device.id: stored[device.id][0] if device.id in stored else 0 for device in listing}
        if where.device and where.device not in counts:
            device = self._catalogue.device(connection, where.device, kernel_set).id
        else:
            device = where.device or max(counts, key=counts.__getitem__, default="")

        table = self._tables.get(connection, version, device, *stored[device]) if device in stored else KeyTable([])
        winner_map = lay_out(table, query)
        won = dashboard.winners_at(connection, version, device, [cell.key for cell in winner_map.cells.values()])
        return {
            "kernel_set": kernel_set,
            "versions": listings.versions(connection, name, _VERSIONS),
            "device": device,
            "counts": counts,
            "mapped": len(table.keys),
            "map": winner_map,
            "won": won,
            "legend": legend_of(winner.name for _, winner in won.values()),
            "keys": paged(partial(listings.tuned_keys, connection, version, device), page, counts.get(device)),
            "changes": changes.latest(connection, _CHANGES, name),
        }
