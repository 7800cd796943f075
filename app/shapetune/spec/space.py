"""A kernel's valid candidates at one shape, however many combinations its params have."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from shapetune.spec.candidates import Candidate
from shapetune.spec.expression import Expression, Scope
from shapetune.spec.model import Reference, TunableSpec
from shapetune.tuning.search import Condition, Space

TUNABLE = ""  # in a config, the key that no param can have


def space_of(
    kernel: TunableSpec | Reference, scope: Scope, requires: Sequence[Expression], among: Sequence[Candidate] = ()
) -> Space:
    """The kernel's configs that meet `requires` at one shape, and that belong to one of the families `among`, if
    any are given. Each config also has the kernel's name, under `TUNABLE`."""
    conditions = []
    if among:
        # By their text, since 1, 1.0 and true are three values.
        fixed, choices = list(among[0].params), {tuple(map(str, family.params.values())) for family in among}
        conditions.append(Condition(fixed, lambda config: tuple(str(config[name]) for name in fixed) in choices))
    for condition in requires:
        shape = {name: scope[name] for name in condition.names - kernel.params.keys()}
        conditions.append(Condition(sorted(condition.names - shape.keys()), partial(_holds, condition, shape)))
    return Space({TUNABLE: [kernel.name], **kernel.params}, conditions)


def valid_candidates(
    kernel: TunableSpec | Reference, scope: Scope, requires: Sequence[Expression], most: int
) -> tuple[list[Candidate], bool]:
    """Those that meet `requires` at one shape, in the order of their params, and whether that is all of them. If there
    are more than `most`, this is a sample of up to that many, and the same one each time."""
    if kernel.configs:
        listed = [c.params for c in kernel.configs if all(_holds(each, scope, c.params) for each in requires)]
        return [Candidate.of(kernel, params) for params in listed[:most]], len(listed) <= most
    space = space_of(kernel, scope, requires)
    rows = every = space.rows(most)
    if rows is None:
        rng = np.random.default_rng(0)
        distinct = np.unique(space.sample(4 * most, rng), axis=0)
        rows = distinct[np.sort(rng.permutation(len(distinct))[:most])]
    return [Candidate.of(kernel, space.config(row)) for row in rows.tolist()], every is not None


def _holds(condition: Expression, shape: Scope, config: Mapping[str, Any]) -> bool:
    return bool(condition.value({**shape, **config}))
