"""The few facts that come straight from the CUDA driver, so that a client needs no CUDA package to ask."""

import ctypes
from functools import cache
from typing import Any

_ATTRIBUTES = {
    "max_threads": 1,
    "warp_size": 10,
    "cores": 16,
    "cache_bytes": 38,
    "major": 75,
    "minor": 76,
    "shared_bytes": 97,
}
_RELAXED_CAPTURE = 2


@cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL("libcuda.so.1")
    if status := library.cuInit(0):
        raise OSError(f"the CUDA driver does not start (error {status})")
    return library


def _ask(function: str, answer: Any, *args: int) -> Any:
    if status := getattr(_library(), function)(ctypes.byref(answer), *args):
        raise OSError(f"{function} failed with CUDA error {status}")
    return answer


def version() -> int:
    return int(_ask("cuDriverGetVersion", ctypes.c_int()).value)


def device_count() -> int:
    return int(_ask("cuDeviceGetCount", ctypes.c_int()).value)


def describe(ordinal: int) -> tuple[str, str, dict[str, int]]:
    """A GPU's name, its UUID, and its properties."""
    device = _ask("cuDeviceGet", ctypes.c_int(), ordinal).value
    name = _ask("cuDeviceGetName", ctypes.create_string_buffer(256), 256, device).value.decode()
    uuid = _ask("cuDeviceGetUuid_v2", ctypes.create_string_buffer(16), device).raw.hex()
    facts = {key: _ask("cuDeviceGetAttribute", ctypes.c_int(), code, device).value for key, code in _ATTRIBUTES.items()}
    facts["compute_capability"] = 10 * facts.pop("major") + facts.pop("minor")
    facts["memory_bytes"] = _ask("cuDeviceTotalMem_v2", ctypes.c_size_t(), device).value
    return name, uuid, facts


def spare_other_threads_captures() -> None:
    """By default an allocation or a wait in this thread would break a graph that another one is capturing."""
    _ask("cuThreadExchangeStreamCaptureMode", ctypes.c_int(_RELAXED_CAPTURE))
