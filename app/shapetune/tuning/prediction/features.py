"""The numbers that describe a config at a shape.

Any number of a config may be a tile of any size of the shape. So every pairing is offered, as a count of tiles and as
the padding that it wastes, and the trees find those that matter."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations, permutations
from statistics import fmean
from typing import Any

import numpy as np

from shapetune.tuning.prediction.observations import Floats, Indices, Observation, Point

_MOST_NAMES = 32  # of numbers, and of categories, in shapes and in configs
_MOST_FLAGS = 32
_MOST_OF_A_KIND = 128  # of each kind of combined feature
_WIDEST_ALIGNMENT = 7  # in doublings
_ABSENT = -99.0
_FEWEST_AVERAGED = 4
_UNKNOWN_LOSS = 0.3


@dataclass(frozen=True)
class Columns:
    """What varies among shapes, or among configs. A category is flagged if it is common, and is also described by how
    well it does on average, which lets one split part many good categories from many bad ones."""

    numbers: list[str]
    flags: list[tuple[str, Any]]
    averages: dict[str, dict[Any, float]]

    @classmethod
    def of(cls, points: Sequence[Point], losses: Sequence[float]) -> "Columns":
        values: dict[str, dict[Hashable, list[float]]] = defaultdict(lambda: defaultdict(list))
        for point, loss in zip(points, losses, strict=True):
            for name, value in point:
                values[name][value].append(loss)
        counts = Counter({name: sum(map(len, seen.values())) for name, seen in values.items()})
        varied = [name for name, count in counts.most_common() if len(values[name]) > 1 or count < len(points)]
        numbers = [name for name in varied if any(isinstance(value, float) for value in values[name])]
        categories = {
            name: {value: seen for value, seen in values[name].items() if not isinstance(value, float)}
            for name in varied
        }
        names = [name for name in varied if categories[name]][:_MOST_NAMES]
        common = Counter({(name, value): len(seen) for name in names for value, seen in categories[name].items()})
        return cls(
            numbers[:_MOST_NAMES],
            [flag for flag, _ in common.most_common(_MOST_FLAGS)],
            {name: _averages(categories[name]) for name in names},
        )

    def read(self, points: Sequence[Point]) -> tuple[Floats, Floats]:
        """Their numbers, with NaN for those that they lack, and the features of their categories."""
        numbers, categories = [], []
        for point in map(dict, points):
            numbers.append([v if isinstance(v := point.get(name), float) else np.nan for name in self.numbers])
            flags = [name in point and point[name] == value for name, value in self.flags]
            categories.append(
                flags + [known.get(point.get(name), _UNKNOWN_LOSS) for name, known in self.averages.items()]
            )
        return np.array(numbers, float), np.array(categories, float)


@dataclass(frozen=True)
class FeatureMap:
    shapes: Columns
    configs: Columns
    averages: dict[str, float]  # by config, since one may be odd in a way that its params do not explain

    @classmethod
    def of(cls, observations: Sequence[Observation]) -> "FeatureMap":
        losses = [each.losses for each in observations]
        configs, config_losses = [c for each in observations for c in each.configs], np.concatenate(losses).tolist()
        by_config = defaultdict(list)
        for config, loss in zip(configs, config_losses, strict=True):
            by_config[config].append(loss)
        return cls(
            Columns.of([each.shape for each in observations], [float(loss.mean()) for loss in losses]),
            Columns.of(configs, config_losses),
            {repr(config): average for config, average in _averages(by_config).items()},
        )

    def rows(self, shape: Point, configs: Sequence[Point]) -> Floats:
        (sizes, shape_categories), (params, categories) = self.shapes.read([shape]), self.configs.read(configs)
        whole_sizes, tiles = np.fmax(sizes, 1), np.fmax(params, 1)
        size_logs, tile_logs = np.log2(whole_sizes), np.log2(tiles)
        integers = whole_sizes.astype(np.int64)
        alignments = np.minimum(np.log2(integers & -integers), _WIDEST_ALIGNMENT)
        size_pairs, param_pairs, param_triples, pairings, grids = _combinations(sizes.shape[1], params.shape[1])

        def tile_counts(which: Indices) -> Floats:
            counts: Floats = np.log2(np.ceil(whole_sizes[:, which[..., 0]] / tiles[:, which[..., 1]]))
            return counts

        of_the_shape = [
            np.nan_to_num(np.arcsinh(sizes), nan=_ABSENT),
            shape_categories,
            size_logs.sum(axis=1, keepdims=True),
            size_logs[:, size_pairs].sum(axis=2),
            size_logs[:, size_pairs[:, 0]] - size_logs[:, size_pairs[:, 1]],
            alignments,
            alignments[:, size_pairs].min(axis=2),
            alignments.min(axis=1, keepdims=True, initial=_WIDEST_ALIGNMENT),
        ]
        counts = tile_counts(pairings)
        columns = [
            np.concatenate(of_the_shape, axis=1).repeat(len(configs), axis=0),
            np.nan_to_num(np.arcsinh(params), nan=_ABSENT),
            categories,
            np.array([[self.averages.get(repr(config), _UNKNOWN_LOSS)] for config in configs]),
            tile_logs[:, param_pairs].sum(axis=2),
            tile_logs[:, param_triples].sum(axis=2),
            counts,
            counts + tile_logs[:, pairings[:, 1]] - size_logs[:, pairings[:, 0]],
            tile_counts(grids).sum(axis=2),  # the blocks of a launch, which fill the device or leave it idle
        ]
        return np.concatenate(columns, axis=1, dtype=np.float32)


def _averages(losses: Mapping[Any, list[float]]) -> dict[Any, float]:
    """That of a rare value would be little more than the very loss that is to be learned."""
    return {value: fmean(seen) for value, seen in losses.items() if len(seen) >= _FEWEST_AVERAGED}


@cache
def _combinations(sizes: int, params: int) -> tuple[Indices, Indices, Indices, Indices, Indices]:
    """Pairs of sizes; pairs and triples of params; a size with a param; and two sizes, each with a param."""

    def some(choices: Sequence[Any], *shape: int) -> Indices:
        chosen = np.random.RandomState(0).permutation(len(choices))[:_MOST_OF_A_KIND]
        return np.array([choices[index] for index in sorted(chosen)], np.intp).reshape(-1, *shape)

    size_pairs = list(combinations(range(sizes), 2))
    grids = [((i, a), (j, b)) for i, j in size_pairs[:_MOST_OF_A_KIND] for a, b in permutations(range(params), 2)]
    return (
        some(size_pairs, 2),
        some(list(combinations(range(params), 2)), 2),
        some(list(combinations(range(params), 3)), 3),
        some([(size, param) for size in range(sizes) for param in range(params)], 2),
        some(grids, 2, 2),
    )
