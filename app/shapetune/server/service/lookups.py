"""Look-ups: a set, a plan, a key's ranking, a binary. They only read."""

from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa
from pydantic import TypeAdapter

from shapetune.error_codes import Code, RequestError
from shapetune.protocol import messages
from shapetune.server.service.names import NameResolver, Place, canonical_key, key_pairs
from shapetune.server.store import binaries, budgets, revisions, winners
from shapetune.server.store.records import RankingEntry
from shapetune.spec.kernel_set import KernelSet
from shapetune.spec.problem import Problem
from shapetune.spec.problem.binding import rebind
from shapetune.spec.problem.coverage import Coverage
from shapetune.spec.problem.shapes import shape_of_key
from shapetune.spec.properties import Properties
from shapetune.tuning.exploration import RACED_WHOLE
from shapetune.tuning.key import format_key, parse_key, read_value

_WINNERS = TypeAdapter(list[messages.Winner])


class Missing(RequestError):
    """There is no winner for a key of this set on this device. If there was one before the toolchain changed,
    `outdated` is the shape that it was timed at."""

    def __init__(
        self,
        field: str,
        problem: str,
        kernel_set: KernelSet,
        device: messages.Device,
        key: str,
        outdated: Problem | None = None,
    ) -> None:
        super().__init__(Code.OUTDATED if outdated else Code.NOT_TUNED, field, problem)
        self.kernel_set, self.device, self.key, self.outdated = kernel_set, device, key, outdated

    def shape(self, text: str | None) -> Mapping[str, Any] | None:
        """The whole shape that the caller had in mind, if `text` gives one that has the key."""
        if not text:
            return None
        given = {name: read_value(value) for name, value in key_pairs("shape", text).items()}
        problem = shape_of_key(self.kernel_set, Properties(**self.device.properties), parse_key(self.key), given)
        return problem.values if problem else None


class Lookups:
    def __init__(self, engine: sa.Engine, resolver: NameResolver) -> None:
        self._engine, self._resolver = engine, resolver

    def stored_set(self, name: str, version: str | None) -> messages.StoredSet:
        with self._engine.connect() as connection:
            found = self._resolver.version(connection, name, version)
        if isinstance(found, str):
            return messages.StoredSet(name=name, version=found, document={}, kind="functions")
        return messages.StoredSet(name=name, version=found.version, document=found.document)

    def plan(self, request: messages.TuneRequest) -> messages.Plan:
        with self._engine.connect() as connection:
            problem, device = self._resolver.problem(connection, request)
        plan, planned = problem.plan, problem.kernel_set.candidates.planned
        return messages.Plan(
            key=problem.key,
            baselines=list(plan.baselines),
            rounds=[list(names) for names in plan.rounds],
            device=device.id,
            shape=dict(problem.values),
            groups=problem.group_priorities,
            searched=[len(names) > RACED_WHOLE or any(planned[n].is_family for n in names) for names in plan.rounds],
            skipped=problem.skipped,
            time_limit_us=problem.time_limit and problem.time_limit * 1e6,
        )

    def updates(self, since: int | None) -> messages.Updates:
        with self._engine.connect() as connection:
            return revisions.updates(connection, since)

    def binary(self, digest: str) -> bytes:
        with self._engine.connect() as connection:
            code = binaries.read(connection, digest)
        if code is None:
            raise RequestError(Code.NOT_FOUND, "digest", f"there is no binary {digest!r}")
        return code

    def ranking(
        self, name: str, key: str, device: str | None, version: str | None, dims: str | None
    ) -> messages.Ranking:
        with self._engine.connect() as connection:
            kernel_set = self._resolver.version(connection, name, version)
            if isinstance(kernel_set, str):
                return _published(
                    connection, self._resolver.place(connection, name, messages.Where(device, kernel_set)), key
                )
            chosen = self._resolver.device(connection, device, kernel_set)
            address = winners.Address(kernel_set.version, chosen.id, key := canonical_key(key))
            stored = winners.read(connection, address)
            old = None if stored else winners.outdated(connection, address)
        if stored is None:
            problem = f"{name} has no winner for {key[:200]} on {chosen.id}"
            problem += " since its toolchain changed" if old else ""
            before = Problem(kernel_set, Properties(**chosen.properties), old.problem, old.cold) if old else None
            raise Missing("key", problem, kernel_set, chosen, key, before)
        winner = next((entry for entry in stored.ranking if entry.serves_key), None)
        if dims:
            timed = Problem(kernel_set, Properties(**chosen.properties), stored.problem, stored.cold)
            given = key_pairs("dims", dims)
            if (winner := _winner_at(stored.ranking, timed, given)) is None:
                detail = f"no checked candidate serves {format_key(given)}; POST /v1/tune for that shape"
                raise Missing("dims", detail, kernel_set, chosen, key)
        return _ranking(name, address, stored, winner)


def _published(connection: sa.Connection, place: Place, key: str) -> messages.Ranking:
    if stored := winners.read(connection, address := place.address(key)):
        return _ranking(place.name, address, stored, stored.ranking[0])
    raise RequestError(
        Code.NOT_TUNED, "key", f"{place.name} has no winner for {key[:200]} on {place.device or 'any device'}"
    )


def _ranking(
    name: str, address: winners.Address, stored: winners.Stored, winner: RankingEntry | None
) -> messages.Ranking:
    """The reply, made from the store's records."""
    ranking = _WINNERS.validate_python(stored.ranking)
    return messages.Ranking.model_validate(
        {
            "set": name,
            **address._asdict(),
            "job": stored.job or None,
            "publisher": stored.publication,
            "checked": stored.publication.checked if stored.publication else "reference",
            "cache": "cold" if stored.cold else "warm",
            "timed_at": stored.problem,
            "winner": ranking[stored.ranking.index(winner)] if winner else None,
            "ranking": ranking,
            "search": stored.search,
            "shortlist": stored.shortlist,
        }
    )


def address_of(problem: Problem, device: messages.Device) -> winners.Address:
    return winners.Address(problem.kernel_set.version, device.id, problem.key)


def stored_winner(
    connection: sa.Connection, order: messages.Order, problem: Problem, device: messages.Device, max_seconds: float
) -> tuple[RankingEntry, winners.Stored] | None:
    """The winner for this shape and the result that it is from, if that will do for the order. No search has had
    more than `max_seconds`, so no more is asked of one."""
    stored = None if order.force else winners.read(connection, address_of(problem, device))
    if not stored:
        return None
    if (stored.search or stored.shortlist) and not stored.satisfies(budgets.capped(order.budget, max_seconds)):
        return None
    winner = stored.winner_for(problem)
    return (winner, stored) if winner else None


def _winner_at(ranking: list[RankingEntry], timed: Problem, given: dict[str, str]) -> RankingEntry | None:
    """Dimensions that are not given stay open, so the answer serves all their values."""
    problem = rebind(timed, given)
    coverage, candidates = Coverage(problem, pinned=given), problem.kernel_set.candidates
    return next((entry for entry in ranking if coverage.restriction(candidates[entry.name]) is None), None)
