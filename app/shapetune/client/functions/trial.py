"""What is right for a set of functions: the reference's results, or else the majority's."""

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from shapetune import messages
from shapetune.client.arrays import library_of
from shapetune.client.functions.arguments import Arguments
from shapetune.client.functions.fingerprint import Origin
from shapetune.client.functions.likeness import Expected, Precision, is_float
from shapetune.client.functions.stage import STRUCTURE, Stage
from shapetune.devices.comparison import EXTRA_DRAWS

Run = Callable[[Arguments], Any]
_MOST_VOTERS = 12


@dataclass(eq=False)
class _Party:
    expected: Expected
    members: list[str] = field(default_factory=list)


class Trial:
    """One set of arguments, and what is expected of a function that is given them. Given the `ordinary`
    trial, this is the one at large magnitudes."""

    def __init__(
        self, source: Arguments, precision: Precision, where: str = "", ordinary: "Trial | None" = None
    ) -> None:
        self.stage = Stage(source)
        self.where = where
        self.expected: dict[str, Expected] = {}
        self.dissent: dict[str, str] = {}
        self.undecided: dict[str, str] = {}  # values with no majority, and how the voters differed
        self.voted: list[str] = []
        self._precision, self._ordinary = precision, ordinary
        self._oracle: Run | None = None
        self._pooled: set[int] = set()

    @property
    def is_informative(self) -> bool:
        """Is anything compared that a run actually produces?"""
        untouched = self.stage.source.arrays
        return not self.undecided or any(
            label != STRUCTURE and expected.value is not None and expected.value is not untouched.get(label)
            for label, expected in self.expected.items()
        )

    @property
    def checked(self) -> messages.Checked:
        if not self.is_informative or not self._oracle or len(self.voted) == 1:
            return "none"
        return "agreement" if self.voted else "reference"

    def follow(self, reference: Run) -> None:
        self._oracle = reference
        observed = self.stage.observe(reference)
        self.expected = {label: self._expect(label, value) for label, value in observed.items()}

    def vote(self, runs: Mapping[str, Run], origins: Mapping[str, Origin]) -> None:
        """A function that raises has no vote."""
        parties: dict[str, list[_Party]] = {}
        for name in _voters(origins):
            self._oracle = self._oracle or runs[name]
            try:
                observed = {
                    label: self.stage.keep(label, value) for label, value in self.stage.observe(runs[name]).items()
                }
            except Exception:
                self._oracle = self._oracle if self.voted else None
                continue
            self.voted.append(name)
            for label, value in observed.items():
                known = parties.setdefault(label, [])
                party = next((p for p in known if not self._difference(p.expected, value)), None)
                if party is None:
                    known.append(party := _Party(self._expect(label, value, kept=True)))
                party.members.append(name)

        voters = {name: origins[name] for name in self.voted}
        for label, known in parties.items():
            # On large inputs, a result that overflowed is no rival to one that did not.
            standing = [p for p in known if p.expected.is_finite or not self._ordinary] or known
            if largest := _majority(standing, voters):
                self.expected[label] = largest.expected
                for party in known:
                    if party is not largest and (words := largest.expected.difference(party.expected.value)):
                        self.dissent |= dict.fromkeys(party.members, f"{words}, as the majority has it{self.where}")
            else:
                first, second = standing[:2]
                words = first.expected.difference(second.expected.value)
                self.undecided[label] = f"{second.members[0]} against {first.members[0]}: {words}{self.where}"
        if STRUCTURE in self.expected:  # what only an outvoted form has is not expected
            form = (STRUCTURE, *self.expected[STRUCTURE].value, *self.stage.source.arrays)
            self.expected = {label: value for label, value in self.expected.items() if label in form}

    def abstain(self) -> None:
        """Expect nothing at all."""
        self.undecided |= dict.fromkeys(self.expected, "no one is with every majority")
        self.expected, self.dissent = {}, {}

    def fault(self, run: Run) -> str | None:
        """Words for what the function gets wrong, if anything. Its exceptions pass through."""
        observed = self.stage.observe(run)
        for label, expected in list(self.expected.items()):
            if label not in observed:
                return f"it returned no {label}{self.where}"
            if not expected.difference(observed[label]):
                continue
            # What follows runs the oracle again, on the same stage.
            observed = {name: self.stage.keep(name, value) for name, value in observed.items()}
            if words := self._difference(expected, observed[label]):
                if self._oracle and not self.voted and self.is_random(self._oracle, label):
                    self.undecided[label] = f"the reference's {label} is random"
                    del self.expected[label]
                else:
                    return words + self.where
        return None

    def is_random(self, run: Run, label: str) -> bool:
        """Does the function disagree with itself?"""
        with suppress(Exception):
            first = self._expect(label, self.stage.observe(run)[label])
            return first.difference(self.stage.observe(run)[label]) is not None
        return False

    def _difference(self, expected: Expected, value: Any) -> str | None:
        words = expected.difference(value)
        if words and expected.is_few and self._oracle and id(expected) not in self._pooled:
            # A sum can come out near zero by chance, with the rounding error of its usual size.
            self._pooled.add(id(expected))
            with suppress(Exception):
                stages = (Stage(perturbed(self.stage.source)) for _ in range(EXTRA_DRAWS))
                expected.pool(stage.keep("", stage.observe(self._oracle)[expected.label]) for stage in stages)
            return expected.difference(value)
        return words

    def _expect(self, label: str, value: Any, kept: bool = False) -> Expected:
        before = self._ordinary and self._ordinary.expected.get(label)
        ordinary_size = (before.size if before else 0.0) if self._ordinary else None
        return Expected(label, value if kept else self.stage.keep(label, value), self._precision, ordinary_size)


def _majority(parties: list[_Party], origins: Mapping[str, Origin]) -> _Party | None:
    """Variants of one function are likely to share its faults, so they share one vote. Only when that gives
    no majority does each distinct variant count."""
    for voter in (attrgetter("family"), attrgetter("member")):
        shares = Counter(map(voter, origins.values()))
        votes = {party: sum(1 / shares[voter(origins[name])] for name in party.members) for party in parties}
        if winners := [party for party in parties if votes[party] > sum(votes.values()) / 2 + 1e-9]:
            return winners[0]
    return None


def _redrawn(source: Arguments, values: Callable[[Any, Any], Any]) -> Arguments:
    copy = source.copy()
    for array in {id(array): array for array in copy.arrays.values() if is_float(array)}.values():
        library = library_of(array)
        assert library
        with suppress(RuntimeError):  # a broadcast tensor cannot be written
            library.assign(array, values(library, array))
    return copy


def randomized(source: Arguments, magnitude: float) -> Arguments:
    """With signed random numbers in every float array."""
    return _redrawn(source, lambda library, array: library.uniform(array, -magnitude, magnitude))


def perturbed(source: Arguments) -> Arguments:
    """With every float a little smaller, which keeps signs, zeros and most ranges."""
    return _redrawn(source, lambda library, array: array * library.uniform(array, 0.5, 1))


def _voters(origins: Mapping[str, Origin]) -> list[str]:
    """A large field is polled: every distinct function first, then an even spread of the rest."""
    names = list(origins)
    firsts = list({origins[name].family: name for name in reversed(names)}.values())[::-1]
    spread = names[:: -(-len(names) // _MOST_VOTERS)]
    return list(dict.fromkeys(firsts + spread))[:_MOST_VOTERS]
