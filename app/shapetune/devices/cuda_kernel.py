"""Loading and launching cubins through CuPy."""

import threading
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from functools import cache
from itertools import count
from typing import Any

import cupy
import numpy as np
from cuda.bindings import driver

from shapetune.devices.native import scalar_value
from shapetune.spec.recipe import Arrays, Binary, Call, Scalar

_modules: dict[tuple[int, int, str], Any] = {}
_constants_in_use = threading.Lock()


def load(binary: Binary, stream: int = 0) -> Any:
    place = (cupy.cuda.runtime.getDevice(), stream, binary.digest)
    if place not in _modules:
        module = cupy.cuda.Module()
        module.load(binary.code)
        _modules.setdefault(place, module)
    return _modules[place]


def scalar_bits(scalar: Scalar, arrays: Arrays) -> Any:
    """CuPy passes a scalar's bytes as they are, and knows the unsigned integer of every size."""
    value = scalar_value(scalar, arrays)
    return value.view(f"u{value.itemsize}")[()]


@cache
def _parameter_sizes(function_pointer: int) -> list[int]:
    sizes = []
    for index in count():
        status, _, size = driver.cuFuncGetParamInfo(function_pointer, index)
        if status != driver.CUresult.CUDA_SUCCESS:
            break
        sizes.append(size)
    return sizes


class CudaKernel:
    """Runs on CuPy's current stream."""

    def __init__(self, binary: Binary, call: Call, arrays: Arrays, constants: Sequence[str]) -> None:
        # Constant memory belongs to the module, so streams that may overlap each get their own.
        module = load(binary, cupy.cuda.get_current_stream().ptr if constants else 0)
        self._zeroed = [arrays[array.name] for array in call.scratch if array.role == "zeroed"]
        self._constants = []
        in_symbols = set()
        for name in constants:
            status, address, size = driver.cuModuleGetGlobal(module.ptr, name.encode())
            if status == driver.CUresult.CUDA_SUCCESS:
                if arrays[name].nbytes > size:
                    raise ValueError(f"{name} takes {arrays[name].nbytes} bytes, but its symbol holds {size}")
                self._constants.append((int(address), arrays[name]))
                in_symbols.add(name)

        self._launches = []
        for symbol, step in zip(binary.symbols, call.steps, strict=True):
            function = module.get_function(symbol)
            sizes = _parameter_sizes(function.ptr)
            args = [arg for arg in step.args if len(step.args) == len(sizes) or arg not in in_symbols]
            values = [arrays[arg] if isinstance(arg, str) else scalar_bits(arg, arrays) for arg in args]
            _match_parameters(symbol, sizes, args, values)
            if step.shared:
                _allow_shared(function, step.shared)
            self._launches.append((function, step.grid, step.block, tuple(values), step.shared))

    def load_constants(self) -> None:
        for address, array in self._constants:
            kind, stream = cupy.cuda.runtime.memcpyDeviceToDevice, cupy.cuda.get_current_stream().ptr
            cupy.cuda.runtime.memcpyAsync(address, array.data.ptr, array.nbytes, kind, stream)

    def launch(self) -> None:
        for array in self._zeroed:
            array.data.memset_async(0, array.nbytes)
        for function, grid, block, values, shared in self._launches:
            try:
                function(grid, block, values, shared)
            except cupy.cuda.driver.CUDADriverError as error:
                raise RuntimeError(f"{error}, at grid {grid}, block {block}, shared {shared}") from None

    def __call__(self) -> None:
        with _constants_in_use if self._constants else nullcontext():
            self.load_constants()
            self.launch()


def _match_parameters(symbol: str, sizes: list[int], args: list[str | Scalar], values: list[Any]) -> None:
    """The driver takes arguments on trust, and reads whatever lies past a short one."""
    names = [arg if isinstance(arg, str) else arg.name for arg in args]
    if len(args) != len(sizes):
        raise TypeError(f"{symbol} takes {len(sizes)} arguments, but is given {len(args)}: {', '.join(names)}")
    for name, size, value in zip(names, sizes, values, strict=True):
        given = value.itemsize if isinstance(value, np.generic) else 8
        if given != size:
            raise TypeError(f"{symbol} takes {size} bytes for {name}, but its dtype in the set has {given}")


def _allow_shared(function: Any, nbytes: int) -> None:
    """Static and dynamic shared memory together need leave to pass 48 KB. If there is not that much, the
    launch says so."""
    api = cupy.cuda.driver
    attribute = api.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    if nbytes > api.funcGetAttribute(attribute, function.ptr):
        with suppress(api.CUDADriverError):
            api.funcSetAttribute(function.ptr, attribute, nbytes)
