"""Loading and calling the libraries that `compilers/cc.py` makes."""

import ctypes
import os
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from shapetune.devices.protocol import numpy_dtype
from shapetune.spec.recipe import Arrays, Binary, Call, Scalar

Function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_libraries: dict[str, ctypes.CDLL] = {}


def load(binary: Binary) -> ctypes.CDLL:
    if binary.digest not in _libraries:
        # The descriptor stays open: the loader takes a second library of the same path for the first.
        descriptor = os.memfd_create(binary.digest)
        with open(descriptor, "wb", closefd=False) as file:
            file.write(binary.code)
        # A library built with -ffast-math switches the whole thread to flushing denormals as it loads.
        libm, environment = ctypes.CDLL("libm.so.6"), ctypes.create_string_buffer(256)
        libm.fegetenv(environment)
        try:
            _libraries[binary.digest] = ctypes.CDLL(f"/proc/self/fd/{descriptor}")
        finally:
            libm.fesetenv(environment)
    return _libraries[binary.digest]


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


class NativeKernel:
    """`steps` pairs each function with its argument block."""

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
