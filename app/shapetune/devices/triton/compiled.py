"""A compiled Triton kernel: a cubin, after a line of JSON that says how to launch it. That takes no Triton."""

import math
from dataclasses import replace
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from shapetune.spec.recipe import Array, Binary, Call, Scalar, Step

_SCRATCH = "triton's scratch"
_NULL = Scalar("a null pointer", "uint64", 0)
_Count = Annotated[int, Field(ge=0, lt=2**31)]
ScalarType = Literal[
    "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
    "float16", "bfloat16", "float32", "float64",
]  # fmt: skip


class CubinParameter(BaseModel):
    """One of the cubin's: the launch's argument at `place`, or else a fixed `value`. A pointer has no `dtype`."""

    model_config = ConfigDict(defer_build=True, ser_json_inf_nan="constants")

    dtype: ScalarType | None = None
    place: _Count | None = None
    value: int | float = 0


class CubinLaunch(BaseModel):
    """`blocks` is how many make one of the grid's programs, and `scratch_bytes` is for each block."""

    model_config = ConfigDict(defer_build=True, ser_json_inf_nan="constants")

    parameters: list[CubinParameter] = Field(max_length=4096)
    threads: _Count
    shared_bytes: _Count
    blocks: _Count
    scratch_bytes: _Count


def packed(launch: CubinLaunch, cubin: bytes) -> bytes:
    return launch.model_dump_json(exclude_defaults=True).encode() + b"\n" + cubin


def as_cuda(binary: Binary, call: Call) -> tuple[Binary, Call]:
    """The cubin, and the call as the driver takes it. Raises `ValueError` if they do not go together."""
    header, _, cubin = binary.code.partition(b"\n")
    launch, (step,) = CubinLaunch.model_validate_json(header), call.steps
    args = [_argument(parameter, step, index) for index, parameter in enumerate(launch.parameters)]
    grid = (step.grid[0] * launch.blocks, *step.grid[1:])
    nbytes = launch.scratch_bytes * math.prod(grid)
    scratch = (Array(_SCRATCH, (nbytes,), "uint8", "scratch"),) if nbytes else ()
    # Every Triton kernel ends in two more pointers: to scratch for descriptors, and to scratch for a profiler.
    step = Step((*args, _SCRATCH if nbytes else _NULL, _NULL), grid, (launch.threads,), launch.shared_bytes)
    return (
        Binary.of("cuda", cubin, binary.symbols, binary.resources),
        replace(call, steps=(step,), scratch=call.scratch + scratch),
    )


def _argument(parameter: CubinParameter, step: Step, index: int) -> str | Scalar:
    if parameter.place is None:
        return Scalar(f"parameter {index}", parameter.dtype or "uint64", parameter.value)
    if parameter.place >= len(step.args):
        raise ValueError(f"it takes an argument at place {parameter.place}, and is given {len(step.args)}")
    arg = step.args[parameter.place]
    return replace(arg, dtype=parameter.dtype) if isinstance(arg, Scalar) and parameter.dtype else arg
