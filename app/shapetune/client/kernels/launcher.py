"""One candidate at one shape, run on the caller's arrays. All that the shape settles is worked out once."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache
from importlib import import_module
from types import ModuleType
from typing import Any

from shapetune.client import errors
from shapetune.client.arrays import NUMPY, CuPyArrays, GpuArrays, NumPyArrays
from shapetune.client.kernels import direct
from shapetune.devices.cpu import launcher
from shapetune.devices.cuda import driver
from shapetune.devices.cuda.launcher import CudaCall
from shapetune.devices.protocol import needs_ml_dtypes
from shapetune.devices.python_kernel import PythonCall, load_function
from shapetune.devices.triton import compiled
from shapetune.spec.problem import Problem
from shapetune.spec.recipe import Array, Binary, Call

_cached_function = lru_cache(maxsize=1024)(load_function)


class Launcher:
    """Arrays that lie as the problem says and are aligned to `alignment` bytes are used where they are."""

    def __init__(self, problem: Problem, binary: Binary | None, call: Call, alignment: int) -> None:
        """With no binary there is nothing to compute, as for outputs that are empty. The code is loaded now, so
        that what cannot run here shows before any array is touched. A GPU's code is loaded on the current one."""
        if binary and binary.language == "triton":
            binary, call = compiled.as_cuda(binary, call)
        self.for_captures: Launcher | None = None  # what a CUDA graph should run instead
        self._name = problem.kernel_set.name
        layout = problem.layout
        self._arrays = {array.name: array for array in (*layout.arrays, *call.scratch)}
        self._outputs = [array.name for array in layout.arrays if array.is_output]
        self._led = [arg.name for arg in problem.kernel_set.spec.arrays if problem.kernel_set.spec.is_led(arg)]
        self._alignment = alignment
        self._code: launcher.NativeCall | CudaCall | PythonCall | None = None
        if binary and binary.language == "python":
            xp: ModuleType = import_module("cupy" if problem.device.kind == "cuda" else "numpy")
            self._code = PythonCall(_cached_function(binary.code.decode(), binary.symbols[0], xp), call, layout, xp)
        elif binary and binary.language == "cuda":
            self._code = CudaCall(binary, call, {array.name: array.nbytes for array in layout.arrays if array.constant})
        elif binary:
            self._code = launcher.NativeCall(binary, call)

    @property
    def is_python(self) -> bool:
        return isinstance(self._code, PythonCall)

    def taking(
        self, library: NumPyArrays, ordinal: int | None, positions: Mapping[str, int], like: tuple[Any, ...]
    ) -> direct.Launch:
        """A function of a call's values, whose arrays have the shapes and strides of those in `like`. `positions` says
        which of them are arrays or float scalars."""
        given = {name: like[position] for name, position in positions.items() if name in self._arrays}
        arrays = self._with_leading_dimensions(given)
        # What the short ways take for granted. A complex tensor may be a lazy conjugate in the next call.
        is_direct = (
            all(array.nbytes and (library is NUMPY or "complex" not in array.dtype) for array in arrays.values())
            and all(library.lies_as(value, self._arrays[name]) for name, value in given.items())
            and (arrays == self._arrays or not self.is_python)
        )
        if ordinal is not None and isinstance(library, GpuArrays):
            return self._taking_on_a_gpu(library, ordinal, positions, arrays, is_direct)

        def launch(values: tuple[Any, ...]) -> Any:
            library.ensure_no_gradient(values)
            return self._run(library, None, arrays, {name: values[position] for name, position in positions.items()})

        code, output = self._code, self._only_new_output(arrays, positions)
        if not is_direct or not output:
            return launch
        if isinstance(code, launcher.NativeCall) and len(code.steps) == 1:
            step = code.steps[0]
            if library is NUMPY and all(map(_has_a_buffer, arrays.values())):
                return direct.compiled(step, output, positions, self._alignment, launch)
            # An input that the kernel is not passed would escape the check for a gradient.
            if given.keys() <= {name for _, name in step.arrays}:
                return direct.compiled_through(
                    library.accessors(None), step, output, positions, self._alignment, launch
                )
        if isinstance(code, PythonCall) and library is NUMPY:
            return direct.interpreted(code, output, positions)
        return launch

    def _with_leading_dimensions(self, given: Mapping[str, Any]) -> dict[str, Array]:
        """The arrays in the shapes that the caller sees."""
        if not (led := [name for name in self._led if name in given]):
            return self._arrays
        shape = tuple(given[led[0]].shape)
        leading = shape[: len(shape) - len(self._arrays[led[0]].shape) + 1]
        return self._arrays | {name: _unfolded(self._arrays[name], leading) for name in self._led}

    def _taking_on_a_gpu(
        self,
        library: GpuArrays,
        ordinal: int,
        positions: Mapping[str, int],
        arrays: dict[str, Array],
        is_direct: bool,
    ) -> direct.Launch:
        code = self._code
        floats = [name for name in positions if name not in self._arrays]
        bound = code.bind([*self._arrays, *floats]) if isinstance(code, CudaCall) else None

        def launch(values: tuple[Any, ...]) -> Any:
            library.ensure_no_gradient(values)
            given, stream = {name: values[place] for name, place in positions.items()}, library.current_stream(ordinal)

            def start(addresses: Mapping[str, int]) -> None:
                assert bound
                bound([stream, *(addresses[name] for name in self._arrays), *(given[name] for name in floats)])

            with driver.using(ordinal):
                is_captured_python = isinstance(code, PythonCall) and driver.is_capturing(stream)
                if is_captured_python and self.for_captures:
                    return self.for_captures.taking(library, ordinal, positions, values)(values)
                try:
                    with library.for_a_call(ordinal, runs_cupy=isinstance(code, PythonCall)):
                        return self._run(library, ordinal, arrays, given, start if bound else None)
                except NotImplementedError as error:  # as CuPy's cuBLAS, cuSOLVER and cuSPARSE calls are in a capture
                    if not is_captured_python:
                        raise
                    raise errors.NotTuned(
                        f"{self._name} has no compiled candidate for this shape yet, and its Python code cannot be "
                        f"captured ({error}); call it once before the capture, so that it is tuned"
                    ) from error

        if not is_direct:
            return launch
        every = list(arrays.values())
        if isinstance(code, CudaCall):
            return direct.compiled_on_a_gpu(code, every, positions, self._alignment, library, ordinal, launch)
        if (
            isinstance(code, PythonCall)
            and isinstance(library, CuPyArrays)
            and self._only_new_output(arrays, positions)
        ):
            return direct.interpreted_on_a_gpu(code, every, positions, library, ordinal, launch)
        return launch

    def _only_new_output(self, arrays: Mapping[str, Array], positions: Mapping[str, int]) -> Array | None:
        """The call's output, if it has just one, and that is the only array to allocate."""
        new = [array for array in arrays.values() if array.name not in positions]
        return new[0] if len(new) == 1 and [new[0].name] == self._outputs else None

    def _run(
        self,
        library: NumPyArrays,
        ordinal: int | None,
        arrays: Mapping[str, Array],
        given: dict[str, Any],
        start_on_a_gpu: Callable[[Mapping[str, int]], None] | None = None,
    ) -> Any:
        """Any call at all. `arrays` are as the caller sees them. `given` has the caller's own, and float scalars."""
        addresses = {}  # of the arrays that the kernel gets
        for name, array in self._arrays.items():
            if name in given and library.lies_as(given[name], array):
                start = library.address(given[name])
                if not start % self._alignment:
                    addresses[name] = start
        for name in self._outputs:
            if name in given:
                library.before_writing(given[name], name)
                if name in addresses:
                    self._set_overlaps_aside(self._arrays[name], addresses)

        used = given.copy()
        for name, array in arrays.items():
            if name not in addresses:
                used[name], addresses[name] = library.aligned(array, ordinal, self._alignment)
                if name in given and array.is_input:
                    once = _without_repeats(array)
                    library.assign(used[name][once], given[name][once])

        if start_on_a_gpu:
            start_on_a_gpu(addresses)
        elif isinstance(self._code, launcher.NativeCall):
            self._code(addresses, given)
        elif isinstance(self._code, PythonCall):
            folded = {name: used[name].reshape(self._arrays[name].shape) for name in self._led}  # always a view
            self._code(used | {name: library.for_kernels(folded.get(name, used[name])) for name in self._arrays})

        for name in self._outputs:
            if given.setdefault(name, used[name]) is not used[name]:
                library.assign(given[name], used[name])
        return given[self._outputs[0]] if len(self._outputs) == 1 else tuple(given[name] for name in self._outputs)

    def _set_overlaps_aside(self, output: Array, addresses: dict[str, int]) -> None:
        """Kernels were checked on separate arrays, so an input that shares an output's memory is copied."""
        start = addresses[output.name]
        for name, other in list(addresses.items()):
            array = self._arrays[name]
            if array is not output and other < start + output.extent and start < other + array.extent:
                # Outputs with gaps may only interleave, as two blocks of one matrix's columns do.
                if array.is_output and array.extent == array.nbytes and output.extent == output.nbytes:
                    raise errors.InvalidRequest(f"the outputs {output.name} and {name} share memory")
                del addresses[name]


def _unfolded(array: Array, leading: tuple[int, ...]) -> Array:
    """With `leading` in place of its first dimension."""
    strides = array.strides
    if strides:
        strides = (*(strides[0] * math.prod(leading[axis + 1 :]) for axis in range(len(leading))), *strides[1:])
    return replace(array, shape=leading + array.shape[1:], strides=strides)


def _without_repeats(array: Array) -> Any:
    """An index that takes each element of a broadcast array once, since PyTorch will not write to one twice."""
    return tuple(slice(None if stride else 1) for stride in array.strides) if array.strides else ...


def _has_a_buffer(array: Array) -> bool:
    """One that `ctypes` takes, which is the quickest way to a NumPy array's address."""
    return not array.strides and not needs_ml_dtypes(array.dtype)
