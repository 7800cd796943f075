"""Which devices' results hold for a set on a device: those of the same hardware whose toolchains differ only in parts
that the set does not use. A result stays stored under the device that found it."""

import threading
from typing import NamedTuple

import sqlalchemy as sa
from cachetools import LRUCache
from sqlalchemy.orm import aliased

from shapetune.server.store.models import DeviceRow, SetVersionRow, WinnerRow
from shapetune.spec.dependencies import agree, parts_used
from shapetune.spec.model import SetSpec
from shapetune.spec.properties import Kind

_OWN = aliased(DeviceRow)
_OF_THE_HARDWARE = (
    sa.select(DeviceRow.id, DeviceRow.toolchain, DeviceRow.properties["kind"].as_string().label("kind"))
    .join(_OWN, _OWN.hardware == DeviceRow.hardware)
    .where(_OWN.id == sa.bindparam("device"), DeviceRow.last_started_at > 0)
    .order_by(DeviceRow.id != _OWN.id, DeviceRow.last_started_at.desc())
)
_parts = LRUCache[tuple[str, Kind], frozenset[str] | None](10_000)  # a version is a hash of its set, in any store
_lock = threading.Lock()


class Sources(NamedTuple):
    valid: list[str]  # the device itself, and then the latest
    outdated: list[str]


def sources(connection: sa.Connection, version: str, device: str) -> Sources:
    found = Sources([device], [])
    rows = connection.execute(_OF_THE_HARDWARE, {"device": device}).all()
    if len(rows) > 1 and (own := rows[0]).id == device:
        parts = _parts_used(connection, version, own.kind)
        for row in rows[1:]:
            (found.valid if agree(parts, own.toolchain, row.toolchain) else found.outdated).append(row.id)
    return found


def served_on(connection: sa.Connection, version: str, device: str) -> sa.ColumnElement[bool]:
    """Picks the winners that are served there: for each key, the first that its valid sources have."""
    valid, other = sources(connection, version, device).valid, aliased(WinnerRow)
    each = [WinnerRow.device == device]
    for place, source in enumerate(valid[1:], 1):
        comes_first = sa.exists().where(other.version == version, other.device.in_(valid[:place]))
        each.append((WinnerRow.device == source) & ~comes_first.where(other.key == WinnerRow.key))
    return sa.and_(WinnerRow.version == version, WinnerRow.device.in_(valid), sa.or_(*each))


def _parts_used(connection: sa.Connection, version: str, kind: Kind) -> frozenset[str] | None:
    with _lock:
        if (version, kind) in _parts:
            return _parts[version, kind]
    document = connection.scalar(sa.select(SetVersionRow.document).filter_by(version=version, functions=False))
    if document is None:
        return None
    parts = parts_used(SetSpec.model_validate(document), kind)
    with _lock:
        _parts[version, kind] = parts
    return parts
