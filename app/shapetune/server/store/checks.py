"""What clients found when they checked a candidate's first call on their own data: passes and rejections."""

import hashlib
import json
import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import sqlalchemy as sa

from shapetune.protocol import messages
from shapetune.server.store import locking
from shapetune.server.store.database import insert, insert_if_new
from shapetune.server.store.listings import Page
from shapetune.server.store.models import DeviceRow, PassedCheckRow, RejectionRow
from shapetune.server.store.winners import Address

MAX_PASSES_PER_KEY = 1024
MAX_PASSES_PER_TOKEN = 100_000
MAX_REJECTIONS_PER_KEY = 1000
MAX_REJECTIONS_PER_TOKEN = 10_000


class TooManyRejections(Exception):
    pass


class Target(NamedTuple):
    """The key that a check was made at. A pass counts for one `device`, whose toolchain built the code. A rejection
    counts for the `hardware`, since an upgrade seldom mends a kernel. For functions the two are the same."""

    name: str
    version: str
    device: str
    hardware: str
    key: str

    @property
    def subject(self) -> str:
        return _hash(self.version, self.key)


@dataclass(frozen=True)
class RejectionRecord:
    """A candidate that was wrong on a caller's data. Each field is a column of `rejections`."""

    name: str  # of the set
    version: str
    device: str  # a hardware id
    key: str
    candidate: str
    signature: str
    detail: str | None
    token: str
    at: float
    job: str | None  # the one that tunes the key again

    @property
    def reason(self) -> str:
        return messages.Rejected.model_validate(self).reason


class RejectionCount(NamedTuple):
    name: str
    device: str
    rejections: int


_RECORDS = sa.select(*(getattr(RejectionRow, column.name) for column in fields(RejectionRecord)))
_REJECTIONS = _RECORDS.where(RejectionRow.subject == sa.bindparam("subject")).order_by(RejectionRow.at, RejectionRow.id)
_ON_HARDWARE = _REJECTIONS.where(RejectionRow.device == sa.bindparam("hardware"))
_ON_DEVICE = _REJECTIONS.join(DeviceRow, DeviceRow.hardware == RejectionRow.device).where(
    DeviceRow.id == sa.bindparam("device")
)
_PASSES = (
    sa.select(PassedCheckRow.candidate, PassedCheckRow.signature)
    .where(PassedCheckRow.subject == sa.bindparam("subject"), PassedCheckRow.device == sa.bindparam("device"))
    .order_by(PassedCheckRow.at, PassedCheckRow.signature)
)


def read(connection: sa.Connection, target: Target) -> messages.Checks:
    passed = defaultdict(list)
    for row in connection.execute(_PASSES, {"subject": target.subject, "device": target.device}):
        passed[row.candidate].append(row.signature)
    return messages.Checks.model_validate({"passed": passed, "rejections": rejections(connection, target)})


def rejections(connection: sa.Connection, target: Target) -> list[RejectionRecord]:
    rows = connection.execute(_ON_HARDWARE, {"subject": target.subject, "hardware": target.hardware})
    return [RejectionRecord(*row) for row in rows]


def rejections_at(connection: sa.Connection, address: Address) -> list[RejectionRecord]:
    where = {"subject": _hash(address.version, address.key), "device": address.device}
    return [RejectionRecord(*row) for row in connection.execute(_ON_DEVICE, where)]


def lock(connection: sa.Connection, version: str, key: str) -> None:
    """Until the transaction ends, so that a ranking is not stored while one of its entries is being rejected."""
    locking.hold(connection, "key", version, key)


def add_passes(connection: sa.Connection, target: Target, checks: Collection[messages.FirstCall], token: str) -> None:
    """Beyond a key's or a token's limit the oldest go, which only costs some client another check."""
    rows = {
        _hash(target.subject, target.device, check.candidate, check.signature): _row(target, check, token)
        for check in checks
    }
    if not rows:
        return
    statement = insert(connection, PassedCheckRow).on_conflict_do_nothing()
    connection.execute(statement, [row | {"id": id, "device": target.device} for id, row in rows.items()])
    for most, scope in (
        (MAX_PASSES_PER_KEY, {"subject": target.subject, "device": target.device}),
        (MAX_PASSES_PER_TOKEN, {"token": token}),
    ):
        surplus = sa.select(PassedCheckRow.id).filter_by(**scope).order_by(PassedCheckRow.at.desc()).offset(most)
        connection.execute(sa.delete(PassedCheckRow).where(PassedCheckRow.id.in_(surplus.correlate(None))))


