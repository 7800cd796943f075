"""`client.kernel(st.elementwise(...))`: any name may be a number in one call and an array in the next."""

from collections.abc import Callable, Mapping
from typing import Any

from shapetune.client import arrays, errors
from shapetune.client.kernels.kernel import Kernel
from shapetune.kernels.elementwise import OUTPUT, Elementwise
from shapetune.spec.errors import SpecError


class ElementwiseKernel:
    """A set fixes which arguments are scalars and how many dimensions the others have, so this keeps a set
    for each mixture that it is called with. `kernel_of` makes a function of a set's document."""

    def __init__(self, made: Elementwise, kernel_of: Callable[[Mapping[str, Any]], Kernel]) -> None:
        self._made, self._kernel_of = made, kernel_of
        self._kernels: dict[tuple[Any, ...], Kernel] = {}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        ranks: list[Any] = [*kwargs]
        for value in (*args, *kwargs.values()) if kwargs else args:
            ranks.append(getattr(value, "ndim", 0))
        kernel = self._kernels.get(mixture := tuple(ranks))
        if kernel is None:
            kernel = self._kernels.setdefault(mixture, self._prepare(args, kwargs))
        return kernel(*args, **kwargs)

    def wait(self, timeout: float | None = None) -> bool:
        """As `Kernel.wait`, with `timeout` for each mixture."""
        finished = [kernel.wait(timeout) for kernel in list(self._kernels.values())]
        return all(finished)

    def _prepare(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Kernel:
        formula = self._made.formula
        named = {name: value for name, value in kwargs.items() if name != OUTPUT}
        given = dict(zip(formula.names, args, strict=False), **named)
        if given.keys() != set(formula.names) or len(given) != len(args) + len(named):
            raise errors.InvalidRequest(f"{formula.text} takes ({', '.join(formula.names)}), each of them once")
        ranks = {name: value.ndim for name, value in given.items() if arrays.library_of(value) and value.ndim}
        if len(set(ranks.values())) != 1:
            shapes = ", ".join(f"{name} is {tuple(given[name].shape)}" for name in ranks) or "there is none"
            raise errors.InvalidRequest(f"{formula.text} takes arrays of one shape, with no broadcasting: {shapes}")
        try:
            document = self._made.taking(given.keys() - ranks.keys(), ndim=max(ranks.values()))
        except SpecError as error:
            raise errors.refusal(error) from None
        return self._kernel_of(dict(document))
