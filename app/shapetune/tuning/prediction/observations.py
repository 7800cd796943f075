"""Shapes, configs and their times, as users write them and as the model takes them."""

import reprlib
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shapetune.tuning.search.values import Config, checked, hashable, is_number

Floats = NDArray[np.floating[Any]]
Indices = NDArray[np.intp]
ShapeValues = Mapping[str, int | str]
Results = Iterable[tuple[Config, float | None]]
# A shape or a config: its names in order, each with a float, or with anything else as a category.
Point = tuple[tuple[str, Hashable], ...]

_LARGEST = 2**61
_SHORTEST_SECONDS = 1e-12
_WORST_SLOWDOWN = 10.0


@dataclass(frozen=True, eq=False)
class Observation:
    """The configs that were timed at one shape. A failure took infinitely long. It `is_full` if none was left out."""

    shape: Point
    configs: Sequence[Point]
    seconds: Floats
    is_full: bool = False

    @property
    def is_informative(self) -> bool:
        return len(self.seconds) > 1 and bool(np.isfinite(self.seconds).any())

    @property
    def losses(self) -> Floats:
        """The log of each config's slowdown from the best, capped. Only for an informative observation."""
        seconds = np.maximum(self.seconds, _SHORTEST_SECONDS)
        losses: Floats = np.minimum(np.log(seconds) - np.log(seconds.min()), np.log(_WORST_SLOWDOWN))
        return losses

    def thinned(self, most: int) -> "Observation":
        """The fastest, and an even spread of the others."""
        if len(self.seconds) <= most:
            return self
        by_time, fastest = np.argsort(self.seconds, kind="stable"), most // 3
        spread = np.geomspace(fastest + 1, len(by_time), most - fastest).round().astype(np.intp) - 1
        kept = np.union1d(by_time[:fastest], by_time[spread])
        return Observation(self.shape, [self.configs[index] for index in kept], self.seconds[kept])


def shape_point(shape: ShapeValues) -> Point:
    point: list[tuple[str, Hashable]] = []
    for name, value in _named(shape, "shape"):
        if not isinstance(value, str | Integral | np.bool_):
            raise TypeError(f"the shape's {name!r} must be an integer or text, not {reprlib.repr(value)}")
        point.append((name, value if isinstance(value, str) else float(max(-_LARGEST, min(int(value), _LARGEST)))))
    return tuple(point)


def config_point(config: Config) -> Point:
    """A list of numbers, such as a block's sides, counts as that many params."""
    point: list[tuple[str, Hashable]] = []
    for name, value in _named(config, "config"):
        if is_number(value):
            point.append((name, float(value)))
        elif isinstance(value, list | tuple) and value and all(map(is_number, value)):
            point += [(f"{name}[{index}]", float(item)) for index, item in enumerate(value)]
        else:  # a float that has no place on a scale must not be taken for one that has
            point.append((name, repr(value) if isinstance(value, float) else hashable(value)))
    return tuple(point)


def timed_points(results: Results) -> Iterator[tuple[Point, float]]:
    for result in listed(results, "results"):
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TypeError(f"each result must be a pair of a config and seconds, not {reprlib.repr(result)}")
        config, seconds = result
        if not isinstance(seconds, Real | None):
            raise TypeError(f"seconds must be a number, or None for a failure, not {reprlib.repr(seconds)}")
        yield config_point(config), checked(None if seconds is None else float(seconds))


def listed(items: Iterable[Any], what: str) -> list[Any]:
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        raise TypeError(f"{what} must be a list, not {reprlib.repr(items)}")
    return list(items)


def _named(values: object, what: str) -> list[tuple[str, Any]]:
    if not isinstance(values, Mapping) or not all(isinstance(name, str) for name in values):
        raise TypeError(f"a {what} must be a dict from names to values, not {reprlib.repr(values)}")
    return sorted(values.items())
