"""Each key's ranking of checked candidates, and the faults on record."""

import dataclasses
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import sqlalchemy as sa

from shapetune.protocol import messages
from shapetune.protocol.budgets import limits_of
from shapetune.server.store import budgets, records, toolchains
from shapetune.server.store.database import insert_if_new
from shapetune.server.store.models import DeviceRow, FaultRow, PredictorRow, Row, WinnerRow
from shapetune.server.store.records import PublicationRecord, RankingEntry, SearchRecord, ShortlistRecord
from shapetune.server.store.revisions import outdate_answers
from shapetune.spec.problem import Problem
from shapetune.tuning.outcome import Rejection, Status

_MOST_FAULTS = 2000


class Address(NamedTuple):
    """What a result belongs to."""

    version: str
    device: str
    key: str


@dataclass(frozen=True)
class Stored:
    """A key's result. Its ranking is in the order that it is served in, with any pinned entry first."""

    device: str  # the one that found it
    job: str
    problem: dict[str, Any]
    cold: bool
    ranking: list[RankingEntry]
    search: SearchRecord | None
    publication: PublicationRecord | None
    shortlist: ShortlistRecord | None = None

    def satisfies(self, budget: messages.BudgetChoice) -> bool:
        if self.shortlist and not limits_of(budget).stop_early:
            return False
        return budgets.is_enough(self.search, budget)

    def winner_for(self, problem: Problem) -> RankingEntry | None:
        return _first_to_serve(self.ranking, problem)


class TimedShape(NamedTuple):
    """The shape that a key was timed at."""

    key: str
    problem: dict[str, Any]
    cold: bool


class RecordedFault(NamedTuple):
    """A candidate's hang or crash, and the key and shape that it happened at."""

    candidate: str
    status: Status
    detail: str
    key: str
    problem: dict[str, Any]


# What `first_entry` needs. A whole ranking is slow to decode, and is read only to find a pin in it.
FIRST_ENTRY = (
    WinnerRow.pinned,
    WinnerRow.ranking[0].label("first"),
    sa.case((WinnerRow.pinned.is_not(None), WinnerRow.ranking)).label("ranking"),
)
# Built once: making a statement costs more than running it.
_READ = (
    sa.select(WinnerRow.device, WinnerRow.job, WinnerRow.problem, WinnerRow.cold)
    .add_columns(sa.cast(WinnerRow.ranking, sa.Text).label("ranking"), WinnerRow.pinned)
    .add_columns(WinnerRow.search, WinnerRow.publication, WinnerRow.shortlist)
    .filter_by(**{name: sa.bindparam(name) for name in Address._fields})
)
_FAULTS = (
    sa.select(FaultRow)
    .where(FaultRow.version == sa.bindparam("version"), FaultRow.device.in_(sa.bindparam("devices")))
    .order_by(FaultRow.key != sa.bindparam("key"))
    .limit(_MOST_FAULTS)
)


def read(connection: sa.Connection, address: Address, lock: bool = False) -> Stored | None:
    """What is served there, which may have been found with another toolchain."""
    return _stored(_served_row(connection, address, lock))


def outdated(connection: sa.Connection, address: Address) -> Stored | None:
    """What was served at this key before a part of the toolchain that the set uses was changed."""
    return _stored(_first_row(connection, address, _sources(connection, address).outdated))


def _served_row(connection: sa.Connection, address: Address, lock: bool) -> Row | None:
    own = _first_row(connection, address, [address.device], lock)
    return own or _first_row(connection, address, _sources(connection, address).valid[1:], lock)


def _first_row(connection: sa.Connection, address: Address, devices: Sequence[str], lock: bool = False) -> Row | None:
    query = _READ.with_for_update() if lock else _READ
    for device in devices:
        if row := connection.execute(query, {"version": address.version, "device": device, "key": address.key}).first():
            return row
    return None


def _sources(connection: sa.Connection, address: Address) -> toolchains.Sources:
    return toolchains.sources(connection, address.version, address.device)


def _stored(row: Row | None) -> Stored | None:
    if row is None:
        return None
    device, job, problem, cold, ranking, pinned, search, publication, shortlist = row
    return Stored(
        device,
        job,
        problem,
        cold,
        as_served(records.parse_ranking(ranking), pinned),
        records.load(SearchRecord, search) if search else None,
        records.load(PublicationRecord, publication) if publication else None,
        records.load(ShortlistRecord, shortlist) if shortlist else None,
    )


