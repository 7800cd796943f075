"""What the routes do with the store. These block, so the routes call them in threads."""

from pathlib import Path
from typing import Any

import sqlalchemy as sa
from fastapi import HTTPException

from shapetune import messages
from shapetune.api.catalogue import Catalogue
from shapetune.kernels import builtin_sets
from shapetune.spec.coverage import Coverage
from shapetune.spec.errors import SpecError
from shapetune.spec.kernel_set import KernelSet
from shapetune.spec.problem import Problem, bind, rebind
from shapetune.spec.properties import Properties
from shapetune.store import bell, devices, jobs, sets, winners
from shapetune.store.queue import Producer
from shapetune.tuning.key import format_key, parse_key


class Tuning:
    def __init__(self, engine: sa.Engine, data: Path, catalogue: Catalogue) -> None:
        self._engine, self._data, self._catalogue = engine, data, catalogue
        self._queue = Producer(engine)
        self._builtin = {kernel_set.version for kernel_set in builtin_sets()}
        with engine.begin() as connection:
            for kernel_set in builtin_sets():
                sets.register(connection, kernel_set, builtin=True)

    def register(self, name: str, document: dict[str, Any]) -> messages.Registration:
        kernel_set = KernelSet.parse({"name": name} | document)
        if kernel_set.name != name:
            raise SpecError("name", f"the set is named {kernel_set.name!r}, but its address says {name!r}")
        with self._engine.begin() as connection:
            sets.register(connection, kernel_set)
        return messages.Registration(name=name, version=kernel_set.version, candidates=len(kernel_set.candidates))

    def stored_set(self, name: str, version: str | None) -> messages.StoredSet:
        with self._engine.connect() as connection:
            kernel_set = self._catalogue.kernel_set(connection, name, version)
        return messages.StoredSet(name=name, version=kernel_set.version, document=kernel_set.document)

    def plan(self, request: messages.TuneRequest) -> messages.Plan:
        with self._engine.connect() as connection:
            problem, _ = self._bind(connection, request)
        rounds = [list(names) for names in problem.plan.rounds]
        return messages.Plan(key=problem.key, baselines=list(problem.plan.baselines), rounds=rounds)

    def stored_answer(self, request: messages.TuneRequest) -> messages.Job | None:
        with self._engine.connect() as connection:
            problem, device = self._bind(connection, request)
            return _stored_answer(connection, _address(problem, device), problem)

    def submit(self, request: messages.TuneRequest) -> messages.Job | str:
        """The answer if it is known, or else the id of the job that will give it."""
        with self._engine.connect() as connection:
            problem, device = self._bind(connection, request)
            address = _address(problem, device)
            slot = None
            while True:
                if not request.force and (hit := _stored_answer(connection, address, problem)):
                    return hit
                slot = slot or self._admit(problem, device, address)
                if found := jobs.existing(connection, slot, problem, request.force):
                    job, ended = found
                    return self._read_job(connection, job).model_copy(update={"cached": True}) if ended else job
                # The key's job may have ended since the first look, which shows once the slot is ours.
                created = jobs.create(connection, slot, address, problem, request.force)
                if created and (request.force or not _stored_answer(connection, address, problem)):
                    self._queue.enqueue(connection, device.id, created)
                    connection.commit()
                    bell.ring(self._data, "worker")
                    return created
                connection.rollback()

    def binary(self, digest: str) -> bytes:
        with self._engine.connect() as connection:
            code = winners.binary(connection, digest)
        if code is None:
            raise HTTPException(404, f"digest: there is no binary {digest!r}")
        return code

    def job(self, job: str) -> messages.Job:
        with self._engine.connect() as connection:
            return self._read_job(connection, job)

    def cancel(self, job: str) -> messages.Job:
        with self._engine.begin() as connection:
            jobs.end(connection, job, "cancelled", detail="it was cancelled")
        bell.ring(self._data, "api")
        return self.job(job)

    def ranking(
        self, name: str, key: str, device: str | None, version: str | None, dims: str | None
    ) -> messages.Ranking:
        key = format_key(_pairs("key", key))
        with self._engine.connect() as connection:
            kernel_set = self._catalogue.kernel_set(connection, name, version)
            chosen = self._catalogue.device(connection, device, kernel_set)
            stored = winners.read(connection, winners.Address(kernel_set.version, chosen.id, key))
        if stored is None:
            raise HTTPException(404, f"key: {name} has no winner for {key[:200]} on {chosen.id}")
        winner = next((entry for entry in stored.ranking if entry.serves_key), None)
        if dims:
            timed = Problem(kernel_set, Properties(**chosen.properties), stored.problem, stored.cold)
            winner = _winner_at(stored.ranking, timed, _pairs("dims", dims))
        return messages.Ranking(
            set=name,
            version=kernel_set.version,
            device=chosen.id,
            key=key,
            job=stored.job,
            cache="cold" if stored.cold else "warm",
            timed_at=stored.problem,
            winner=winner,
            ranking=stored.ranking,
        )

    def _bind(self, connection: sa.Connection, request: messages.TuneRequest) -> tuple[Problem, messages.Device]:
        kernel_set = self._catalogue.kernel_set(connection, request.set, request.version)
        device = self._catalogue.device(connection, request.device, kernel_set)
        inputs = {name: (array.shape, array.dtype) for name, array in request.inputs.items()}
        problem = bind(kernel_set, Properties(**device.properties), inputs, request.scalars, request.cache)
        return problem.with_own_build() if request.own_build else problem, device

    def _admit(self, problem: Problem, device: messages.Device, address: winners.Address) -> str:
        if device.refusal and address.version not in self._builtin:
            raise HTTPException(403, f"set: {device.refusal}")
        if not problem.plan.names:
            reasons = list(dict.fromkeys(problem.exclusions.values()))[:3] or ["every priority is negative"]
            raise SpecError("inputs", f"no candidate serves this shape on {device.id}: {'; '.join(reasons)}")
        problem.ensure_tunable()
        return jobs.slot_of(address, problem)

    def _read_job(self, connection: sa.Connection, name: str) -> messages.Job:
        job = jobs.read(connection, name)
        if job is None:
            raise HTTPException(404, f"job: there is no job {name!r}")
        if job.status in messages.ACTIVE and not any(
            device.workers for device in devices.listing(connection) if device.id == job.device
        ):
            return job.model_copy(update={"detail": f"no worker is serving {job.device}; the job waits for one"})
        return job


