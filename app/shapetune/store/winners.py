"""Each key's ranking of checked candidates, and the faults on record."""

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import sqlalchemy as sa
from pydantic import TypeAdapter

from shapetune import messages
from shapetune.spec.problem import Problem
from shapetune.store.database import insert_if_new, outdate_answers
from shapetune.store.models import Binary, Device, Fault, Row, Winner
from shapetune.tuning.outcome import Rejection

_MOST_FAULTS = 2000


class Address(NamedTuple):
    """What a result belongs to."""

    version: str
    device: str
    key: str


@dataclass(frozen=True)
class Stored:
    job: str
    problem: dict[str, Any]
    cold: bool
    ranking: list[messages.Winner]
    search: messages.Searched | None

    def satisfies(self, budget: messages.Effort) -> bool:
        """A search's winner does not answer a request for the whole space."""
        return budget != "exhaustive" or self.search is None or self.search.stopped in ("exhausted", "bound")


def _of_the_device(model: type[Winner | Fault]) -> sa.ColumnElement[bool]:
    return (model.version == sa.bindparam("version")) & (model.device == sa.bindparam("device"))


# Built once: making a statement costs more than running it.
_READ = sa.select(Winner.job, Winner.problem, Winner.cold, Winner.ranking, Winner.search, Winner.pinned).where(
    _of_the_device(Winner), Winner.key == sa.bindparam("key")
)
_FAULTS = sa.select(Fault).where(_of_the_device(Fault)).order_by(Fault.key != sa.bindparam("key")).limit(_MOST_FAULTS)
_HAS_BINARY = sa.select(Binary.digest).where(Binary.digest == sa.bindparam("digest"))
_ENTRIES = TypeAdapter(list[messages.Winner])


def read(connection: sa.Connection, address: Address, lock: bool = False) -> Stored | None:
    row = connection.execute(_READ.with_for_update() if lock else _READ, address._asdict()).first()
    if row is None:
        return None
    search = row.search and messages.Searched(**row.search)
    return Stored(row.job, row.problem, row.cold, _ENTRIES.validate_python(as_served(row.ranking, row.pinned)), search)


def as_served(ranking: list[dict[str, Any]], pinned: str | None) -> list[dict[str, Any]]:
    first = [entry | {"pinned": True} for entry in ranking if entry["name"] == pinned]
    return first + [entry for entry in ranking if entry["name"] != pinned] if first else ranking


def answer(ranking: Sequence[messages.Winner], problem: Problem) -> messages.Winner | None:
    """The first entry that serves this exact shape."""
    return next((entry for entry in ranking if problem.is_served_by(entry.name)), None)


def merge(
    connection: sa.Connection,
    address: Address,
    job: str,
    problem: Problem,
    fresh: list[messages.Winner],
    failed: Collection[str],
    replace: bool,
    search: messages.Searched | None = None,
) -> messages.Winner | None:
    """Add a tune's ranking to the key's, and return the answer for the tune's shape.

    Unless it may `replace` them, answers already given stay as they are. Entries that this shape could not
    race keep their places either way, and a pinned one stays unless it has failed.
    """
    row = {"job": job, "problem": problem.values, "cold": problem.cold, "updated_at": time.time()}
    row["search"] = search and search.model_dump()
    first = {**address._asdict(), **row, "ranking": _dump(fresh)}
    if fresh and connection.scalar(insert_if_new(connection, Winner), first):
        return fresh[0]
    stored = connection.execute(_READ.with_for_update(), address._asdict()).first()
    if stored is None:
        return None

    before = _ENTRIES.validate_python(stored.ranking)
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
        connection.execute(sa.delete(Winner).filter_by(**address._asdict()))
        outdate_answers(connection)
    elif replace or ranking != before:
        changes = {"ranking": _dump(ranking), "pinned": stored.pinned if pinned else None, "updated_at": time.time()}
        changes |= row if fresh and place == 0 else {"search": row["search"]} if fresh and replace else {}
        connection.execute(sa.update(Winner).filter_by(**address._asdict()).values(changes))
        outdate_answers(connection)
    return answer(_ENTRIES.validate_python(as_served(_dump(ranking), stored.pinned)), problem)


