"""One candidate at one shape, run on the caller's arrays. All that the shape settles is worked out once."""

from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from importlib import import_module
from types import ModuleType
from typing import Any

from shapetune.client import errors
from shapetune.client.arrays import NUMPY, CuPyArrays, GpuArrays, NumPyArrays
from shapetune.client.kernels import direct
from shapetune.devices.cpu import launcher
from shapetune.devices.cuda import driver
from shapetune.devices.cuda.launcher import CudaCall
from shapetune.devices.python_kernel import PythonCall, load_function
from shapetune.spec.problem import Problem
from shapetune.spec.recipe import Array, Binary, Call

_cached_function = lru_cache(maxsize=1024)(load_function)


class Launcher:
    """Arrays that are contiguous and aligned to `alignment` bytes are used where they are."""

    def __init__(self, problem: Problem, binary: Binary | None, call: Call, alignment: int) -> None:
        """With no binary there is nothing to compute, as for outputs that are empty. The code is loaded now, so
        that what cannot run here shows before any array is touched. A GPU's code is loaded on the current one."""
        self.for_captures: Launcher | None = None  # what a CUDA graph should run instead
        self._name = problem.kernel_set.name
        layout = problem.layout
        self._arrays = {array.name: array for array in (*layout.arrays, *call.scratch)}
        self._outputs = [array.name for array in layout.arrays if array.is_output]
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

    def taking(self, library: NumPyArrays, ordinal: int | None, positions: Mapping[str, int]) -> direct.Launch:
        """A function of a call's values. `positions` says which of them are arrays or float scalars."""
        if ordinal is not None and isinstance(library, GpuArrays):
            return self._taking_on_a_gpu(library, ordinal, positions)

        def launch(values: tuple[Any, ...]) -> Any:
            library.ensure_no_gradient(values)
            return self._run(library, None, {name: values[position] for name, position in positions.items()})

        code, output = self._code, self._only_new_output(positions)
        if library is not NUMPY or not output:
            return launch
        if isinstance(code, launcher.NativeCall) and len(code.steps) == 1:
            return direct.compiled(code.steps[0], output, positions, self._alignment, launch)
        if isinstance(code, PythonCall):
            inputs = [position for name, position in positions.items() if name in self._arrays]
            return direct.interpreted(code, output, positions, inputs, launch)
        return launch

    def _taking_on_a_gpu(self, library: GpuArrays, ordinal: int, positions: Mapping[str, int]) -> direct.Launch:
        code, arrays = self._code, list(self._arrays.values())
        floats = [name for name in positions if name not in self._arrays]
        bound = code.bind([*self._arrays, *floats]) if isinstance(code, CudaCall) else None

        @cache
        def in_a_capture() -> direct.Launch | None:
            return self.for_captures.taking(library, ordinal, positions) if self.for_captures else None

        def launch(values: tuple[Any, ...]) -> Any:
            library.ensure_no_gradient(values)
            given, stream = {name: values[place] for name, place in positions.items()}, library.current_stream(ordinal)

            def start(addresses: Mapping[str, int]) -> None:
                assert bound
                bound([stream, *(addresses[name] for name in self._arrays), *(given[name] for name in floats)])

            with driver.using(ordinal):
                is_captured_python = isinstance(code, PythonCall) and driver.is_capturing(stream)
                if is_captured_python and (instead := in_a_capture()):
                    return instead(values)
                try:
                    with library.for_a_call(ordinal, runs_cupy=isinstance(code, PythonCall)):
                        return self._run(library, ordinal, given, start if bound else None)
                except NotImplementedError as error:  # as CuPy's cuBLAS, cuSOLVER and cuSPARSE calls are in a capture
                    if not is_captured_python:
                        raise
                    raise errors.NotTuned(
                        f"{self._name} has no compiled candidate for this shape yet, and its Python code cannot be "
                        f"captured ({error}); call it once before the capture, so that it is tuned"
                    ) from error

        # The short ways take for granted that no array is empty, and that none is a lazy conjugate.
        if not all(array.nbytes and not array.dtype.startswith("complex") for array in arrays):
            return launch
        if isinstance(code, CudaCall):
            return direct.compiled_on_a_gpu(code, arrays, positions, self._alignment, library, ordinal, launch)
        if isinstance(code, PythonCall) and isinstance(library, CuPyArrays) and self._only_new_output(positions):
            return direct.interpreted_on_a_gpu(code, arrays, positions, library, ordinal, launch)
        return launch

    def _only_new_output(self, positions: Mapping[str, int]) -> Array | None:
        """The call's output, if it has just one, and that is the only array to allocate."""
        new = [array for array in self._arrays.values() if array.name not in positions]
        return new[0] if len(new) == 1 and [new[0].name] == self._outputs else None

    def _run(
        self,
        library: NumPyArrays,
        ordinal: int | None,
        given: dict[str, Any],
        start_on_a_gpu: Callable[[Mapping[str, int]], None] | None = None,
    ) -> Any:
        """Any call at all. `given` has the caller's arrays, and the values of float scalars."""
        addresses = {}  # of the arrays that the kernel gets
        for name in self._arrays:
            if name in given:
                start = library.contiguous_address(given[name])
                if start is not None and not start % self._alignment:
                    addresses[name] = start
        for name in self._outputs:
            if name in given:
                library.before_writing(given[name], name)
                if name in addresses:
                    self._set_overlaps_aside(self._arrays[name], addresses)

        used = given.copy()
        for name, array in self._arrays.items():
            if name not in addresses:
                used[name], addresses[name] = library.aligned(array.shape, array.dtype, ordinal, self._alignment)
                if name in given and array.is_input:
                    library.assign(used[name], given[name])

        if start_on_a_gpu:
            start_on_a_gpu(addresses)
        elif isinstance(self._code, launcher.NativeCall):
            self._code(addresses, given)
        elif isinstance(self._code, PythonCall):
            self._code(used if library is NUMPY else used | {n: library.for_kernels(used[n]) for n in self._arrays})

        for name in self._outputs:
            if given.setdefault(name, used[name]) is not used[name]:
                library.assign(given[name], used[name])
        return given[self._outputs[0]] if len(self._outputs) == 1 else tuple(given[name] for name in self._outputs)

    def _set_overlaps_aside(self, output: Array, addresses: dict[str, int]) -> None:
        """Kernels were checked on separate arrays, so an input that shares an output's memory is copied."""
        start = addresses[output.name]
        for name, other in list(addresses.items()):
            array = self._arrays[name]
            if array is not output and other < start + output.nbytes and start < other + array.nbytes:
                if array.is_output:
                    raise errors.InvalidRequest(f"the outputs {output.name} and {name} share memory")
                del addresses[name]
