"""From the times at some shapes to a few configs, and a decision tree that ranks them at any shape.

The predictor's model labels a few thousand shapes near the measured ones, and the tree is grown to lose the least time
over those. On recorded matmuls, a tree of the measured shapes alone lost half as much again. A leaf is a ranking and
not a class, since its first config may not serve a shape. That is why no library's classifier grows it.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from shapetune.tuning.decision_tree import DecisionTree, Split
from shapetune.tuning.prediction.model import fit
from shapetune.tuning.prediction.observations import Floats, Observation, config_point, shape_point

Shape = dict[str, int | str]
MOST_CONFIGS = 16
_WORST = math.log(10)  # losses are logs of slowdowns, and this is that of a failure, or of having no config
_UNTIMED = math.log(2)  # with no model to say more
_WORTH_A_BINARY = 2e-4  # of mean loss
_FEWEST_FOR_A_MODEL = 6  # shapes
_MOST_INVENTED, _INVENTED_PER_SHAPE = 2500, 25
_JITTER = 0.6  # in doublings
_MULTIPLES = (2, 4, 8, 16, 32, 64)
_MOST_PAIRED = 8
_MEASURED_WEIGHT = 0.2
_DEPTH = 9
_WORTH_A_SPLIT = 4e-5  # of mean loss
_SMALLEST_LEAF = 1.5e-3  # as a share of all the weight


@dataclass(frozen=True)
class Example:
    """One tuned shape. `times` are by the configs' names, with None for a failure. `offered` are those that the tree
    could choose there, whether or not they were timed."""

    shape: Shape
    times: Mapping[str, float | None]
    offered: Collection[str]


class Distilled(NamedTuple):
    """For the shapes with these `words`, such as a dtype and a layout. The tree's leaves have places in `names`."""

    words: dict[str, str]
    names: list[str]
    tree: DecisionTree


def distil(examples: Sequence[Example], configs: Mapping[str, Mapping[str, Any]]) -> list[Distilled]:
    """A tree for each choice of words that the shapes have, since a config may be wrong for another. Each example must
    have a time, and the same names in its shape. The same arguments give the same trees."""
    points = {name: config_point(config) for name, config in configs.items()}
    observations = [
        Observation(
            shape_point(example.shape),
            [points[name] for name in example.times],
            np.array([seconds or np.inf for seconds in example.times.values()]),
        )
        for example in examples
    ]
    has_a_choice = len(examples) >= _FEWEST_FOR_A_MODEL and any(len(example.offered) > 1 for example in examples)
    model = fit(observations, seed=0) if has_a_choice else None

    def predict(shape: Shape, names: Sequence[str]) -> Floats:
        assert model
        losses: Floats = model.scores(shape_point(shape), [points[name] for name in names]).clip(0) ** 2
        return losses

    groups = defaultdict(list)
    for example, observation in zip(examples, observations, strict=True):
        words = sorted((name, value) for name, value in example.shape.items() if isinstance(value, str))
        groups[tuple(words)].append((example, observation.losses))
    return [
        Distilled(dict(words), *_distil_alike(alike, predict if model else None, len(alike) / len(examples)))
        for words, alike in sorted(groups.items())
        if any(example.offered for example, _ in alike)
    ]


def _distil_alike(
    alike: Sequence[tuple[Example, Floats]], predict: Callable[[Shape, Sequence[str]], Floats] | None, share: float
) -> tuple[list[str], DecisionTree]:
    """Each example comes with the losses of what it timed. They have this `share` of the work that all may take."""
    names = sorted({name for example, _ in alike for name in example.offered})
    losses = np.full((len(alike), len(names)), np.nan)  # where a config is not offered
    for row, (example, measured) in zip(losses, alike, strict=True):
        known = dict(zip(example.times, measured.tolist(), strict=True))
        if untimed := [name for name in names if name in example.offered and name not in known]:
            guesses = predict(example.shape, untimed).tolist() if predict else [_UNTIMED] * len(untimed)
            known |= zip(untimed, guesses, strict=True)
        row[:] = [known[name] if name in example.offered else np.nan for name in names]

    shapes = [example.shape for example, _ in alike]
    splits, weights = _splits(shapes), np.full(len(shapes), 1 / len(shapes))
    if predict and len(names) > 1:
        count = min(math.ceil(share * _MOST_INVENTED), _INVENTED_PER_SHAPE * len(shapes))
        parents, invented = _invented(shapes, count)
        taught = np.array([predict(shape, names) for shape in invented])
        losses = np.concatenate([losses, np.where(np.isnan(losses[parents]), np.nan, taught)])
        weights = np.concatenate([_MEASURED_WEIGHT * weights, np.full(count, (1 - _MEASURED_WEIGHT) / count)])
        shapes += invented
    chosen, nodes = _covering(losses, weights), list[Split | list[int]]()
    _grow(nodes, splits, _features(splits, shapes), losses[:, chosen], weights, _DEPTH)
    return [names[place] for place in chosen], DecisionTree(nodes)


def _covering(losses: Floats, weights: Floats) -> list[int]:
    """Greedily, the configs that do the most for the shapes that those before them serve badly."""
    filled, best, chosen = np.nan_to_num(losses, nan=2 * _WORST), np.full(len(losses), 2 * _WORST), list[int]()
    while len(chosen) < min(MOST_CONFIGS, losses.shape[1]):
        means = weights @ np.minimum(filled, best[:, None])
        if weights @ best - means.min() < _WORTH_A_BINARY:
            break
        chosen.append(int(means.argmin()))
        best = np.minimum(best, filled[:, chosen[-1]])
    return chosen


