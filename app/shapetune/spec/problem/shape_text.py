"""The one reader of a shape's parts as people write them: `M=512`, `T=float16`, `alpha=2.5`, `b_layout=ji`
and `a=512x256:float16`.

What it returns is what `shapes.bind_named` takes.
"""

import math
import re
from collections.abc import Mapping
from typing import Any

from shapetune.spec.errors import SpecError, unknown
from shapetune.spec.kernel_set import KernelSet
from shapetune.spec.problem.binding import ArrayForm
from shapetune.spec.problem.shapes import checked_dtype, checked_layout, checked_size, settable_names
from shapetune.tuning.key import read_value


def read_named(kernel_set: KernelSet, name: str, value: Any) -> Any:
    """The set says what kind of thing `name` is. `value` is text, or what JSON made of it."""
    spec = kernel_set.spec
    if name in kernel_set.dimensions:
        return _size(name, value)
    if name in spec.dtype_variables:
        return checked_dtype(name, value)
    if name in kernel_set.layout_variables:
        return checked_layout(kernel_set, name, value)
    if any(arg.name == name for arg in spec.arrays):
        return _array(name, value)
    if not any(arg.name == name for arg in spec.scalars):
        raise SpecError("", unknown("argument", name, settable_names(kernel_set)))
    number = read_value(value) if isinstance(value, str) else value
    if not isinstance(number, int) and not (isinstance(number, float) and math.isfinite(number)):
        raise SpecError(name, f"expected a number, not {value!r:.60}")
    return number


def default_dtypes(kernel_set: KernelSet, named: Mapping[str, Any], dtype: str | None) -> dict[str, str]:
    """`dtype`, for each dtype variable that `named` gives neither by its name nor with an array."""
    spec = kernel_set.spec
    if dtype is None:
        return {}
    if not spec.dtype_variables and all(arg.dtype != dtype for arg in spec.arrays):
        raise SpecError("--dtype", f"{kernel_set.name} has no array of {dtype[:40]}, and leaves no dtype open")
    given = {*named, *spec.defaults, *(arg.dtype for arg in spec.arrays if arg.name in named and named[arg.name][1])}
    return {name: checked_dtype("--dtype", dtype) for name in spec.dtype_variables if name not in given}


def _size(name: str, value: Any) -> int:
    """`16`, `16.0` and `1.6e1` are one size."""
    if isinstance(value, str) and re.fullmatch(r"\d{1,3}\.\d{3}", value):
        raise SpecError(name, f"expected a whole number, and the point in {value} may mark thousands; leave it out")
    number = read_value(value) if isinstance(value, str) else value
    is_whole = isinstance(number, float) and number.is_integer()
    return checked_size(name, int(number) if is_whole else number if type(number) is int else value)


def _array(name: str, value: Any) -> ArrayForm:
    """From `512x256`, `512x256:float16` or, with strides, `512x256/1x512:float16`. In JSON, from a length, a list, or
    an object with a shape, a dtype and strides."""
    sizes, dtype, steps = value, None, None
    if isinstance(value, str):
        text, _, dtype = (part.strip() for part in value.partition(":"))
        sizes, *more = (re.split("[xX,*\u00d7]", part.strip("()[], ")) for part in text.split("/", 1))
        steps = list(map(read_value, more[0])) if more else None
    elif isinstance(value, dict) and value.keys() <= {"shape", "dtype", "strides"}:
        sizes, dtype, steps = value.get("shape"), value.get("dtype"), value.get("strides")
    try:
        shape = [_size(name, size) for size in (sizes if isinstance(sizes, list) else [sizes])]
    except SpecError:
        raise SpecError(name, f"expected a shape such as 512x256, of sizes from 1, not {value!r:.60}") from None
    dtype = checked_dtype(name, dtype) if dtype else None
    if steps is None:
        return shape, dtype
    if not isinstance(steps, list) or len(steps) != len(shape) or any(type(step) is not int for step in steps):
        raise SpecError(name, f"expected a whole stride for each size, as in 512x256/1x512, not {value!r:.60}")
    return shape, dtype, list(map(int, steps))
