"""What a device is, and its id: `hardware.toolchain`."""

import hashlib
import json
import os
import platform
import re
import subprocess
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from shapetune.devices.cuda import driver
from shapetune.spec.properties import Properties

# What Python candidates are likely to call.
_LIBRARIES = {
    "cpu": ("numpy", "scipy", "numba", "torch", "jax"),
    "cuda": ("numpy", "numba-cuda", "torch", "triton", "jax"),
}
_CPUINFO = Path("/proc/cpuinfo")
_CUDA_13 = ("cupy-cuda13x", "nvidia-cublas", "nvidia-cudnn-cu13")
_CUDA_12 = ("cupy-cuda12x", "nvidia-cublas-cu12", "nvidia-cudnn-cu12")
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


def runtime_versions(hardware: Hardware) -> dict[str, str]:
    """The toolchain, but for its compilers."""
    kind = hardware.properties.kind
    versions = {"python": ".".join(platform.python_version_tuple()[:2])}
    # A process may be held to some of the cores, which changes its timings but not what code it can run.
    versions |= {"driver": str(driver.version())} if kind == "cuda" else {"cores": str(hardware.properties.cores)}
    if kind == "cuda":
        return versions | _installed(_LIBRARIES[kind]) | _cuda_libraries()
    interpreter = ["triton"] if os.environ.get("TRITON_INTERPRET") == "1" else []
    return versions | _installed([*_LIBRARIES[kind], *interpreter])


def _cuda_libraries() -> dict[str, str]:
    """CUDA 12's count only beside its CuPy: another package may have brought them to a CUDA 13 worker."""
    twelve, thirteen = _installed(_CUDA_12), _installed(_CUDA_13)
    return thirteen | twelve if _CUDA_12[0] in twelve and _CUDA_13[0] not in thirteen else thirteen


def _installed(names: Iterable[str]) -> dict[str, str]:
    versions = {}
    for name in names:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


@cache
def cpu_hardware() -> Hardware:
    return _linux_cpu() if _CPUINFO.exists() else _other_cpu()


def _linux_cpu() -> Hardware:
    first = _CPUINFO.read_text().partition("\n\n")[0]
    info = {name.strip(): value.strip() for name, _, value in (row.partition(":") for row in first.splitlines())}
    name = info.get("model name", platform.machine())
    flags = sorted(filter(_INSTRUCTIONS.fullmatch, (info.get("flags") or info.get("Features", "")).split()))
    caches = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    properties = Properties(
        kind="cpu",
        cores=usable_cores(),
        memory_bytes=host_memory_bytes(),
        cache_bytes=max((int(size.read_text().strip("K\n")) * 1024 for size in caches), default=0),
        vector_bytes=64 if "avx512f" in flags else 32 if "avx" in flags else 16,
    )
    model = [info.get(field) for field in ("cpu family", "model", "CPU implementer", "CPU part")]
    return Hardware(_hardware_id("cpu", name, [model, flags]), name, properties, "cpu")


def _other_cpu() -> Hardware:
    """A client's, on macOS or Windows. Its id is never a worker's, whose binaries it could not load. Its sizes are
    round numbers, since nothing is planned for it."""
    name = platform.processor() or platform.machine()
    if platform.system() == "Darwin":  # where that is only "arm" or "i386"
        name = subprocess.check_output(["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"], text=True).strip()
    properties = Properties("cpu", usable_cores(), memory_bytes=16 * 2**30, cache_bytes=8 * 2**20, vector_bytes=16)
    return Hardware(_hardware_id("cpu", name, [platform.system(), platform.machine()]), name, properties, "cpu")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def cuda_hardware(ordinal: int) -> Hardware:
    name, uuid, facts = driver.describe(ordinal)
    model = [facts["compute_capability"], facts["cores"], facts["cache_bytes"]]
    return Hardware(_hardware_id("cuda", name, model), name, Properties("cuda", vector_bytes=16, **facts), uuid)


def hardware_at(ordinal: int | None) -> Hardware:
    """`ordinal` is a GPU's number, or None for the CPU."""
    return cpu_hardware() if ordinal is None else cuda_hardware(ordinal)


def _hardware_id(kind: str, name: str, model: list[Any]) -> str:
    words = re.findall(r"[a-z0-9]+", re.sub(r"\((r|tm)\)|@.*", "", name.lower()))
    return "-".join([kind, *words[:6], _digest([name, model])])


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]


def host_memory_bytes(cgroups: Path = Path("/sys/fs/cgroup"), own: Path = Path("/proc/self/cgroup")) -> int:
    """As of now, since a container's limit can be changed while it runs. Each cgroup above this process may set one."""
    files = [cgroups / "memory.max", cgroups / "memory/memory.limit_in_bytes"]  # a container's own, in v2 and v1
    with suppress(OSError):
        for group in map(Path, re.findall(r"^0::/(.+)$", own.read_text(), re.MULTILINE)):
            files += [cgroups / folder / "memory.max" for folder in (group, *group.parents)]
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for file in files:
        with suppress(OSError, ValueError):  # there is no such file, or the limit is "max"
            limits.append(int(file.read_text()))
    return min(limits)
