"""Where one set's definition, rankings and binaries come from, for one model of hardware."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

from shapetune.client import errors, operations, recording, turns
from shapetune.client.calls import events
from shapetune.client.calls.first_calls import KeyChecks
from shapetune.client.circuit_breaker import CircuitBreaker
from shapetune.client.kernels.guesses import RuleGuesser
from shapetune.client.local_cache import LocalCache
from shapetune.client.operations import Operation, sharing
from shapetune.client.resolver import Query, Resolver
from shapetune.client.updates import CallCaches
from shapetune.devices.identity import Hardware
from shapetune.error_codes import Code, RequestError
from shapetune.protocol import messages
from shapetune.protocol.lock_records import LockedRule, LockPart, Record, record_name
from shapetune.spec.kernel_set import KernelSet
from shapetune.spec.problem import BUILD_FIELD, Problem
from shapetune.spec.properties import Properties
from shapetune.spec.recipe import Scalar

_MOST_RANKINGS = 20_000
_RELATIVE = (None, "", "previous")


class SetSource:
    """With `tune_here`, a service of this process's own stands in when no worker has the hardware."""

    def __init__(
        self,
        service: CircuitBreaker,
        local_cache: LocalCache,
        name: str,
        version: str | None,
        tune_here: Callable[[str], CircuitBreaker] | None,
        hardware: Hardware,
    ) -> None:
        self.caches = CallCaches()
        self._service, self._local_cache, self._hardware, self._tune_here = service, local_cache, hardware, tune_here
        self._resolver = Resolver(service, local_cache, excused=(errors.Unavailable, errors.NotFound))
        self._rankings: dict[str, list[messages.Winner]] = {}
        self._first_calls: dict[str, KeyChecks] = {}
        self._invalidated: set[str] = set()
        self._outdated: set[str] = set()
        self._recorded: set[Hashable] = set()
        self.is_lock_only = local_cache.is_lock_only
        record = self._definition(name, version)
        self.kernel_set = KernelSet.stored(record["document"])
        if self.kernel_set.version != (record["version"] if version in _RELATIVE else version):
            raise errors.ServiceError(f"the code offered for {name} is not that of version {version}", 200)
        self._device: str = record["device"] or hardware.id
        self.properties = Properties(**record["properties"])
        self.rule = RuleGuesser(self.kernel_set, self._locked_rule())

    def ranking(self, problem: Problem, ask: bool, note_shape: bool) -> list[messages.Winner]:
        """The checked candidates that serve this shape, as far as is known. This never tunes, and with
        `note_shape` the service remembers what a sweep should."""
        serving = self._serving(self._rankings.get(problem.key, []), problem)
        if serving or not ask:
            return serving
        if serving := self._find(problem, problem.key, problem.values if note_shape else None):
            events.emit(events.Event("hit", self._subject(problem.key)))
        return serving

    def record(self, problem: Problem, signature: str) -> None:
        """One shape of each key, and any other that other candidates serve."""
        if (problem.key, problem.standing) not in self._recorded:
            self._recorded.add((problem.key, problem.standing))
            subject = self._subject(problem.key).model_dump() | {"device": self._hardware.id}
            call = recording.RecordedCall(kind="set", **subject, signature=signature, shape=dict(problem.values))
            recording.write(call)
            events.emit(events.Event("recorded", call.subject))

    def locked_references(self, problem: Problem) -> list[messages.Build]:
        """Builds of a compiled reference that the lock has, for this key or in its rule."""
        record = self._local_cache.locked(self._query(problem.key, problem.key).name)
        builds = [entry.build for entry in (_entries(record) if record else ()) if entry.build]
        references = (build.reference for build in builds + self.rule.builds if build.reference)
        return [build for build in references if self._local_cache.locks_the_code(build.digest)]

    def warn_of_a_miss(self, problem: Problem, instead: str) -> None:
        self._local_cache.warn_of_a_miss(self.kernel_set.name, problem.key, instead)

    def tune(
        self,
        problem: Problem,
        timeout: float | None,
        on_provisional: Callable[[messages.Provisional], None] | None = None,
    ) -> list[messages.Winner]:
        """Raises `NoWorker` at once if there is no one to do it. `on_provisional` hears only of a candidate that a
        worker has checked for this job, whose code is then at hand."""

        def on_progress(job: messages.Job) -> None:
            if on_provisional and job.provisional and job.provisional.checked:
                if job.provisional.build:
                    self.code(job.provisional.build.digest)
                on_provisional(job.provisional)

        service = self._service_with_a_worker()
        layout = problem.layout
        arguments: dict[str, Any] = {a.name: operations.Shape(a.shape, a.dtype, a.strides) for a in layout.arrays}
        arguments |= {a.name: a.value for a in layout.args if isinstance(a, Scalar) and a.name in problem.values}
        tuning = operations.tune(
            self.kernel_set.name,
            arguments,
            device=self._device,
            version=self.kernel_set.version,
            own_build=BUILD_FIELD in problem.values,
            check_provisional=on_provisional is not None,
            timeout=timeout,
            on_progress=on_progress if on_provisional else None,
        )
        events.emit(events.Event("sent", self._subject(problem.key)))
        with turns.yielding():
            job = service.perform(tuning)
        # A tune that was disturbed is not stored, and its winner is for this process alone.
        own = {"ranking": [job.winner.model_dump()]} if job.winner else None
        if serving := self._find(problem, job.key) or self._serving(self._adopt(problem.key, own), problem):
            return serving
        raise errors.NotTuned(f"every checked candidate of {self.kernel_set.name} was wrong at a first call")

    def first_calls(self, problem: Problem) -> KeyChecks:
        if (known := self._first_calls.get(problem.key)) is None:
            subject = self._subject(problem.key)
            is_locked = self._resolver.is_locked(self._query(problem.key, problem.key))
            if len(self._first_calls) >= _MOST_RANKINGS:
                self._first_calls.clear()
            new = KeyChecks(subject, self._hardware.id, self._local_cache, self._service, is_locked)
            known = self._first_calls.setdefault(problem.key, new)
        return known

    def has_lost_its_winner(self, problem: Problem) -> bool:
        """To a rejection, or to an operator while this process was using it."""
        checks = self._first_calls.get(problem.key)
        return problem.key in self._invalidated or bool(checks and checks.rejected)

    def is_outdated(self, problem: Problem) -> bool:
        """Had it a winner before the workers' toolchain changed?"""
        return problem.key in self._outdated

    def ensure_a_worker(self) -> None:
        """Raises `NoWorker` now, for a tune that is about to start in the background."""
        if not self._tune_here:
            self._service_with_a_worker()

    def code(self, digest: str) -> bytes:
        if (code := self._local_cache.code(digest)) is None:
            code = self._service.perform(operations.binary(digest))
            self._local_cache.keep_code(digest, code)
        return code

    def _definition(self, name: str, version: str | None) -> Record:
        def named(version: str | None) -> str:
            return record_name("set", name, version or "current", self._hardware.id)

        def fetch() -> Operation[Record]:
            stored = yield from operations.get_set(name, version=version)
            if stored.kind == "functions":
                raise errors.refusal(
                    RequestError(Code.UNKNOWN_SET, "set", f"{name} is a set of functions, for a Tuner")
                )
            devices = self._own((yield from operations.devices()))
            device = messages.pick_toolchain(devices) if devices else None
            record = {
                "version": stored.version,
                "document": stored.document,
                "device": device and device.id,
                "properties": device.properties if device else vars(self._hardware.properties),
            }
            self._local_cache.keep(named(stored.version), record)
            return record

        # Two services may each have a set of this name. A version is the same set everywhere.
        query = Query(named(version), fetch, self._service.url if version in _RELATIVE else "")
        found = Resolver(self._service, self._local_cache, excused=(errors.Unavailable,)).find(query)
        return found or self._service.perform(fetch())  # which raises, saying why the service is not available

    def _locked_rule(self) -> LockedRule:
        kernel_set = self.kernel_set
        record = self._local_cache.locked(record_name("rule", kernel_set.name, kernel_set.version, self._hardware.id))
        rule = LockedRule.model_validate(record or {"shapes": 0, "trees": []})
        if stranger := rule.stranger(kernel_set):
            raise errors.InvalidRequest(
                f"the lock's rule for {kernel_set.name} names {stranger!r:.200}, which it lacks"
            )
        return rule

    def _own(self, devices: list[messages.Device]) -> list[messages.Device]:
        return [device for device in devices if device.hardware == self._hardware.id]

    def _service_with_a_worker(self) -> CircuitBreaker:
        try:
            alive = [device for device in self._own(self._service.perform(operations.devices())) if device.workers]
        except errors.Unavailable:
            if not self._tune_here:
                raise
            alive = []
        if not alive and self._tune_here:
            self._service, self._tune_here = self._tune_here(self._hardware.id), None
            self._resolver.service = self._service
            self._service.perform(operations.register(self.kernel_set.document, current=False))
            return self._service_with_a_worker()
        if not alive:
            raise errors.NoWorker(
                f"no worker of {self._service.url} has this hardware ({self._hardware.name}, {self._hardware.id}); "
                "start one, or pass tune_here=True",
                404,
                Code.NO_WORKER,
            )
        if self._device not in (device.id for device in alive):
            self._device = messages.pick_toolchain(alive).id
        return self._service

    def _find(self, problem: Problem, key: str, shape: Mapping[str, Any] | None = None) -> list[messages.Winner]:
        """`key` is the service's own for this shape."""
        query = self._query(problem.key, key)
        self._resolver.follow(query, self.kernel_set.version, key, partial(self._replace, problem.key))
        record = self._resolver.find(
            self._query(problem.key, key, shape), lambda record: self._serving(_entries(record), problem)
        )
        if record and self.is_lock_only:  # what other code a host can get hold of is a matter of chance
            has_code = self._local_cache.locks_the_code
            record = {"ranking": [e for e in record["ranking"] if not e.get("build") or has_code(e["build"]["digest"])]}
        return self._serving(self._adopt(problem.key, record), problem)

    def _query(self, own_key: str, key: str, shape: Mapping[str, Any] | None = None) -> Query:
        def fetch() -> Operation[Record | None]:
            try:
                found = yield from sharing.stored_ranking(self._subject(key), shape)
            except errors.NotFound as error:
                if error.code != Code.OUTDATED:
                    raise
                self._outdated.add(own_key)
                return None
            return {"ranking": [entry.model_dump(exclude_defaults=True) for entry in found.ranking]} if found else None

        return Query(
            record_name("winners", self.kernel_set.name, self.kernel_set.version, self._hardware.id, own_key), fetch
        )

    def _subject(self, key: str) -> messages.Subject:
        return messages.Subject(set=self.kernel_set.name, version=self.kernel_set.version, device=self._device, key=key)

    def _adopt(self, key: str, record: Record | None) -> list[messages.Winner]:
        if not record:
            return []
        if len(self._rankings) >= _MOST_RANKINGS:
            self._rankings.clear()
        version, where = self.kernel_set.version, {"device": self._device, "hardware": self._hardware.id}
        part = LockPart(set=self.kernel_set.name, kind="registered", version=version, program_version=version, **where)
        self._local_cache.note_use_of(part)
        self._rankings[key] = ranking = _entries(record)
        return ranking

    def _replace(self, key: str, record: Record | None) -> None:
        ranking = _entries(record) if record else []
        if ranking == self._rankings.get(key, []):
            return
        if not ranking:
            self._invalidated.add(key)
        elif ranking[0].build:
            self.code(ranking[0].build.digest)  # now, so that no call waits for it
        self._rankings[key] = ranking
        self.caches.clear()

    def _serving(self, ranking: list[messages.Winner], problem: Problem) -> list[messages.Winner]:
        rejected = self.first_calls(problem).rejected if ranking else {}
        return [entry for entry in ranking if problem.is_served_by(entry.name) and entry.name not in rejected]


def _entries(record: Record) -> list[messages.Winner]:
    return [messages.Winner(**entry) for entry in record["ranking"]]
