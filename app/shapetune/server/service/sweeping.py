"""From a sweep's request to its jobs."""

import logging
import math
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import sqlalchemy as sa

from shapetune.error_codes import Code, RequestError
from shapetune.protocol import messages
from shapetune.server.logs import fields
from shapetune.server.service.dispatch import Dispatch
from shapetune.server.service.lookups import address_of, stored_winner
from shapetune.server.service.misses import MissCounter
from shapetune.server.service.names import NameResolver, Place, canonical_key
from shapetune.server.store import (
    changes,
    devices,
    jobs,
    misses,
    notifier,
    owners,
    published,
    records,
    sweeps,
    waiting,
    winners,
)
from shapetune.server.store.changes import Actor
from shapetune.server.store.misses import MissedKey
from shapetune.server.store.neighbours import Neighbours, metric_for, point_of
from shapetune.spec.errors import SpecError
from shapetune.spec.kernel_set import KernelSet
from shapetune.spec.problem import Problem
from shapetune.spec.problem.shapes import bind_sweep, shape_again, shape_of_key
from shapetune.spec.properties import Properties
from shapetune.tuning.key import parse_key

log = logging.getLogger(__name__)


class Sweeping:
    def __init__(
        self, engine: sa.Engine, resolver: NameResolver, dispatch: Dispatch, neighbours: Neighbours, misses: MissCounter
    ) -> None:
        self._engine, self._resolver, self._dispatch = engine, resolver, dispatch
        self._neighbours, self._misses = neighbours, misses
        self._own: set[str] = set()  # an embedded service's sweeps

    def start(self, request: messages.SweepRequest, actor: Actor) -> str:
        with self._engine.connect() as connection:
            if request.force and request.tuned_in:
                place = self._resolver.place(connection, request.set, messages.Where(request.device, request.version))
                if place.kind == "functions":
                    return self._retune_functions(place, request.keys, actor)
            kernel_set = self._resolver.kernel_set(connection, request.set, request.version)
            device = self._resolver.device(connection, request.device, kernel_set)
        self._dispatch.ensure_accepted(kernel_set, device)
        problems, skipped = _problems(request, kernel_set, Properties(**device.properties))
        if request.tuned_in:
            problems += self._tuned(request, kernel_set, device, messages.MAX_SWEEP - len(problems))
        if request.missed:
            missed = self._missed(kernel_set, device, messages.MAX_SWEEP - len(problems))
            problems += [problem for _, problem in missed if problem and _is_tunable(problem)]
        by_slot: dict[str, Problem] = {}
        for problem in problems:
            by_slot.setdefault(jobs.slot_of(address_of(problem, device), problem, request.budget), problem)

        terms = self._dispatch.terms(request, actor, jobs.Priority.SWEEP)
        with self._engine.connect() as connection:
            rows = list(self._jobs(connection, request, by_slot, device, terms))
            self._dispatch.ensure_room(connection, terms, sum(row["status"] == "queued" for row in rows))
        with self._engine.begin() as connection:
            sweep = sweeps.create(connection, kernel_set.version, device.id, rows, skipped)
            if owners.of(connection):
                self._own.add(sweep)
            if request.force:
                about = {
                    "version": kernel_set.version,
                    "device": device.id,
                    "detail": f"{len(rows)} shapes, in sweep {sweep}",
                }
                changes.record(connection, actor, "retune", request.set, **about)
            self._dispatch.entries.enqueue_front(connection, device.id)
        self._dispatch.notifier.notify(device.id)
        log.info("queued", extra=fields(sweep=sweep, set=request.set, shapes=len(rows), token_id=actor.token))
        return sweep

    def retune(self, actor: Actor, name: str, key: str | None, where: messages.Where, tuned_in: str | None) -> str:
        """Start a sweep that tunes one key again, or every key."""
        with self._engine.connect() as connection:
            place = self._resolver.place(connection, name, where)
        order = {"set": name, **place.where._asdict(), "force": True, "tuned_in": tuned_in or place.version}
        return self.start(messages.SweepRequest.model_validate(order | {"keys": [key] if key else None}), actor)

    def sweep(self, name: str) -> messages.Sweep:
        with self._engine.connect() as connection:
            sweep = sweeps.read(connection, name)
            if sweep is None:
                raise RequestError(Code.NOT_FOUND, "sweep", f"there is no sweep {name!r}")
            if sweep.status != "running":
                return sweep.model_copy(update={"detail": sweep.detail or sweeps.cap_notice(connection, name)})
            self._take_up(connection, sweep)
            return sweep.model_copy(update={"detail": waiting.of_sweep(connection, name)})

    def _take_up(self, connection: sa.Connection, sweep: messages.Sweep) -> None:
        """A command that follows a sweep with no service running goes on with it. It may be anyone's, and following
        is no leave to run its code unconfined."""
        if not owners.of(connection) or sweep.sweep in self._own or not waiting.lacks_a_worker(connection, sweep.sweep):
            return
        if self._dispatch.is_built_in(sweep.version) or devices.confines_own_jobs(connection):
            sweeps.join(connection, sweep.sweep)
            connection.commit()
            self._own.add(sweep.sweep)
            self._dispatch.notifier.notify(sweep.device)

    def shapes(self, name: str, limit: int, offset: int) -> list[messages.Swept]:
        self.sweep(name)
        with self._engine.connect() as connection:
            return sweeps.shapes(connection, name, limit, offset)

    def cancel(self, name: str) -> messages.Sweep:
        with self._engine.begin() as connection:
            sweeps.cancel(connection, name)
        self._dispatch.notifier.notify(notifier.API)
        return self.sweep(name)

    def misses(self, name: str, device: str | None, limit: int, offset: int) -> list[messages.Miss]:
        with self._engine.connect() as connection:
            kernel_set = self._resolver.kernel_set(connection, name, None)
            chosen = self._resolver.device(connection, device, kernel_set)
        return [
            messages.Miss(key=row.key, count=row.times, shape=dict(problem.values) if problem else None)
            for row, problem in self._missed(kernel_set, chosen, limit, offset)
        ]

    def _retune_functions(self, place: Place, keys: list[str] | None, actor: Actor) -> str:
        """Only clients have their code, so the sweep has no jobs."""
        with self._engine.begin() as connection:
            names = None if keys is None else list(map(place.key, keys))
            count = published.ask_for_retunes(connection, place.version, place.device, names)
            detail = f"keys for the next client that calls them: {count}"
            changes.record(connection, actor, "retune", place.name, **place.where._asdict(), detail=detail)
            return sweeps.create(connection, place.version, place.device, [], 0)

    def _tuned(
        self, request: messages.SweepRequest, kernel_set: KernelSet, device: messages.Device, room: int
    ) -> Iterator[Problem]:
        """Those that this version of the set does not take are left out."""
        keys = None if request.keys is None else list(map(canonical_key, request.keys))
        with self._engine.connect() as connection:
            source = self._resolver.kernel_set(connection, request.set, request.tuned_in)
            rows = winners.shapes(connection, source.version, device.id, keys, room + 1)
        if len(rows) > room:
            raise SpecError("tuned_in", f"a sweep may have {messages.MAX_SWEEP} shapes; name some of its keys")
        for row in rows:
            with suppress(SpecError):
                yield shape_again(kernel_set, Properties(**device.properties), row.problem, row.cold)

    def _missed(
        self, kernel_set: KernelSet, device: messages.Device, limit: int, offset: int = 0
    ) -> list[tuple[MissedKey, Problem | None]]:
        self._misses.flush()
        with self._engine.connect() as connection:
            rows = misses.unanswered(connection, kernel_set.name, kernel_set.version, device.id, limit, offset)
        properties = Properties(**device.properties)
        return [(row, shape_of_key(kernel_set, properties, parse_key(row.key), row.shape or {})) for row in rows]

    def _jobs(
        self,
        connection: sa.Connection,
        order: messages.Order,
        by_slot: Mapping[str, Problem],
        device: messages.Device,
        terms: jobs.Terms,
    ) -> Iterator[dict[str, Any]]:
        """Those that the store answers already, as ended jobs, and then the rest in the order that teaches most."""
        untuned = []
        for slot, problem in by_slot.items():
            row = jobs.new_row(slot, address_of(problem, device), problem, terms)
            row |= {"cached": False, "winner": None, "ended_at": None}
            if found := stored_winner(connection, order, problem, device, terms.max_seconds):
                winner = records.dump_for_job(found[0])
                yield row | {"status": "done", "cached": True, "winner": winner, "ended_at": time.time()}
            else:
                untuned.append((problem, row))
        if untuned:
            first = untuned[0][0]
            known = self._neighbours.points(connection, first.kernel_set.version, device.id, first)
            points = np.array([point_of(problem) for problem, _ in untuned])
            yield from (untuned[index][1] for index in metric_for(first).teaching_order(points, known))


def _problems(request: messages.SweepRequest, kernel_set: KernelSet, device: Properties) -> tuple[list[Problem], int]:
    """And how many points of the grid the set rules out."""
    if not (request.shapes or request.grid):
        if not (request.missed or request.tuned_in):
            raise SpecError("shapes", "give shapes, a grid, missed or tuned_in")
        return [], 0
    count = max(len(request.shapes), 1) * math.prod(map(len, request.grid.values()))
    if count > messages.MAX_SWEEP:
        raise SpecError("grid", f"this makes {count} shapes, and a sweep may have {messages.MAX_SWEEP}")
    shapes = {f"shapes[{n}]": {k: _plain(v) for k, v in shape.items()} for n, shape in enumerate(request.shapes)}
    grid = {name: list(map(_plain, values)) for name, values in request.grid.items()}
    return bind_sweep(kernel_set, device, shapes, grid, request.cache)


def _plain(setting: messages.Setting) -> object:
    return (setting.shape, setting.dtype, setting.strides) if isinstance(setting, messages.Input) else setting


def _is_tunable(problem: Problem) -> bool:
    try:
        problem.ensure_tunable()
    except SpecError:
        return False
    return True
