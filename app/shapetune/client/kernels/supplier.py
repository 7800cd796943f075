"""Where one set's definition, rankings and binaries come from, for one model of hardware."""

from collections.abc import Callable, Mapping
from typing import Any

from shapetune import messages
from shapetune.client import errors, operations, turns
from shapetune.client.calls.first_calls import KeyChecks
from shapetune.client.link import Link
from shapetune.client.shelf import Shelf
from shapetune.devices.identity import Hardware
from shapetune.spec.kernel_set import KernelSet
from shapetune.spec.problem import BUILD_FIELD, Problem
from shapetune.spec.properties import Properties
from shapetune.spec.recipe import Scalar

_MOST_RANKINGS = 20_000


class Supplier:
    """A lock file comes first, then the service, then the disk cache. With `tune_here`, a service of this
    process's own stands in when no worker has the hardware."""

    def __init__(
        self,
        link: Link,
        shelf: Shelf,
        name: str,
        version: str | None,
        tune_here: Callable[[str], Link] | None,
        hardware: Hardware,
    ) -> None:
        self._link, self._shelf, self._hardware, self._tune_here = link, shelf, hardware, tune_here
        self._rankings: dict[str, list[messages.Winner]] = {}
        self._first_calls: dict[str, KeyChecks] = {}
        record = self._definition(name, version)
        self.kernel_set = KernelSet.stored(record["document"])
        if self.kernel_set.version != (version or record["version"]):
            raise errors.ServiceError(f"the code offered for {name} is not that of version {version}", 200)
        self._device: str = record["device"] or hardware.id
        self.properties = Properties(**record["properties"])

    def ranking(self, problem: Problem, ask: bool, note_shape: bool) -> list[messages.Winner]:
        """The checked candidates that serve this shape, as far as is known. This never tunes, and with
        `note_shape` the service remembers what a sweep should."""
        serving = self._serving(self._rankings.get(problem.key, []), problem)
        if serving or not ask:
            return serving
        name = self._record_name(problem)
        if serving := self._adopt(problem, self._shelf.locked(name)):
            return serving
        try:
            return self._fetch(problem, self._link, shape=problem.values if note_shape else None)
        except (errors.Unavailable, errors.NotFound):
            return self._adopt(problem, self._shelf.cached(name))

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

        link = self._link_with_a_worker()
        layout = problem.layout
        arguments: dict[str, Any] = {array.name: operations.Shape(array.shape, array.dtype) for array in layout.arrays}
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
        with turns.yielding():
            job = link.perform(tuning)
        # A tune that was disturbed is not stored, and its winner is for this process alone.
        own = {"ranking": [job.winner.model_dump()]} if job.winner else None
        if serving := self._fetch(problem, link, job.key) or self._adopt(problem, own):
            return serving
        raise errors.NotTuned(f"every checked candidate of {self.kernel_set.name} was wrong at a first call")

    def first_calls(self, problem: Problem) -> KeyChecks:
        if (known := self._first_calls.get(problem.key)) is None:
            kernel_set, is_locked = self.kernel_set, self._shelf.locked(self._record_name(problem)) is not None
            subject = messages.Subject(
                set=kernel_set.name, version=kernel_set.version, device=self._device, key=problem.key
            )
            if len(self._first_calls) >= _MOST_RANKINGS:
                self._first_calls.clear()
            new = KeyChecks(subject, self._hardware.id, self._shelf, self._link, is_locked)
            known = self._first_calls.setdefault(problem.key, new)
        return known

    def has_rejections(self, problem: Problem) -> bool:
        return problem.key in self._first_calls and bool(self._first_calls[problem.key].rejected)

    def ensure_a_worker(self) -> None:
        """Raises `NoWorker` now, for a tune that is about to start in the background."""
        if not self._tune_here:
            self._link_with_a_worker()

    def code(self, digest: str) -> bytes:
        if (code := self._shelf.code(digest)) is None:
            code = self._link.perform(operations.binary(digest))
            self._shelf.keep_code(digest, code)
        return code

    def _definition(self, name: str, version: str | None) -> dict[str, Any]:
        def record_name(version: str | None) -> str:
            return f"set {name} {version or 'current'} {self._hardware.id}"

        record = self._shelf.locked(record_name(version))
        if record:
            return record
        # Two services may each have a set of this name. A version is the same set everywhere.
        source = "" if version else self._link.url
        try:
            stored = self._link.perform(operations.get_set(name, version=version))
            devices = self._devices(self._link)
        except errors.Unavailable:
            if record := self._shelf.cached(record_name(version), source):
                return record
            raise
        device = messages.pick_toolchain(devices) if devices else None
        record = {
            "version": stored.version,
            "document": stored.document,
            "device": device and device.id,
            "properties": device.properties if device else vars(self._hardware.properties),
        }
        self._shelf.keep(record_name(version), record, source)
        self._shelf.keep(record_name(stored.version), record)
        return record

    def _devices(self, link: Link) -> list[messages.Device]:
        return [device for device in link.perform(operations.devices()) if device.hardware == self._hardware.id]

    def _link_with_a_worker(self) -> Link:
        try:
            alive = [device for device in self._devices(self._link) if device.workers]
        except errors.Unavailable:
            if not self._tune_here:
                raise
            alive = []
        if not alive and self._tune_here:
            self._link, self._tune_here = self._tune_here(self._hardware.id), None
            self._link.perform(operations.register(self.kernel_set.document))
            return self._link_with_a_worker()
        if not alive:
            raise errors.NoWorker(
                f"no worker of {self._link.url} has this hardware ({self._hardware.name}, {self._hardware.id}); "
                "start one, or pass tune_here=True",
                404,
            )
        if self._device not in (device.id for device in alive):
            self._device = messages.pick_toolchain(alive).id
        return self._link

    def _fetch(
        self, problem: Problem, link: Link, key: str | None = None, shape: Mapping[str, Any] | None = None
    ) -> list[messages.Winner]:
        name, version = self.kernel_set.name, self.kernel_set.version
        found = link.perform(
            operations.ranking(name, key or problem.key, device=self._device, version=version, shape=shape)
        )
        if found is None:
            return []
        record = {"ranking": [entry.model_dump(exclude_defaults=True) for entry in found.ranking]}
        self._shelf.keep(self._record_name(problem), record)
        return self._adopt(problem, record)

    def _adopt(self, problem: Problem, record: dict[str, Any] | None) -> list[messages.Winner]:
        if not record:
            return []
        if len(self._rankings) >= _MOST_RANKINGS:
            self._rankings.clear()
        self._rankings[problem.key] = ranking = [messages.Winner(**entry) for entry in record["ranking"]]
        return self._serving(ranking, problem)

    def _record_name(self, problem: Problem) -> str:
        return f"winners {self.kernel_set.name} {self.kernel_set.version} {self._hardware.id} {problem.key}"

    def _serving(self, ranking: list[messages.Winner], problem: Problem) -> list[messages.Winner]:
        rejected = self.first_calls(problem).rejected if ranking else {}
        return [entry for entry in ranking if problem.is_served_by(entry.name) and entry.name not in rejected]
