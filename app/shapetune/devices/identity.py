"""What a device is, and its id: `hardware.toolchain`. Results never cross from one id to another."""

import hashlib
import json
import os
import platform
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from shapetune.spec.properties import Properties

# What Python candidates are likely to call.
_LIBRARIES = {
    "cpu": ("numpy", "scipy", "numba", "torch", "jax"),
    "cuda": ("numpy", "cupy-cuda13x", "nvidia-cublas", "nvidia-cudnn-cu13", "numba-cuda", "torch", "triton", "jax"),
}
# Features that compilers emit code for. The rest of a CPU's flags change with its kernel and microcode.
_INSTRUCTIONS = re.compile(
    r"s?sse.*|avx.*|amx.*|fma4?|f16c|bmi.|popcnt|abm|adx|movbe|gfni|v?aes|v?pclmulqdq|sha.*|asimd.*|sve.*|sme.*"
    r"|fphp|bf16|i8mm|atomics"
)


@dataclass(frozen=True)
class Hardware:
    id: str
    name: str
    properties: Properties
    serial: str  # tells identical devices apart


def device_id(hardware: Hardware, toolchain: Mapping[str, str]) -> str:
    return f"{hardware.id}.{_digest(toolchain)}"


def library_versions(kind: str) -> dict[str, str]:
    versions = {"python": ".".join(platform.python_version_tuple()[:2])}
    for name in _LIBRARIES[kind]:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


@cache
def cpu_hardware() -> Hardware:
    first = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
    info = {name.strip(): value.strip() for name, _, value in (row.partition(":") for row in first.splitlines())}
    name = info.get("model name", platform.machine())
    flags = sorted(filter(_INSTRUCTIONS.fullmatch, (info.get("flags") or info.get("Features", "")).split()))
    cores = len(os.sched_getaffinity(0))
    caches = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    properties = Properties(
        kind="cpu",
        cores=cores,
        memory_bytes=_host_memory(),
        cache_bytes=max((int(size.read_text().strip("K\n")) * 1024 for size in caches), default=0),
        vector_bytes=64 if "avx512f" in flags else 32 if "avx" in flags else 16,
    )
    model = [info.get(field) for field in ("cpu family", "model", "CPU implementer", "CPU part")]
    return Hardware(_hardware_id("cpu", name, [model, flags, cores]), name, properties, "cpu")


@cache
def cuda_hardware(ordinal: int) -> Hardware:
    import cupy

    info = cupy.cuda.runtime.getDeviceProperties(ordinal)
    properties = Properties(
        kind="cuda",
        cores=info["multiProcessorCount"],
        memory_bytes=info["totalGlobalMem"],
        cache_bytes=info["l2CacheSize"],
        vector_bytes=16,
        compute_capability=10 * info["major"] + info["minor"],
        warp_size=info["warpSize"],
        max_threads=info["maxThreadsPerBlock"],
        shared_bytes=info["sharedMemPerBlockOptin"],
    )
    name = info["name"].decode()
    model = [properties.compute_capability, properties.cores, properties.cache_bytes]
    return Hardware(_hardware_id("cuda", name, model), name, properties, f"cuda-{info['uuid'][:16].hex()}")


def _hardware_id(kind: str, name: str, model: list[Any]) -> str:
    words = re.findall(r"[a-z0-9]+", re.sub(r"\((r|tm)\)|@.*", "", name.lower()))
    return "-".join([kind, *words[:6], _digest([name, model])])


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]


def _host_memory() -> int:
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with suppress(OSError, ValueError):  # no container, or one whose limit is "max"
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limits)
