"""The shapes that share a key: who serves them all, and which are awkward enough to check."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from functools import partial
from typing import Any

from shapetune.spec import strides
from shapetune.spec.candidates import Candidate
from shapetune.spec.dtypes import DTYPES
from shapetune.spec.errors import SpecError
from shapetune.spec.expression import Expression, Scope
from shapetune.spec.problem import MAX_DIMENSION, Problem
from shapetune.spec.span import Span, Undecided, ends, span
from shapetune.tuning.key import anchor

_ATTEMPTS = 5
_FAR, _FARTHEST_FIXED_SIZE = 7, 8192
_CHEAP_BYTES = 2**24


class Coverage:
    """The key of `problem`, seen from that one shape. Names in `pinned` are held at their values."""

    def __init__(self, problem: Problem, pinned: Collection[str] = ()) -> None:
        self._problem = problem
        spec = problem.kernel_set.spec
        self._floats = [a.name for a in spec.scalars if a.is_free and not DTYPES[problem.dtype(a.dtype)].exact]
        widest: dict[str, tuple[Any, Any]] = dict.fromkeys(problem.dims, (1, MAX_DIMENSION))
        for arg in spec.scalars:
            if arg.is_free:
                dtype = DTYPES[problem.dtype(arg.dtype)]
                widest[arg.name] = (dtype.lowest, dtype.highest)
        self._scope = self._with_derived({n: span(*limits) for n, limits in widest.items() if n not in pinned})
        for name in widest.keys() - set(pinned):
            self._scope = self._with_derived({**self._open(), name: self._narrow(name)})
        self._shapes: dict[Hashable, tuple[list[Problem], list[Problem]]] = {}

    def restriction(self, candidate: Candidate) -> Hashable:
        """None if the candidate serves every shape of the key, else a value shared by those that serve
        the same shapes."""
        scope = {**self._scope, **candidate.params}
        doubts = frozenset(
            (condition.text, *(candidate.params.get(name) for name in sorted(condition.names)))
            for condition in candidate.kernel.requires
            if not _always(condition, scope)
        )
        return doubts or None

    def second_scalars(self, candidate: Candidate | None = None) -> Problem:
        """The same shape, with each free float or flag at another value where the key and `requires` allow."""
        problem = self._problem
        flags = [arg.name for arg in problem.kernel_set.spec.scalars if arg.is_free and arg.dtype == "bool"]
        # Towards zero with the same sign keeps an epsilon small and a probability a probability.
        values = {name: problem.values[name] * 0.625 or 0.375 for name in self._floats}
        for name, value in (values | {name: 1 - problem.values[name] for name in flags}).items():
            other = problem.at({name: value})
            if self.accepts(other, candidate) and other.layout.arrays == problem.layout.arrays:
                problem = other
        return problem

    def awkward_shapes(self, candidate: Candidate) -> list[Problem]:
        """Shapes near both ends of the key that the candidate claims to serve, as odd as it allows."""
        return self._shapes_for(candidate)[0]

    def further_shapes(self, candidate: Candidate) -> list[Problem]:
        """The key's round upper end, even sizes that fill no tile, and each open dimension far past its own size."""
        return self._shapes_for(candidate)[1]

    def other_gaps(self, candidate: Candidate) -> list[Problem]:
        """The same shape, if it has strided arrays with gaps: each gap wider, by as odd an amount as the candidate
        allows, and no two arrays' by the same."""
        problem = self._problem
        for place, variable in enumerate(problem.kernel_set.layout_variables):
            word = problem.values.get(variable, "")
            widened = (strides.with_wider_gaps(word, (2 * place + 1) << power) for power in range(9) if "+" in word)
            others = (problem.at({variable: other}) for other in widened)
            problem = next((other for other in others if self.accepts(other, candidate)), problem)
        return [] if problem is self._problem else [problem]

    def accepts(self, other: Problem, candidate: Candidate | None) -> bool:
        """Has it this key, and can the candidate be checked on it?"""
        timed = self._problem.layout
        room = self._problem.memory_budget - timed.nbytes - 2 * timed.trial_bytes
        return (
            is_valid(other, candidate)
            and other.key == self._problem.key
            and other.layout.nbytes + other.layout.trial_bytes <= room
        )

    def _shapes_for(self, candidate: Candidate) -> tuple[list[Problem], list[Problem]]:
        restriction = self.restriction(candidate)
        if restriction not in self._shapes:
            low, high = (self._moved(candidate, partial(_odd_sizes, side=side)) for side in (0, 1))
            further = [self._moved(candidate, _round_sizes), self._moved(candidate, _even_sizes)]
            further += [self._far(candidate, name) for name in self._problem.dims]
            seen = {self._problem.layout.dims}
            self._shapes[restriction] = (_unseen([low, high], seen), _unseen(further, seen))
        return self._shapes[restriction]

    def _moved(self, candidate: Candidate, sizes_for: Callable[[int, int, int], Iterable[int]]) -> Problem:
        """Each dimension that the key leaves open takes the first that will do of `sizes_for(size, low, high)`."""
        problem = self._problem
        choices = {
            name: list(sizes_for(size, *ends(self._scope[name])))
            for name, size in problem.dims.items()
            if isinstance(self._scope[name], Span)
        }
        # All at once first, for dimensions that must stay equal.
        together = problem.at({name: sizes[0] for name, sizes in choices.items() if sizes})
        if self.accepts(together, candidate):
            return together
        for name, sizes in choices.items():
            moved = (problem.at({name: size}) for size in sizes)
            problem = next((other for other in moved if self.accepts(other, candidate)), problem)
        return problem

    def _far(self, candidate: Candidate, name: str) -> Problem:
        """Past the fixed buffers that kernels tend to have, as far as costs little more than the timed shape."""
        problem, size = self._problem, self._problem.dims[name]
        reach = min(ends(self._scope[name])[1], max(_FAR * size, _FARTHEST_FIXED_SIZE) + _FAR)
        least = self._moved(candidate, partial(_odd_sizes, side=0)) if reach > _nearby(size) else problem
        most_bytes = max(_FAR * problem.layout.nbytes // 2, _CHEAP_BYTES)
        while reach > _nearby(size):
            for other in (least.at({name: far}) for far in (reach, reach - 1, reach // 64 * 64 or reach)):
                if self.accepts(other, candidate) and other.layout.nbytes <= most_bytes:
                    return other
            reach //= 2
        return problem

    def _open(self) -> dict[str, Any]:
        return {name: self._scope[name] for name in self._problem.values}

    def _with_derived(self, values: Scope) -> dict[str, Any]:
        scope = {**self._problem.scope, **values}
        for array in self._problem.kernel_set.layout_variables.values():
            found = _stride_spans(self._problem.layout_word(array), array.shape or [], scope)
            scope |= {name: found[axis] for axis, name in array.stride_names.items()}
        for arg in self._problem.kernel_set.spec.scalars:
            if isinstance(arg.value, Expression):
                try:
                    scope[arg.name] = arg.value.value(scope)
                except (Undecided, SpecError):
                    dtype = DTYPES[self._problem.dtype(arg.dtype)]
                    scope[arg.name] = Span(dtype.lowest, dtype.highest)
        return scope

    def _narrow(self, name: str) -> Any:
        """A span around every value of `name` that can give this key."""
        value, (low, high) = self._problem.values[name], ends(self._scope[name])
        fields = self._problem.kernel_set.key_fields
        if any(field.text == name for field in fields.values()):
            return value
        if name in self._floats:
            return self._scope[name]
        others = self._open()

        def possible(start: int, stop: int) -> bool:
            scope = self._with_derived({**others, name: span(start, stop)})
            return all(_may_equal(f, scope, self._problem.key_fields[n]) for n, f in fields.items())

        # The bisections gallop outwards first: a key's edge is usually within a factor of two.
        def edge(direction: int, limit: int) -> int:
            def beyond_is_impossible(distance: int) -> bool:
                nearest = value + direction * (distance + 1)
                return (limit - nearest) * direction < 0 or not possible(*sorted((nearest, limit)))

            reach = abs(value) + 1
            while not beyond_is_impossible(reach):
                reach *= 16
            if reach > MAX_DIMENSION:
                return limit
            return int(value + direction * bisect_left(range(reach), True, key=beyond_is_impossible))

        return span(edge(-1, low), edge(1, high))


def is_valid(problem: Problem, candidate: Candidate | None) -> bool:
    """Do the set, its reference and the candidate all take this call?"""
    try:
        _ = problem.layout, problem.key, problem.reference
        return not (candidate and candidate.unmet(problem.scope))
    except SpecError:
        return False


def _stride_spans(word: str, shape: list[Expression], scope: Scope) -> list[Any]:
    """A stride grows with the sizes inside it and with the gaps, which a key leaves open."""
    try:
        lows, highs = zip(*(map(int, ends(size.value(scope))) for size in shape), strict=True)
    except (Undecided, SpecError):
        lows, highs = (1,) * len(shape), (MAX_DIMENSION,) * len(shape)
    narrowest, widest = (strides.without_gap_sizes(word).replace("+", f"+{gap}") for gap in (1, MAX_DIMENSION))
    return list(map(span, strides.strides_of(narrowest, lows), strides.strides_of(widest, highs)))


def _unseen(shapes: list[Problem], seen: set[Any]) -> list[Problem]:
    new = {shape.layout.dims: shape for shape in shapes if shape.layout.dims not in seen}
    seen |= new.keys()
    return list(new.values())


def _always(condition: Expression, scope: Scope) -> bool:
    try:
        return bool(condition.value(scope))
    except (Undecided, SpecError):
        return False


def _may_equal(expression: Expression, scope: Scope, value: Any) -> bool:
    try:
        low, high = ends(expression.value(scope))
    except (Undecided, SpecError):
        return True
    return bool(low == value or (not isinstance(low, str) and not isinstance(value, str) and low <= value <= high))


def _odd_sizes(size: int, low: int, high: int, side: int) -> Iterator[int]:
    """Sizes from one end of a dimension's span: odd ones, then odd multiples of 2, of 4 and so on. Where
    the span is only an outer limit they may all miss the key, so `size`'s neighbours come last."""
    high = min(high, _nearby(size))
    inwards = 1 if side == 0 else -1
    for start, step in ((high if side else low, inwards), (size - inwards, -inwards)):
        unit = 1
        while unit <= high:
            multiple = -(-start // unit) if step > 0 else start // unit
            multiple += 0 if multiple % 2 else step
            sizes = ((multiple + 2 * step * attempt) * unit for attempt in range(_ATTEMPTS))
            yield from (other for other in sizes if low <= other <= high and other != size)
            unit *= 2


def _even_sizes(size: int, low: int, high: int) -> Iterator[int]:
    return (other for other in _odd_sizes(size, max(low, size // 2), high, side=0) if other % 2 == 0)


def _round_sizes(size: int, low: int, high: int) -> list[int]:
    return [high] if high <= _nearby(size) else [anchor(size)]


def _nearby(size: int) -> int:
    """The most that a check may grow every dimension to at once."""
    return 2 * size + 15
