"""The usual call, by the shortest way: NumPy inputs that can be used where they lie, and one new output.

Each function here makes a launch for one shape. It takes the call's values, whose `positions` are known by
name, and hands any that it cannot use as they are to `otherwise`.
"""

from collections.abc import Callable, Mapping
from ctypes import addressof, c_char
from typing import Any

import numpy as np

from shapetune.devices.native import NativeStep
from shapetune.devices.protocol import numpy_dtype
from shapetune.devices.python_kernel import PythonCall
from shapetune.spec.recipe import Array

Launch = Callable[[tuple[Any, ...]], Any]


def compiled(
    step: NativeStep, output: Array, positions: Mapping[str, int], alignment: int, otherwise: Launch
) -> Launch:
    inputs = [(place, positions[name]) for place, name in step.arrays if name != output.name]
    outputs = [place for place, name in step.arrays if name == output.name]
    scalars = [(place, positions[name], hold) for place, name, hold in step.scalars if name in positions]
    shape, dtype, empty = output.shape, numpy_dtype(output.dtype), np.empty
    from_buffer: Callable[[Any], c_char] = c_char.from_buffer

    def launch(values: tuple[Any, ...]) -> Any:
        block, result, kept = step.template.copy(), empty(shape, dtype), []
        try:
            every = start = addressof(from_buffer(result))
            for place, position in inputs:
                block[place] = address = addressof(from_buffer(values[position]))
                every |= address
        except (TypeError, ValueError, BufferError):  # strided, read-only or bfloat16
            every = -1
        if every < 0 or every % alignment:
            del result  # before another is made
            return otherwise(values)
        for place in outputs:
            block[place] = start
        for place, position, hold in scalars:
            kept.append(held := hold(values[position]))
            block[place] = addressof(held)
        step.run(step.pack(*block))
        return result

    return launch


def interpreted(
    call: PythonCall, output: Array, positions: Mapping[str, int], inputs: list[int], otherwise: Launch
) -> Launch:
    """`inputs` are the positions of the arrays."""
    shape, dtype, name, named = output.shape, numpy_dtype(output.dtype), output.name, list(positions.items())

    def launch(values: tuple[Any, ...]) -> Any:
        for position in inputs:
            if not values[position].flags.c_contiguous:
                return otherwise(values)
        arrays = {name: np.empty(shape, dtype)}
        for other, position in named:
            arrays[other] = values[position]
        call(arrays)
        return arrays[name]

    return launch
