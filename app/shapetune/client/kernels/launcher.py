"""One candidate at one shape, run on the caller's arrays."""

from collections.abc import Callable
from functools import lru_cache
from importlib import import_module
from types import ModuleType
from typing import Any

from shapetune.client import errors
from shapetune.client.arrays import NumPyArrays
from shapetune.devices import native
from shapetune.devices.python_kernel import PythonKernel, load_function
from shapetune.spec.problem import Problem
from shapetune.spec.recipe import Array, Arrays, Binary, Call, Layout

_cached_function = lru_cache(maxsize=1024)(load_function)


class Launcher:
    """Arrays that are contiguous and aligned to `alignment` bytes are used where they are."""

    def __init__(self, problem: Problem, binary: Binary | None, call: Call, alignment: int) -> None:
        """With no binary there is nothing to compute, as for outputs that are empty."""
        layout = problem.layout
        self._arrays = [(array, array.nbytes) for array in (*layout.arrays, *call.scratch)]
        self._outputs = [array.name for array in layout.arrays if array.is_output]
        self._alignment = alignment
        self._kernel_for = _binder(binary, call, layout, problem.device.kind) if binary else None

    def __call__(self, library: NumPyArrays, ordinal: int | None, given: dict[str, Any]) -> Any:
        """`given` has the caller's arrays, and the values of float scalars."""
        with library.on_callers_stream(ordinal):
            used = given | self._usable(library, ordinal, given)
            if self._kernel_for:
                self._kernel_for(used | {a.name: library.for_kernels(used[a.name]) for a, _ in self._arrays})()
            for name in self._outputs:
                if given.setdefault(name, used[name]) is not used[name]:
                    library.assign(given[name], used[name])
        return given[self._outputs[0]] if len(self._outputs) == 1 else tuple(given[name] for name in self._outputs)

    def _usable(self, library: NumPyArrays, ordinal: int | None, given: dict[str, Any]) -> dict[str, Any]:
        """New arrays for those that are absent or cannot be used where they are."""
        fresh: list[Array] = []
        in_place: list[tuple[Array, int, int]] = []
        for array, nbytes in self._arrays:
            value = given.get(array.name)
            if value is not None and array.is_output:
                library.before_writing(value, array.name)
            if value is None or not library.is_contiguous(value) or (start := library.address(value)) % self._alignment:
                fresh.append(array)
            else:
                in_place.append((array, start, start + nbytes))
        # Kernels were checked on separate arrays, so an input that shares an output's memory is copied.
        for written, start, stop in in_place:
            for other, low, high in in_place if written.is_output else ():
                if other is not written and low < stop and start < high:
                    if other.is_output:
                        raise errors.InvalidRequest(f"the outputs {written.name} and {other.name} share memory")
                    fresh.append(other)

        made = {array.name: library.empty(array.shape, array.dtype, ordinal, self._alignment) for array in fresh}
        for array in fresh:
            if array.is_input:
                library.assign(made[array.name], given[array.name])
        return made


def _binder(binary: Binary, call: Call, layout: Layout, kind: str) -> Callable[[Arrays], Callable[[], None]]:
    """Loads the code now, so that what cannot run here shows before any array is touched."""
    if binary.language == "python":
        xp: ModuleType = import_module("cupy" if kind == "cuda" else "numpy")
        function = _cached_function(binary.code.decode(), binary.symbols[0], xp)
        return lambda arrays: PythonKernel(function, call, layout, arrays, xp)
    if kind == "cpu":
        native.load(binary)
        return lambda arrays: native.NativeKernel(binary, call, arrays)

    from shapetune.devices.cuda_kernel import CudaKernel

    constants = [array.name for array in layout.arrays if array.constant]
    return lambda arrays: CudaKernel(binary, call, arrays, constants)