def withdraw(
    connection: sa.Connection, version: str, hardware: str, key: str, candidates: Collection[str]
) -> list[tuple[Address, str]]:
    """Take these out of the key's ranking, with each toolchain of the hardware. Returns the pins that this ended.
    The caller outdates the cached answers."""
    devices = sa.select(Device.id).filter_by(hardware=hardware)
    query = sa.select(Winner).filter_by(version=version, key=key).where(Winner.device.in_(devices))
    ended = []
    for row in connection.execute(query.order_by(Winner.device).with_for_update()).all():
        address = Address(version, row.device, key)
        ranking = [entry for entry in row.ranking if entry["name"] not in candidates]
        if is_unpinned := row.pinned in candidates:
            ended.append((address, row.pinned))
        if not ranking:
            connection.execute(sa.delete(Winner).filter_by(**address._asdict()))
        elif ranking != row.ranking:
            changes = {"ranking": ranking, "pinned": None if is_unpinned else row.pinned, "updated_at": time.time()}
            connection.execute(sa.update(Winner).filter_by(**address._asdict()).values(changes))
    return ended


def pin(connection: sa.Connection, address: Address, candidate: str | None) -> None:
    connection.execute(sa.update(Winner).filter_by(**address._asdict()).values(pinned=candidate))
    outdate_answers(connection)


def invalidate(connection: sa.Connection, scope: Mapping[str, str]) -> tuple[int, int]:
    """`scope` is an address, with or without its key. Returns how many winners went, and how many are pinned."""
    connection.execute(sa.delete(Fault).filter_by(**scope))
    dropped = connection.execute(sa.delete(Winner).filter_by(**scope, pinned=None)).rowcount
    outdate_answers(connection)
    return dropped, connection.execute(sa.select(sa.func.count()).select_from(Winner).filter_by(**scope)).scalar_one()


def shapes(
    connection: sa.Connection, version: str, device: messages.Device, keys: Collection[str] | None, limit: int
) -> Sequence[Row]:
    """What these keys, or all, were timed at on the device. If none were, as after an upgrade, then with the
    hardware's last toolchain that has any."""
    query = sa.select(Winner.problem, Winner.cold).filter_by(version=version).limit(limit)
    query = query if keys is None else query.where(Winner.key.in_(keys))
    alike = sa.select(Device.id).filter_by(hardware=device.hardware)
    for other in connection.scalars(alike.order_by(Device.id != device.id, Device.last_started_at.desc())).all():
        if rows := connection.execute(query.where(Winner.device == other)).all():
            return rows
    return []


def faults(connection: sa.Connection, address: Address) -> Sequence[Row]:
    return connection.execute(_FAULTS, address._asdict()).all()


def record_faults(
    connection: sa.Connection, address: Address, problem: Problem, found: Mapping[str, Rejection]
) -> None:
    for candidate, fault in found.items():
        row = {"candidate": candidate, "status": fault.status, "detail": storable(fault.detail)}
        connection.execute(insert_if_new(connection, Fault), {**address._asdict(), **row, "problem": problem.values})


def forgive(connection: sa.Connection, address: Address, candidates: Collection[str]) -> None:
    """They have run at this key after all."""
    connection.execute(sa.delete(Fault).filter_by(**address._asdict()).where(Fault.candidate.in_(candidates)))


def keep_binaries(connection: sa.Connection, code_by_digest: Mapping[str, bytes]) -> None:
    for digest, code in code_by_digest.items():
        if not connection.scalar(_HAS_BINARY, {"digest": digest}):
            connection.execute(insert_if_new(connection, Binary), {"digest": digest, "code": code})


def binary(connection: sa.Connection, digest: str) -> bytes | None:
    return connection.scalar(sa.select(Binary.code).where(Binary.digest == digest))


def storable(text: str) -> str:
    """Kernels print anything, and PostgreSQL takes neither NUL nor lone surrogates."""
    return text.replace("\0", "?").encode(errors="replace").decode()


def _dump(ranking: list[messages.Winner]) -> list[dict[str, Any]]:
    return [entry.model_dump(exclude_defaults=True) for entry in ranking]
