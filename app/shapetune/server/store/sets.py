"""Sets and their versions."""

import json
import threading
import time
from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa
from cachetools import LRUCache

from shapetune.protocol import messages
from shapetune.server.store import checks, winners
from shapetune.server.store.database import insert_if_new
from shapetune.server.store.models import ChangeRow, SetRow, SetVersionRow
from shapetune.server.store.revisions import outdate_answers
from shapetune.spec.kernel_set import KernelSet

_PARSED_WEIGHT = 32 * 2**20
_CANDIDATE_WEIGHT = 600
_VERSIONS_COMPARED = 10
_CURRENT = sa.select(SetRow.version).where(SetRow.name == sa.bindparam("name"))


def register(
    connection: sa.Connection, kernel_set: KernelSet, builtin: bool = False, current: bool = True
) -> tuple[bool, bool]:
    """Returns whether the version is new, and whether it has now become current. A set's first always does. A
    built-in one does so only when it is new, which leaves a rollback in force, and displaces no user's own."""
    name, version = kernel_set.name, kernel_set.version
    row = {"version": version, "name": name, "document": kernel_set.document, "builtin": builtin}
    is_new = connection.scalar(insert_if_new(connection, SetVersionRow), row | {"created_at": time.time()}) is not None
    if is_new and (earlier := _same_code(connection, kernel_set)):
        winners.inherit(connection, version, earlier)
        checks.inherit(connection, version, earlier)
    if connection.scalar(insert_if_new(connection, SetRow), {"name": name, "version": version}):
        return is_new, True
    if builtin:
        current = is_new and bool(
            connection.scalar(sa.select(SetVersionRow.builtin).join(SetRow).where(SetRow.name == name))
        )
    return is_new, current and make_current(connection, name, version)


def _same_code(connection: sa.Connection, kernel_set: KernelSet) -> str | None:
    """A version that differs from this one only in its description: the current one, or else the latest."""
    others = sa.select(SetVersionRow.version, SetVersionRow.document).filter_by(name=kernel_set.name, functions=False)
    is_current = SetVersionRow.version.in_(sa.select(SetRow.version).filter_by(name=kernel_set.name))
    others = others.where(SetVersionRow.version != kernel_set.version).order_by(
        ~is_current, SetVersionRow.created_at.desc()
    )
    code = _code(kernel_set.document)
    rows = connection.execute(others.limit(_VERSIONS_COMPARED)).all()
    return next((row.version for row in rows if _code(row.document) == code), None)


def _code(document: Mapping[str, Any]) -> str:
    """As text, in which 1, 1.0 and true differ."""
    return json.dumps({**document, "description": ""}, sort_keys=True)


def make_current(connection: sa.Connection, name: str, version: str) -> bool:
    """False if it was already."""
    changed = connection.execute(
        sa.update(SetRow).where(SetRow.name == name, SetRow.version != version).values(version=version)
    )
    if changed.rowcount:
        outdate_answers(connection)
    return bool(changed.rowcount)


def previous_version(connection: sa.Connection, name: str) -> str | None:
    """The one that the current version replaced when it was registered. Where that is not on record, the one
    stored before it."""
    current = connection.execute(
        sa.select(SetVersionRow.version, SetVersionRow.created_at).join(SetRow).where(SetRow.name == name)
    ).first()
    if current is None:
        return None
    on_record = sa.select(ChangeRow.replaced).filter_by(name=name, version=current.version, action="register")
    if registration := connection.execute(on_record.order_by(ChangeRow.at.desc()).limit(1)).first():
        return registration[0]
    earlier = sa.select(SetVersionRow.version).filter_by(name=name, functions=False)
    earlier = earlier.where(SetVersionRow.created_at < current.created_at)
    return connection.scalar(earlier.order_by(SetVersionRow.created_at.desc()).limit(1))


def current_version(connection: sa.Connection, name: str) -> str | None:
    return connection.scalar(_CURRENT, {"name": name})


def function_version(connection: sa.Connection, name: str, wanted: str | None) -> str | None:
    """Of a client's functions: the latest, the `previous`, or one named as the service or the client names it."""
    query = sa.select(SetVersionRow.version).filter_by(name=name, functions=True)
    if wanted and wanted != "previous":
        return connection.scalar(
            query.where(SetVersionRow.version.in_([wanted, messages.function_version(name, wanted)]))
        )
    return connection.scalar(query.order_by(SetVersionRow.created_at.desc()).offset(1 if wanted else 0).limit(1))


def names(connection: sa.Connection, limit: int = 1000) -> list[str]:
    return list(connection.scalars(sa.select(SetVersionRow.name).distinct().order_by(SetVersionRow.name).limit(limit)))


class Versions:
    """Stored versions, parsed once. They never change."""

    def __init__(self) -> None:
        self._parsed = LRUCache[str, KernelSet](_PARSED_WEIGHT, _weight)
        self._lock = threading.Lock()

    def get(self, connection: sa.Connection, version: str) -> KernelSet | None:
        with self._lock:
            if (kernel_set := self._parsed.get(version)) is not None:
                return kernel_set
        document = connection.scalar(sa.select(SetVersionRow.document).filter_by(version=version, functions=False))
        if document is None:
            return None
        kernel_set = KernelSet.stored(document, version)
        with self._lock:
            self._parsed[version] = kernel_set
        return kernel_set


def _weight(kernel_set: KernelSet) -> int:
    return min(
        _PARSED_WEIGHT, 2 * len(str(kernel_set.document)) + _CANDIDATE_WEIGHT * len(kernel_set.candidates.planned)
    )
