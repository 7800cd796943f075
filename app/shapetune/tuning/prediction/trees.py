"""Boosted regression trees. scikit-learn grows them, and they are kept as plain arrays, so that using them needs
only NumPy and storing them needs no pickle."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shapetune.tuning.prediction.observations import Floats, Indices

_TREES = 70
_DEPTH = 6
NODES = 2 ** (_DEPTH + 1) - 1
_LEARNING_RATE = 0.15
_SMALLEST_LEAF = 4
_FEATURE_SHARE, _FEWEST_FEATURES = 0.12, 12  # tried at each split
_SHAPE_SHARE = 0.8  # seen by each tree
_FOCUS = 2.5  # on the configs that are, or seem, near the best
_CENTRING = 0.8


@dataclass(frozen=True)
class BoostedTrees:
    """Each array has a row for each tree, and a column for each node. A leaf is its own child."""

    feature: NDArray[np.int16]
    threshold: Floats
    left: NDArray[np.int8]
    right: NDArray[np.int8]
    value: Floats

    def leaves(self, rows: Floats) -> Indices:
        """For each row, its leaf in each tree, as a place in the flattened arrays."""
        roots = np.arange(len(self.value)) * NODES
        nodes = np.broadcast_to(roots, (len(rows), len(roots)))
        for _ in range(_DEPTH):
            goes_left = np.take_along_axis(rows, self.feature.take(nodes), axis=1) <= self.threshold.take(nodes)
            nodes = roots + np.where(goes_left, self.left.take(nodes), self.right.take(nodes))
        return nodes

    def predict(self, leaves: Indices) -> Floats:
        sums: Floats = self.value.take(leaves).sum(axis=1, dtype=np.float64)
        return sums


def boost(rows: Floats, targets: Floats, shapes: Indices, seed: int, give_way: Callable[[], None]) -> BoostedTrees:
    """`shapes` numbers the shape of each row, from 0. Only the order within a shape matters, so an error that all of a
    shape's rows share is mostly forgiven. That also allows for a partial race, whose best may not be the best."""
    sklearn, rng = _library(), np.random.RandomState(seed)
    size, selves = (_TREES, NODES), np.tile(np.arange(NODES, dtype=np.int8), (_TREES, 1))
    trees = BoostedTrees(np.zeros(size, np.int16), np.zeros(size), selves, selves.copy(), np.zeros(size, np.float32))
    by_column, predicted = np.asfortranarray(rows), np.full(len(targets), targets.mean())
    settings = {
        "max_depth": _DEPTH,
        "min_samples_leaf": int(np.clip(shapes.max() // 2, 1, _SMALLEST_LEAF)),
        "max_features": min(rows.shape[1], max(_FEWEST_FEATURES, int(_FEATURE_SHARE * rows.shape[1]))),
    }
    with sklearn.config_context(skip_parameter_validation=True):
        for index in range(_TREES):
            give_way()
            weights, errors = np.exp(-_FOCUS * np.minimum(targets, predicted).clip(0)), targets - predicted
            errors -= _CENTRING * (np.bincount(shapes, errors * weights) / np.bincount(shapes, weights))[shapes]
            is_seen = rng.permutation(shapes.max() + 1) < _SHAPE_SHARE * (shapes.max() + 1)
            fitted = sklearn.tree.DecisionTreeRegressor(random_state=rng, **settings)
            fitted.fit(by_column, errors, weights * is_seen[shapes], check_input=False)
            predicted += _LEARNING_RATE * fitted.predict(rows, check_input=False)
            _copy(fitted.tree_, trees, index)
    trees.value[0] += targets.mean()
    return trees


def _copy(tree: Any, trees: BoostedTrees, index: int) -> None:
    splits = np.flatnonzero(tree.children_left >= 0)
    trees.feature[index, splits], trees.threshold[index, splits] = tree.feature[splits], tree.threshold[splits]
    trees.left[index, splits], trees.right[index, splits] = tree.children_left[splits], tree.children_right[splits]
    trees.value[index, : tree.node_count] = _LEARNING_RATE * tree.value.ravel()


def _library() -> Any:
    try:
        import sklearn.tree
    except ImportError:
        raise ImportError("Predictor needs the `search` extra: pip install 'shapetune[search]'") from None
    return sklearn
