"""What a lock file takes from the store: results and first-call checks, many keys at a time."""

from collections import defaultdict
from typing import Any

import sqlalchemy as sa
from pydantic import TypeAdapter

from shapetune.protocol import messages
from shapetune.protocol.lock_records import LockPage, LockPart, Record, record_name
from shapetune.server.store import toolchains, winners
from shapetune.server.store.models import DeviceRow, FaultRow, PassedCheckRow, RejectionRow, SetVersionRow, WinnerRow
from shapetune.server.store.records import RankingEntry, parse_ranking

_PAGE_KEYS = 1000
_PAGE_BYTES = 2**24
_WINNERS = TypeAdapter(list[messages.Winner])
_PARTS = sa.select(
    SetVersionRow.name.label("set"),
    sa.case((SetVersionRow.functions, "functions"), else_="registered").label("kind"),
    SetVersionRow.version,
    sa.case(
        (SetVersionRow.functions, SetVersionRow.document["version"].as_string()), else_=SetVersionRow.version
    ).label("program_version"),
    DeviceRow.hardware,
)


def with_results(connection: sa.Connection, name: str | None, version: str | None) -> list[LockPart]:
    """Each with its hardware in place of a device."""
    pairs = sa.select(WinnerRow.version, WinnerRow.device).distinct().subquery()
    query = _PARTS.select_from(pairs).join(SetVersionRow, SetVersionRow.version == pairs.c.version)
    query = query.join(DeviceRow, DeviceRow.id == pairs.c.device)
    query = query.where(SetVersionRow.name == name) if name else query
    query = query.where(SetVersionRow.version == version) if version else query
    return [LockPart(**row._asdict(), device=row.hardware) for row in sorted(set(connection.execute(query)))]


def part_at(connection: sa.Connection, version: str, device: str) -> LockPart | None:
    query = _PARTS.select_from(SetVersionRow).join(DeviceRow, DeviceRow.id == device)
    row = connection.execute(query.where(SetVersionRow.version == version)).first()
    return LockPart(**row._asdict(), device=device) if row else None


def page(connection: sa.Connection, part: LockPart, after: str | None) -> LockPage:
    """The records of the keys that follow `after`, in the form that a client keeps them in."""
    query = sa.select(WinnerRow.key, sa.cast(WinnerRow.ranking, sa.Text), WinnerRow.pinned, WinnerRow.publication)
    query = query.where(toolchains.served_on(connection, part.version, part.device)).order_by(WinnerRow.key)
    query = query if after is None else query.where(WinnerRow.key > after)
    where, records, own_keys, size = (part.set, part.program_version, part.hardware), dict[str, Record](), {}, 0
    with connection.execute(query.limit(_PAGE_KEYS), execution_options={"yield_per": 100}) as rows:
        for key, text, pinned, publication in rows:
            ranking = _WINNERS.validate_python(winners.as_served(parse_ranking(text), pinned))
            own_keys[key] = (publication or {}).get("key", key)
            if publication is None:
                entries = _WINNERS.dump_python(ranking, exclude_defaults=True)
                records[record_name("winners", *where, key)] = {"ranking": entries}
            else:
                result = messages.Published.model_validate(publication | {"ranking": ranking, "retune": False})
                record = result.model_dump(mode="json", exclude_defaults=True)
                records[record_name("functions", *where, own_keys[key])] = record
            if (size := size + len(text) + len(str(publication))) > _PAGE_BYTES:
                break
    last = key if len(own_keys) == _PAGE_KEYS or size > _PAGE_BYTES else None
    for key, checks in _checks(connection, part, after, last).items():
        records[record_name("checks", *where, own_keys.get(key, key))] = checks
    return LockPage(records=records, next=last)


def rankings(connection: sa.Connection, part: LockPart) -> dict[str, list[RankingEntry]]:
    """By key, as they were measured, since a pin says nothing about other keys."""
    query = sa.select(WinnerRow.key, sa.cast(WinnerRow.ranking, sa.Text))
    rows = connection.execute(query.where(toolchains.served_on(connection, part.version, part.device)))
    return {key: parse_ranking(text) for key, text in rows}


def distrusted(connection: sa.Connection, part: LockPart) -> set[str]:
    """The candidates that have been rejected, or have crashed or hung, at any key."""
    rejected = sa.select(RejectionRow.candidate).filter_by(version=part.version, device=part.hardware)
    devices = toolchains.sources(connection, part.version, part.device).valid
    faulty = sa.select(FaultRow.candidate).where(FaultRow.version == part.version, FaultRow.device.in_(devices))
    return set(connection.scalars(rejected.union(faulty)))


def _checks(connection: sa.Connection, part: LockPart, after: str | None, last: str | None) -> dict[str, Record]:
    """Also those of a key that has lost its last winner, where a rule must not bring that back."""

    def of_the_page(model: type[PassedCheckRow | RejectionRow], device: str) -> list[Any]:
        bounds = ([] if after is None else [model.key > after]) + ([] if last is None else [model.key <= last])
        return [model.version == part.version, model.device == device, *bounds]

    found: dict[str, Record] = defaultdict(lambda: {"passed": {}, "rejections": []})
    passes = sa.select(PassedCheckRow.key, PassedCheckRow.candidate, PassedCheckRow.signature)
    for key, candidate, signature in connection.execute(passes.where(*of_the_page(PassedCheckRow, part.device))):
        found[key]["passed"].setdefault(candidate, []).append(signature)
    for row in connection.execute(sa.select(RejectionRow).where(*of_the_page(RejectionRow, part.hardware))):
        found[row.key]["rejections"].append(messages.Rejected.model_validate(row).model_dump(exclude_defaults=True))
    return found
