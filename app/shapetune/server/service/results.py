"""Results that no worker measured: those that clients publish for their own functions, and other tuners'."""

import sqlalchemy as sa

from shapetune.error_codes import Code, RequestError
from shapetune.protocol import messages
from shapetune.protocol.transfers import Added, ForeignHistory, Imported
from shapetune.server.store import imports, published
from shapetune.server.store.changes import Actor
from shapetune.server.store.listings import Page


class PublishedResults:
    """Each token may store `allowance` bytes of them."""

    def __init__(self, engine: sa.Engine, allowance: int) -> None:
        self._engine, self._allowance = engine, allowance

    def lease(self, request: messages.LeaseRequest) -> messages.Lease:
        with self._engine.begin() as connection:
            return published.lease(connection, request)

    def publish(self, publication: messages.Publication, actor: Actor) -> messages.Published:
        with self._engine.begin() as connection:
            return published.publish(connection, publication, actor, self._allowance)

    def read(self, subject: messages.Subject) -> messages.Published:
        with self._engine.connect() as connection:
            if found := published.read(connection, published.address_of(subject)):
                return found
        raise RequestError(Code.NOT_TUNED, "key", f"{subject.set} has no published result for it on {subject.device}")


class ImportedResults:
    def __init__(self, engine: sa.Engine) -> None:
        self._engine = engine

    def add(self, history: ForeignHistory) -> Added:
        with self._engine.begin() as connection:
            return imports.add(connection, history)

    def latest(self, name: str | None, page: Page) -> list[Imported]:
        with self._engine.connect() as connection:
            return imports.latest(connection, page, name)

    def delete(self, id: str) -> Imported:
        with self._engine.begin() as connection:
            if deleted := imports.delete(connection, id):
                return deleted
        raise RequestError(Code.NOT_FOUND, "id", f"there is no import {id!r}")
