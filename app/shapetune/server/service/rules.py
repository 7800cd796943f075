"""A set's rule for shapes that were never tuned, made from its tunes on one device."""

import hashlib
import threading
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa
from cachetools import LRUCache

from shapetune.protocol import messages
from shapetune.protocol.lock_records import LockedRule, LockPart, RuleCandidate, RuleTree
from shapetune.server.store import devices, lock_parts
from shapetune.server.store.past_tunes import PastTune, config_of, past_tunes
from shapetune.server.store.records import BuildRecord, RankingEntry
from shapetune.spec.kernel_set import KernelSet
from shapetune.spec.problem import Problem
from shapetune.spec.problem.admission import Admission
from shapetune.spec.properties import Properties
from shapetune.tuning.decision_tree import DecisionTree
from shapetune.tuning.distillation import Example, distil

_MOST_SHAPES = 1000  # for each choice of dtypes
_MOST_CONSIDERED = 48
_MOST_BUILDS = 4  # of a candidate whose `defines` depend on the shape


class RuleMaker:
    def __init__(self, engine: sa.Engine) -> None:
        self._engine = engine
        self._trees = LRUCache[bytes, tuple[list[str], DecisionTree]](256)  # each takes seconds to make
        self._lock = threading.Lock()

    def rule(self, kernel_set: KernelSet, part: LockPart) -> LockedRule:
        """It has a tree for each choice of dtypes that has been tuned."""
        with self._engine.connect() as connection:
            properties = devices.properties(connection, part.device)
            tunes = past_tunes(connection, kernel_set, part.device)
            rankings, distrusted = lock_parts.rankings(connection, part), lock_parts.distrusted(connection, part)
        assert properties
        by_dtypes: dict[tuple[tuple[str, str], ...], list[PastTune]] = defaultdict(list)
        for tune in sorted(tunes, key=lambda tune: tune.key):
            # Programs ask for a GPU's winners with a cold cache.
            if tune.key in rankings and any(tune.times.values()) and tune.cold == (properties.kind == "cuda"):
                by_dtypes[tuple((name, tune.values[name]) for name in kernel_set.spec.dtype_variables)].append(tune)
        trees = []
        for dtypes, alike in sorted(by_dtypes.items()):
            failed = distrusted | {name for tune in alike for name, seconds in tune.times.items() if seconds is None}
            if answers := _answers([rankings[tune.key] for tune in alike], failed):
                spread = alike[:: -(-len(alike) // _MOST_SHAPES)]
                names, tree = self._tree(kernel_set, [_example(kernel_set, properties, t, answers) for t in spread])
                candidates = [RuleCandidate(name=name, builds=_builds(answers[name])) for name in names]
                trees.append(RuleTree(dtypes=dict(dtypes), candidates=candidates, tree=tree))
        return LockedRule(shapes=sum(map(len, by_dtypes.values())), trees=trees)

    def _tree(self, kernel_set: KernelSet, examples: list[Example]) -> tuple[list[str], DecisionTree]:
        digest = hashlib.sha256(repr((kernel_set.version, examples)).encode()).digest()
        with self._lock:
            if digest not in self._trees:
                names = {name for example in examples for name in (*example.times, *example.offered)}
                self._trees[digest] = distil(examples, {name: config_of(kernel_set.candidates[name]) for name in names})
            return self._trees[digest]


def _answers(rankings: Sequence[Sequence[RankingEntry]], failed: set[str]) -> dict[str, list[RankingEntry]]:
    """The entries of the candidates that answer the most keys. A runner-up will not do, since it is not checked on
    loosely aligned arrays, and so would have them copied at each call."""
    found = defaultdict(list)
    for ranking in rankings:
        for entry in (entry for entry in ranking if entry.name not in failed):
            found[entry.name].append(entry)
            if entry.serves_key:
                break
    return {name: found[name] for name in sorted(found, key=lambda name: (-len(found[name]), name))[:_MOST_CONSIDERED]}


def _example(kernel_set: KernelSet, properties: Properties, tune: PastTune, answers: Mapping[str, Any]) -> Example:
    problem = Problem(kernel_set, properties, tune.values, tune.cold)
    offered = [name for name in answers if name in tune.times or Admission.of(kernel_set, name).holds(problem)]
    spec, scope = kernel_set.spec, problem.scope
    integers = [arg.name for arg in spec.scalars if arg.is_free and type(scope[arg.name]) is int]
    shape = {name: scope[name] for name in (*kernel_set.dimensions, *integers, *kernel_set.layout_variables)}
    return Example(shape, tune.times, offered)


def _builds(entries: Sequence[RankingEntry]) -> list[messages.Build]:
    """One for each of the commonest units: that which takes the loosest alignment, and then the commonest."""
    counts = Counter(entry.build.digest for entry in entries if entry.build)
    by_unit: dict[str, list[BuildRecord]] = defaultdict(list)
    for build in filter(None, (entry.build for entry in entries)):
        by_unit[build.unit].append(build)
    commonest = sorted(by_unit.values(), key=len, reverse=True)[:_MOST_BUILDS]
    best = (min(builds, key=lambda build: (build.alignment, -counts[build.digest])) for builds in commonest)
    return [messages.Build.model_validate(build) for build in best]
