"""One candidate at one shape, run on the caller's arrays. All that the shape settles is worked out once."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from importlib import import_module
from types import ModuleType
from typing import Any

from shapetune.client import errors
from shapetune.client.arrays import NUMPY, NumPyArrays
from shapetune.client.kernels import direct
from shapetune.devices import native
from shapetune.devices.python_kernel import PythonCall, load_function
from shapetune.spec.problem import Problem
from shapetune.spec.recipe import Array, Arrays, Binary, Call, Layout

_cached_function = lru_cache(maxsize=1024)(load_function)


class Launcher:
    """Arrays that are contiguous and aligned to `alignment` bytes are used where they are."""

    def __init__(self, problem: Problem, binary: Binary | None, call: Call, alignment: int) -> None:
        """With no binary there is nothing to compute, as for outputs that are empty. The code is loaded now, so
        that what cannot run here shows before any array is touched."""
        layout = problem.layout
        self._arrays = {array.name: array for array in (*layout.arrays, *call.scratch)}
        self._outputs = [array.name for array in layout.arrays if array.is_output]
        self._alignment = alignment
        self._on_addresses: native.NativeCall | None = None
        self._on_arrays: Callable[[Arrays], None] | None = None
        if binary and binary.language in ("c", "c++"):
            self._on_addresses = native.NativeCall(binary, call)
        elif binary:
            self._on_arrays = _runner(binary, call, layout, problem.device.kind)

    def taking(self, library: NumPyArrays, ordinal: int | None, positions: Mapping[str, int]) -> direct.Launch:
        """A function of a call's values. `positions` says which of them are arrays or float scalars."""

        def launch(values: tuple[Any, ...]) -> Any:
            library.ensure_no_gradient(values)
            return self(library, ordinal, {name: values[position] for name, position in positions.items()})

        new = [array for array in self._arrays.values() if array.name not in positions]
        if library is not NUMPY or [array.name for array in new] != self._outputs or len(new) != 1:
            return launch
        if self._on_addresses and len(self._on_addresses.steps) == 1:
            return direct.compiled(self._on_addresses.steps[0], new[0], positions, self._alignment, launch)
        if isinstance(self._on_arrays, PythonCall):
            inputs = [position for name, position in positions.items() if name in self._arrays]
            return direct.interpreted(self._on_arrays, new[0], positions, inputs, launch)
        return launch

    def __call__(self, library: NumPyArrays, ordinal: int | None, given: dict[str, Any]) -> Any:
        """`given` has the caller's arrays, and the values of float scalars."""
        if ordinal is None:
            return self._run(library, None, given)
        with library.on_callers_stream(ordinal):
            return self._run(library, ordinal, given)

    def _run(self, library: NumPyArrays, ordinal: int | None, given: dict[str, Any]) -> Any:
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

        if self._on_addresses:
            self._on_addresses(addresses, given)
        elif self._on_arrays:
            views = used if library is NUMPY else used | {n: library.for_kernels(used[n]) for n in self._arrays}
            self._on_arrays(views)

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


def _runner(binary: Binary, call: Call, layout: Layout, kind: str) -> Callable[[Arrays], None]:
    if binary.language == "python":
        xp: ModuleType = import_module("cupy" if kind == "cuda" else "numpy")
        return PythonCall(_cached_function(binary.code.decode(), binary.symbols[0], xp), call, layout, xp)

    from shapetune.devices.cuda_kernel import CudaKernel

    constants = [array.name for array in layout.arrays if array.constant]
    return lambda arrays: CudaKernel(binary, call, arrays, constants)()
