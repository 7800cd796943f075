"""Taking clients' first-call checks, and acting on a rejection."""

import logging
import time
from collections.abc import Iterable
from contextlib import suppress

import sqlalchemy as sa

from shapetune.error_codes import Code, RequestError
from shapetune.protocol import messages
from shapetune.server.logs import fields
from shapetune.server.service.dispatch import Dispatch
from shapetune.server.service.lookups import address_of
from shapetune.server.service.names import NameResolver, canonical_key
from shapetune.server.store import changes, checks, jobs, published, winners
from shapetune.server.store.changes import Actor
from shapetune.server.store.checks import Target
from shapetune.spec.errors import SpecError
from shapetune.spec.kernel_set import KernelSet
from shapetune.spec.problem import Problem
from shapetune.spec.problem.shapes import shape_of_key
from shapetune.spec.properties import Properties
from shapetune.tuning.key import parse_key

log = logging.getLogger(__name__)


class FirstCalls:
    def __init__(self, engine: sa.Engine, resolver: NameResolver, dispatch: Dispatch) -> None:
        self._engine, self._resolver, self._dispatch = engine, resolver, dispatch

    def read(self, subject: messages.Subject) -> messages.Checks:
        with self._engine.connect() as connection:
            return checks.read(connection, self._resolve(connection, subject)[0])

    def report(self, report: messages.CheckReport, actor: Actor) -> list[messages.Rejected]:
        """Returns all of the key's rejections."""
        with self._engine.begin() as connection:
            target, kernel_set, device = self._resolve(connection, report)
            for index, check in enumerate(report.checks):
                if kernel_set and check.candidate not in kernel_set.candidates:
                    raise SpecError(f"checks[{index}].candidate", f"{report.set} has no {check.candidate[:200]!r}")
            checks.lock(connection, target.version, target.key)
            known = {rejection.candidate for rejection in checks.rejections(connection, target)}
            fresh = {c.candidate: c for c in reversed(report.checks) if not c.passed and c.candidate not in known}
            rejected = known | fresh.keys()
            checks.add_passes(
                connection, target, [c for c in report.checks if c.candidate not in rejected], actor.token
            )
            for check in reversed(fresh.values()):
                problem = _reported_shape(kernel_set, device, target.key, check) if kernel_set and device else None
                job = self._tune_again(connection, problem, device, actor) if problem and device else None
                self._record(connection, target, check, actor, job)
            if fresh and not kernel_set:
                published.introduce(connection, report)
            if fresh:
                _withdraw(connection, target, fresh.values(), actor)
            rejections = checks.rejections(connection, target)
        for check in fresh.values():
            about = {"set": target.name, "key": target.key, "device": target.hardware, "token_id": actor.token}
            log.warning("rejected", extra=fields(**about, candidate=check.candidate, signature=check.signature))
        if fresh and device:
            self._dispatch.notifier.notify(device.id)
        return [messages.Rejected.model_validate(rejection) for rejection in rejections]

    def _resolve(
        self, connection: sa.Connection, subject: messages.Subject
    ) -> tuple[Target, KernelSet | None, messages.Device | None]:
        """Whatever is not a stored version of a set is a set of functions. A set may also be run, from a lock file,
        on hardware that no worker has."""
        kernel_set, device = self._resolver.stored_version(connection, subject.set, subject.version), None
        if kernel_set is None:
            version, hardware, key = published.address_of(subject)
            return Target(subject.set, version, hardware, hardware, key), None, None
        if subject.device:
            with suppress(RequestError):
                device = self._resolver.device(connection, subject.device, kernel_set)
        where = (device.id, device.hardware) if device else (subject.device, subject.device)
        return Target(subject.set, subject.version, *where, canonical_key(subject.key)), kernel_set, device

    def _record(
        self, connection: sa.Connection, target: Target, check: messages.FirstCall, actor: Actor, job: str | None
    ) -> None:
        try:
            checks.add_rejection(connection, target, check, actor.token, job)
        except checks.TooManyRejections as error:
            raise RequestError(Code.TOO_MANY, "checks", f"{error}") from None
        about = {"version": target.version, "device": target.hardware, "key": target.key}
        changes.record(connection, actor, "reject", target.name, **about, detail=_why(check))

    def _tune_again(
        self, connection: sa.Connection, problem: Problem, device: messages.Device, actor: Actor
    ) -> str | None:
        """The job, or None where a request for it would be refused. The rejection stands either way."""
        address, terms = address_of(problem, device), jobs.Terms(force=True, token=actor.token)
        try:
            self._dispatch.ensure_tunable(problem, device)
            self._dispatch.ensure_room(connection, terms, 1)
        except RequestError:
            return None
        # Requests join a job in the usual slot. One that is there already may be for another shape of the key.
        for slot in (jobs.slot_of(address, problem), jobs.slot_of_shape(address, problem)):
            if created := jobs.create(connection, slot, address, problem, terms):
                self._dispatch.entries.issue(connection, device.id, created, terms.priority)
                return created
            found = jobs.existing(connection, slot, problem, terms)
            if found and found.force and found.problem == problem.values:
                return found.id
        return None


def _reported_shape(
    kernel_set: KernelSet, device: messages.Device, key: str, check: messages.FirstCall
) -> Problem | None:
    if check.shape is None:
        return None
    return shape_of_key(kernel_set, Properties(**device.properties), parse_key(key), check.shape)


def _withdraw(connection: sa.Connection, target: Target, failed: Iterable[messages.FirstCall], actor: Actor) -> None:
    by_name = {check.candidate: check for check in failed}
    for address, pinned in winners.withdraw(connection, target.version, target.hardware, target.key, by_name):
        changes.record(connection, actor, "unpin", target.name, **address._asdict(), detail=_why(by_name[pinned]))


def _why(check: messages.FirstCall) -> str:
    return messages.Rejected(**dict(check), at=time.time()).summary
