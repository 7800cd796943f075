"""Running a set's Triton kernel on NumPy arrays, in Triton's interpreter."""

import os
from collections.abc import Callable, Mapping
from typing import Any

if os.environ.get("TRITON_INTERPRET") != "1":  # it must be set before Triton is imported
    raise ImportError("on a CPU, a Triton kernel runs only under TRITON_INTERPRET=1")

from triton.runtime.interpreter import _implicit_cvt

from shapetune.devices.triton.binding import Binding, Pointer
from shapetune.spec.recipe import Call, Scalar, Unit


def entry_for(module: Mapping[str, Any]) -> Callable[..., None]:
    """A Python kernel's function, for the module that a Triton kernel's source defined."""

    def run(*args: Any, shapetune_launch: tuple[Unit, Call, tuple[str, ...]], **scratch: Any) -> None:
        unit, call, names = shapetune_launch
        given, (step,) = dict(zip(names, args, strict=True)) | scratch, call.steps
        given |= {name: given[array].reshape(-1)[offset:] for name, array, offset in call.views}
        values = [given.get(a.name, a.value) if isinstance(a, Scalar) else _pointer(given[a]) for a in step.args]
        binding = Binding.of(unit, module)
        binding.kernel[step.grid](**binding.arguments(values))

    return run


def _pointer(array: Any) -> Any:
    """Converted here, since the interpreter takes anything with a `data_ptr` for a PyTorch tensor."""
    return _implicit_cvt(Pointer(array.dtype.name, array.ctypes.data))
