"""Loading and calling the libraries that `compilers/cc.py` makes."""

import ctypes
import struct
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import count
from typing import Any

import numpy as np

from shapetune.devices.protocol import numpy_dtype
from shapetune.memory_files import memory_file
from shapetune.spec.recipe import Arrays, Binary, Call, Scalar, Step

Function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_libraries: dict[str, ctypes.CDLL] = {}
_serial = count(1)


def load(binary: Binary) -> ctypes.CDLL:
    if binary.digest not in _libraries:
        # A library built with -ffast-math switches the whole thread to flushing denormals as it loads.
        libm, environment = ctypes.CDLL("libm.so.6"), ctypes.create_string_buffer(256)
        libm.fegetenv(environment)
        with open(memory_file(binary.digest), "wb") as file:
            file.write(binary.code)
            file.flush()
            try:
                _libraries[binary.digest] = ctypes.CDLL(_unused_path(file.fileno()))
            finally:
                libm.fesetenv(environment)
    return _libraries[binary.digest]


def _unused_path(descriptor: int) -> str:
    """The loader takes a second library of the same path for the first, and descriptors' numbers are used again. So
    each path spells a serial number in separators that change nothing."""
    spelling = "".join("./" if bit == "1" else "/" for bit in f"{next(_serial):b}")
    return f"/proc/self/fd/{spelling}{descriptor}"


@lru_cache(maxsize=4096)
def function(binary: Binary, symbol: str) -> Any:
    return Function((symbol, load(binary)))


def pointers(addresses: Sequence[int]) -> Any:
    return (ctypes.c_void_p * len(addresses))(*addresses)


def address(array: Any) -> int:
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(array))  # a third of the time of the line below
    except (TypeError, ValueError, BufferError):
        return int(array.ctypes.data)


def scalar_value(scalar: Scalar, arrays: Arrays) -> np.ndarray:
    return np.array(arrays.get(scalar.name, scalar.value), numpy_dtype(scalar.dtype))


class NativeStep:
    """One function, and how to fill its argument block. In `template`, each scalar is at its usual value."""

    def __init__(self, binary: Binary, symbol: str, step: Step) -> None:
        self.run = function(binary, symbol)
        self.pack = struct.Struct(f"{len(step.args)}P").pack
        self.arrays = [(place, arg) for place, arg in enumerate(step.args) if isinstance(arg, str)]
        scalars = {place: arg for place, arg in enumerate(step.args) if isinstance(arg, Scalar)}
        self.scalars = [(place, arg.name, _holder(arg)) for place, arg in scalars.items()]
        self._usual = {place: scalar_value(arg, {}) for place, arg in scalars.items()}
        self.template = [address(self._usual[place]) if place in scalars else 0 for place in range(len(step.args))]


class NativeCall:
    """A call that takes its arrays anew each time, as addresses. Threads may share it."""

    def __init__(self, binary: Binary, call: Call) -> None:
        self._zeroed = [(array.name, array.nbytes) for array in call.scratch if array.role == "zeroed"]
        self.steps = [NativeStep(binary, *pair) for pair in zip(binary.symbols, call.steps, strict=True)]

    def __call__(self, addresses: Mapping[str, int], values: Arrays) -> None:
        """`values` has the scalars that differ from the call's own."""
        for name, nbytes in self._zeroed:
            ctypes.memset(addresses[name], 0, nbytes)
        for step in self.steps:
            block, kept = step.template.copy(), []
            for place, name in step.arrays:
                block[place] = addresses[name]
            for place, name, hold in step.scalars:
                if name in values:
                    kept.append(held := hold(values[name]))
                    block[place] = ctypes.addressof(held)
            step.run(step.pack(*block))


def _holder(scalar: Scalar) -> Callable[[Any], Any]:
    """Makes a ctypes object that holds a value of this scalar's."""
    usual: dict[str, Callable[[Any], Any]] = {"float32": ctypes.c_float, "float64": ctypes.c_double}
    return usual.get(scalar.dtype) or (
        lambda value: ctypes.create_string_buffer(scalar_value(scalar, {scalar.name: value}).tobytes())
    )


class NativeKernel:
    """A call bound to its arrays. `steps` pairs each function with its argument block, for timing from C."""

    def __init__(self, binary: Binary, call: Call, arrays: Arrays) -> None:
        self.stoppable = call.stoppable
        self.zeroed = [arrays[array.name] for array in call.scratch if array.role == "zeroed"]
        self._values = [
            [arrays[arg] if isinstance(arg, str) else scalar_value(arg, arrays) for arg in step.args]
            for step in call.steps
        ]
        self.steps = [
            (function(binary, symbol), pointers(list(map(address, values))))
            for symbol, values in zip(binary.symbols, self._values, strict=True)
        ]

    def __call__(self) -> None:
        for array in self.zeroed:
            array.fill(0)
        for run, arguments in self.steps:
            run(arguments)
