"""Leases for tunes that run in clients' processes, and their results. The first result for a key stays,
until every candidate that it ranks has been rejected."""

import hashlib
import json
import time

import sqlalchemy as sa

from shapetune import messages
from shapetune.store import checks
from shapetune.store.clock import NOW
from shapetune.store.database import insert_if_new
from shapetune.store.models import SharedResult

LEASE_SECONDS = 6.0


def read(connection: sa.Connection, subject: messages.Subject) -> messages.Published | None:
    result = connection.scalar(sa.select(SharedResult.result).where(SharedResult.id == _id(subject)))
    return messages.Published(**result) if result else None


def lease(connection: sa.Connection, request: messages.LeaseRequest) -> messages.Lease:
    if result := read(connection, request):
        return messages.Lease(result=result)
    available = (SharedResult.holder == request.holder) | (SharedResult.leased_until < NOW)
    until = 0 if request.release else NOW + LEASE_SECONDS
    taken = _update_unpublished(connection, request, available, holder=request.holder, leased_until=until)
    granted = taken and not request.release
    return messages.Lease(granted=granted, seconds=LEASE_SECONDS if granted else 0)


def publish(connection: sa.Connection, publication: messages.Publication) -> messages.Published:
    """Returns the key's result: this one, unless another came first."""
    checks.lock(connection, publication.version, publication.key)
    if not _is_rejected(connection, publication, publication.result):  # as one from a client's cache may be
        result = publication.result.model_dump(mode="json", exclude_defaults=True)
        _update_unpublished(connection, publication, sa.true(), result=result, published_at=time.time())
    return read(connection, publication) or publication.result


def drop_if_rejected(connection: sa.Connection, subject: messages.Subject) -> None:
    """Makes way for a new result."""
    if (result := read(connection, subject)) and _is_rejected(connection, subject, result):
        connection.execute(sa.delete(SharedResult).where(SharedResult.id == _id(subject)))


def _is_rejected(connection: sa.Connection, subject: messages.Subject, result: messages.Published) -> bool:
    target = checks.Target(subject.set, subject.version, subject.device, subject.device, subject.key, registered=False)
    rejected = {rejection.candidate for rejection in checks.rejections(connection, target)}
    return all(entry.name in rejected for entry in result.ranking)


def _update_unpublished(
    connection: sa.Connection, subject: messages.Subject, condition: sa.ColumnElement[bool], **values: object
) -> bool:
    row = {"name": subject.set, "version": subject.version, "device": subject.device, "key": subject.key}
    connection.execute(insert_if_new(connection, SharedResult), {"id": _id(subject), **row})
    unpublished = (SharedResult.id == _id(subject)) & SharedResult.published_at.is_(None)
    return bool(connection.execute(sa.update(SharedResult).where(unpublished, condition).values(values)).rowcount)


def _id(subject: messages.Subject) -> str:
    return hashlib.sha256(json.dumps([subject.set, subject.version, subject.device, subject.key]).encode()).hexdigest()
