"""Launches that a GPU is certain to refuse, known from the compiler's report. It takes no GPU to tell."""

import math

from shapetune.spec.properties import Properties
from shapetune.spec.recipe import Binary, Call, Resources, Step

# The same on every GPU that NVRTC compiles for.
_MAX_GRID = (2**31 - 1, 65535, 65535)
_MAX_BLOCK = (1024, 1024, 64)
_BLOCK_REGISTERS = 65536
# As in cuda_occupancy.h: a thread's registers are handed out in eights, and a block's warps count in fours.
_REGISTER_STEP, _WARP_STEP = 8, 4


def why_unlaunchable(binary: Binary, call: Call, device: Properties) -> str | None:
    """None where nothing is known against it, as for all code that is not a cubin with a report."""
    if not binary.resources:
        return None
    reasons = (_obstacle(used, step, device) for used, step in zip(binary.resources, call.steps, strict=True))
    return next(filter(None, reasons), None)


def _obstacle(used: Resources, step: Step, device: Properties) -> str | None:
    for name, sizes, limits in (("grid", step.grid, _MAX_GRID), ("block", step.block, _MAX_BLOCK)):
        if any(size > limit for size, limit in zip(sizes, limits, strict=False)):
            return f"{name} {sizes} is beyond {limits}"
    threads = math.prod(step.block)
    if threads > device.max_threads:
        return f"block {step.block} has {threads} threads, and the device allows {device.max_threads}"
    if used.max_threads and threads > used.max_threads:
        return f"block {step.block} has {threads} threads, and its __launch_bounds__ allow {used.max_threads}"
    registers = _round_up(used.registers, _REGISTER_STEP) * _round_up(threads, _WARP_STEP * device.warp_size)
    if registers > _BLOCK_REGISTERS:
        return f"{threads} threads of {used.registers} registers take {registers}, and a block has {_BLOCK_REGISTERS}"
    shared = used.shared_bytes + step.shared
    if shared > device.shared_bytes:
        return f"it needs {shared} bytes of shared memory, and the device allows {device.shared_bytes}"
    return None


def _round_up(count: int, step: int) -> int:
    return -(-count // step) * step
