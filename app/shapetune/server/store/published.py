"""The results of tunes that run in clients' processes, and the leases for those tunes.

They are winners like a worker's, under versions that no registered set can have. The first result for a key stays until
it is invalidated, tuned again at an operator's wish, or rejected entry by entry. One whose tune timed out stays only
until a client goes on with it.
"""

import hashlib
import json
import time
from collections.abc import Collection, Sequence
from dataclasses import replace

import sqlalchemy as sa

from shapetune.error_codes import Code, RequestError
from shapetune.protocol import messages
from shapetune.server.store import checks, records, winners
from shapetune.server.store.changes import Actor
from shapetune.server.store.clock import NOW
from shapetune.server.store.database import insert, insert_if_new
from shapetune.server.store.models import (
    DeviceRow,
    InvalidatedResultRow,
    LeaseRow,
    RejectionRow,
    SetVersionRow,
    WinnerRow,
)
from shapetune.server.store.records import PublicationRecord, RankingEntry
from shapetune.server.store.revisions import outdate_answers
from shapetune.server.store.winners import Address
from shapetune.tuning.evidence import Rules

LEASE_SECONDS = 6.0
_EARLIER_RESULTS = 3
_ROW_BYTES = 1000  # what a result costs beside its text


def address_of(subject: messages.Subject) -> Address:
    version = messages.function_version(subject.set, subject.version)
    return Address(version, subject.device, messages.function_key(subject.key))


def introduce(connection: sa.Connection, subject: messages.Subject) -> None:
    """Make its version and its hardware known."""
    version = {"version": address_of(subject).version, "name": subject.set, "document": {"version": subject.version}}
    about = {"builtin": False, "functions": True, "created_at": time.time()}
    hardware = dict.fromkeys(("id", "name", "hardware"), subject.device)
    connection.execute(
        insert_if_new(connection, DeviceRow), hardware | {"toolchain": {}, "properties": {}, "last_started_at": 0}
    )
    if connection.scalar(insert_if_new(connection, SetVersionRow), version | about):
        outdate_answers(connection)  # it is now the version that its name stands for


def devices(connection: sa.Connection, version: str) -> list[str]:
    """Those with a result or a rejection for this version of some functions."""
    has_results = sa.exists().where(WinnerRow.version == version, WinnerRow.device == DeviceRow.id)
    rejected_on = sa.select(RejectionRow.device).filter_by(version=version)
    return list(
        connection.scalars(
            sa.select(DeviceRow.id).where(has_results | DeviceRow.id.in_(rejected_on)).order_by(DeviceRow.id)
        )
    )


def read(connection: sa.Connection, address: Address) -> messages.Published | None:
    """The key's result, as clients are sent it."""
    return _reply(winners.read(connection, address))


def _reply(stored: winners.Stored | None) -> messages.Published | None:
    if not stored or not stored.publication:
        return None
    return messages.Published.model_validate({**vars(stored.publication), "ranking": stored.ranking})


def lease(connection: sa.Connection, request: messages.LeaseRequest) -> messages.Lease:
    """A result comes with it unless it is granted."""
    address = address_of(request)
    checks.lock(connection, address.version, address.key)  # or a publication could free the lease after this read
    result = read(connection, address)
    if result and not result.retune:
        return messages.Lease(result=result)
    ours = (LeaseRow.id == _digest(*address)) & (LeaseRow.holder == request.holder)
    is_renewal = connection.execute(sa.delete(LeaseRow).where(ours)).rowcount
    connection.execute(sa.delete(LeaseRow).where(LeaseRow.until < NOW))
    new = insert(connection, LeaseRow).values(id=_digest(*address), holder=request.holder, until=NOW + LEASE_SECONDS)
    if not request.release and connection.scalar(new.on_conflict_do_nothing().returning(LeaseRow.id)):
        earlier = [] if result or is_renewal else _in_other_versions(connection, request.set, address)
        return messages.Lease(granted=True, seconds=LEASE_SECONDS, earlier=earlier)
    return messages.Lease(result=result)


def _in_other_versions(connection: sa.Connection, name: str, address: Address) -> list[messages.Published]:
    """The key's latest results. None once an operator has thrown some of this version's away, for new ones."""
    if connection.scalar(sa.select(sa.exists().where(InvalidatedResultRow.version == address.version))):
        return []
    versions = sa.select(SetVersionRow.version).filter_by(name=name, functions=True)
    tuned = sa.select(WinnerRow.version).filter_by(device=address.device, key=address.key)
    latest = tuned.where(WinnerRow.version.in_(versions)).order_by(WinnerRow.updated_at.desc()).limit(_EARLIER_RESULTS)
    results = (read(connection, address._replace(version=version)) for version in connection.scalars(latest).all())
    return [result for result in results if result and result.digests and (result.unfinished or not result.retune)]


