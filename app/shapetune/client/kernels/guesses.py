"""Candidates for a key that no worker has tuned: by a lock's rule, or from a key of a similar length."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from shapetune.protocol import messages
from shapetune.protocol.lock_records import LockedRule, RuleCandidate
from shapetune.spec.errors import SpecError
from shapetune.spec.kernel_set import KernelSet
from shapetune.spec.problem import Problem
from shapetune.spec.problem.admission import Admission
from shapetune.tuning.key import anchor
from shapetune.tuning.ranges import SMALL, Lengths, Ranged


class Guess(NamedTuple):
    """It has passed a worker's checks only at other keys, so it may run only after a check on the caller's data."""

    name: str
    build: messages.Build | None


class RuleGuesser:
    def __init__(self, kernel_set: KernelSet, rule: LockedRule) -> None:
        def prepared(each: RuleCandidate) -> tuple[Admission, list[Guess]]:
            guesses = [Guess(each.name, build) for build in each.builds] or [Guess(each.name, None)]
            return Admission.of(kernel_set, each.name), guesses

        self.builds = [build for part in rule.trees for each in part.candidates for build in each.builds]
        self._trees = [(part.words.items(), part.tree, list(map(prepared, part.candidates))) for part in rule.trees]

    def guesses(self, problem: Problem) -> Iterator[Guess]:
        """The likeliest first, and only those that a tune of this shape could have raced. Each comes once for each of
        its builds, of which at most one fits the shape."""
        for words, tree, candidates in self._trees:
            if words <= problem.scope.items():
                for place in tree.ranking(problem.scope):
                    admission, guesses = candidates[place]
                    if admission.holds(problem):
                        yield from guesses


class StandIns:
    """Lets the many lengths of an exact key share the tunes of a few round ones."""

    def __init__(self) -> None:
        self._lengths: dict[str, Lengths] = defaultdict(Lengths)

    def meet(self, problem: Problem) -> list[Problem]:
        """The shapes whose winners may answer this one: none, until some dimension has had many lengths. The second is
        odd, for when the first one's ranking is all of kernels that need a round size."""
        last: dict[str, int] = {}
        for name, size in problem.dims.items():
            if (field := problem.kernel_set.key_fields.get(name)) and field.text == name:
                lengths, end = self._lengths[name], anchor(size, min=SMALL)
                lengths.meet(str(size), Ranged(str(end), name, is_round=size == anchor(size)))
                last |= {name: end} if lengths.are_many else {}
        found = []
        for sizes in (last, {name: size - 1 for name, size in last.items()}) if last else ():
            with suppress(SpecError):  # the set does not take that shape
                (other := problem.at(sizes)).ensure_tunable()
                found.append(other)
        return found
