"""The CUDA driver's own library, through ctypes, so that a client needs no CUDA package to call a winner."""

from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import (
    CDLL,
    addressof,
    byref,
    c_char_p,
    c_float,
    c_int,
    c_size_t,
    c_ubyte,
    c_uint,
    c_uint64,
    c_void_p,
    create_string_buffer,
)
from functools import cache
from itertools import count
from typing import Any

_P = c_void_p  # a pointer, or a handle
# The tests hold these against cuda.h.
PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "cuCtxGetDevice": (_P,),
    "cuCtxPopCurrent_v2": (_P,),
    "cuCtxPushCurrent_v2": (_P,),
    "cuCtxRecordEvent": (_P, _P),
    "cuCtxSynchronize": (),
    "cuCtxWaitEvent": (_P, _P),
    "cuDeviceGet": (_P, c_int),
    "cuDeviceGetAttribute": (_P, c_int, c_int),
    "cuDeviceGetCount": (_P,),
    "cuDeviceGetName": (_P, c_int, c_int),
    "cuDeviceGetUuid_v2": (_P, c_int),
    "cuDevicePrimaryCtxRetain": (_P, c_int),
    "cuDeviceTotalMem_v2": (_P, c_int),
    "cuDriverGetVersion": (_P,),
    "cuEventCreate": (_P, c_uint),
    "cuEventElapsedTime": (_P, _P, _P),
    "cuEventRecord": (_P, _P),
    "cuFuncGetAttribute": (_P, c_int, _P),
    "cuFuncGetParamInfo": (_P, c_size_t, _P, _P),
    "cuFuncSetAttribute": (_P, c_int, c_int),
    "cuGetErrorString": (c_int, _P),
    "cuInit": (c_uint,),
    "cuLaunchKernel": (_P, *[c_uint] * 7, _P, _P, _P),
    "cuLaunchKernelEx": (_P, _P, _P, _P),
    "cuMemGetInfo_v2": (_P, _P),
    "cuMemHostAlloc": (_P, c_size_t, c_uint),
    "cuMemcpyDtoDAsync_v2": (c_uint64, c_uint64, c_size_t, _P),
    "cuMemcpyDtoH_v2": (_P, c_uint64, c_size_t),
    "cuMemcpyHtoD_v2": (c_uint64, _P, c_size_t),
    "cuMemsetD8Async": (c_uint64, c_ubyte, c_size_t, _P),
    "cuModuleGetFunction": (_P, _P, _P),
    "cuModuleGetGlobal_v2": (_P, _P, _P, _P),
    "cuModuleLoadData": (_P, _P),
    "cuStreamIsCapturing": (_P, _P),
    "cuStreamSynchronize": (_P,),
    "cuStreamWaitEvent": (_P, _P, c_uint),
    "cuThreadExchangeStreamCaptureMode": (_P,),
}
_ATTRIBUTES = {
    "max_threads": 1,
    "warp_size": 10,
    "cores": 16,
    "cache_bytes": 38,
    "major": 75,
    "minor": 76,
    "shared_bytes": 97,
}
_INVALID_VALUE, _OUT_OF_MEMORY, _NOT_FOUND = 1, 2, 500
_MAX_DYNAMIC_SHARED_BYTES = 8
_RELAXED_CAPTURE = 2
LEGACY_STREAMS, PER_THREAD_STREAM = (0, 1), 2


class DriverError(OSError, RuntimeError):
    """The driver refused a call. Running out of memory is a `MemoryError` instead."""


@cache
def _library() -> CDLL:
    library = CDLL("libcuda.so.1")
    if status := library["cuInit"](0):
        kind = MemoryError if status == _OUT_OF_MEMORY else DriverError
        raise kind(f"the CUDA driver does not start (error {status})")
    return library


def unchecked(name: str) -> Any:
    """A driver function that returns its status, and takes only ctypes objects, which is the quickest call."""
    try:
        return _library()[name]
    except AttributeError:
        raise DriverError(f"the NVIDIA driver is too old: it has no {name}") from None


@cache
def _function(name: str) -> Any:
    function = unchecked(name)
    function.argtypes = PROTOTYPES[name]
    return function


def check(status: int, action: str) -> None:
    if status:
        text = c_char_p()
        _function("cuGetErrorString")(status, byref(text))
        kind = MemoryError if status == _OUT_OF_MEMORY else DriverError
        raise kind(f"{action} failed with CUDA error {status}: {(text.value or b'unknown').decode()}")


def call(name: str, *args: Any) -> None:
    check(_function(name)(*args), name)


def ask(name: str, answer: Any, *args: Any) -> Any:
    """Call a function that leaves its answer in its first argument."""
    call(name, byref(answer), *args)
    return answer.value


def version() -> int:
    return int(ask("cuDriverGetVersion", c_int()))