def _sizes(shapes: Sequence[Shape]) -> list[str]:
    values = {name: {shape[name] for shape in shapes} for name in sorted(shapes[0])}
    return [name for name, seen in values.items() if len(seen) > 1 and all(type(v) is int and v > 0 for v in seen)]


def _invented(shapes: Sequence[Shape], count: int) -> tuple[list[int], list[Shape]]:
    """Shapes near the given ones and aligned as they are, and which each came from."""
    names = _sizes(shapes)
    parents = [place * len(shapes) // count for place in range(count)]
    sizes = np.array([[shapes[parent][name] for name in names] for parent in parents], np.int64)
    steps = np.minimum(sizes & -sizes, _MULTIPLES[-1])
    moved = sizes * np.exp2(np.random.RandomState(0).normal(0, _JITTER, sizes.shape))
    rows = (np.maximum(np.round(moved / steps), 1) * steps).tolist()
    return parents, [
        shapes[parent] | dict(zip(names, map(int, row), strict=True)) for parent, row in zip(parents, rows, strict=True)
    ]


def _splits(shapes: Sequence[Shape]) -> list[Split]:
    """The tests to choose among, the plainest first. Their limits are still open."""
    sizes = _sizes(shapes)
    pairs = list(combinations(sizes[:_MOST_PAIRED], 2))
    splits = [Split(sizes)] if len(sizes) > 2 else []
    splits += (
        [Split([a, b]) for a, b in pairs] + [Split([name]) for name in sizes] + [Split([a], [b]) for a, b in pairs]
    )
    for name in sizes:
        values = {int(shape[name]) for shape in shapes}
        # Among powers of two alone, being a multiple only means being large, which would mislead at other sizes.
        splits += [
            Split([name], multiple=step)
            for step in _MULTIPLES
            if sum(v > 2 * step and v % step > 0 for v in values) > 1
        ]
    return splits


def _features(splits: Sequence[Split], shapes: Sequence[Shape]) -> Floats:
    """A row for each split, which holds for the shapes with the lower values."""

    def feature(split: Split, shape: Shape) -> float:
        if split.multiple:
            return not split.holds(shape)
        over, under = (math.prod(int(shape[name]) for name in names) for names in (split.names, split.per))
        return round(math.log2(over) - math.log2(under), 6)

    return np.array([[feature(split, shape) for shape in shapes] for split in splits], float).reshape(-1, len(shapes))


def _grow(
    nodes: list[Split | list[int]],
    splits: Sequence[Split],
    features: Floats,
    losses: Floats,
    weights: Floats,
    depth: int,
) -> None:
    """Append this subtree. A split is judged by what each side gains from putting one config before the ranking."""
    ranking = _ranking(losses, weights)
    costs = _with_each_first(losses, ranking) * weights[:, None]
    least, best = _first_losses(losses, ranking) @ weights - _WORTH_A_SPLIT, None
    for split, values in zip(splits, features, strict=True) if depth and len(weights) > 1 and ranking else ():
        order = np.argsort(values, kind="stable")
        below, shares, ordered = costs[order].cumsum(axis=0), weights[order].cumsum(), values[order]
        totals = (below.min(axis=1) + (below[-1] - below).min(axis=1))[:-1]
        smaller = np.minimum(shares, shares[-1] - shares)[:-1]
        totals[(ordered[1:] == ordered[:-1]) | (smaller < _SMALLEST_LEAF)] = np.inf
        if totals[cut := totals.argmin()] < least - 1e-12:
            least, best = totals[cut], (split, values, (ordered[cut] + ordered[cut + 1]) / 2)
    if best is None:
        nodes.append(ranking)
        return
    (split, values, threshold), place = best, len(nodes)
    if not split.multiple:
        split = replace(split, limit=float(f"{2 ** min(threshold, 1000):.5g}"))
    nodes.append(split)
    for side in (values <= threshold, values > threshold):
        nodes[place] = replace(split, otherwise=len(nodes))
        _grow(nodes, splits, features[:, side], losses[side], weights[side], depth - 1)


def _ranking(losses: Floats, weights: Floats) -> list[int]:
    """By mean loss where each is offered, and then with any moved to the front that lessens the total."""
    offered = ~np.isnan(losses).T @ weights
    means = np.where(offered > 0, np.nan_to_num(losses).T @ weights / np.maximum(offered, 1e-12), np.inf)
    ranking: list[int] = np.argsort(means.round(9), kind="stable").tolist()
    for _ in ranking:
        totals = weights @ _with_each_first(losses, ranking)
        if totals.min() > _first_losses(losses, ranking) @ weights - 1e-9:
            break
        first = int(totals.argmin())
        ranking = [first, *(place for place in ranking if place != first)]
    return ranking


def _first_losses(losses: Floats, ranking: list[int]) -> Floats:
    """For each shape, that of the first config of the ranking that is offered there."""
    ranked = np.column_stack([losses[:, ranking], np.full(len(losses), _WORST)])
    first: Floats = ranked[np.arange(len(ranked)), np.isnan(ranked).argmin(axis=1)]
    return first


def _with_each_first(losses: Floats, ranking: list[int]) -> Floats:
    return np.where(np.isnan(losses), _first_losses(losses, ranking)[:, None], losses)
