"""Telling per-block partial sums, whose number depends on the block size, from a wrong result."""

from typing import NamedTuple

import numpy as np

from shapetune.verify.outputs import CHUNK, Expected, Output
from shapetune.verify.tolerance import distance

_LEAST_REDUCTION = 4
_OTHER_COUNT = 1.2


class _Written(NamedTuple):
    elements: int
    total: float
    norm: float


def are_partial_sums(got: Output, expected: Expected, largest_input: int) -> bool:
    """Each is a reduction of the inputs, to a different number of elements, with the same total."""
    if got.before is None or expected.output.before is None:
        return False  # a returned array of one shape has one meaning
    ours, theirs = _written(got), _written(expected.output)
    fewer, more = sorted((ours.elements, theirs.elements))
    allowed = expected.tolerance.rtol * (max(ours.norm, theirs.norm) + abs(theirs.total))
    return (
        0 < _OTHER_COUNT * fewer <= more <= largest_input / _LEAST_REDUCTION
        and abs(ours.total - theirs.total) <= allowed
    )


def _written(output: Output) -> _Written:
    """Zeros do not count, since the buffer may have been cleared first."""
    assert output.before
    elements, total, squares = 0, 0.0, 0.0
    for start in range(0, output.size, CHUNK):
        after = output.chunk(start)
        values = after[(distance(after, output.before.chunk(start)) > 0) & (after != 0)].astype(np.float64)
        elements, total, squares = elements + len(values), total + values.sum(), squares + np.square(values).sum()
    return _Written(elements, total, squares**0.5)