def add_rejection(
    connection: sa.Connection, target: Target, check: messages.FirstCall, token: str, job: str | None
) -> None:
    """For a candidate that has none at this key. `job` is the one that tunes again."""
    of_the_key = {"subject": target.subject, "device": target.hardware}
    for whose, most, scope in (
        ("a key", MAX_REJECTIONS_PER_KEY, of_the_key),
        ("a token", MAX_REJECTIONS_PER_TOKEN, {"token": token}),
    ):
        if len(connection.scalars(sa.select(RejectionRow.at).filter_by(**scope)).all()) >= most:
            raise TooManyRejections(f"{whose} may have {most} rejections on record; `shapetune invalidate` clears them")
    row = _row(target, check, token) | of_the_key | {"detail": check.detail, "job": job}
    connection.execute(sa.insert(RejectionRow), row | {"id": _hash(*of_the_key.values(), check.candidate)})
    connection.execute(sa.delete(PassedCheckRow).filter_by(subject=target.subject, candidate=check.candidate))


def reject_on_data(
    connection: sa.Connection, name: str, address: Address, candidates: Sequence[str], job: str, token: str | None
) -> None:
    """Those that a job found wrong on a caller's own arrays. A tune on other data must not bring them back."""
    if not candidates:
        return
    hardware = connection.scalars(sa.select(DeviceRow.hardware).where(DeviceRow.id == address.device)).one()
    target = Target(name, address.version, address.device, hardware, address.key)
    known = {rejection.candidate for rejection in rejections(connection, target)}
    with suppress(TooManyRejections):
        for candidate in (candidate for candidate in candidates if candidate not in known):
            signature = f"the arrays of job {job}"
            check = messages.FirstCall(candidate=candidate, signature=signature, passed=False, detail=None, shape=None)
            add_rejection(connection, target, check, token or "", None)


def forget(connection: sa.Connection, scope: Mapping[str, str]) -> int:
    """Passes and rejections. `scope` is an address, with or without its key. Returns how many rejections went."""
    hardware = connection.scalar(sa.select(DeviceRow.hardware).where(DeviceRow.id == scope["device"]))
    connection.execute(sa.delete(PassedCheckRow).filter_by(**scope))
    return connection.execute(sa.delete(RejectionRow).filter_by(**{**scope, "device": hardware})).rowcount


def inherit(connection: sa.Connection, version: str, earlier: str) -> None:
    """Give a new version the rejections of one with the same code."""
    for row in connection.execute(sa.select(RejectionRow).filter_by(version=earlier)).all():
        subject = _hash(version, row.key)
        names = {"id": _hash(subject, row.device, row.candidate), "subject": subject, "version": version}
        connection.execute(insert_if_new(connection, RejectionRow), row._asdict() | names)


def latest(connection: sa.Connection, page: Page) -> list[RejectionRecord]:
    newest = _RECORDS.order_by(RejectionRow.at.desc(), RejectionRow.id)
    return [RejectionRecord(*row) for row in connection.execute(page.of(newest))]


def totals(connection: sa.Connection) -> list[RejectionCount]:
    groups = (RejectionRow.name, RejectionRow.device)
    return [RejectionCount(*row) for row in connection.execute(sa.select(*groups, sa.func.count()).group_by(*groups))]


def _row(target: Target, check: messages.FirstCall, token: str) -> dict[str, Any]:
    place = {"subject": target.subject, "name": target.name, "version": target.version, "key": target.key}
    return place | {"candidate": check.candidate, "signature": check.signature, "token": token, "at": time.time()}


def _hash(*parts: str) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]
