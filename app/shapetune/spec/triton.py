"""What Triton's compiler is told of a kernel's arguments, so that one binary serves many shapes.

Triton compiles for each argument's type, for whether it is a multiple of 16, and for whether an integer is 1. A
parameter is written as its dtype and a value of the same sort: `int32 16`, or `*float32 0` for an aligned pointer.
"""

import math
import re
from collections.abc import Iterator
from typing import Any

from shapetune.spec.dtypes import DTYPES
from shapetune.spec.expression import Expression, Scope
from shapetune.spec.model import KernelSpec, SetSpec

_MULTIPLE = 16
_PRODUCT = re.compile(r"\s*\w+\s*(\*\s*\w+\s*)*")


def pointer(dtype: str, offset: int) -> str:
    size = DTYPES[dtype].size
    return f"*{dtype} {size if offset * size % _MULTIPLE else 0}"


def scalar(dtype: str, expression: Expression, scope: Scope) -> str:
    """Only a product of names and numbers gets a hint, since only that follows from its names' `stand_in`s."""
    is_hinted = DTYPES[dtype].kind == "int" and _PRODUCT.fullmatch(expression.text)
    value = expression.number({name: stand_in(scope[name]) for name in expression.names}) if is_hinted else 3
    return f"{dtype} {1 if value == 1 else 3 if value % _MULTIPLE else _MULTIPLE}"


def stand_in(value: Any) -> Any:
    """One integer for all that give the same hints in any product."""
    if type(value) is not int or value == 1:
        return value
    return 3 if value % 2 else math.gcd(value, _MULTIPLE)


def hinted_names(spec: SetSpec) -> set[str]:
    """The dimensions and integers that the binaries of a set's Triton kernels depend on."""
    floats = {arg.name for arg in spec.scalars if arg.dtype not in DTYPES or DTYPES[arg.dtype].kind != "int"}
    kernels = (tunable for tunable in spec.tunables if tunable.language == "triton")
    products = (each for kernel in kernels for each in passed(kernel, spec) if _PRODUCT.fullmatch(each.text))
    return {name for product in products for name in product.names} - floats


def passed(kernel: KernelSpec, spec: SetSpec) -> Iterator[Expression]:
    """What a launch passes, in order."""
    if kernel.args is not None:
        return (arg.value for arg in kernel.args)
    return map(Expression, [*(arg.name for arg in spec.args), *(array.name for array in kernel.scratch)])
