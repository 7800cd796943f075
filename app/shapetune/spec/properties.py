"""What expressions can ask about a device, also about a GPU that is known only by its architecture."""

import re
from dataclasses import dataclass, fields
from typing import Literal

from shapetune.spec.errors import SpecError, unknown

Kind = Literal["cpu", "cuda"]
LANGUAGES: dict[Kind, tuple[str, ...]] = {
    "cpu": ("c", "c++", "python", "triton"),  # the last only in its interpreter
    "cuda": ("cuda", "python", "triton"),
}
# Compute capability -> the KiB of shared memory that a block may have.
_SHARED = {75: 64, 80: 163, 86: 99, 87: 163, 89: 99, 90: 227, 100: 227, 103: 227, 110: 227, 120: 99, 121: 99}


@dataclass(frozen=True)
class Properties:
    """Every device has all of these; those that mean nothing for it are 0."""

    kind: Kind
    cores: int  # multiprocessors on a GPU
    memory_bytes: int
    cache_bytes: int  # the last level
    vector_bytes: int
    compute_capability: int = 0  # 90 for sm_90
    warp_size: int = 0
    max_threads: int = 0
    shared_bytes: int = 0
    peak_bytes: float = 0.0  # read plus written, a second
    peak_ops: float = 0.0  # float32 operations a second, without matrix units
    launch_overhead: float = 0.0  # seconds that an empty kernel measures


PROPERTY_NAMES = frozenset(field.name for field in fields(Properties))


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
