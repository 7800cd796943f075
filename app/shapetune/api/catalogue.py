"""From the names in a request to a set, a device and a problem."""

from collections.abc import Callable, Sequence

import sqlalchemy as sa
from fastapi import HTTPException

from shapetune import messages
from shapetune.spec.binding import bind
from shapetune.spec.errors import SpecError, unknown
from shapetune.spec.kernel_set import KernelSet
from shapetune.spec.problem import Problem
from shapetune.spec.properties import LANGUAGES, Properties
from shapetune.store import devices, sets
from shapetune.store.models import Row


class Catalogue:
    def __init__(self, known_devices: Callable[[], Sequence[messages.Device]]) -> None:
        self._known_devices = known_devices
        self._versions = sets.Versions()

    def kernel_set(self, connection: sa.Connection, name: str, version: str | None) -> KernelSet:
        """`version` may also be the word `previous`."""
        is_relative = version in (None, "", "previous")
        find = sets.previous_version if version else sets.current_version
        chosen = find(connection, name) if is_relative else version
        if chosen and (kernel_set := self.stored_version(connection, name, chosen)):
            return kernel_set
        if sets.current_version(connection, name):
            raise HTTPException(
                404, f"version: {name} has no {'previous version' if is_relative else f'version {version!r}'}"
            )
        raise HTTPException(404, f"set: {unknown('set', name, sets.names(connection))}")

    def stored_version(self, connection: sa.Connection, name: str, version: str) -> KernelSet | None:
        kernel_set = self._versions.get(connection, version)
        return kernel_set if kernel_set and kernel_set.name == name else None

    def place(self, connection: sa.Connection, name: str, where: messages.Where) -> tuple[str, str]:
        """A version and a device id."""
        kernel_set = self.kernel_set(connection, name, where.version)
        return kernel_set.version, self.device(connection, where.device, kernel_set).id

    def problem(self, connection: sa.Connection, request: messages.TuneRequest) -> tuple[Problem, messages.Device]:
        kernel_set = self.kernel_set(connection, request.set, request.version)
        device = self.device(connection, request.device, kernel_set)
        inputs = {name: (array.shape, array.dtype) for name, array in request.inputs.items()}
        problem = bind(kernel_set, Properties(**device.properties), inputs, request.scalars, request.cache)
        return problem.with_own_build() if request.own_build else problem, device

    def problem_of_job(self, connection: sa.Connection, row: Row) -> Problem:
        kernel_set = self.kernel_set(connection, row.name, row.version)
        device = self.device(connection, row.device, kernel_set)
        return Problem(kernel_set, Properties(**device.properties), row.problem, row.cold)

    def device(self, connection: sa.Connection, wanted: str | None, kernel_set: KernelSet | None) -> messages.Device:
        # The list at hand is a moment old, so a worker that has just started is worth a second look.
        matches = _matching(self._known_devices(), wanted, kernel_set)
        if not any(device.workers for device in matches):
            matches = _matching(listing := devices.listing(connection), wanted, kernel_set)
            if not matches and wanted:
                names = {name for device in listing for name in (device.id, device.kind)}
                raise HTTPException(404, f"device: {unknown('device', wanted, names)}")
            if not matches:
                raise HTTPException(404, "device: no worker has joined this service yet")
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
