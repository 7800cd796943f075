"""Having a worker tune a recorded call of a Triton kernel, in place of the process that made it."""

import logging
import time

from shapetune.client import errors, operations
from shapetune.client.circuit_breaker import CircuitBreaker
from shapetune.client.operations import Operation, sharing
from shapetune.client.recording import RecordedCall
from shapetune.protocol import messages

log = logging.getLogger("shapetune")


def tune_remotely(service: CircuitBreaker, call: RecordedCall, deadline: float) -> bool:
    """True once its result is published. False if no worker can tune it, or none has by the `deadline`."""
    try:
        return service.perform(_tune(call, deadline))
    except errors.ShapetuneError as error:
        log.warning("%s at %s is not tuned by a worker: %s", call.set, call.key, error)
        return False


def worker_for(devices: list[messages.Device], wanted: str, call: RecordedCall) -> messages.Device:
    """A live one that `wanted` names, and that has the Triton which made the call."""
    assert call.document
    needed = call.document["recorded"]["triton"]
    live = [each for each in devices if each.workers and wanted in (each.id, each.hardware, each.kind)]
    fit = [each for each in live if each.toolchain.get("triton", "").partition("+")[0] == needed]
    if len({each.hardware for each in fit}) > 1:
        raise errors.invalid_request("device", f"name one of {', '.join(each.id for each in fit)}")
    if not fit:
        advice = ", and was started with TRITON_INTERPRET=1" if wanted.startswith("cpu") else ""
        raise errors.NotTuned(f"no worker on {wanted} has Triton {needed}{advice}")
    return messages.pick_toolchain(fit)


def _tune(call: RecordedCall, deadline: float) -> Operation[bool]:
    assert call.document
    device = worker_for((yield from operations.devices()), call.device, call)
    stored = yield from operations.register(call.document, current=False)
    # The set keeps its own winner when the published one is invalidated, so that takes a second, forced request.
    for force in (False, True):
        left = deadline - time.monotonic()
        yield from operations.tune(stored.name, device=device.id, version=stored.version, force=force, timeout=left)
        if (yield from sharing.published(call.subject)):
            return True
    return False
