"""What a trial needs of the arguments that functions run on."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

import numpy as np

from shapetune.verify.outputs import Output

Outputs = dict[str, Output]
# Takes some of a float input's values, its dtype, the index of the first and the input's size. Gives new values.
Change = Callable[[np.ndarray, str, int, int], np.ndarray]


class Buffers(Protocol):
    """One set of arguments, put back as they were before each run. A worker's are in `workspace.py`, and a
    caller's own in `call_buffers.py`. A run that writes where it must not raises `Rejection`."""

    @property
    def largest_input(self) -> int:
        """In elements."""

    def run(self, function: Any, change: Change | None = None) -> Outputs: ...

    def run_again(self, function: Any) -> Outputs:
        """Straight after `run`, without looking for stray writes."""

    def run_widened(self, function: Any) -> Outputs:
        """With every float in `float64`. Empty where that cannot be done."""

    def keep(self, output: Output) -> Output:
        """A copy that later runs do not change."""

    def agree(self, compare: Callable[..., Any], got: Output, expected: Output) -> bool:
        """By the author's own test, which may take inputs by name."""


def verdict_of(compare: Callable[..., Any], got: Any, expected: Any, inputs: Mapping[str, Any]) -> bool:
    """The test may return one truth value or an array of them."""
    verdict = compare(got, expected, **inputs)
    return bool(verdict.all() if hasattr(verdict, "all") else verdict)
