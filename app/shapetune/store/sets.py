"""Sets and their versions."""

import threading
import time

import sqlalchemy as sa
from cachetools import LRUCache

from shapetune.spec.kernel_set import KernelSet
from shapetune.store.database import insert, insert_if_new, outdate_answers
from shapetune.store.models import Set, SetVersion

_PARSED_WEIGHT = 32 * 2**20
_CANDIDATE_WEIGHT = 600
_CURRENT = sa.select(Set.version).where(Set.name == sa.bindparam("name"))


def register(connection: sa.Connection, kernel_set: KernelSet, builtin: bool = False) -> None:
    """Make this version current. A built-in one does not displace a user's own set of the same name."""
    name, version = kernel_set.name, kernel_set.version
    row = {"version": version, "name": name, "document": kernel_set.document, "builtin": builtin}
    connection.execute(insert_if_new(connection, SetVersion), row | {"created_at": time.time()})
    replaceable = Set.version != version
    if builtin:
        replaceable &= Set.version.in_(sa.select(SetVersion.version).where(SetVersion.builtin))
    upsert = insert(connection, Set).values(name=name, version=version)
    changed = upsert.on_conflict_do_update(index_elements=["name"], set_={"version": version}, where=replaceable)
    if connection.execute(changed.returning(Set.name)).first():
        outdate_answers(connection)


def current_version(connection: sa.Connection, name: str) -> str | None:
    return connection.scalar(_CURRENT, {"name": name})


def names(connection: sa.Connection, limit: int = 1000) -> list[str]:
    return list(connection.scalars(sa.select(Set.name).order_by(Set.name).limit(limit)))


class Versions:
    """Stored versions, parsed once. They never change."""

    def __init__(self) -> None:
        self._parsed = LRUCache[str, KernelSet](_PARSED_WEIGHT, _weight)
        self._lock = threading.Lock()

    def get(self, connection: sa.Connection, version: str) -> KernelSet | None:
        with self._lock:
            if (kernel_set := self._parsed.get(version)) is not None:
                return kernel_set
        document = connection.scalar(sa.select(SetVersion.document).where(SetVersion.version == version))
        if document is None:
            return None
        kernel_set = KernelSet.parse(document)
        kernel_set.version = version  # as stored, whatever a later release makes of the document
        with self._lock:
            self._parsed[version] = kernel_set
        return kernel_set


def _weight(kernel_set: KernelSet) -> int:
    return min(
        _PARSED_WEIGHT, 2 * len(str(kernel_set.document)) + _CANDIDATE_WEIGHT * len(kernel_set.candidates.planned)
    )
