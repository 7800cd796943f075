"""Compiling a Triton kernel for a GPU that need not be there. This runs the unit's source, so a child does it."""

import contextlib
import io
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import triton
from triton.backends.compiler import GPUTarget

from shapetune.devices.cuda import ptxas
from shapetune.devices.python_kernel import load_module
from shapetune.devices.sources import CompileError
from shapetune.devices.triton.binding import Binding, Pointer
from shapetune.devices.triton.compiled import CubinLaunch, CubinParameter, packed
from shapetune.spec.dtypes import DTYPES
from shapetune.spec.recipe import Binary, Unit

_WARP = 32
_DTYPES = {"i1": "bool", "u1": "bool", "bf16": "bfloat16"}
_DTYPES |= {
    f"{short}{bits}": f"{kind}{bits}"
    for short, kind in (("i", "int"), ("u", "uint"), ("fp", "float"))
    for bits in (8, 16, 32, 64)
}
# Triton types an integer by its size.
_LEAST = {"int64": 2**32, "uint32": 2**32, "uint64": 2**63}


@dataclass(frozen=True)
class _Target:
    """What `JITFunction.run` asks of a driver, when it only compiles."""

    compute_capability: int

    def get_current_target(self) -> Any:
        return GPUTarget("cuda", self.compute_capability, _WARP)

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: int) -> int:
        return 0


def compile_unit(unit: Unit, compute_capability: int) -> Binary:
    """By the path that a launch takes, so that the binary is the one that a program's own Triton would make."""
    triton.runtime.driver.set_active(_Target(compute_capability))
    triton.knobs.nvidia.dump_ptxas_log = triton.knobs.compilation.always_compile = True
    try:
        with contextlib.redirect_stdout(io.StringIO()) as log:
            binding = Binding.of(unit, vars(load_module(unit.source, np)))
            arguments = binding.arguments([_example(text or "") for text in unit.entries[0].parameters])
            kernel = binding.kernel.run(grid=None, warmup=True, **arguments)
        launch = _launch(kernel, binding, arguments)
    except (MemoryError, OSError):
        raise
    except Exception as error:
        raise CompileError(_words(error)) from None
    symbol = kernel.metadata.name
    used = ptxas.resources(log.getvalue(), kernel.asm["ptx"], symbol)
    # Its static shared memory is only what the driver reserves, which does not count against a block's limit.
    resources = [replace(used, shared_bytes=0)] if used else []
    return Binary.of("triton", packed(launch, kernel.asm["cubin"]), [symbol], resources)


def _example(parameter: str) -> Any:
    """A value that Triton treats as it would treat the real one."""
    dtype, number = parameter.split()
    if dtype.startswith("*"):
        return Pointer(dtype[1:], int(number))
    kind, value = DTYPES[dtype].kind, int(number)
    if kind == "int":
        return value if value == 1 else value + _LEAST.get(dtype, 0)
    return True if kind == "bool" else 0.5


def _launch(kernel: Any, binding: Binding, arguments: dict[str, Any]) -> CubinLaunch:
    about, parameters = kernel.metadata, list[CubinParameter]()
    defaults = {each.name: each.default for each in binding.kernel.params}
    for name, kind in kernel.src.signature.items():
        if name not in binding.positional:
            parameters += _fixed(kind, arguments.get(name, defaults[name]))
        elif kind != "constexpr":
            parameters.append(CubinParameter(dtype=_DTYPES.get(kind), place=binding.positional.index(name)))
    return CubinLaunch(
        parameters=parameters,
        threads=_WARP * about.num_warps,
        shared_bytes=about.shared,
        blocks=about.num_ctas,
        scratch_bytes=about.global_scratch_size,
    )


def _fixed(kind: Any, value: Any) -> Iterator[CubinParameter]:
    """A value that is given by name, and that the kernel still takes at run time."""
    if isinstance(kind, tuple):
        for pair in zip(kind, value, strict=True):
            yield from _fixed(*pair)
    elif kind != "constexpr":
        yield CubinParameter(dtype=_DTYPES[kind], value=value)


def _words(error: BaseException) -> str:
    """Triton's outer errors show only where a helper was called, so the innermost comes first."""
    chain = [error]
    while chain[-1].__cause__ is not None:
        chain.append(chain[-1].__cause__)
    return "\n".join(f"{type(each).__name__}: {each}" for each in reversed(chain))