def publish(
    connection: sa.Connection, publication: messages.Publication, actor: Actor, allowance: int
) -> messages.Published:
    """Returns the key's result: this one, unless another came first. A token may store `allowance` bytes."""
    address, result = address_of(publication), publication.result
    size = len(publication.model_dump_json(exclude_defaults=True).encode())
    if size > messages.MAX_RESULT_BYTES:
        raise RequestError(
            Code.TOO_LARGE, "result", f"it takes {size:,} bytes, and may take {messages.MAX_RESULT_BYTES >> 20} MiB"
        )
    checks.lock(connection, address.version, address.key)
    stored = winners.read(connection, address)
    if (standing := _reply(stored)) and not standing.retune:
        return standing
    sent = [replace(records.from_message(RankingEntry, entry), pinned=False) for entry in result.ranking]
    ours = sa.delete(LeaseRow).filter_by(id=_digest(*address), holder=publication.holder or "")
    if not connection.execute(ours).rowcount and was_invalidated(connection, address, result.origin, sent):
        raise RequestError(Code.INVALIDATED, "result", "an operator has invalidated it; tune the key again")
    rejected = {rejection.candidate for rejection in checks.rejections_at(connection, address)}
    ranking = [entry for entry in sent if entry.name not in rejected]
    if not ranking:  # as may be so of one from a client's cache
        return standing or result
    used = connection.scalar(sa.select(sa.func.sum(WinnerRow.size)).filter_by(token=actor.token)) or 0
    if used + size + _ROW_BYTES > allowance:
        problem = f"this token's results take {used:,} of the {allowance:,} bytes that it may store"
        raise RequestError(Code.TOO_MANY, "result", f"{problem}; invalidate or prune some")
    introduce(connection, publication)
    own_key = None if address.key == publication.key else publication.key
    record = records.from_message(PublicationRecord, result)
    record = replace(record, token=actor.token, who=actor.who, key=own_key, retune=result.unfinished)
    row = {"job": "", "problem": {}, "cold": False, "token": actor.token, "size": size + _ROW_BYTES}
    row["publication"] = records.dump_publication(record)
    if stored:
        ranking = _against(stored.ranking[0], ranking, {each.name for each in record.candidates if each.status.failed})
        row["pinned"] = ranking[0].name if ranking[0].pinned else None
        if not (standing and standing.unfinished):
            _forbid(connection, address.version, address.device, address.key)
        connection.execute(sa.delete(WinnerRow).filter_by(**address._asdict()))
        outdate_answers(connection, address.version, address.key)
    row |= {"ranking": records.dump_ranking(ranking), "updated_at": time.time()}
    connection.execute(sa.insert(WinnerRow), address._asdict() | row)
    return read(connection, address) or result


def ask_for_retunes(connection: sa.Connection, version: str, device: str, keys: Collection[str] | None) -> int:
    """The next client to want each key tunes it. Returns how many keys that is."""
    query = sa.select(WinnerRow.key, WinnerRow.publication).filter_by(version=version, device=device)
    found = connection.scalars(query if keys is None else query.where(WinnerRow.key.in_(keys))).all()
    for key in found:
        where = Address(version, device, key)._asdict()
        if publication := connection.scalar(sa.select(WinnerRow.publication).filter_by(**where).with_for_update()):
            marked = records.dump_publication(replace(records.load(PublicationRecord, publication), retune=True))
            connection.execute(sa.update(WinnerRow).filter_by(**where).values(publication=marked))
    for key in [None] if keys is None else found:
        outdate_answers(connection, version, key)
    return len(found)


def invalidate(connection: sa.Connection, version: str, device: str, key: str | None) -> tuple[int, int]:
    """As `winners.invalidate`, and no client's cache can bring them back."""
    _forbid(connection, version, device, key)
    return winners.invalidate(connection, version, device, key)


def _against(first: RankingEntry, ranking: list[RankingEntry], failed: Collection[str]) -> list[RankingEntry]:
    """The winner so far keeps its place unless it is clearly beaten, or, if it is pinned, unless it has failed."""
    again = next((entry for entry in ranking if entry.name == first.name), None)
    others = [entry for entry in ranking if entry is not again]
    if first.pinned and first.name not in failed:
        return [replace(again or first, pinned=True), *others]
    if again and again.time_us <= ranking[0].time_us * (1 + Rules().incumbent_margin):
        return [again, *others]
    return ranking


def _forbid(connection: sa.Connection, version: str, device: str, key: str | None) -> None:
    """A cached copy may have been made before a pin or a rejection, but it has the entry that is first now."""
    first = (WinnerRow.key, WinnerRow.publication["origin"].as_string(), WinnerRow.ranking[0])
    query = sa.select(*first).filter_by(version=version, device=device, **({} if key is None else {"key": key}))
    digests = [
        _entry_digest(Address(version, device, key), origin, records.load(RankingEntry, entry))
        for key, origin, entry in connection.execute(query)
    ]
    if digests:
        rows = [{"digest": digest, "version": version} for digest in digests]
        connection.execute(insert(connection, InvalidatedResultRow).on_conflict_do_nothing(), rows)


def was_invalidated(connection: sa.Connection, address: Address, origin: str, ranking: Sequence[RankingEntry]) -> bool:
    digests = [_entry_digest(address, origin, entry) for entry in ranking]
    return bool(connection.scalar(sa.select(sa.exists().where(InvalidatedResultRow.digest.in_(digests)))))


def _entry_digest(address: Address, origin: str, entry: RankingEntry) -> str:
    return _digest(*address, origin, entry.name, entry.time_us)


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]
