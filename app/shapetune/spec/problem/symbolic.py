"""The shapes of a call's arrays, from sizes that may be a tracer's symbols.

Only arithmetic is done on them, since making an `int` of one would tie a compiled graph to that one size. The call is
bound in full, with all its checks, when the graph runs.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from shapetune.spec.expression import Expression
from shapetune.spec.kernel_set import KernelSet
from shapetune.spec.model import Arg
from shapetune.spec.problem.binding import bind_arrays, fold_leading
from shapetune.spec.properties import Properties


def array_forms(
    kernel_set: KernelSet,
    device: Properties,
    inputs: Mapping[str, tuple[Sequence[Any], str | None]],
    scalars: Mapping[str, Any],
) -> dict[str, tuple[list[Any], str]]:
    """The shape and the dtype of each output."""
    spec = kernel_set.spec
    folded, leading = fold_leading(spec, inputs)
    scope = vars(device) | bind_arrays(kernel_set, folded, 0, None)
    scope |= {arg.name: scalars.get(arg.name, arg.value) for arg in spec.scalars if arg.is_free}
    outputs = [arg for arg in spec.arrays if arg.role != "in"]
    derived = {arg.name: arg.value for arg in spec.scalars if isinstance(arg.value, Expression)}

    def value(expression: Expression) -> Any:
        return expression.number(scope | {name: value(derived[name]) for name in expression.names & derived.keys()})

    def shape(array: Arg) -> list[Any]:
        sizes = [_whole(value(size)) for size in array.shape or ()]
        return [*leading, *sizes[1:]] if leading is not None and spec.is_led(array) else sizes

    return {arg.name: (shape(arg), scope.get(arg.dtype, arg.dtype)) for arg in outputs}


def _whole(size: Any) -> Any:
    """A size such as `N / 2` is a float. `math.trunc` keeps a symbol a symbol."""
    return size if hasattr(size, "__index__") else math.trunc(size)
