"""Kernels written in Python, on NumPy or CuPy arrays."""

import inspect
import linecache
import sys
from collections.abc import Callable, Mapping
from functools import lru_cache
from itertools import count
from types import ModuleType
from typing import Any

from shapetune.devices.cuda.errors import as_memory_error
from shapetune.spec.recipe import Array, Arrays, Call, Layout

_serial = count()


def load_module(source: str, xp: ModuleType) -> ModuleType:
    """Run `source` as a module of its own, in which `xp` is the device's array library."""
    module = ModuleType(f"shapetune_kernel_{next(_serial)}")
    module.__file__ = filename = f"<{module.__name__}>"
    vars(module)["xp"] = xp
    # Tracebacks, dataclasses and JIT compilers look a function's source and module up by name.
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    sys.modules[module.__name__] = module
    exec(compile(source, filename, "exec"), vars(module))
    return module


def load_function(source: str, entry: str, xp: ModuleType) -> Callable[..., Any]:
    function: Callable[..., Any] | None = getattr(load_module(source, xp), entry, None)
    if not callable(function):
        raise NameError(f"the source defines no function named {entry}")
    return function


def accepted_keywords(function: Callable[..., Any], offered: Mapping[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(function).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return {name: value for name, value in offered.items() if takes_any or name in parameters}


class PythonCall:
    """A call that takes its arrays anew each time."""

    def __init__(self, function: Callable[..., Any], call: Call, layout: Layout, xp: ModuleType) -> None:
        self._function, self._xp = function, xp
        self._outputs = [array.name for array in layout.arrays if array.is_output]
        self._scratch = call.scratch
        self._keywords = dict(call.keywords)
        defaults = {arg.name: None if isinstance(arg, Array) else arg.value for arg in layout.args}
        results = tuple(array.name for array in layout.arrays if array.role == "out")
        keywords = (*self._keywords, *(array.name for array in call.scratch))
        self._args = [(name, defaults[name]) for name in _arguments(function, tuple(defaults), results, keywords)]

    def __call__(self, arrays: Arrays, keep: bool = True) -> None:
        """Leave the results in the output arrays. Without `keep`, as when timed, a fresh result need not be
        copied anywhere, but a view has to be made real."""
        keywords = self._keywords
        for array in self._scratch:
            keywords = keywords | {array.name: arrays[array.name]}
            if array.role == "zeroed":
                arrays[array.name].fill(0)
        returned = self._function(*[arrays.get(name, default) for name, default in self._args], **keywords)
        if returned is None:
            return
        results = returned if isinstance(returned, tuple | list) else (returned,)
        if len(results) != len(self._outputs):
            raise ValueError(f"it returned {len(results)} values for the outputs {', '.join(self._outputs)}")
        for name, result in zip(self._outputs, results, strict=True):
            output = arrays[name]
            if result is output:
                continue
            value = self._xp.asarray(result)
            if value.shape != output.shape and (value.size, output.size) != (1, 1):
                raise ValueError(f"it returned the shape {value.shape} for {name}, which has {output.shape}")
            fresh = value.base is None and value.flags.c_contiguous and id(value) not in map(id, arrays.values())
            if keep or not fresh or value.dtype != output.dtype:
                self._xp.copyto(output, value.reshape(output.shape), casting="unsafe")


class PythonKernel:
    """A call bound to its arrays."""

    def __init__(
        self, function: Callable[..., Any], call: Call, layout: Layout, arrays: Arrays, xp: ModuleType
    ) -> None:
        self._call, self._arrays = PythonCall(function, call, layout, xp), arrays

    def __call__(self) -> None:
        self._run(keep=True)

    def launch(self) -> None:
        """As timed."""
        self._run(keep=False)

    def _run(self, keep: bool) -> None:
        try:
            self._call(self._arrays, keep)
        except RuntimeError as error:
            raise as_memory_error(error) from None


@lru_cache(maxsize=1024)
def _arguments(
    function: Callable[..., Any], every: tuple[str, ...], results: tuple[str, ...], keywords: tuple[str, ...]
) -> tuple[str, ...]:
    """Every argument in order. A function with fewer parameters gets those that it names, or else all but
    the outputs that it returns."""
    try:
        signature = inspect.signature(function)
    except ValueError:  # written in C
        return every
    required = (p for p in signature.parameters.values() if p.default is p.empty and p.kind is not p.VAR_KEYWORD)
    named = tuple(p.name for p in required if p.name not in keywords)
    inputs = tuple(name for name in every if name not in results)
    for names in (every, named if set(named) <= set(every) else every, inputs):
        try:
            signature.bind(*names, **dict.fromkeys(keywords))
        except TypeError:
            continue
        return names
    offered = ", ".join([*every, *(f"{name}=..." for name in keywords)])
    raise TypeError(f"it takes {signature}, but is called with ({offered})")