def first_entry(row: Row) -> RankingEntry:
    """The entry that is served first, from a row with the columns of `FIRST_ENTRY`."""
    return as_served(records.load_ranking(row.ranking or [row.first]), row.pinned)[0]


def as_served(ranking: list[RankingEntry], pinned: str | None) -> list[RankingEntry]:
    if pinned is None:
        return ranking
    first = [dataclasses.replace(entry, pinned=True) for entry in ranking if entry.name == pinned]
    return first + [entry for entry in ranking if entry.name != pinned]


def _first_to_serve(ranking: Sequence[RankingEntry], problem: Problem) -> RankingEntry | None:
    return next((entry for entry in ranking if problem.is_served_by(entry.name)), None)


def merge(
    connection: sa.Connection,
    address: Address,
    job: str,
    problem: Problem,
    fresh: list[RankingEntry],
    failed: Collection[str],
    replace: bool,
    search: SearchRecord | None = None,
    shortlist: ShortlistRecord | None = None,
) -> RankingEntry | None:
    """Add a tune's ranking to the key's, and return the answer for the tune's shape.

    Unless it may `replace` them, answers already given stay as they are. Entries that this shape could not
    race keep their places either way, and a pinned one stays unless it has failed. A pin from before a change of
    toolchain goes on if its candidate is ranked.
    """
    row = {"job": job, "problem": problem.values, "cold": problem.cold, "updated_at": time.time()}
    effort = {
        "search": search and records.dump_search(search),
        "shortlist": shortlist and records.dump_for_job(shortlist),
    }
    row |= effort
    stored = _served_row(connection, address, lock=True)
    if stored is None and fresh:
        old = _first_row(connection, address, _sources(connection, address).outdated)
        pin = old.pinned if old and any(entry.name == old.pinned for entry in fresh) else None
        first = {**address._asdict(), **row, "ranking": records.dump_ranking(fresh), "pinned": pin}
        if connection.scalar(insert_if_new(connection, WinnerRow), first):
            return _first_to_serve(as_served(fresh, pin), problem) if pin else fresh[0]
        stored = _served_row(connection, address, lock=True)
    if stored is None:
        return None
    address = address._replace(device=stored.device)

    before = records.parse_ranking(stored.ranking)
    kept = [entry for entry in before if entry.name not in failed]
    pinned = [entry for entry in kept if entry.name == stored.pinned]
    place = len(kept)
    if replace and fresh:
        place = next((index for index, entry in enumerate(kept) if problem.is_served_by(entry.name)), place)
        kept = [entry for entry in kept if not problem.is_served_by(entry.name)]
    names = {entry.name for entry in kept}
    ranking = kept[:place] + [entry for entry in fresh if entry.name not in names] + kept[place:]
    ranking += [] if any(entry.name == stored.pinned for entry in ranking) else pinned

    if not ranking:
        connection.execute(sa.delete(WinnerRow).filter_by(**address._asdict()))
        outdate_answers(connection, address.version, address.key)
    elif replace or ranking != before:
        changes = _new_ranking(ranking, stored.pinned if pinned else None)
        changes |= row if fresh and place == 0 else effort if fresh and replace else {}
        connection.execute(sa.update(WinnerRow).filter_by(**address._asdict()).values(changes))
        outdate_answers(connection, address.version, address.key)
    return _first_to_serve(as_served(ranking, stored.pinned), problem)


def withdraw(
    connection: sa.Connection, version: str, hardware: str, key: str, candidates: Collection[str]
) -> list[tuple[Address, str]]:
    """Take these out of the key's ranking, with each toolchain of the hardware. Returns the pins that this ended."""
    devices = sa.select(DeviceRow.id).where((DeviceRow.hardware == hardware) | (DeviceRow.id == hardware))
    query = sa.select(WinnerRow).filter_by(version=version, key=key).where(WinnerRow.device.in_(devices))
    ended = []
    for row in connection.execute(query.order_by(WinnerRow.device).with_for_update()).all():
        address = Address(version, row.device, key)
        before = records.load_ranking(row.ranking)
        ranking = [entry for entry in before if entry.name not in candidates]
        if is_unpinned := row.pinned in candidates:
            ended.append((address, row.pinned))
        if not ranking:
            connection.execute(sa.delete(WinnerRow).filter_by(**address._asdict()))
        elif ranking != before:
            changes = _new_ranking(ranking, None if is_unpinned else row.pinned)
            connection.execute(sa.update(WinnerRow).filter_by(**address._asdict()).values(changes))
    outdate_answers(connection, version, key)
    return ended


