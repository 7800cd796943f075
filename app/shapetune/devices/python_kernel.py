"""Kernels written in Python, on NumPy or CuPy arrays."""

import inspect
import linecache
import sys
from collections.abc import Callable, Mapping
from functools import lru_cache
from itertools import count
from types import ModuleType
from typing import Any

from shapetune.spec.recipe import Array, Arrays, Call, Layout

_serial = count()


def load_function(source: str, entry: str, xp: ModuleType) -> Callable[..., Any]:
    """Run `source` as a module of its own, in which `xp` is the device's array library."""
    module = ModuleType(f"shapetune_kernel_{next(_serial)}")
    module.__file__ = filename = f"<{module.__name__}>"
    vars(module)["xp"] = xp
    # Tracebacks, dataclasses and JIT compilers look a function's source and module up by name.
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    sys.modules[module.__name__] = module
    exec(compile(source, filename, "exec"), vars(module))
    function: Callable[..., Any] | None = getattr(module, entry, None)
    if not callable(function):
        raise NameError(f"the source defines no function named {entry}")
    return function


def accepted_keywords(function: Callable[..., Any], offered: Mapping[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(function).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return {name: value for name, value in offered.items() if takes_any or name in parameters}


class PythonKernel:
    def __init__(
        self, function: Callable[..., Any], call: Call, layout: Layout, arrays: Arrays, xp: ModuleType
    ) -> None:
        self._function = function
        self._xp = xp
        self._outputs = {array.name: arrays[array.name] for array in layout.arrays if array.is_output}
        self._zeroed = [arrays[array.name] for array in call.scratch if array.role == "zeroed"]
        self._own = {id(array) for array in arrays.values()}
        self._keywords = dict(call.keywords) | {array.name: arrays[array.name] for array in call.scratch}
        values = {a.name: arrays[a.name] if isinstance(a, Array) else arrays.get(a.name, a.value) for a in layout.args}
        results = tuple(array.name for array in layout.arrays if array.role == "out")
        self._args = [values[name] for name in _arguments(function, tuple(values), results, tuple(self._keywords))]

    def __call__(self) -> None:
        """Leave the results in the output arrays."""
        self._run(keep=True)

    def launch(self) -> None:
        """As timed: a fresh result need not be copied anywhere, but a view has to be made real."""
        self._run(keep=False)

    def _run(self, keep: bool) -> None:
        for array in self._zeroed:
            array.fill(0)
        returned = self._function(*self._args, **self._keywords)
        if returned is None:
            return
        results = returned if isinstance(returned, tuple | list) else (returned,)
        if len(results) != len(self._outputs):
            raise ValueError(f"it returned {len(results)} values for the outputs {', '.join(self._outputs)}")
        for (name, output), result in zip(self._outputs.items(), results, strict=True):
            if result is output:
                continue
            array = self._xp.asarray(result)
            if array.shape != output.shape and (array.size, output.size) != (1, 1):
                raise ValueError(f"it returned the shape {array.shape} for {name}, which has {output.shape}")
            fresh = array.base is None and id(array) not in self._own and array.flags.c_contiguous
            if keep or not fresh or array.dtype != output.dtype:
                self._xp.copyto(output, array.reshape(output.shape), casting="unsafe")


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
    named = tuple(name for name, p in signature.parameters.items() if name not in keywords and p.default is p.empty)
    inputs = tuple(name for name in every if name not in results)
    for names in (every, named if set(named) <= set(every) else every, inputs):
        try:
            signature.bind(*names, **dict.fromkeys(keywords))
        except TypeError:
            continue
        return names
    offered = ", ".join([*every, *(f"{name}=..." for name in keywords)])
    raise TypeError(f"it takes {signature}, but is called with ({offered})")
