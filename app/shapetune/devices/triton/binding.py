"""Which of a Triton kernel's parameters gets which value, alike for the compiler and the interpreter."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import triton
import triton.language as tl

from shapetune.spec.recipe import Unit

# What Triton takes beside a kernel's own parameters. Any other name that the kernel lacks serves only expressions.
OPTIONS = {"num_warps", "num_stages", "num_ctas", "maxnreg", "enable_fp_fusion", "enable_reflect_ftz", "launch_pdl"}
_TRITON_NAMES = {"bool": "int1", "float8_e4m3fn": "float8e4nv", "float8_e5m2": "float8e5"}


@dataclass(frozen=True)
class Pointer:
    """All that Triton asks of a tensor."""

    dtype: str
    address: int

    def data_ptr(self) -> int:
        return self.address


@dataclass(frozen=True)
class Binding:
    """`positional` are the parameters that take a launch's arguments, in order. `named` has the rest, and options."""

    kernel: Any
    positional: list[str]
    named: dict[str, Any]

    @classmethod
    def of(cls, unit: Unit, module: Mapping[str, Any]) -> "Binding":
        """`module` is what running the unit's source defined."""
        (entry,) = unit.entries
        kernel = _kernel(entry.name, module)
        parameters = inspect.signature(kernel.fn).parameters
        types = {name: getattr(tl, _TRITON_NAMES.get(dtype, dtype), None) for name, dtype in unit.types}
        named = {
            name: eval(text, dict(module), types) for name, text in unit.macros if name in parameters or name in OPTIONS
        }
        rest = [each for name, each in parameters.items() if name not in named]
        _check(entry.name, rest, len(entry.parameters))
        return cls(kernel, [each.name for each in rest[: len(entry.parameters)]], named)

    def arguments(self, values: Sequence[Any]) -> dict[str, Any]:
        return dict(zip(self.positional, values, strict=True)) | self.named


def is_constexpr(parameter: inspect.Parameter) -> bool:
    return "constexpr" in str(parameter.annotation)


def _kernel(name: str, module: Mapping[str, Any]) -> Any:
    kernel = module.get(name)
    if isinstance(kernel, triton.runtime.Autotuner | triton.runtime.Heuristics):
        raise TypeError(f"{name} must have only @triton.jit: its configs go in params, and its heuristics in defines")
    if not isinstance(kernel, triton.runtime.KernelInterface):
        raise NameError(f"the source defines no @triton.jit function named {name}")
    return kernel


def _check(entry: str, parameters: list[inspect.Parameter], given: int) -> None:
    if constant := next(filter(is_constexpr, parameters[:given]), None):
        raise TypeError(f"{constant.name} is a tl.constexpr, so it needs a value in params, defines or constants")
    needed = [each.name for each in parameters if each.default is each.empty]
    if not len(needed) <= given <= len(parameters):
        raise TypeError(f"{entry} takes {len(needed)} arguments ({', '.join(needed)}), but is given {given}")
