"""Changing what is served, on the record."""

from typing import Any

import sqlalchemy as sa

from shapetune.error_codes import Code, RequestError
from shapetune.kernels import builtin_sets
from shapetune.protocol import messages
from shapetune.server.service.names import NameResolver
from shapetune.server.store import changes, checks, jobs, published, sets, winners
from shapetune.server.store.changes import Actor
from shapetune.spec.errors import SpecError
from shapetune.spec.kernel_set import KernelSet


class Control:
    def __init__(self, engine: sa.Engine, resolver: NameResolver) -> None:
        self._engine, self._resolver = engine, resolver
        with engine.begin() as connection:
            for kernel_set in builtin_sets():
                sets.register(connection, kernel_set, builtin=True)

    def register(self, actor: Actor, name: str, document: dict[str, Any], current: bool) -> messages.Registration:
        kernel_set = KernelSet.parse({"name": name} | document)
        if kernel_set.name != name:
            raise SpecError("name", f"the set is named {kernel_set.name!r}, but its address says {name!r}")
        with self._engine.begin() as connection:
            before = sets.current_version(connection, name)
            is_new, is_promoted = sets.register(connection, kernel_set, current=current)
            if is_new or is_promoted:
                action: messages.Action = "register" if is_promoted else "stage"
                changes.record(
                    connection,
                    actor,
                    action,
                    name,
                    version=kernel_set.version,
                    replaced=before if is_promoted else None,
                )
        return messages.Registration(name=name, version=kernel_set.version, candidates=len(kernel_set.candidates))

    def roll_back(self, actor: Actor, name: str, version: str | None) -> messages.Change:
        with self._engine.begin() as connection:
            current = self._resolver.kernel_set(connection, name, None).version
            version = self._resolver.kernel_set(connection, name, version or "previous").version
            if not sets.make_current(connection, name, version):
                raise SpecError("version", f"{version} is the current version of {name} already")
            return changes.record(connection, actor, "rollback", name, version=version, replaced=current)

    def pin(self, actor: Actor, name: str, key: str, where: messages.Where, candidate: str | None) -> messages.Change:
        """With no candidate, the one that is served now."""
        with self._engine.begin() as connection:
            address, stored = self._stored(connection, name, key, where)
            ranked = [entry.name for entry in stored.ranking]
            if (candidate := candidate or ranked[0]) not in ranked:
                raise SpecError(
                    "candidate", f"only a checked candidate of the key's ranking can be pinned: {', '.join(ranked)}"
                )
            winners.pin(connection, address, candidate)
            return changes.record(connection, actor, "pin", name, **address._asdict(), detail=candidate)

    def unpin(self, actor: Actor, name: str, key: str, where: messages.Where) -> messages.Change:
        with self._engine.begin() as connection:
            address, stored = self._stored(connection, name, key, where)
            if not stored.ranking[0].pinned:
                raise RequestError(Code.NOT_FOUND, "key", f"{name} has no pin at {address.key}")
            winners.pin(connection, address, None)
            return changes.record(connection, actor, "unpin", name, **address._asdict(), detail=stored.ranking[0].name)

    def invalidate(self, actor: Actor, name: str, key: str | None, where: messages.Where) -> messages.Change:
        """With no key, every key. Remembered failures and rejections go too, and pinned winners stay."""
        with self._engine.begin() as connection:
            place = self._resolver.place(connection, name, where)
            device, key = place.device, key and place.key(key)
            scope = {"version": place.version, "device": device} | ({"key": key} if key else {})
            rejections = checks.forget(connection, scope)
            drop = published.invalidate if place.kind == "functions" else winners.invalidate
            dropped, pinned = drop(connection, place.version, device, key)
            failures = jobs.forget_failures(connection, scope)
            if key and pinned:
                raise SpecError("key", f"the winner at {key} is pinned; unpin it first")
            if key and not (dropped or failures or rejections):
                raise RequestError(Code.NOT_TUNED, "key", f"{name} has no result for {key[:200]} on {device}")
            detail = f"winners dropped: {dropped}" + f"; pinned and kept: {pinned}" * bool(pinned)
            detail += f"; rejections forgotten: {rejections}" * bool(rejections)
            return changes.record(connection, actor, "invalidate", name, **scope, detail=detail)

    def _stored(
        self, connection: sa.Connection, name: str, key: str, where: messages.Where
    ) -> tuple[winners.Address, winners.Stored]:
        address = self._resolver.place(connection, name, where).address(key)
        if (stored := winners.read(connection, address, lock=True)) is None:
            raise RequestError(
                Code.NOT_TUNED, "key", f"{name} has no winner for {address.key[:200]} on {address.device}"
            )
        return address, stored
