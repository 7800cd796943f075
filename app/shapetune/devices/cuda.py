"""The CUDA device."""

from collections.abc import Sequence
from statistics import median
from types import ModuleType
from typing import Any
from weakref import WeakSet

import cupy
import numpy as np

from shapetune.devices import cuda_kernel
from shapetune.devices.cuda_kernel import CudaKernel
from shapetune.devices.native import NativeKernel
from shapetune.devices.protocol import DeviceArray, Kernel, Pair
from shapetune.spec.recipe import Arrays, Binary, Call
from shapetune.tuning.outcome import Sample

_FLOATS = ["float16", "bfloat16", "float32", "float64"]
_TYPE_CODES = [*_FLOATS, *(f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u"))]
_BLOCK = 256
_MAX_RESULTS = 512
_GATE_CYCLES = 4_000_000  # about 2 ms
_RETAKES = 2
_TICK = 32e-9  # the finest that events resolve
_runtime = cupy.cuda.runtime
u64, f64 = np.uint64, np.float64


class CudaDevice:
    xp: ModuleType = cupy

    def __init__(self, support: Binary, ordinal: int) -> None:
        device = cupy.cuda.Device(ordinal)
        device.use()
        self._support = cuda_kernel.load(support)
        self._functions: dict[str, Any] = {}
        self._resident_blocks = 8 * device.attributes["MultiProcessorCount"]
        self._results = cupy.empty(_MAX_RESULTS, u64)
        self._zeros = self.allocate(2 * device.attributes["L2CacheSize"])
        self.fill(self._zeros, 0)
        self._pinned = cupy.cuda.alloc_pinned_memory(8)
        self._flags = np.frombuffer(self._pinned, np.uint32, 2)
        self._flags[:] = self._ticket = 0
        self._start, self._stop = cupy.cuda.Event(), cupy.cuda.Event()
        self._warmed: WeakSet[Kernel] = WeakSet()
        # What two events measure with nothing between them is no part of any kernel.
        self._event_cost = median(self._between_events(lambda: None, cold=True)[0] for _ in range(15))

    def allocate(self, nbytes: int) -> DeviceArray:
        return cupy.empty(nbytes, np.uint8)

    def fill(self, array: DeviceArray, byte: int) -> None:
        array.data.memset_async(byte, array.nbytes)

    def copy(self, target: DeviceArray, source: DeviceArray) -> None:
        target.data.copy_from_device_async(source.data, target.nbytes)

    def upload(self, target: DeviceArray, source: np.ndarray) -> None:
        host = np.ascontiguousarray(source)
        target.data.copy_from_host(host.ctypes.data, target.nbytes)

    def download(self, flat: DeviceArray, step: int = 1) -> np.ndarray:
        host, size = np.empty(-(-flat.size // step), flat.dtype), flat.itemsize
        if step == 1:
            flat.data.copy_to_host(host.ctypes.data, flat.nbytes)
        else:
            kind = _runtime.memcpyDeviceToHost
            _runtime.memcpy2D(host.ctypes.data, size, flat.data.ptr, step * size, size, host.size, kind)
        return host

    def randomize(self, flat: DeviceArray, low: float, high: float, seed: int) -> None:
        self._over("randomize", flat.size, flat, _code(flat), u64(flat.size), f64(low), f64(high), u64(seed))

    def first_differences(self, pairs: Sequence[Pair]) -> list[int | None]:
        found = self._reduce([("first_difference", a.size // 16, a, b, u64(a.size)) for a, b in pairs])
        return [a.size - left if left else None for (a, _), left in zip(pairs, found, strict=True)]

    def checksums(self, buffers: Sequence[DeviceArray]) -> list[int]:
        return self._reduce([("checksum", b.size // 8, b, u64(b.size // 8)) for b in buffers])

    def first_mismatch(self, actual: DeviceArray, expected: DeviceArray, rtol: float, atol: float) -> int | None:
        size = actual.size
        (left,) = self._reduce(
            [("first_mismatch", size, actual, expected, _code(actual), u64(size), f64(rtol), f64(atol))]
        )
        return size - left if left else None

    def bind(self, binary: Binary, call: Call, arrays: Arrays, constants: Sequence[str]) -> Kernel:
        if binary.language == "cuda":
            return CudaKernel(binary, call, arrays, constants)

        def run_on_the_host() -> None:
            """A reference in C."""
            copies = {name: self.download(array.reshape(-1)) for name, array in arrays.items()}
            NativeKernel(binary, call, copies)()
            for name, array in arrays.items():
                self.upload(array, copies[name])

        return run_on_the_host

    def synchronize(self) -> None:
        _runtime.deviceSynchronize()

    def release(self) -> None:
        cupy.get_default_memory_pool().free_all_blocks()

    def time(self, kernel: Kernel, restores: Sequence[Pair], cold: bool, cutoff: float | None) -> Sample:
        compiled = isinstance(kernel, CudaKernel)
        # A Python kernel's first call may compile, or load a library.
        warm_up = not cold or not (compiled or kernel in self._warmed)
        self._warmed.add(kernel)
        for _ in range(1 + _RETAKES):
            if warm_up:
                self._restore(restores)
                kernel()
            self._restore(restores)
            if isinstance(kernel, CudaKernel):
                kernel.load_constants()
            seconds, host_was_late = self._between_events(getattr(kernel, "launch", kernel), cold)
            if not (host_was_late and compiled):
                break
        return Sample(max(seconds - self._event_cost, _TICK))

    def peaks(self) -> dict[str, float]:
        def samples(kernel: Kernel, count: int) -> list[float]:
            return [self.time(kernel, (), cold=True, cutoff=None).seconds for _ in range(count)]

        source, target = (self.allocate(min(2**30, _runtime.memGetInfo()[0] // 8)) for _ in range(2))
        rounds, threads = 32768, self._resident_blocks * _BLOCK
        arguments = (self._results, np.float32(0.5), np.int32(rounds))
        arithmetic = min(samples(lambda: self._over("multiply_add", threads, *arguments), 10))
        return {
            "peak_bytes": 2 * source.nbytes / min(samples(lambda: self.copy(target, source), 10)),
            "peak_ops": 16 * rounds * threads / arithmetic,
            "launch_overhead": median(samples(lambda: self._over("do_nothing", 1), 21)),
        }

    def _restore(self, restores: Sequence[Pair]) -> None:
        for target, saved in restores:
            self.copy(target, saved)

    def _between_events(self, kernel: Kernel, cold: bool) -> tuple[float, bool]:
        if cold:
            self._over("evict", self._zeros.size // 16, self._zeros, u64(self._zeros.size // 16))
        self._ticket += 1
        gate = (u64(self._pinned.ptr), np.uint32(self._ticket), np.int64(_GATE_CYCLES))
        self._function("gate")((1,), (1,), gate)
        try:
            self._start.record()
            kernel()
            self._stop.record()
        finally:
            self._flags[0] = self._ticket
        self.synchronize()
        return cupy.cuda.get_elapsed_time(self._start, self._stop) / 1e3, self._flags[1] == self._ticket

    def _function(self, name: str) -> Any:
        if name not in self._functions:
            self._functions[name] = self._support.get_function(name)
        return self._functions[name]

    def _over(self, name: str, items: int, *args: Any) -> None:
        self._function(name)((min(items // _BLOCK + 1, self._resident_blocks),), (_BLOCK,), args)

    def _reduce(self, launches: Sequence[tuple[Any, ...]]) -> list[int]:
        """Run kernels that each leave one number, and fetch them all at once."""
        if not launches:
            return []
        results = self._results[: len(launches)]
        self.fill(results, 0)
        for index, (name, items, *args) in enumerate(launches):
            self._over(name, items, results[index:], *args)
        numbers: list[int] = self.download(results).tolist()
        return numbers


def _code(array: DeviceArray) -> np.int32:
    return np.int32(_TYPE_CODES.index(array.dtype.name))
