"""The allowance for conditioning: how far a function's own output moves when its inputs move by a few last
places, or are widened to `float64`.

It is measured only for elements that are out of tolerance, so a candidate that plainly agrees costs nothing here.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from shapetune.verify.buffers import Buffers, Change, Outputs
from shapetune.verify.outputs import Expected, Output, Suspects
from shapetune.verify.tolerance import EIGHT_BITS, HALVES, PRECISIONS, distance

_LAST_PLACES = 8
# A nudge may move an output little by chance, or fail to tip a tie, so there are several.
_FEWEST_PAIRS, _MOST_PAIRS = 2, 10
_FEW_SUSPECTS = 16
_PATIENCE_SECONDS = 1.0
# A serial sum of n terms is as far off as if its inputs had moved by about a third of sqrt(n) such nudges.
_NUDGE_FACTOR, _FACTOR_PER_ROOT_TERM = 2, 1 / 3
_WIDENED_FACTOR = 4
_WIDENED_SANITY = 0.01  # further off than this, the function did not understand float64
_GROSS = 100


class Noise:
    """Of the one output of `function` that is named `label`."""

    def __init__(self, buffers: Buffers, function: Any, label: str, expected: Expected) -> None:
        self._buffers, self._function, self._label, self._expected = buffers, function, label, expected

    def is_random(self) -> bool:
        """Does the function grossly disagree with its own earlier output?"""
        expected = self._expected
        again = expected.counterpart(self._buffers.run(self._function), self._label)
        if again is None or expected.other_form(again):
            return True
        if not (moved := expected.suspects(again)):
            return False
        gross = distance(moved.got, moved.wanted) > _GROSS * expected.tolerance.around(moved.wanted)
        return bool((gross & ~_is_poison(moved.got)).sum() > min(again.size, len(moved) * 10) / 100)

    def measure_terms(self) -> None:
        """How many outputs one input reaches tells how many inputs reach one output. The shapes alone do not show
        that for a scan, a transform or a normalisation."""
        expected, largest = self._expected, self._buffers.largest_input

        def move_one(values: np.ndarray, dtype: str, start: int, size: int) -> np.ndarray:
            if 2 * size >= largest and 0 <= (at := size // 2 - start) < len(values):
                values[at] += 1 + abs(values[at])
            return values

        if expected.measured_terms is None and not expected.rule.is_exact:
            expected.measured_terms = 1
            if moved := self.probe(move_one):
                pairs = zip(moved.chunks(), expected.output.chunks(), strict=True)
                reached = sum(np.count_nonzero(distance(*pair)) for pair in pairs)
                expected.measured_terms = max(1, int(reached) * largest // moved.size)

    def unexplained(self, suspects: Suspects) -> Suspects:
        """Those of the function's own values, which are `wanted`, that noise does not bring to `got`."""
        rule = self._expected.rule
        allowed = self._expected.tolerance.around(suspects.wanted)
        excess = distance(suspects.got, suspects.wanted) - allowed
        factor = _NUDGE_FACTOR + (
            0 if rule.is_exact or rule.dtype in HALVES else _FACTOR_PER_ROOT_TERM * rule.terms**0.5
        )
        left = (excess > 0) & (excess > self._widening_allowance(suspects, allowed))
        started, before = time.perf_counter(), len(left) + 1
        for done, pair in enumerate(self.nudges()):
            count = int(left.sum())
            is_hopeless = count > max(_FEW_SUSPECTS, 0.9 * before) or time.perf_counter() - started > _PATIENCE_SECONDS
            if not count or (done >= _FEWEST_PAIRS and is_hopeless):
                break
            before = count
            for nudge in pair:
                if moved := self.probe(nudge):
                    left &= excess > factor * distance(moved.take(suspects.indices), suspects.wanted)
        return suspects.only(left)

    def nudges(self) -> Iterator[tuple[Change, Change]]:
        """In opposite pairs, so that whatever lies near a threshold crosses it in one of them."""
        # Ties among zeros decide indices. Elsewhere a zero is exact, and what it gives is not noise.
        zeros = self._expected.rule.is_exact
        return ((_nudge(seed, 1, zeros), _nudge(seed, -1, zeros)) for seed in range(_MOST_PAIRS))

    def probe(self, change: Change) -> Output | None:
        return self._output_of(partial(self._buffers.run, self._function, change))

    def _output_of(self, run: Callable[[], Outputs]) -> Output | None:
        """None if the function does not take such inputs."""
        try:
            outputs = run()
        except MemoryError:
            raise
        except Exception:
            return None
        output = self._expected.counterpart(outputs, self._label) if outputs else None
        return output if output and output.size == self._expected.output.size else None

    def _widening_allowance(self, suspects: Suspects, allowed: np.ndarray) -> np.ndarray:
        is_narrow = self._expected.rule.dtype != "float64"
        if not (wide := is_narrow and self._output_of(partial(self._buffers.run_widened, self._function))):
            return np.zeros(len(suspects))
        truth = wide.take(suspects.indices)
        moved = distance(truth, suspects.wanted)
        allowance = np.where(distance(truth, suspects.got) <= allowed, np.inf, 0)
        if self._expected.rule.is_exact:
            return allowance
        moved[moved > _WIDENED_SANITY * (np.abs(truth) + self._expected.size)] = 0
        # An error that builds up passes through zero here and there, so its usual level counts too.
        return np.asarray(np.maximum(allowance, _WIDENED_FACTOR * np.maximum(moved, np.median(moved))))


def _nudge(seed: int, direction: int, zeros: bool) -> Change:
    rng = np.random.default_rng(seed)

    def change(values: np.ndarray, dtype: str, start: int, size: int) -> np.ndarray:
        if dtype in EIGHT_BITS:  # every kernel widens these exactly, and one last place would excuse any error
            return values
        precision, draws = PRECISIONS[dtype], direction * rng.uniform(-1, 1, len(values))
        # Kernels compute on 16-bit inputs in float32, so one of their last places is plenty.
        places = np.sign(draws) * (1 if dtype in HALVES else _LAST_PLACES * (1 + np.abs(draws)) / 2)
        moved = np.clip(values * (1 + places * precision.last_place), -precision.highest, precision.highest)
        moved = np.where(np.isfinite(values), moved, values)
        return np.where(values == 0, 64 * precision.least * draws, moved) if zeros else moved

    return change


def _is_poison(values: np.ndarray) -> np.ndarray:
    """What an element holds if nothing wrote it."""
    poison: np.ndarray = values == ~values.dtype.type(0) if values.dtype.kind in "iu" else values != values
    return poison
