"""`client.kernel(st.elementwise(...))`: any name may be a number in one call and an array in the next."""

from collections.abc import Callable, Mapping, Sequence
from sys import modules
from typing import Any

from shapetune.client import arrays, errors
from shapetune.client.kernels.kernel import Kernel, as_an_operator, is_traced
from shapetune.kernels.elementwise import OUTPUT, Elementwise
from shapetune.spec.errors import SpecError


class ElementwiseKernel:
    """A set fixes which arguments are scalars and how many dimensions the others have, so this keeps a set
    for each mixture that it is called with. `kernel_of` makes a function of a set's document."""

    def __init__(self, made: Elementwise, kernel_of: Callable[[Mapping[str, Any]], Kernel]) -> None:
        self._made, self._kernel_of = made, kernel_of
        self._kernels: dict[tuple[Any, ...], Kernel] = {}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if "torch._dynamo" in modules and modules["torch"].compiler.is_dynamo_compiling():
            return as_an_operator(self, args, kwargs)
        mixture: list[Any] = [*kwargs]
        for value in (*args, *kwargs.values()) if kwargs else args:
            mixture.append(getattr(value, "ndim", 0))
        if (kernel := self._kernels.get(tuple(mixture))) is None:
            shapes = [
                tuple(value.shape) if arrays.library_of(value) or is_traced(value) else ()
                for value in (*args, *kwargs.values())
            ]
            kernel = self._kernels.setdefault(tuple(mixture), self._prepare([*kwargs], shapes))
        return kernel(*args, **kwargs)

    def wait(self, timeout: float | None = None) -> bool:
        """As `Kernel.wait`, with `timeout` for each mixture."""
        finished = [kernel.wait(timeout) for kernel in list(self._kernels.values())]
        return all(finished)

    def for_ranks(self, keywords: Sequence[str], ranks: Sequence[int]) -> Kernel:
        """`ranks` are those of the positional arguments and then the `keywords`. A number's is 0."""
        if (mixture := (*keywords, *ranks)) not in self._kernels:
            self._kernels.setdefault(mixture, self._prepare(keywords, [("?",) * rank for rank in ranks]))
        return self._kernels[mixture]

    def _prepare(self, keywords: Sequence[str], every: Sequence[tuple[Any, ...]]) -> Kernel:
        """`every` has each argument's shape."""
        formula, positional = self._made.formula, len(every) - len(keywords)
        named = {name: shape for name, shape in zip(keywords, every[positional:], strict=True) if name != OUTPUT}
        given = dict(zip(formula.names, every[:positional], strict=False), **named)
        if given.keys() != set(formula.names) or len(given) != positional + len(named):
            raise errors.InvalidRequest(f"{formula.text} takes ({', '.join(formula.names)}), each of them once")
        ranks = {name: len(shape) for name, shape in given.items() if shape}
        if len(set(ranks.values())) != 1:
            shapes = ", ".join(f"{name} is {given[name]}" for name in ranks) or "there is none"
            raise errors.InvalidRequest(f"{formula.text} takes arrays of one shape, with no broadcasting: {shapes}")
        try:
            document = self._made.taking(given.keys() - ranks.keys(), ndim=max(ranks.values()))
        except SpecError as error:
            raise errors.refusal(error) from None
        return self._kernel_of(dict(document))
