"""What expressions can ask about a device."""

from dataclasses import dataclass, fields
from typing import Literal

Kind = Literal["cpu", "cuda"]
LANGUAGES: dict[Kind, tuple[str, ...]] = {"cpu": ("c", "c++", "python"), "cuda": ("cuda", "python")}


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
