"""Lists of what is stored, a page at a time, and the same in the form that exports are written from."""

import sqlalchemy as sa

from shapetune.protocol import messages
from shapetune.protocol.transfers import ExportedResult
from shapetune.server.service.lookups import Lookups
from shapetune.server.service.names import NameResolver
from shapetune.server.store import changes, exports, listings
from shapetune.server.store.listings import Page

__all__ = ["Listings", "Page"]


class Listings:
    """A name that nothing has is an error, not an empty list."""

    def __init__(self, engine: sa.Engine, resolver: NameResolver, lookups: Lookups) -> None:
        self._engine, self._resolver, self._lookups = engine, resolver, lookups

    def sets(self, page: Page) -> list[messages.SetVersion]:
        with self._engine.connect() as connection:
            return listings.sets(connection, page)

    def versions(self, name: str, page: Page) -> list[messages.SetVersion]:
        with self._engine.connect() as connection:
            self._resolver.version(connection, name, None)
            return listings.versions(connection, name, page)

    def winners(self, name: str, where: messages.Where, page: Page) -> list[messages.TunedKey]:
        with self._engine.connect() as connection:
            place = self._resolver.place(connection, name, where)
            return listings.tuned_keys(connection, place.version, place.device, page)

    def jobs(
        self, name: str | None, device: str | None, status: messages.JobStatus | None, page: Page
    ) -> list[messages.JobSummary]:
        with self._engine.connect() as connection:
            if name:
                self._resolver.version(connection, name, None)
            device = device and self._resolver.device(connection, device, None).id
            return listings.jobs(connection, page, name, device, status)

    def changes(self, name: str | None, page: Page) -> list[messages.Change]:
        with self._engine.connect() as connection:
            return changes.latest(connection, page, name)

    def exported_winners(self, name: str, where: messages.Where, page: Page) -> list[ExportedResult]:
        with self._engine.connect() as connection:
            place = self._resolver.place(connection, name, where)
            return exports.winners(connection, place.version, place.device, page)

    def exported_measurements(self, name: str, key: str, where: messages.Where, page: Page) -> list[ExportedResult]:
        ranking = self._lookups.ranking(name, key, where.device, where.version, None)
        with self._engine.connect() as connection:
            if ranking.publisher:
                return exports.published_measurements(connection, ranking, page)
            kernel_set = self._resolver.kernel_set(connection, name, ranking.version)
            return exports.measurements(connection, kernel_set, ranking, page)
