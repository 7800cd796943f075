"""What tunes and sweeps share: the right to add jobs, and the way to the workers."""

import sqlalchemy as sa

from shapetune import messages
from shapetune.error_codes import Code, RequestError
from shapetune.kernels import builtin_sets
from shapetune.settings import Settings
from shapetune.spec.errors import SpecError
from shapetune.spec.kernel_set import KernelSet
from shapetune.spec.problem import Problem
from shapetune.store import devices, jobs
from shapetune.store.bell import bells_for
from shapetune.store.tickets import Tickets


class Dispatch:
    def __init__(self, engine: sa.Engine, settings: Settings) -> None:
        self.tickets = Tickets(engine)
        self.bells = bells_for(engine, settings.data)
        self._most_waiting = settings.max_queued_jobs
        self._builtin = {kernel_set.version for kernel_set in builtin_sets()}

    def ensure_accepted(self, kernel_set: KernelSet, device: messages.Device) -> None:
        if device.refusal and kernel_set.version not in self._builtin:
            raise RequestError(Code.CANNOT_CONFINE, "set", device.refusal)

    def ensure_tunable(self, problem: Problem, device: messages.Device) -> None:
        self.ensure_accepted(problem.kernel_set, device)
        if not problem.plan.names:
            reasons = list(dict.fromkeys(problem.exclusions.values()))[:3] or ["every priority is negative"]
            raise SpecError("inputs", f"no candidate serves this shape on {device.id}: {'; '.join(reasons)}")
        problem.ensure_tunable()

    def ensure_room(self, connection: sa.Connection, terms: jobs.Terms, more: int) -> None:
        if (waiting := jobs.waiting(connection, terms)) + more > self._most_waiting:
            detail = f"this token may have {self._most_waiting} unfinished jobs; it has {waiting}, and this adds {more}"
            raise RequestError(Code.TOO_MANY, "", detail)


def why_waiting(connection: sa.Connection, device: str) -> str | None:
    return None if devices.is_served(connection, device) else f"no worker is serving {device}; the job waits for one"
