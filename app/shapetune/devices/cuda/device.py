"""The CUDA device."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from ctypes import c_double, c_float, c_int, c_uint64
from functools import cached_property, partial
from types import ModuleType
from typing import Any
from weakref import WeakSet

import cupy
import numpy as np

from shapetune.devices.cpu.launcher import NativeKernel
from shapetune.devices.cuda import driver, launcher
from shapetune.devices.cuda.errors import as_memory_error
from shapetune.devices.cuda.launcher import CudaKernel
from shapetune.devices.cuda.timer import CudaTimer
from shapetune.devices.identity import cuda_hardware
from shapetune.devices.protocol import DeviceArray, Kernel, Pair
from shapetune.spec.recipe import Arrays, Binary, Call
from shapetune.spec.strides import extent_of
from shapetune.tuning.outcome import Sample

_FLOATS = ["float16", "bfloat16", "float32", "float64", "float8_e4m3fn", "float8_e5m2"]
_TYPE_CODES = [*_FLOATS, *(f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u"))]
_BLOCK = 256
_MAX_RESULTS = 512
_STREAM = 0
u64, f64 = c_uint64, c_double


class CudaDevice:
    """It makes its GPU the current one of the thread that opens it, and works on the default stream."""

    xp: ModuleType = cupy

    def __init__(self, support: Binary, ordinal: int) -> None:
        self._ordinal = ordinal
        driver.call("cuCtxPushCurrent_v2", driver.context(ordinal))
        self._support = launcher.load(support, ordinal)
        self._resident_blocks = 8 * cuda_hardware(ordinal).properties.cores
        self._results = self.allocate(8 * _MAX_RESULTS).view(np.uint64)
        self._timers_buffer = self.allocate(CudaTimer.buffer_bytes(ordinal))
        self._warmed: WeakSet[Kernel] = WeakSet()

    def allocate(self, nbytes: int) -> DeviceArray:
        try:
            return cupy.empty(nbytes, np.uint8)
        except RuntimeError as error:
            raise as_memory_error(error) from None

    def free_memory(self) -> int:
        """Bytes that could be allocated now, counting those that CuPy keeps for reuse."""
        return driver.free_memory(self._ordinal) + int(cupy.get_default_memory_pool().free_bytes())

    def fill(self, array: DeviceArray, byte: int) -> None:
        if array.nbytes:
            driver.call("cuMemsetD8Async", array.data.ptr, byte, array.nbytes, _STREAM)

    def copy(self, target: DeviceArray, source: DeviceArray) -> None:
        if target.nbytes:
            driver.call("cuMemcpyDtoDAsync_v2", target.data.ptr, source.data.ptr, target.nbytes, _STREAM)

    def upload(self, target: DeviceArray, source: np.ndarray) -> None:
        host = np.ascontiguousarray(source)
        if target.nbytes:
            driver.call("cuMemcpyHtoD_v2", target.data.ptr, host.ctypes.data, target.nbytes)

    def download(self, flat: DeviceArray, step: int = 1) -> np.ndarray:
        host, size = np.empty(-(-flat.size // step), flat.dtype), flat.itemsize
        if step > 1:
            runtime = cupy.cuda.runtime
            kind = runtime.memcpyDeviceToHost
            runtime.memcpy2D(host.ctypes.data, size, flat.data.ptr, step * size, size, host.size, kind)
        elif flat.nbytes:
            driver.call("cuMemcpyDtoH_v2", host.ctypes.data, flat.data.ptr, flat.nbytes)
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
            raw = {name: _memory_of(array) for name, array in arrays.items()}
            copies = {name: self.download(memory) for name, memory in raw.items()}
            NativeKernel(binary, call, copies)()
            for name, memory in raw.items():
                self.upload(memory, copies[name])

        return run_on_the_host

    def synchronize(self) -> None:
        driver.call("cuCtxSynchronize")
        cupy.cuda.Stream.null.use()  # a Python kernel may have left another one current

    def release(self) -> None:
        cupy.get_default_memory_pool().free_all_blocks()

    def time(self, kernel: Kernel, restores: Sequence[Pair], cold: bool, cutoff: float | None) -> Sample:
        return Sample(self._time(kernel, restores, cold, may_leave_stream=not isinstance(kernel, CudaKernel)))

    def disturbance(self) -> str | None:
        """Why the timings since this was last asked should not be kept, if they should not. Ask when a tune ends."""
        return self._timer.disturbance()

    def peaks(self) -> dict[str, float]:
        def fastest(kernel: Kernel) -> float:
            return min(self._time(kernel, (), cold=True, may_leave_stream=False) for _ in range(10))

        source, target = (self.allocate(min(2**30, self.free_memory() // 8)) for _ in range(2))
        rounds, threads = 32768, self._resident_blocks * _BLOCK
        arithmetic = partial(self._over, "multiply_add", threads, self._results, c_float(0.5), c_int(rounds))
        peaks = {
            "peak_bytes": 2 * source.nbytes / fastest(partial(self.copy, target, source)),
            "peak_ops": 16 * rounds * threads / fastest(arithmetic),
            "launch_overhead": self._timer.launch_overhead(),
        }
        self.disturbance()  # what happened here says nothing of the next tune
        return peaks

    @cached_property
    def _timer(self) -> CudaTimer:
        return CudaTimer(self._ordinal, _STREAM, self._timers_buffer.data.ptr)

    def _time(self, kernel: Kernel, restores: Sequence[Pair], cold: bool, may_leave_stream: bool) -> float:
        def restore() -> None:
            for target, saved in restores:
                self.copy(target, saved)

        @contextmanager
        def prepare() -> Iterator[Callable[[], None]]:
            restore()
            if isinstance(kernel, CudaKernel):
                kernel.load_constants()
            yield getattr(kernel, "launch", kernel)

        # A first launch loads the code, and a Python kernel's may compile it.
        if not cold or kernel not in self._warmed:
            restore()
            kernel()
            self.synchronize()
            self._warmed.add(kernel)
        return self._timer.time(prepare, cold, may_leave_stream)

    def _over(self, name: str, items: int, *args: Any) -> None:
        values = [u64(arg.data.ptr) if isinstance(arg, cupy.ndarray) else arg for arg in args]
        blocks = min(items // _BLOCK + 1, self._resident_blocks)
        driver.launch(driver.module_function(self._support, name), blocks, _BLOCK, _STREAM, *values)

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


def _memory_of(array: DeviceArray) -> DeviceArray:
    """Its bytes, with the gaps if it is strided."""
    reach = extent_of(array.shape, array.strides)
    return cupy.ndarray((reach and reach - 1 + array.itemsize,), np.uint8, array.data)


def _code(array: DeviceArray) -> c_int:
    return c_int(_TYPE_CODES.index(array.dtype.name))