def _new_ranking(ranking: list[RankingEntry], pinned: str | None) -> dict[str, Any]:
    return {"ranking": records.dump_ranking(ranking), "pinned": pinned, "updated_at": time.time()}


def pin(connection: sa.Connection, address: Address, candidate: str | None) -> None:
    served = toolchains.served_on(connection, address.version, address.device)
    connection.execute(sa.update(WinnerRow).where(served, WinnerRow.key == address.key).values(pinned=candidate))
    outdate_answers(connection, address.version, address.key)


def invalidate(connection: sa.Connection, version: str, device: str, key: str | None) -> tuple[int, int]:
    """With no `key`, every key. Returns how many winners went, and how many are pinned. Those of other toolchains go
    too, if they would be served here in their place."""
    sources = toolchains.sources(connection, version, device)
    scope = {"version": version} | ({} if key is None else {"key": key})
    served = sa.select(WinnerRow.key).filter_by(**scope).where(toolchains.served_on(connection, version, device))
    pinned = served.where(WinnerRow.pinned.is_not(None))
    total, kept = (
        connection.scalars(sa.select(sa.func.count()).select_from(q.subquery())).one() for q in (served, pinned)
    )
    connection.execute(sa.delete(FaultRow).filter_by(**scope).where(FaultRow.device.in_(sources.valid)))
    is_dropped = WinnerRow.device.in_(sources.valid) & WinnerRow.key.not_in(pinned.correlate(None))
    connection.execute(sa.delete(WinnerRow).filter_by(**scope).where(is_dropped))
    if key is None:  # what they taught is doubted too
        connection.execute(
            sa.delete(PredictorRow).filter_by(version=version).where(PredictorRow.device.in_(sources.valid))
        )
    outdate_answers(connection, version, key)
    return total - kept, kept


def inherit(connection: sa.Connection, version: str, earlier: str) -> None:
    """Give a new version the winners and the faults of one with the same code."""
    for model in (WinnerRow, FaultRow):
        columns = [sa.literal(version) if c.name == "version" else c for c in model.__table__.c]
        rows = sa.select(*columns).where(model.version == earlier)
        connection.execute(sa.insert(model).from_select(model.__table__.c.keys(), rows))


def shapes(
    connection: sa.Connection, version: str, device: str, keys: Collection[str] | None, limit: int
) -> list[TimedShape]:
    """What these keys, or all, were timed at on the device, or else with an earlier toolchain of its hardware."""
    query = sa.select(WinnerRow.key, WinnerRow.problem, WinnerRow.cold).filter_by(version=version).limit(limit)
    query = query if keys is None else query.where(WinnerRow.key.in_(keys))
    sources, by_key = toolchains.sources(connection, version, device), dict[str, TimedShape]()
    for source in (*sources.valid, *sources.outdated):
        for row in connection.execute(query.where(WinnerRow.device == source)):
            by_key.setdefault(row.key, TimedShape(*row))
    return list(by_key.values())[:limit]


def faults(connection: sa.Connection, address: Address) -> list[RecordedFault]:
    """Those of the version on this device, this key's first."""
    rows = connection.execute(_FAULTS, address._asdict() | {"devices": _sources(connection, address).valid})
    return [RecordedFault(row.candidate, Status(row.status), row.detail, row.key, row.problem) for row in rows]


def record_faults(
    connection: sa.Connection, address: Address, problem: Problem, found: Mapping[str, Rejection]
) -> None:
    for candidate, fault in found.items():
        row = {"candidate": candidate, "status": fault.status, "detail": storable(fault.detail)}
        connection.execute(insert_if_new(connection, FaultRow), {**address._asdict(), **row, "problem": problem.values})


def forgive(connection: sa.Connection, address: Address, candidates: Collection[str]) -> None:
    """They have run at this key after all."""
    here = sa.delete(FaultRow).filter_by(version=address.version, key=address.key)
    connection.execute(
        here.where(FaultRow.device.in_(_sources(connection, address).valid), FaultRow.candidate.in_(candidates))
    )


def storable(text: str) -> str:
    """Kernels print anything, and PostgreSQL takes neither NUL nor lone surrogates."""
    return text.replace("\0", "?").encode(errors="replace").decode()