def device_count() -> int:
    return int(ask("cuDeviceGetCount", c_int()))


def describe(ordinal: int) -> tuple[str, str, dict[str, int]]:
    """A GPU's name, its UUID, and its properties."""
    device = ask("cuDeviceGet", c_int(), ordinal)
    name = ask("cuDeviceGetName", create_string_buffer(256), 256, device).decode()
    ask("cuDeviceGetUuid_v2", uuid := create_string_buffer(16), device)
    facts = {key: ask("cuDeviceGetAttribute", c_int(), code, device) for key, code in _ATTRIBUTES.items()}
    facts["compute_capability"] = 10 * facts.pop("major") + facts.pop("minor")
    facts["memory_bytes"] = ask("cuDeviceTotalMem_v2", c_size_t(), device)
    return name, uuid.raw.hex(), facts


@cache
def context(ordinal: int) -> int:
    """The GPU's primary context, which CuPy and PyTorch use too. The first call opens the GPU."""
    return int(ask("cuDevicePrimaryCtxRetain", c_void_p(), ask("cuDeviceGet", c_int(), ordinal)))


@contextmanager
def using(ordinal: int) -> Iterator[None]:
    """Make a GPU current, for CuPy and PyTorch too. CuPy's `with Device(3)` would open GPU 0 on its way out."""
    call("cuCtxPushCurrent_v2", context(ordinal))
    try:
        yield
    finally:
        _function("cuCtxPopCurrent_v2")(byref(c_void_p()))


def current_ordinal() -> int:
    return int(ask("cuCtxGetDevice", c_int()))


def free_memory(ordinal: int) -> int:
    """Bytes that no process holds now. What CuPy or PyTorch keep for reuse counts as held. This opens the GPU."""
    with using(ordinal):
        return int(ask("cuMemGetInfo_v2", c_size_t(), byref(c_size_t())))


def load_module(code: bytes) -> int:
    """A cubin, or PTX, in the current context. A capture that is under way is not disturbed."""
    mode = _exchange_capture_mode(_RELAXED_CAPTURE)
    try:
        return int(ask("cuModuleLoadData", c_void_p(), code))
    finally:
        _exchange_capture_mode(mode)


def module_function(module: int, symbol: str) -> int:
    return int(ask("cuModuleGetFunction", c_void_p(), module, symbol.encode()))


def module_global(module: int, name: str) -> tuple[int, int] | None:
    """A variable's address and size."""
    address, size = c_uint64(), c_size_t()
    status = _function("cuModuleGetGlobal_v2")(byref(address), byref(size), module, name.encode())
    if status == _NOT_FOUND:
        return None
    check(status, "cuModuleGetGlobal")
    return address.value, size.value


def parameter_sizes(function: int) -> list[int]:
    sizes, size = [], c_size_t()
    for index in count():
        status = _function("cuFuncGetParamInfo")(function, index, byref(c_size_t()), byref(size))
        if status == _INVALID_VALUE:  # past the last
            break
        check(status, "cuFuncGetParamInfo")
        sizes.append(size.value)
    return sizes


def allow_shared(function: int, nbytes: int) -> None:
    """Static and dynamic shared memory together need leave to pass 48 KB. If there is not that much, the
    launch says so."""
    if nbytes > ask("cuFuncGetAttribute", c_int(), _MAX_DYNAMIC_SHARED_BYTES, function):
        _function("cuFuncSetAttribute")(function, _MAX_DYNAMIC_SHARED_BYTES, nbytes)


def launch(function: int, blocks: int, threads: int, stream: int, *args: Any) -> None:
    """For our own kernels. Each argument is a ctypes value."""
    parameters = (c_void_p * len(args))(*map(addressof, args))
    call("cuLaunchKernel", function, blocks, 1, 1, threads, 1, 1, 0, stream, parameters, None)


def elapsed(start: int, stop: int) -> float:
    """Seconds between two events."""
    return float(ask("cuEventElapsedTime", c_float(), start, stop)) / 1e3


def is_capturing(stream: int) -> bool:
    """Is this stream being recorded into a CUDA graph?"""
    if stream in LEGACY_STREAMS:
        return False
    call("cuStreamIsCapturing", stream, byref(status := c_int()))
    return bool(status.value)


def spare_other_threads_captures() -> None:
    """By default an allocation or a wait in this thread would break a graph that another one is capturing."""
    _exchange_capture_mode(_RELAXED_CAPTURE)


def spares_other_threads_captures() -> bool:
    _exchange_capture_mode(mode := _exchange_capture_mode(_RELAXED_CAPTURE))
    return mode == _RELAXED_CAPTURE


def _exchange_capture_mode(mode: int) -> int:
    return int(ask("cuThreadExchangeStreamCaptureMode", c_int(mode)))
