"""A trial: one set of inputs, what a reference made of them, and whether another function makes the same.

trial = Trial(buffers)
trial.follow(reference)
trial.check(candidate)  # raises Rejection
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import numpy as np

from shapetune.tuning.outcome import Rejection, Status
from shapetune.verify.buffers import Buffers, Outputs
from shapetune.verify.inputs import Pattern, Values
from shapetune.verify.noise import Noise
from shapetune.verify.outputs import Expected, Output, Suspects
from shapetune.verify.partial_sums import are_partial_sums

# A candidate that is wrong once in 20 runs passes this many once in 3,700 tunes.
REPEATS = 160
REPEAT_SECONDS = 0.1
B = TypeVar("B", bound=Buffers)
T = TypeVar("T", bound="Trial[Any]")


@dataclass(frozen=True)
class Summary:
    """What a trial on ordinary values tells those on hard ones."""

    sizes: dict[str, float]
    moderate: frozenset[str]
    float_errors: frozenset[str]


class Trial(Generic[B]):
    """`ordinary` is given for a trial on hard values. No value of a `private` trial goes into a message."""

    def __init__(self, buffers: B, ordinary: Summary | None = None, private: bool = False) -> None:
        self.buffers = buffers
        self.expected: dict[str, Expected] = {}
        self.left_out: set[str] = set()  # outputs that are not compared, since they are random
        self.oracle: Any = None
        self._ordinary, self._private = ordinary, private
        self.is_peer = False
        self._float_errors: set[str] = set()

    @property
    def summary(self) -> Summary:
        sizes = {label: expected.size for label, expected in self.expected.items()}
        moderate = frozenset(label for label, expected in self.expected.items() if expected.is_moderate)
        return Summary(sizes, moderate, frozenset(self._float_errors))

    @property
    def expected_bytes(self) -> int:
        return sum(getattr(expected.output.numbers, "nbytes", 0) for expected in self.expected.values())

    def follow(self, oracle: Any, is_peer: bool = False) -> None:
        """Expect what it makes. A peer is only another candidate, and may be the one that is wrong."""
        self.oracle, self.is_peer = oracle, is_peer
        self.expected = {}  # before the next is made
        self._float_errors.clear()
        with self._noting_float_errors():
            outputs = self.buffers.run(oracle)
        for label in list(outputs):
            ordinary_size = self._ordinary.sizes.get(label, 0.0) if self._ordinary else None
            self.expected[label] = Expected(self.buffers.keep(outputs.pop(label)), ordinary_size)

    def overflows(self, ordinary: Summary) -> bool:
        return any(not self.expected[label].is_moderate for label in ordinary.moderate & self.expected.keys())

    def copes(self, ordinary: Summary) -> bool:
        """Did the oracle take these inputs as well as it takes ordinary ones?"""
        return not self.overflows(ordinary) and self._float_errors <= ordinary.float_errors

    def check(self, function: Any, runs: int = 1, seconds: float = 0.0) -> None:
        """Raise `Rejection` unless it does what the oracle did: once, and then up to `runs` times within `seconds`.
        Its own exceptions pass through."""
        faults, started = self.faults(function), time.perf_counter()
        for run in range(2, runs + 1):
            # A function too slow for most of its runs is not kept for all the time that they may take.
            if faults or time.perf_counter() - started > seconds * min(1, 0.2 + 2 * run / runs):
                break
            with np.errstate(all="ignore"):
                faults = self._judge(function, self.buffers.run_again(function))
            faults = {label: f"{words}, in run {run} on the same inputs" for label, words in faults.items()}
        if faults:
            raise Rejection(Status.WRONG_RESULT, next(iter(faults.values())))

    def faults(self, function: Any) -> dict[str, str]:
        """Words for each output that it gets wrong."""
        with np.errstate(all="ignore"):
            return self._judge(function, self.buffers.run(function))

    def _judge(self, function: Any, outputs: Outputs) -> dict[str, str]:
        # Everything is read first, since measuring noise runs the oracle in the same buffers.
        expected, faults = dict(self.expected), {}
        for label in outputs.keys() - expected.keys():
            if before := outputs[label].before:
                expected[label] = Expected(replace(before, before=before))
            else:
                faults[label] = f"it gives {label}, which is not expected"
        doubts = {
            label: doubt
            for label, each in expected.items()
            if label not in self.left_out and (doubt := self._doubt(label, each, each.counterpart(outputs, label)))
        }
        outputs.clear()
        settled = {label: self._settle(function, label, expected[label], doubt) for label, doubt in doubts.items()}
        return {label: words for label, words in settled.items() if words} | faults

    def _doubt(self, label: str, expected: Expected, got: Output | None) -> str | Suspects | Output | None:
        if got is None:
            return f"it gives no {label}"
        if expected.rule.compare:
            return None if self._agree(got, expected.output) else self.buffers.keep(got)
        if words := expected.other_form(got):
            return f"{label} {words}"
        suspects = expected.suspects(got)
        is_excused = suspects and self.is_peer and are_partial_sums(got, expected, self.buffers.largest_input)
        return None if is_excused else suspects

    def _settle(self, function: Any, label: str, expected: Expected, doubt: str | Suspects | Output) -> str | None:
        noise = Noise(self.buffers, self.oracle, label, expected)
        if isinstance(doubt, Output):
            return None if self._agree_but_for_ties(noise, doubt, expected.output) else f"compare refuses {label}"
        if noise.is_random():
            self.left_out.add(label)
            return None
        if isinstance(doubt, str):
            return doubt
        left = doubt
        # A stated tolerance is the author's last word on ordinary inputs.
        if self._ordinary or not expected.rule.is_stated:
            noise.measure_terms()
            left = noise.unexplained(doubt)
            if not left and self.is_peer:  # an unstable peer's noise would excuse anything
                left = Noise(self.buffers, function, label, expected).unexplained(doubt.swapped()).swapped()
        return expected.words(label, left, self._private) if left else None

    def _agree(self, got: Output, expected: Output) -> bool:
        assert expected.rule.compare
        with suppress(Exception):  # garbage in `got` may well trip it
            return self.buffers.agree(expected.rule.compare, got, expected)
        return False

    def _agree_but_for_ties(self, noise: Noise, got: Output, expected: Output) -> bool:
        """Hard values tie often, and prove nothing where the oracle fails the author's test against itself."""
        probes = (noise.probe(nudge) for pair in noise.nudges() for nudge in pair)
        return any(
            self._agree(got, moved) or (self._ordinary and not self._agree(moved, expected))
            for moved in probes
            if moved
        )

    @contextmanager
    def _noting_float_errors(self) -> Iterator[None]:
        """A NaN on the way, as in 0 / 0, may leave no mark on an output of integers."""
        with np.errstate(
            all="ignore", invalid="call", divide="call", call=lambda kind, _: self._float_errors.add(kind)
        ):
            yield


def hard_trial(values: Values, attempt: Callable[[Values], T], ordinary: Summary) -> T | None:
    """The trial that `attempt` makes. None unless its oracle copes with these values."""
    if values.pattern is Pattern.LARGE:
        while (trial := attempt(values)).overflows(ordinary) and values.magnitude > 1:
            values = replace(values, magnitude=values.magnitude / 4)
            del trial  # before another is made
        return trial
    is_unread = values.pattern is Pattern.UNREAD
    control = _samples(attempt(replace(values, pattern=Pattern.ORDINARY))) if is_unread else None
    trial = attempt(values)
    if not trial.copes(ordinary) or (not values.are_finite and trial.summary.moderate != trial.expected.keys()):
        return None
    # A reference may turn NaN into a number, which does not show that the array need not be read.
    return None if is_unread and _samples(trial) != control else trial


def _samples(trial: Trial[Any]) -> dict[str, bytes]:
    return {label: expected.magnitudes.tobytes() for label, expected in trial.expected.items()}
