"""From the names in a request to a set, a device and a problem."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from shapetune.error_codes import Code, RequestError
from shapetune.protocol import messages
from shapetune.server.store import devices, published, sets
from shapetune.server.store.jobs import JobRecord
from shapetune.server.store.winners import Address
from shapetune.spec.errors import SpecError, unknown
from shapetune.spec.kernel_set import KernelSet
from shapetune.spec.problem import Problem
from shapetune.spec.problem.binding import bind
from shapetune.spec.properties import LANGUAGES, Properties
from shapetune.tuning.key import format_key, parse_key


class Place(NamedTuple):
    """Where a set's winners are, whoever tuned them."""

    name: str
    kind: messages.SetKind
    version: str
    device: str

    @property
    def where(self) -> messages.Where:
        return messages.Where(self.device, self.version)

    def key(self, text: str) -> str:
        """As it is stored."""
        return messages.function_key(text) if self.kind == "functions" else canonical_key(text)

    def address(self, key: str) -> Address:
        return Address(self.version, self.device, self.key(key))


class NameResolver:
    def __init__(self, known_devices: Callable[[], Sequence[messages.Device]]) -> None:
        self._known_devices = known_devices
        self._versions = sets.Versions()

    def kernel_set(self, connection: sa.Connection, name: str, version: str | None) -> KernelSet:
        """`version` may also be the word `previous`."""
        found = self.version(connection, name, version)
        if isinstance(found, str):
            problem = f"{name} is a set of functions, whose code and tunes stay in the programs that call it"
            raise RequestError(Code.UNKNOWN_SET, "set", problem)
        return found

    def version(self, connection: sa.Connection, name: str, version: str | None) -> KernelSet | str:
        """A registered set, or else the version of some client's functions."""
        is_relative = version in (None, "", "previous")
        find = sets.previous_version if version else sets.current_version
        chosen = find(connection, name) if is_relative else version
        if chosen and (kernel_set := self.stored_version(connection, name, chosen)):
            return kernel_set
        is_registered = sets.current_version(connection, name) is not None
        if not (is_registered and is_relative) and (functions := sets.function_version(connection, name, version)):
            return functions
        if is_registered or sets.function_version(connection, name, None):
            wanted = "previous version" if is_relative else f"version {version!r}"
            raise RequestError(Code.UNKNOWN_VERSION, "version", f"{name} has no {wanted}")
        raise RequestError(Code.UNKNOWN_SET, "set", unknown("set", name, sets.names(connection)))

    def stored_version(self, connection: sa.Connection, name: str, version: str) -> KernelSet | None:
        kernel_set = self._versions.get(connection, version)
        return kernel_set if kernel_set and kernel_set.name == name else None

    def place(self, connection: sa.Connection, name: str, where: messages.Where) -> Place:
        found = self.version(connection, name, where.version)
        if isinstance(found, str):
            return Place(name, "functions", found, self._hardware(connection, found, where.device))
        return Place(name, "registered", found.version, self.device(connection, where.device, found).id)

    def _hardware(self, connection: sa.Connection, version: str, wanted: str | None) -> str:
        """Among those that some functions were tuned on. As for a registered set, a GPU comes before the CPU."""
        known = published.devices(connection, version)
        if wanted in known:
            return wanted
        of_a_worker = [device.hardware for device in self._known_devices() if device.id == wanted]
        of_a_kind = [each for each in known if each.startswith(f"{wanted or 'cuda'}-")]
        matches = of_a_worker or of_a_kind or ([] if wanted else known)
        if len(matches) > 1:
            raise SpecError("device", f"name one of {', '.join(matches[:30])}")
        if not matches and known and wanted:
            raise RequestError(Code.UNKNOWN_DEVICE, "device", unknown("device", wanted, known))
        return matches[0] if matches else wanted or ""

    def problem(self, connection: sa.Connection, request: messages.TuneRequest) -> tuple[Problem, messages.Device]:
        kernel_set = self.kernel_set(connection, request.set, request.version)
        device = self.device(connection, request.device, kernel_set)
        inputs = {name: (array.shape, array.dtype, array.strides) for name, array in request.inputs.items()}
        problem = bind(kernel_set, Properties(**device.properties), inputs, request.scalars, request.cache)
        return problem.with_own_build() if request.own_build else problem, device

    def problem_of_job(self, connection: sa.Connection, job: JobRecord) -> Problem:
        kernel_set = self.kernel_set(connection, job.name, job.version)
        device = self.device(connection, job.device, kernel_set)
        return Problem(kernel_set, Properties(**device.properties), job.problem, job.cold)

    def device(self, connection: sa.Connection, wanted: str | None, kernel_set: KernelSet | None) -> messages.Device:
        matches = _matching(self._known_devices(), wanted, kernel_set)
        if len(matches) == 1 and matches[0].workers:
            return matches[0]
        # The list at hand is a moment old, so a worker that has just started is worth a second look.
        if not any(device.workers for device in matches):
            matches = _matching(listing := devices.listing(connection), wanted, kernel_set)
            if not matches and wanted:
                names = {name for device in listing for name in (device.id, device.kind)}
                raise RequestError(Code.UNKNOWN_DEVICE, "device", unknown("device", wanted, names))
            if not matches:
                raise RequestError(Code.NO_WORKER, "device", "no worker has joined this service yet")
        matches = [device for device in matches if device.workers] or matches
        if len({device.hardware for device in matches}) > 1:
            raise SpecError("device", f"name one of {', '.join(device.id for device in matches)}")
        return messages.pick_toolchain(matches)


def _matching(
    listing: Sequence[messages.Device], wanted: str | None, kernel_set: KernelSet | None
) -> list[messages.Device]:
    if wanted:
        return [device for device in listing if wanted in (device.id, device.hardware, device.kind)]
    present = [device for device in listing if device.workers] or list(listing)
    gpus = [device for device in present if device.kind == "cuda"]
    for_gpus = not kernel_set or any(tunable.language in LANGUAGES["cuda"] for tunable in kernel_set.spec.tunables)
    return gpus if gpus and for_gpus else [device for device in present if device.kind == "cpu"] or gpus


def canonical_key(text: str) -> str:
    return format_key(key_pairs("key", text))


def key_pairs(field: str, text: str) -> dict[str, str]:
    try:
        return parse_key(text)
    except ValueError as error:
        raise SpecError(field, str(error)) from None
