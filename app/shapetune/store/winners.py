"""Each key's ranking of checked candidates, and the faults on record."""

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import sqlalchemy as sa

from shapetune import messages
from shapetune.spec.problem import Problem
from shapetune.store.database import insert, outdate_answers
from shapetune.store.models import Fault, Winner
from shapetune.tuning.outcome import Rejection

_RECENT_KEYS = 16
_RECENT_FAULTS = 2000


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


_AT = (
    (Winner.version == sa.bindparam("version"))
    & (Winner.device == sa.bindparam("device"))
    & (Winner.key == sa.bindparam("key"))
)
_READ = sa.select(Winner.job, Winner.problem, Winner.cold, Winner.ranking).where(_AT)


def read(connection: sa.Connection, address: Address, lock: bool = False) -> Stored | None:
    row = connection.execute(_READ.with_for_update() if lock else _READ, address._asdict()).first()
    if row is None:
        return None
    return Stored(row.job, row.problem, row.cold, [messages.Winner(**entry) for entry in row.ranking])


def answer(ranking: Sequence[messages.Winner], problem: Problem) -> messages.Winner | None:
    """The first entry that serves this exact shape."""
    return next((entry for entry in ranking if _serves(entry, problem)), None)


def merge(
    connection: sa.Connection,
    address: Address,
    job: str,
    problem: Problem,
    fresh: list[messages.Winner],
    failed: Collection[str],
    replace: bool,
) -> messages.Winner | None:
    """Add a tune's ranking to the key's, and return the answer for the tune's shape.

    Unless it may `replace` them, answers already given stay as they are. Entries that this shape could not
    race keep their places either way.
    """
    row = {"job": job, "problem": problem.values, "cold": problem.cold, "updated_at": time.time()}
    if fresh:
        first = insert(connection, Winner).values(**address._asdict(), **row, ranking=_dump(fresh))
        if connection.execute(first.on_conflict_do_nothing().returning(Winner.job)).first():
            return fresh[0]
    stored = read(connection, address, lock=True)
    if stored is None:
        return None

    kept = [entry for entry in stored.ranking if entry.name not in failed]
    place = len(kept)
    if replace and fresh:
        place = next((index for index, entry in enumerate(kept) if _serves(entry, problem)), place)
        kept = [entry for entry in kept if not _serves(entry, problem)]
    names = {entry.name for entry in kept}
    ranking = kept[:place] + [entry for entry in fresh if entry.name not in names] + kept[place:]
    if ranking == stored.ranking and not replace:
        return answer(ranking, problem)

    here = sa.and_(*(getattr(Winner, column) == value for column, value in address._asdict().items()))
    if ranking:
        changes = (row if fresh and place == 0 else {}) | {"ranking": _dump(ranking)}
        connection.execute(sa.update(Winner).where(here).values(changes))
    else:
        connection.execute(sa.delete(Winner).where(here))
    outdate_answers(connection)
    return answer(ranking, problem)


def recent(connection: sa.Connection, address: Address) -> list[tuple[dict[str, Any], list[str]]]:
    """The shapes of the keys tuned last for this version and device, each with its ranked names."""
    query = sa.select(Winner.problem, Winner.ranking).filter_by(version=address.version, device=address.device)
    rows = connection.execute(query.order_by(Winner.updated_at.desc()).limit(_RECENT_KEYS))
    return [(row.problem, [entry["name"] for entry in row.ranking]) for row in rows]


def faults(connection: sa.Connection, address: Address) -> Sequence[sa.Row[Any]]:
    query = sa.select(Fault).filter_by(version=address.version, device=address.device)
    return connection.execute(query.order_by(Fault.key != address.key).limit(_RECENT_FAULTS)).all()


def record_faults(
    connection: sa.Connection, address: Address, problem: Problem, found: Mapping[str, Rejection]
) -> None:
    for candidate, fault in found.items():
        row = {"candidate": candidate, "status": fault.status, "detail": storable(fault.detail)}
        values = insert(connection, Fault).values(**address._asdict(), **row, problem=problem.values)
        connection.execute(values.on_conflict_do_nothing())


def storable(text: str) -> str:
    """Kernels print anything, and PostgreSQL takes neither NUL nor lone surrogates."""
    return text.replace("\0", "?").encode(errors="replace").decode()


def _serves(entry: messages.Winner, problem: Problem) -> bool:
    return entry.serves_key or not problem.kernel_set.candidates[entry.name].unmet(problem.scope)


def _dump(ranking: list[messages.Winner]) -> list[dict[str, Any]]:
    return [entry.model_dump(exclude_defaults=True) for entry in ranking]
