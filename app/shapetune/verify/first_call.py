"""The first-call check: a winner against the reference, on the caller's own data. And when one is due."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from shapetune.tuning.outcome import Rejection
from shapetune.verify.trial import Trial
from shapetune.verify.voting import Origin, vote

_ALWAYS_CHECKED = 16  # signatures of a key
_SHARE = 0.02  # of the time in the kernel, for the rest
_NUMBER = re.compile(r"\d+")


@dataclass
class Finding:
    """`chosen` is the first candidate that serves the call. Those before it were `wrong`, or `raised`."""

    chosen: str | None = None
    is_checked: bool = True  # False if there was nothing to hold it against
    wrong: dict[str, str] = field(default_factory=dict)
    raised: dict[str, Exception] = field(default_factory=dict)


class Disagreement(Exception):
    """There is no reference, and no majority."""


def check_call(
    trial: Trial[Any],
    ranked: Sequence[str],
    functions: Mapping[str, Any],
    origins: Mapping[str, Origin],
    reference: Any | None,
    may_be_random: bool = False,
) -> Finding:
    """`functions` has the ranked candidates, and any others that may vote if there is no reference."""
    # Another function is less likely to share a fault than another variant of this one.
    peers = [name for name in dict.fromkeys([*ranked, *functions]) if name != ranked[0]]
    peers.sort(key=lambda name: origins[name].family == origins[ranked[0]].family)
    oracles = [reference] if reference is not None else [functions[name] for name in peers]
    if not any(_follows(trial, oracle, is_peer=reference is None) for oracle in oracles):
        return Finding(ranked[0], is_checked=False)
    finding = _first_that_agrees(trial, ranked, functions)
    if finding.wrong and reference is None:  # the peer may be the one that is wrong
        ballot = vote(trial, functions, origins, may_be_random=may_be_random)
        if ballot.split:
            raise Disagreement(next(iter(ballot.split.values())))
        finding = _first_that_agrees(trial, ranked, functions)
    return finding


def _follows(trial: Trial[Any], oracle: Any, is_peer: bool) -> bool:
    try:
        trial.follow(oracle, is_peer)
    except MemoryError:
        raise
    except Exception:
        return False
    return True


def _first_that_agrees(trial: Trial[Any], ranked: Sequence[str], functions: Mapping[str, Any]) -> Finding:
    finding = Finding()
    for name in ranked:
        try:
            if functions[name] is not trial.oracle:
                trial.check(functions[name])
        except Rejection as rejection:
            finding.wrong[name] = rejection.detail
        except MemoryError:
            raise
        except Exception as error:
            finding.raised[name] = error
        else:
            finding.chosen = name
            break
    return finding


class CheckBudget:
    """Which of one candidate's calls at one key get checked. A signature is text, in which each number is a size or
    an integer. `credit` grows with the time that unchecked calls spend in the kernel."""

    def __init__(self, passed: Iterable[str]) -> None:
        self.passed = dict.fromkeys(passed)
        self.credit = self.cost = 0.0
        self._seen = {feature for signature in self.passed for feature in _features(signature)}
        self._has_checked = False  # in this process

    def is_settled(self, signature: str) -> bool:
        return self._has_checked and signature in self.passed

    def is_due(self, signature: str) -> bool:
        is_routine = self._has_checked and len(self.passed) >= _ALWAYS_CHECKED and self._seen >= _features(signature)
        return not is_routine or self.credit >= self.cost

    def earnings(self, kernel_seconds: float) -> float:
        return _SHARE * kernel_seconds

    def note(self, signature: str, seconds: float | None) -> None:
        """It passed, in a check that took `seconds`, or in a tune."""
        self._has_checked = True
        self.passed[signature] = None
        self._seen |= _features(signature)
        if seconds is not None:
            self.credit, self.cost = 0.0, seconds


def _features(signature: str) -> set[Hashable]:
    """Its form, and each number's place and power of two. A kernel that holds 4,096 may not hold 4,097."""
    numbers = map(int, _NUMBER.findall(signature))
    form = _NUMBER.sub("", signature)
    return {form, *((form, place, (number - 1).bit_length() if number else -1) for place, number in enumerate(numbers))}
