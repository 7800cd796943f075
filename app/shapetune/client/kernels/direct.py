"""The usual calls, by the shortest way: those whose arrays can be used where they lie.

Each function here makes a launch for one shape. It takes the call's values, whose `positions` are known by
name and whose strides are right, and hands any that it cannot use as they are to `otherwise`.
"""

from collections.abc import Callable, Mapping, Sequence
from ctypes import addressof, c_char
from itertools import permutations
from operator import itemgetter
from typing import Any

import numpy as np

from shapetune.client.arrays import GpuArrays
from shapetune.client.arrays.base import Accessors
from shapetune.devices.cpu.launcher import NativeStep
from shapetune.devices.cuda import driver
from shapetune.devices.cuda.launcher import CudaCall
from shapetune.devices.protocol import numpy_dtype
from shapetune.devices.python_kernel import PythonCall
from shapetune.spec.recipe import Array

Launch = Callable[[tuple[Any, ...]], Any]


def compiled(
    step: NativeStep, output: Array, positions: Mapping[str, int], alignment: int, otherwise: Launch
) -> Launch:
    """For contiguous NumPy inputs and one new output."""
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
        except (TypeError, ValueError, BufferError):  # read-only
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


def compiled_through(
    accessors: Accessors,
    step: NativeStep,
    output: Array,
    positions: Mapping[str, int],
    alignment: int,
    otherwise: Launch,
) -> Launch:
    """For one new output, and inputs on the CPU that have no plain buffer: tensors, and NumPy's strided arrays."""
    describe, address, make = accessors.describe, accessors.address, accessors.allocator(output.shape, output.dtype)
    names = list(dict.fromkeys(name for _, name in step.arrays if name != output.name))
    # `describe` gives a stream first, and the output's address is put in its place.
    places = [(place, [output.name, *names].index(name)) for place, name in step.arrays]
    inputs = [positions[name] for name in names]
    scalars = [(place, positions[name], hold) for place, name, hold in step.scalars if name in positions]

    def launch(values: tuple[Any, ...]) -> Any:
        if (found := describe(values, inputs, alignment)) is None:
            return otherwise(values)
        found[0] = address(result := make())
        if found[0] % alignment:
            del result
            return otherwise(values)
        block, kept = step.template.copy(), []
        for place, index in places:
            block[place] = found[index]
        for place, position, hold in scalars:
            kept.append(held := hold(values[position]))
            block[place] = addressof(held)
        step.run(step.pack(*block))
        return result

    return launch


def interpreted(call: PythonCall, output: Array, positions: Mapping[str, int]) -> Launch:
    """For NumPy inputs and one new output."""
    shape, dtype, name, named = output.shape, numpy_dtype(output.dtype), output.name, list(positions.items())

    def launch(values: tuple[Any, ...]) -> Any:
        arrays = {name: np.empty(shape, dtype)}
        for other, position in named:
            arrays[other] = values[position]
        call(arrays)
        return arrays[name]

    return launch


def compiled_on_a_gpu(
    call: CudaCall,
    arrays: Sequence[Array],
    positions: Mapping[str, int],
    alignment: int,
    library: GpuArrays,
    ordinal: int,
    otherwise: Launch,
) -> Launch:
    """`arrays` are all that the call has, scratch too."""
    describe, address, allocator = library.accessors(ordinal)
    given, new = [a for a in arrays if a.name in positions], [a for a in arrays if a.name not in positions]
    names = [array.name for array in (*given, *new)]
    floats = {name: position for name, position in positions.items() if name not in names}
    run, float_positions = call.bind([*names, *floats]), list(floats.values())
    given_positions = [positions[array.name] for array in given]
    makers = [allocator(array.shape, array.dtype) for array in new]

    if len(new) == 1 and [array for array in arrays if array.is_output] == new:
        (make,) = makers

        def launch_with_one_new_output(values: tuple[Any, ...]) -> Any:
            if (found := describe(values, given_positions, alignment)) is None:
                return otherwise(values)
            found.append(address(result := make()))
            for position in float_positions:
                found.append(values[position])
            run(found)
            return result

        return launch_with_one_new_output

    # Each is an output's place in `found` and its bytes, and then another array's.
    pairs = [(i, a.extent, j, b.extent) for (i, a), (j, b) in permutations(enumerate(given, 1), 2) if a.is_output]
    written = [(positions[array.name], array.name) for array in given if array.is_output]
    has_scratch = not all(array.is_output for array in new)
    # New arrays follow the call's values, so they are counted from the end.
    outputs = itemgetter(*(positions.get(a.name, names.index(a.name) - len(names)) for a in arrays if a.is_output))

    def launch(values: tuple[Any, ...]) -> Any:
        found = describe(values, given_positions, alignment)
        if found is None or (has_scratch and driver.is_capturing(found[0])):
            return otherwise(values)
        for output, output_bytes, other, other_bytes in pairs:
            if -other_bytes < found[other] - found[output] < output_bytes:
                return otherwise(values)
        for position, name in written:
            library.before_writing(values[position], name)
        for make in makers:
            values += (made := make(),)
            found.append(address(made))
        for position in float_positions:
            found.append(values[position])
        run(found)
        return outputs(values)

    return launch


def interpreted_on_a_gpu(
    call: PythonCall,
    arrays: Sequence[Array],
    positions: Mapping[str, int],
    library: GpuArrays,
    ordinal: int,
    otherwise: Launch,
) -> Launch:
    """For CuPy inputs and one new output, outside a capture."""
    describe, _, allocator = library.accessors(ordinal)
    inputs, named = [positions[array.name] for array in arrays if array.name in positions], list(positions.items())
    ((name, make),) = [(array.name, allocator(array.shape, array.dtype)) for array in arrays if array.is_output]

    def launch(values: tuple[Any, ...]) -> Any:
        found = describe(values, inputs, 1)
        if found is None or (found[0] and driver.is_capturing(found[0])):
            return otherwise(values)
        by_name = {name: make()}
        for other, position in named:
            by_name[other] = values[position]
        call(by_name)
        return by_name[name]

    return launch
