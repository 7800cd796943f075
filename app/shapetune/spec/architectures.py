"""A GPU known only by its architecture, for compiling with none at hand."""

import re

from shapetune.spec.errors import SpecError, unknown
from shapetune.spec.properties import Properties

# Compute capability -> the KiB of shared memory that a block may have.
_SHARED = {75: 64, 80: 163, 86: 99, 87: 163, 89: 99, 90: 227, 100: 227, 103: 227, 110: 227, 120: 99, 121: 99}


def typical_gpu(arch: str) -> Properties:
    """Its limits are the architecture's. Its cores, memory and cache, which vary by model, are round numbers."""
    named = re.fullmatch(r"sm_(\d{2,3})a?", arch, re.ASCII)
    if not named or int(named[1]) not in _SHARED:
        raise SpecError("--arch", unknown("architecture", arch, (f"sm_{capability}" for capability in _SHARED)))
    return Properties(
        kind="cuda",
        cores=128,
        memory_bytes=64 * 2**30,
        cache_bytes=32 * 2**20,
        vector_bytes=16,
        compute_capability=int(named[1]),
        warp_size=32,
        max_threads=1024,
        shared_bytes=_SHARED[int(named[1])] * 1024,
    )
