"""A kernel as a PyTorch custom operator, so that `torch.compile` and `torch.export` keep its call in their graph.

    torch.ops.shapetune.rmsnorm_5f1c09d2a3b4(x, weight)

The operator's body is the ordinary call, so each shape still gets its own winner when the graph runs. Dynamo traces
`call`, and runs `_define` for real. This module is imported only once something traces a kernel.
"""

import hashlib
import re
from collections.abc import Sequence
from itertools import count
from threading import Lock
from typing import TYPE_CHECKING, Any

import torch

from shapetune.client import errors
from shapetune.client.arrays.torch_arrays import NO_GRADIENT
from shapetune.client.kernels.binding import named, output_forms
from shapetune.client.operations import Shape, dtype_name
from shapetune.spec.errors import SpecError

if TYPE_CHECKING:
    from shapetune.client.kernels.elementwise import ElementwiseKernel
    from shapetune.client.kernels.kernel import Kernel

# What a schema depends on: a value's type there, an array's rank, and a `Shape`'s dtype.
_Form = tuple[str, int, str | None]
_NUMBERS = (int, float, torch.SymInt, torch.SymFloat, torch.SymBool)
_library = torch.library.Library("shapetune", "FRAGMENT")  # type: ignore[no-untyped-call]
_defined: dict[tuple[Any, ...], tuple[str, tuple[int, ...]]] = {}
_lock = Lock()


def call(kernel: "Kernel | ElementwiseKernel", args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    values = [*args, *kwargs.values()]
    tensors = [value for value in values if isinstance(value, torch.Tensor)]
    if not tensors or not all(isinstance(value, (torch.Tensor, Shape, *_NUMBERS)) for value in values):
        return _outside_the_graph(kernel, args, kwargs)
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        _refuse_a_gradient()
    name, places = _define(kernel, tensors[0].device, tuple(kwargs), tuple(map(_form, values)))
    made = getattr(torch.ops.shapetune, name)(*(list(v.shape) if isinstance(v, Shape) else v for v in values))
    values += [made] if isinstance(made, torch.Tensor) else list(made or ())
    return values[places[0]] if len(places) == 1 else tuple(values[place] for place in places)


@torch.compiler.disable(reason="only PyTorch tensors and Python numbers can be passed to a kernel inside a graph")  # type: ignore[untyped-decorator, no-untyped-call]
def _outside_the_graph(kernel: "Kernel | ElementwiseKernel", args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return kernel(*args, **kwargs)


@torch.compiler.disable(reason=NO_GRADIENT)  # type: ignore[untyped-decorator, no-untyped-call]
def _refuse_a_gradient() -> None:
    """With `fullgraph=True` Dynamo reports the reason. Without it, the call is made and raises."""
    raise errors.InvalidRequest(NO_GRADIENT)


def _form(value: Any) -> _Form:
    if isinstance(value, Shape):
        return "SymInt[]", len(value.shape), dtype_name(value.dtype)
    return ("Tensor", value.ndim, None) if isinstance(value, torch.Tensor) else ("Scalar", 0, None)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _define(
    kernel: "Kernel | ElementwiseKernel", device: torch.device, keywords: tuple[str, ...], forms: tuple[_Form, ...]
) -> tuple[str, tuple[int, ...]]:
    """The operator's name, and where each of the set's outputs is among the call's values and then its results."""
    chosen = kernel.for_ranks(keywords, [rank for _, rank, _ in forms])
    call = (chosen, device, keywords, tuple((kind, dtype) for kind, _, dtype in forms))
    with _lock:
        if call not in _defined:
            _defined[call] = _register(*call)
    return _defined[call]


def _register(
    kernel: "Kernel", device: torch.device, keywords: tuple[str, ...], forms: Sequence[tuple[str, str | None]]
) -> tuple[str, tuple[int, ...]]:
    source = kernel.source_for(device.index if device.type == "cuda" else None)
    kernel_set, positional = source.kernel_set, len(forms) - len(keywords)
    given = named(kernel_set.spec, forms[:positional], dict(zip(keywords, forms[positional:], strict=True)))
    outputs = [arg.name for arg in kernel_set.spec.arrays if arg.role != "in"]
    written = [name for name in outputs if name in given and given[name][0] == "Tensor"]
    # An operator may not return its own arguments, so it returns only the outputs that it allocates.
    new = [name for name in outputs if name not in written]

    def arguments(values: Sequence[Any]) -> list[Any]:
        return [Shape(v, dtype) if kind == "SymInt[]" else v for v, (kind, dtype) in zip(values, forms, strict=True)]

    def returned(results: list[torch.Tensor]) -> Any:
        return results[0] if len(results) == 1 else tuple(results) or None

    def run(*values: Any) -> Any:
        passed = arguments(values)
        results = kernel(*passed[:positional], **dict(zip(keywords, passed[positional:], strict=True)))
        by_name = dict(zip(outputs, results if len(outputs) > 1 else [results], strict=True))
        return returned([by_name[name] for name in new])

    def allocate(*values: Any) -> Any:
        try:
            found = output_forms(source, dict(zip(given, arguments(values), strict=True)))
        except SpecError as error:
            raise errors.refusal(error) from None
        return returned([torch.empty(found[n][0], dtype=getattr(torch, found[n][1]), device=device) for n in new])

    # The schema's own names are positions, since a set may use a word that the schema's grammar reserves.
    parameters = (f"{kind}{f'(a{i}!)' * (name in written)} arg{i}" for i, (name, (kind, _)) in enumerate(given.items()))
    schema = f"({', '.join(parameters)}) -> ({', '.join(['Tensor'] * len(new))})"
    name = _unused_name(kernel_set.name, (kernel_set.version, source.properties, device, list(given.items())))
    _library.define(name + schema, tags=[torch.Tag.pt2_compliant_tag])  # type: ignore[no-untyped-call]
    _library.impl(name, run if keywords or len(outputs) > 1 or written else kernel, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
    torch.library.register_fake(f"shapetune::{name}", allocate, lib=_library)
    return name, tuple(list(given).index(n) if n in written else len(given) + new.index(n) for n in outputs)


def _unused_name(set_name: str, meaning: object) -> str:
    """PyTorch caches compiled graphs on disk by their operators' names, so a name fixes the outputs' shapes."""
    stem = re.sub(r"\W|^(?=\d)", "_", set_name) + "_" + hashlib.sha256(repr(meaning).encode()).hexdigest()[:12]
    taken = {name for name, _ in _defined.values()}
    return next(name for serial in count() if (name := f"{stem}_{serial}" if serial else stem) not in taken)
