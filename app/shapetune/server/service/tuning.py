"""Tunes: answering a request from the store, and starting, following and cancelling its job.

A request takes two steps. `look_up` binds it and only reads, so it is cheap. What it cannot answer goes to `start`.
"""

import logging
from contextlib import suppress
from dataclasses import dataclass, replace

import sqlalchemy as sa

from shapetune.error_codes import Code, RequestError
from shapetune.protocol import messages
from shapetune.server.logs import fields
from shapetune.server.service.dispatch import Dispatch
from shapetune.server.service.lookups import Missing, address_of, stored_winner
from shapetune.server.service.misses import MissCounter
from shapetune.server.service.names import NameResolver
from shapetune.server.store import budgets, changes, checks, jobs, notifier, waiting, winners
from shapetune.server.store.changes import Actor
from shapetune.server.store.jobs import JobRecord, Priority
from shapetune.server.store.neighbours import Neighbours
from shapetune.spec.problem import Problem

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BoundRequest:
    """A request whose names and shapes have been resolved to one problem on one device."""

    order: messages.Order
    problem: Problem
    device: messages.Device
    check_provisional: bool = False


class Tuning:
    def __init__(
        self, engine: sa.Engine, resolver: NameResolver, dispatch: Dispatch, neighbours: Neighbours, misses: MissCounter
    ) -> None:
        self._engine, self._resolver, self._dispatch = engine, resolver, dispatch
        self._neighbours, self._misses = neighbours, misses

    def look_up(self, request: messages.TuneRequest) -> messages.Job | BoundRequest:
        """The stored answer, or else what `start` needs."""
        with self._engine.connect() as connection:
            problem, device = self._resolver.problem(connection, request)
            bound = BoundRequest(request, problem, device, request.check_provisional)
            return self._stored(connection, bound) or bound

    def start(self, request: BoundRequest, actor: Actor) -> messages.Job | str:
        """The id of the job that will answer a request which missed, or the answer if no job is needed after all."""
        order, problem, device = request.order, request.problem, request.device
        self._dispatch.ensure_tunable(problem, device)
        if not order.force:
            self._misses.count(problem.kernel_set, device.id, problem.key, problem.values)
        address, terms = address_of(problem, device), self._dispatch.terms(order, actor)
        slot = jobs.slot_of(address, problem, order.budget)
        with self._engine.connect() as connection:
            is_checked_first = request.check_provisional or (not order.force and winners.outdated(connection, address))
            if is_checked_first and self._neighbours.provisionals(connection, address, problem):
                terms = replace(terms, priority=Priority.PROVISIONAL)
            while True:
                if found := jobs.existing(connection, slot, problem, terms):
                    return self._join(connection, found, device.id, terms)
                self._dispatch.ensure_room(connection, terms, 1)
                created = jobs.create(connection, slot, address, problem, terms)
                # The key's job may have ended since the look-up, which shows once the slot is ours.
                hit = self._stored(connection, request)
                if created and not hit:
                    break
                connection.rollback()
                if hit:
                    return hit
            self._dispatch.entries.issue(connection, device.id, created, terms.priority)
            if order.force:
                changes.record(connection, actor, "retune", order.set, **address._asdict())
            connection.commit()
        self._dispatch.notifier.notify(device.id)
        about = {"set": order.set, "key": problem.key, "device": device.id, "token_id": actor.token}
        log.info("queued", extra=fields(job=created, **about))
        return created

    def submit(self, request: BoundRequest, actor: Actor) -> messages.Job | str:
        """Both steps, for a caller that has bound the request itself."""
        with self._engine.connect() as connection:
            hit = self._stored(connection, request)
        return hit or self.start(request, actor)

    def note_miss(self, missing: Missing, shape: str | None, actor: Actor) -> None:
        """Count a look-up by key that found nothing. If its winner is only outdated, the key is tuned again."""
        self._misses.count(missing.kernel_set, missing.device.id, missing.key, missing.shape(shape))
        if missing.outdated and missing.device.workers:
            order = messages.Order.model_validate({"set": missing.kernel_set.name})
            with suppress(RequestError):  # the caller asked only for a look-up
                self.submit(BoundRequest(order, missing.outdated, missing.device), actor)

    def job(self, name: str) -> messages.Job:
        with self._engine.connect() as connection:
            return self._read_job(connection, name)

    def cancel(self, job: str) -> messages.Job:
        with self._engine.begin() as connection:
            if jobs.end(connection, job, "cancelled", detail="it was cancelled"):
                log.info("cancelled", extra=fields(job=job))
        self._dispatch.notifier.notify(notifier.API)
        return self.job(job)

    def _stored(self, connection: sa.Connection, request: BoundRequest) -> messages.Job | None:
        budget, max_seconds = request.order.budget, self._dispatch.max_search_seconds
        found = stored_winner(connection, request.order, request.problem, request.device, max_seconds)
        if found is None:
            return None
        (winner, stored), address = found, address_of(request.problem, request.device)
        return messages.Job(
            job=stored.job,
            status="done",
            cached=True,
            set=request.problem.kernel_set.name,
            cache="cold" if stored.cold else "warm",
            winner=messages.Winner.model_validate(winner),
            search=messages.Searched.model_validate(stored.search) if stored.search else None,
            shortlist=messages.Shortlisted.model_validate(stored.shortlist) if stored.shortlist else None,
            detail=None if stored.satisfies(budget) else budgets.cap_notice(budget, max_seconds, stored.search),
            rejections=list(map(messages.Rejected.model_validate, checks.rejections_at(connection, address))),
            **address._asdict(),
        )

    def _join(self, connection: sa.Connection, found: JobRecord, device: str, terms: jobs.Terms) -> messages.Job | str:
        if not found.is_active:
            return self._read_job(connection, found.id).model_copy(update={"cached": True})
        priority = Priority.REQUEST if found.provisional_sought else terms.priority
        is_new_here = jobs.join(connection, found.id)
        moved = priority < found.priority and self._dispatch.entries.reprioritise(
            connection, device, found.id, priority
        )
        connection.commit()
        if moved or is_new_here:
            self._dispatch.notifier.notify(device)
        return found.id

    def _read_job(self, connection: sa.Connection, name: str) -> messages.Job:
        row = jobs.row_of(connection, name)
        if row is None:
            raise RequestError(Code.NOT_FOUND, "job", f"there is no job {name!r}")
        job = jobs.describe(connection, row)
        if job.status not in messages.ACTIVE:
            return job
        provisional = job.provisional
        if not row.provisional_sought:
            problem = self._resolver.problem_of_job(connection, row)
            provisionals = self._neighbours.provisionals(connection, row.address, problem)
            provisional = next(iter(provisionals), None)
        detail = jobs.with_cap_notice(row, waiting.of_job(connection, row))
        return job.model_copy(update={"provisional": provisional, "detail": detail})
