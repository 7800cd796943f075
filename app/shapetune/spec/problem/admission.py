"""Whether one candidate would be in a shape's race, in a few microseconds, since no plan is made."""

from dataclasses import dataclass

from shapetune.spec.candidates import Candidate
from shapetune.spec.errors import SpecError
from shapetune.spec.expression import Expression
from shapetune.spec.kernel_set import KernelSet
from shapetune.spec.model import TunableSpec
from shapetune.spec.problem import Problem


@dataclass(frozen=True)
class Admission:
    """`priorities` has its own and the group's, for each of its groups. With none, it is in every plan."""

    candidate: Candidate
    priorities: list[tuple[Expression, Expression]]

    @classmethod
    def of(cls, kernel_set: KernelSet, name: str) -> "Admission":
        candidate = kernel_set.candidates[name]
        assert isinstance(candidate.kernel, TunableSpec)
        groups = {} if candidate.kernel.baseline else candidate.kernel.groups
        return cls(candidate, [(own, kernel_set.spec.groups[group].priority) for group, own in groups.items()])

    def holds(self, problem: Problem) -> bool:
        """As `Problem.would_race`, but False where one of the expressions fails."""
        try:
            if self.candidate.unmet(problem.scope):
                return False
            key = vars(problem.device) | problem.key_fields
            for own, of_the_group in self.priorities:
                if of_the_group.number(key) >= 0 and own.number({**key, **self.candidate.params}) >= 0:
                    return True
        except SpecError:
            return False
        return not self.priorities