def _address(problem: Problem, device: messages.Device) -> winners.Address:
    return winners.Address(problem.kernel_set.version, device.id, problem.key)


def _stored_answer(connection: sa.Connection, address: winners.Address, problem: Problem) -> messages.Job | None:
    stored = winners.read(connection, address)
    winner = winners.answer(stored.ranking, problem) if stored else None
    if not stored or not winner:
        return None
    return messages.Job(
        job=stored.job,
        status="done",
        cached=True,
        set=problem.kernel_set.name,
        cache="cold" if stored.cold else "warm",
        winner=winner,
        **address._asdict(),
    )


def _winner_at(ranking: list[messages.Winner], timed: Problem, given: dict[str, str]) -> messages.Winner:
    """Dimensions that are not given stay open, so the answer serves all their values."""
    problem = rebind(timed, given)
    coverage = Coverage(problem, pinned=given)
    for entry in ranking:
        if coverage.restriction(problem.kernel_set.candidates[entry.name]) is None:
            return entry
    raise HTTPException(404, f"dims: no checked candidate serves {format_key(given)}; POST /v1/tune for that shape")


def _pairs(field: str, text: str) -> dict[str, str]:
    try:
        return parse_key(text)
    except ValueError as error:
        raise SpecError(field, str(error)) from None
