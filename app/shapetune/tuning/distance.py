"""How alike two shapes are, and so how much tuning one teaches about the other."""

import math
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

_OTHER_DTYPE = 16.0  # in doublings of a dimension
_OTHER_SETTING = 1.0
_MOST_SPREAD = 256


@dataclass(frozen=True)
class ShapeMetric:
    """The names that shapes differ in. A distance counts doublings of the `sizes`, and other differences."""

    sizes: tuple[str, ...]
    dtypes: tuple[str, ...]
    settings: tuple[str, ...]

    def point(self, values: Mapping[str, Any]) -> list[float]:
        """A name may be absent, or something else, in another version of a set."""
        sizes = (values.get(name) for name in self.sizes)
        others = (values.get(name) for name in self.dtypes + self.settings)
        logs = [math.log2(size) if isinstance(size, int) and size > 0 else 0.0 for size in sizes]
        return logs + [zlib.crc32(repr(value).encode()) for value in others]

    def distances(self, points: np.ndarray, point: Sequence[float] | np.ndarray) -> np.ndarray:
        gaps, sizes = np.abs(points - point), len(self.sizes)
        costs = [_OTHER_DTYPE] * len(self.dtypes) + [_OTHER_SETTING] * len(self.settings)
        distances: np.ndarray = gaps[:, :sizes].sum(axis=1) + ((gaps[:, sizes:] > 0) * costs).sum(axis=1)
        return distances

    def teaching_order(self, points: np.ndarray, known: np.ndarray) -> list[int]:
        """The middle shape first, then always the one farthest from all that are tuned or `known`. So each has a
        near neighbour early on. Once they are well covered, the rest go from small to large."""
        gaps = np.full(len(points), np.inf)
        for point in known[: 2 * _MOST_SPREAD]:
            gaps = np.minimum(gaps, self.distances(points, point))
        order: list[int] = []
        for _ in range(min(len(points), _MOST_SPREAD)):
            is_first = not order and not len(known)
            chosen = self.distances(points, np.median(points, axis=0)).argmin() if is_first else gaps.argmax()
            order.append(int(chosen))
            gaps = np.minimum(gaps, self.distances(points, points[chosen]))
            gaps[chosen] = -1
        by_size = np.argsort(points[:, : len(self.sizes)].sum(axis=1), kind="stable")
        return order + [int(index) for index in by_size if gaps[index] >= 0]
