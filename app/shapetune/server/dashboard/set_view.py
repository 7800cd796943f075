"""What a set's page shows: its versions and, for one version and device, the map and the list of its winners."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import sqlalchemy as sa

from shapetune.protocol import messages
from shapetune.server.dashboard.key_table import KeyTable, KeyTables
from shapetune.server.dashboard.legend import legend_of
from shapetune.server.dashboard.paging import paged
from shapetune.server.dashboard.predicted_cells import PredictedCells
from shapetune.server.dashboard.winner_map import lay_out
from shapetune.server.service.names import NameResolver, Place
from shapetune.server.store import changes, dashboard, devices, listings, published
from shapetune.server.store.dashboard import Served
from shapetune.server.store.listings import Page
from shapetune.spec.kernel_set import KernelSet

VERSIONS_OFFERED = Page(100)
_CHANGES = Page(10)


@dataclass(frozen=True)
class Chosen:
    """One version on one device. `served` is for each device that can be chosen. Functions have no `kernel_set`."""

    place: Place
    kernel_set: KernelSet | None
    served: dict[str, Served]


def choose(connection: sa.Connection, resolver: NameResolver, name: str, where: messages.Where) -> Chosen:
    """Unless one is named, the device is that with the most winners."""
    found = resolver.version(connection, name, where.version)
    if isinstance(found, str):
        place, kernel_set, known = Place(name, "functions", found, ""), None, published.devices(connection, found)
    else:
        listing = sorted(devices.listing(connection), key=lambda device: not device.workers)
        place, kernel_set, known = Place(name, "registered", found.version, ""), found, [each.id for each in listing]
    served = {device: dashboard.served(connection, place.version, device) for device in known}
    if where.device and where.device not in served:
        # Functions whose last winner on it has gone are still shown there.
        is_hardware = not kernel_set and dashboard.has_hardware(connection, where.device)
        device = where.device if is_hardware else resolver.place(connection, name, where).device
        served.setdefault(device, Served())
    else:
        device = where.device or max(served, key=lambda device: served[device].keys, default="")
    return Chosen(place._replace(device=device), kernel_set, served)


class SetView:
    def __init__(self, resolver: NameResolver) -> None:
        self._resolver, self._tables, self._predicted = resolver, KeyTables(), PredictedCells()

    def read(
        self,
        connection: sa.Connection,
        name: str,
        where: messages.Where,
        page: int,
        versions_page: int,
        query: Mapping[str, str],
    ) -> dict[str, Any]:
        chosen = choose(connection, self._resolver, name, where)
        place, served = chosen.place, chosen.served.get(chosen.place.device, Served())
        table = self._tables.get(connection, place, served) if served.keys else KeyTable([])
        winner_map = lay_out(table, query) if chosen.kernel_set else None
        mapped = [cell.key for cell in winner_map.cells.values()] if winner_map else []
        won = dashboard.winners_at(connection, place.version, place.device, mapped)
        kernel_set = chosen.kernel_set
        predicted = self._predicted.of(connection, place, kernel_set, winner_map) if kernel_set and winner_map else {}

        def listed(page: Page) -> list[dashboard.Won]:
            if served.keys > len(table.keys):
                keys = dashboard.keys_by_text(connection, place.version, place.device, page)
            else:
                keys = table.in_order[page.offset : page.offset + page.limit]
            found = dashboard.winners_at(connection, place.version, place.device, keys)
            return [found[key] for key in keys if key in found]

        return {
            **vars(chosen),
            "count": served.keys,
            "offered": listings.versions(connection, name, VERSIONS_OFFERED),
            "versions": paged(partial(listings.versions, connection, name), versions_page),
            "mapped": len(table.keys),
            "map": winner_map,
            "won": won,
            "predicted": predicted,
            "legend": legend_of((each.winner.name for each in won.values()), (c.winner for c in predicted.values())),
            "keys": paged(listed, page, served.keys),
            "changes": changes.latest(connection, _CHANGES, name),
        }
