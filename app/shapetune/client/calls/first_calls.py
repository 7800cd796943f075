"""What first-call checks have found at each key: kept in this process, on disk, in the service and in lock files."""

import atexit
import logging
import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, get_args

from pydantic import ValidationError

from shapetune.client import arrays, errors, forking, operations
from shapetune.client.calls import events, random_state
from shapetune.client.circuit_breaker import CircuitBreaker
from shapetune.client.local_cache import LocalCache
from shapetune.client.operations import sharing
from shapetune.protocol import messages
from shapetune.protocol.lock_records import record_name
from shapetune.verify.first_call import CheckBudget, Disagreement, Finding

Checking = Literal["first", "never"]
_REPORT_DELAY = 5.0
log = logging.getLogger("shapetune")


def is_checking(choice: Checking | None) -> bool:
    field, chosen = ("check", choice) if choice else ("SHAPETUNE_CHECK", os.environ.get("SHAPETUNE_CHECK") or "first")
    if chosen not in get_args(Checking):
        raise errors.InvalidRequest(f"{field} must be 'first' or 'never', not {chosen!r}")
    return chosen == "first"


@dataclass
class Choice:
    """The candidate for one signature, or None if no ranked one serves it. It may be run again with no more ado if it
    `is_settled`, and otherwise until `budget` has the credit for a check."""

    name: str | None
    is_settled: bool = True
    budget: CheckBudget | None = None
    has_run: bool = False  # on copies of these very arguments
    seconds: float = 0.0  # that one run takes
    error: Exception | None = None  # what the best of those that were passed over raised

    def until_due(self, run: Callable[..., Any], then: Callable[..., Any]) -> Callable[..., Any] | None:
        """What later calls of this signature may call, if anything."""
        if self.is_settled or (budget := self.budget) is None:
            return run if self.is_settled else None
        earnings = budget.earnings(self.seconds)

        def call(*args: Any, **kwargs: Any) -> Any:
            budget.credit += earnings
            return (run if budget.credit < budget.cost else then)(*args, **kwargs)

        return call


