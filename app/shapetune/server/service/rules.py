"""A set's rule for shapes that were never tuned, made from its tunes on one device."""

import hashlib
import math
import threading
from collections import Counter, defaultdict
from collections.abc import Sequence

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
from shapetune.tuning.distillation import Distilled, Example, distil

_MOST_SHAPES = 1000  # for each choice of dtypes and layouts
_MOST_VARIED = 200
_STEPS = (32, 16, 8, 4, 2, 1)
_MOST_CONSIDERED = 48
_MOST_BUILDS = 4  # of a candidate whose `defines` depend on the shape


class RuleMaker:
    def __init__(self, engine: sa.Engine) -> None:
        self._engine = engine
        self._distilled = LRUCache[bytes, list[Distilled]](256)  # each takes seconds to make
        self._lock = threading.Lock()

    def rule(self, kernel_set: KernelSet, part: LockPart) -> LockedRule:
        """It has a tree for each choice of dtypes and layouts that has been tuned."""
        with self._engine.connect() as connection:
            properties = devices.properties(connection, part.device)
            tunes = past_tunes(connection, kernel_set, part.device)
            rankings, distrusted = lock_parts.rankings(connection, part), lock_parts.distrusted(connection, part)
        assert properties
        groups: dict[tuple[str, ...], list[tuple[PastTune, Problem]]] = defaultdict(list)
        words, is_a_gpu = [*kernel_set.spec.dtype_variables, *kernel_set.layout_variables], properties.kind == "cuda"
        for tune in sorted(tunes, key=lambda tune: tune.key):
            # Programs ask for a GPU's winners with a cold cache.
            if tune.key in rankings and any(tune.times.values()) and tune.cold == is_a_gpu:
                problem = Problem(kernel_set, properties, tune.values, tune.cold)
                groups[tuple(problem.scope[name] for name in words)].append((tune, problem))
        examples, entries = list[Example](), {}
        for group, alike in groups.items():
            failed = distrusted | {name for tune, _ in alike for name, seconds in tune.times.items() if seconds is None}
            entries[group] = _usable([(rankings[tune.key], problem) for tune, problem in alike], failed, is_a_gpu)
            admissions = [Admission.of(kernel_set, name) for name in entries[group]]
            for place, (tune, problem) in enumerate(spread := alike[:: math.ceil(len(alike) / _MOST_SHAPES)]):
                is_varied = place % math.ceil(len(spread) / _MOST_VARIED) == 0
                examples += _examples(tune, problem, words, admissions, _STEPS if is_varied else ())
        trees = []
        for each in self._distil(kernel_set, examples):
            ranked = entries[tuple(each.words[name] for name in words)]
            candidates = [RuleCandidate(name=name, builds=_builds(ranked[name])) for name in each.names]
            trees.append(RuleTree(words=each.words, candidates=candidates, tree=each.tree))
        return LockedRule(shapes=sum(map(len, groups.values())), trees=trees)

    def _distil(self, kernel_set: KernelSet, examples: list[Example]) -> list[Distilled]:
        digest = hashlib.sha256(repr((kernel_set.version, examples)).encode()).digest()
        with self._lock:
            if digest not in self._distilled:
                names = {name for example in examples for name in (*example.times, *example.offered)}
                configs = {name: config_of(kernel_set.candidates[name]) for name in names}
                self._distilled[digest] = distil(examples, configs)
            return self._distilled[digest]


def _usable(
    rankings: Sequence[tuple[Sequence[RankingEntry], Problem]], failed: set[str], runners_up: bool
) -> dict[str, list[RankingEntry]]:
    """The entries of the candidates that are ranked most often. On the CPU a runner-up is not checked on loosely
    aligned arrays, and so has them copied at each call. There it counts only if the winners need round sizes."""
    found = defaultdict(list)
    for ranking, problem in rankings:
        odd = _less_round(problem, 1)
        for entry in (entry for entry in ranking if entry.name not in failed):
            found[entry.name].append(entry)
            if entry.serves_key and not runners_up and Admission.of(problem.kernel_set, entry.name).holds(odd):
                break
    return {name: found[name] for name in sorted(found, key=lambda name: (-len(found[name]), name))[:_MOST_CONSIDERED]}


def _less_round(problem: Problem, step: int) -> Problem:
    """Each size that is a multiple of twice the `step` becomes the multiple of `step` just below it."""
    return problem.at({name: size - step for name, size in problem.dims.items() if size % (2 * step) == 0})


def _examples(
    tune: PastTune, problem: Problem, words: Sequence[str], admissions: Sequence[Admission], steps: Sequence[int]
) -> list[Example]:
    """The tune, and the same at less round sizes where its best declines those. Sweeps are mostly of powers of two,
    and a rule must know what to run between them."""
    integers = [a.name for a in problem.kernel_set.spec.scalars if a.is_free and type(problem.scope[a.name]) is int]
    shape = {name: problem.scope[name] for name in (*problem.dims, *integers, *words)}
    offered = [each for each in admissions if each.candidate.name in tune.times or each.holds(problem)]
    examples, bests = list[Example](), set[str]()
    for other in [problem, *(_less_round(problem, step) for step in steps)]:
        names = [each.candidate.name for each in offered if other is problem or each.holds(other)]
        times = {name: seconds for name in names if (seconds := tune.times.get(name))}
        if (best := min(times, key=times.__getitem__, default="")) not in bests and (best or other is problem):
            bests.add(best)
            examples.append(Example(shape | other.dims, tune.times if other is problem else times, names))
    return examples


def _builds(entries: Sequence[RankingEntry]) -> list[messages.Build]:
    """One for each of the commonest units: that which takes the loosest alignment, and then the commonest."""
    counts = Counter(entry.build.digest for entry in entries if entry.build)
    by_unit: dict[str, list[BuildRecord]] = defaultdict(list)
    for build in filter(None, (entry.build for entry in entries)):
        by_unit[build.unit].append(build)
    commonest = sorted(by_unit.values(), key=len, reverse=True)[:_MOST_BUILDS]
    best = (min(builds, key=lambda build: (build.alignment, -counts[build.digest])) for builds in commonest)
    return [messages.Build.model_validate(build) for build in best]
