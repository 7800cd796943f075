"""Starting, following and cancelling jobs. These block, so the routes call them in threads."""

import logging
from dataclasses import replace

import sqlalchemy as sa

from shapetune.error_codes import Code, RequestError
from shapetune.protocol import messages
from shapetune.server.logs import fields
from shapetune.server.service.dispatch import Dispatch
from shapetune.server.service.lookups import address_of, stored_answer
from shapetune.server.service.misses import MissCounter
from shapetune.server.service.names import NameResolver
from shapetune.server.store import budgets, changes, jobs, notifier, waiting, winners
from shapetune.server.store.changes import Actor
from shapetune.server.store.jobs import Priority
from shapetune.server.store.models import Row
from shapetune.server.store.neighbours import Neighbours
from shapetune.server.store.winners import Address
from shapetune.spec.problem import Problem

log = logging.getLogger(__name__)


class Tuning:
    def __init__(
        self, engine: sa.Engine, resolver: NameResolver, dispatch: Dispatch, neighbours: Neighbours, misses: MissCounter
    ) -> None:
        self._engine, self._resolver, self._dispatch = engine, resolver, dispatch
        self._neighbours, self._misses = neighbours, misses

    def submit(self, request: messages.TuneRequest, actor: Actor) -> messages.Job | str:
        """The answer if it is known, or else the id of the job that will give it."""
        with self._engine.connect() as connection:
            problem, device = self._resolver.problem(connection, request)
            return self._submit(connection, request, problem, device, actor)

    def tune_again(self, problem: Problem, device: messages.Device, actor: Actor) -> None:
        """For a key whose winner is outdated. A worker first checks that winner, to be served meanwhile."""
        request = messages.TuneRequest.model_validate({"set": problem.kernel_set.name})
        with self._engine.connect() as connection:
            self._submit(connection, request, problem, device, actor)

    def _submit(
        self,
        connection: sa.Connection,
        request: messages.TuneRequest,
        problem: Problem,
        device: messages.Device,
        actor: Actor,
    ) -> messages.Job | str:
        address, terms = address_of(problem, device), self._dispatch.terms(request, actor)
        if hit := self._stored(connection, request, problem, device, terms):
            return hit
        self._dispatch.ensure_tunable(problem, device)
        if not request.force:
            self._misses.count(problem.kernel_set, device.id, problem.key, problem.values)
        is_checked_first = request.check_provisional or (not request.force and winners.outdated(connection, address))
        if is_checked_first and self._neighbours.provisionals(connection, address, problem):
            terms = replace(terms, priority=Priority.PROVISIONAL)
        slot = jobs.slot_of(address, problem, request.budget)
        while True:
            if found := jobs.existing(connection, slot, problem, terms):
                return self._join(connection, found, device.id, terms)
            self._dispatch.ensure_room(connection, terms, 1)
            created = jobs.create(connection, slot, address, problem, terms)
            # The key's job may have ended since the first look, which shows once the slot is ours.
            hit = self._stored(connection, request, problem, device, terms)
            if created and not hit:
                self._dispatch.entries.issue(connection, device.id, created, terms.priority)
                if request.force:
                    changes.record(connection, actor, "retune", request.set, **address._asdict())
                connection.commit()
                break
            connection.rollback()
            if hit:
                return hit
        self._dispatch.notifier.notify(device.id)
        log.info(
            "queued",
            extra=fields(job=created, set=request.set, key=problem.key, device=device.id, token_id=actor.token),
        )
        return created

    def job(self, name: str) -> messages.Job:
        with self._engine.connect() as connection:
            return self._read_job(connection, name)

    def cancel(self, job: str) -> messages.Job:
        with self._engine.begin() as connection:
            if jobs.end(connection, job, "cancelled", detail="it was cancelled"):
                log.info("cancelled", extra=fields(job=job))
        self._dispatch.notifier.notify(notifier.API)
        return self.job(job)

    def _stored(
        self,
        connection: sa.Connection,
        request: messages.TuneRequest,
        problem: Problem,
        device: messages.Device,
        terms: jobs.Terms,
    ) -> messages.Job | None:
        hit = stored_answer(connection, self._dispatch.capped(request), problem, device)
        if hit and hit.search and not budgets.is_enough(hit.search, request.budget):
            return hit.model_copy(update={"detail": budgets.cap_notice(request.budget, terms.max_seconds, hit.search)})
        return hit

    def _join(self, connection: sa.Connection, found: Row, device: str, terms: jobs.Terms) -> messages.Job | str:
        if found.status not in messages.ACTIVE:
            return self._read_job(connection, found.id).model_copy(update={"cached": True})
        priority = Priority.REQUEST if found.provisional_sought else terms.priority
        is_new_here = jobs.join(connection, found.id)
        moved = priority < found.priority and self._dispatch.entries.reprioritise(
            connection, device, found.id, priority
        )
        connection.commit()
        if moved or is_new_here:
            self._dispatch.notifier.notify(device)
        return str(found.id)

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
            provisionals = self._neighbours.provisionals(connection, Address(row.version, row.device, row.key), problem)
            provisional = next(iter(provisionals), None)
        detail = jobs.with_cap_notice(row, waiting.of_job(connection, row))
        return job.model_copy(update={"provisional": provisional, "detail": detail})