class KeyChecks:
    """Of one key. If its winner `is_locked`, the service hears only of a rejection, and what this host remembers
    changes no choice, or one rank would differ from the rest. A call that was once wrong here is checked each time."""

    def __init__(
        self,
        subject: messages.Subject,
        hardware: str,
        local_cache: LocalCache | None = None,
        service: CircuitBreaker | None = None,
        is_locked: bool = False,
    ) -> None:
        self._subject, self._local_cache, self._service, self._is_locked = subject, local_cache, service, is_locked
        self._name = record_name("checks", subject.set, subject.version, hardware, subject.key)
        locked, cached = (
            _checks(local_cache and local_cache.locked(self._name)),
            _checks(local_cache and local_cache.cached(self._name)),
        )
        self._doubted = {each.candidate: each for each in cached.rejections if is_locked}
        cached = messages.Checks() if is_locked else cached
        shared = None if is_locked else _ask(service, sharing.checks(subject))
        # What an operator has had the service forget is forgotten here too.
        self.rejected = {each.candidate: each for each in [*locked.rejections, *(shared or cached).rejections]}
        self._known = [locked, cached, shared or messages.Checks()]
        self._budgets: dict[str, CheckBudget] = {}

    def note_tuned(self, name: str, signature: str) -> None:
        """A tune in this process has checked it on the caller's own data."""
        self._pass(name, signature, None)

    def choose(
        self,
        ranking: Mapping[str, float],
        signature: str,
        check: Callable[[Sequence[str]], Finding],
        shape: Mapping[str, Any] | None = None,
        force: bool = False,
    ) -> Choice:
        """`ranking` has each candidate's seconds for a run, the best first. `check` is run if a check is due."""
        ranked = [name for name in ranking if name not in self.rejected]
        if not ranked:
            return Choice(None)
        budget = self._budget(ranked[0])
        later = Choice(ranked[0], is_settled=False, budget=budget, seconds=ranking[ranked[0]])
        doubt = self._doubted.get(ranked[0])
        is_doubted = bool(doubt and doubt.signature == signature)
        force = force or is_doubted
        if not force and budget.is_settled(signature):
            return Choice(ranked[0])
        if not force and not budget.is_due(signature):
            return later
        if arrays.is_capturing():  # nothing runs now, so there is nothing to compare
            return Choice(ranked[0], is_settled=False)
        started = time.perf_counter()
        try:
            with random_state.preserved():
                finding = check(ranked)
        except Disagreement as error:
            problem = f"the candidates disagree at {signature}, with no majority, so a reference is needed: {error}"
            raise errors.TuneFailed(f"{self._subject.set}: {problem}") from None
        except MemoryError as error:
            log.warning("%s: no memory to check the call %s yet: %s", self._subject.set, signature, error)
            budget.credit, budget.cost = 0.0, max(budget.cost, time.perf_counter() - started)
            return later
        for name, detail in finding.wrong.items():
            self.reject(name, signature, detail, shape)
        if finding.chosen:
            self._pass(finding.chosen, signature, started, share=finding.is_checked)
        is_settled, raised = not (is_doubted and finding.chosen == ranked[0]), next(iter(finding.raised.values()), None)
        return Choice(finding.chosen, is_settled, has_run=finding.is_checked, error=raised)

    def reject(self, name: str, signature: str, detail: str, shape: Mapping[str, Any] | None) -> None:
        detail = detail.replace("\0", "")[: messages.MAX_SIGNATURE]
        log.warning("%s: %s is wrong at %s, and is not used again: %s", self._subject.set, name, signature, detail)
        self.rejected[name] = messages.Rejected(candidate=name, signature=signature, detail=detail, at=time.time())
        self._save()
        events.emit(events.Event("rejected", self._subject, rejected={name: self.rejected[name].reason}))
        report = messages.FirstCall(
            candidate=name, signature=signature, passed=False, detail=detail, shape=dict(shape) if shape else None
        )
        _ask(self._service, sharing.report_checks(self._subject, [report]))

    def _pass(self, name: str, signature: str, started: float | None, share: bool = True) -> None:
        budget = self._budget(name)
        if share and signature not in budget.passed and len(budget.passed) < messages.MAX_CHECKS:
            budget.note(signature, None)
            self._save()
            if self._service and not self._is_locked:
                report = messages.FirstCall(candidate=name, signature=signature, passed=True, detail=None, shape=None)
                _unsent.add(self._service, self._subject, report)
        budget.note(signature, None if started is None else time.perf_counter() - started)

    def _budget(self, name: str) -> CheckBudget:
        if name not in self._budgets:
            self._budgets[name] = CheckBudget(each for checks in self._known for each in checks.passed.get(name, ()))
        return self._budgets[name]

    def _save(self) -> None:
        passed = {name: list(budget.passed)[: messages.MAX_CHECKS] for name, budget in list(self._budgets.items())}
        rejections = [each.model_dump(exclude_defaults=True) for each in (self._doubted | self.rejected).values()]
        if self._local_cache:
            self._local_cache.keep(self._name, {"passed": passed, "rejections": rejections})


class _Unsent:
    """Passes go to the service together, off the call's path."""

    def __init__(self) -> None:
        forking.watch(self)
        atexit.register(self.send)

    def start_afresh(self) -> None:
        self._lock = threading.Lock()
        self._reports: dict[tuple[CircuitBreaker, str], tuple[messages.Subject, list[messages.FirstCall]]] = {}

    def add(self, service: CircuitBreaker, subject: messages.Subject, report: messages.FirstCall) -> None:
        with self._lock:
            if not self._reports:
                timer = threading.Timer(_REPORT_DELAY, self.send)
                timer.daemon = True
                timer.start()
            self._reports.setdefault((service, repr(subject)), (subject, []))[1].append(report)

    def send(self) -> None:
        with self._lock:
            reports, self._reports = self._reports, {}
        for (service, _), (subject, checks) in reports.items():
            with suppress(RuntimeError):  # its client has been closed
                _ask(service, sharing.report_checks(subject, checks[: messages.MAX_CHECKS]))


_unsent = _Unsent()
send_passes = _unsent.send


def _ask(service: CircuitBreaker | None, operation: operations.Operation[Any]) -> Any:
    """None if the service is down, or does not let this token report."""
    with suppress(errors.Unavailable, errors.ServiceError):
        return service.perform(operation) if service else None
    return None


def _checks(record: object) -> messages.Checks:
    with suppress(ValidationError):
        return messages.Checks.model_validate(record)
    return messages.Checks()
