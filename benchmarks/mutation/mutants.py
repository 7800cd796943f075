"""A seeded choice of mutants that differ from their originals, spread over kernels and kinds of fault."""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from benchmarks.mutation.faults import Fault, faults
from benchmarks.mutation.oracle import Opinion, Oracle, build_driver
from benchmarks.standalone import Standalone


@dataclass(frozen=True)
class Mutant:
    oracle: Oracle
    fault: Fault
    kernel: Standalone
    opinion: Opinion

    @property
    def witness(self):
        return self.oracle.cases[self.opinion.witness]

    def __str__(self):
        return f"{self.oracle.subject.name}, {self.fault}\n{self.opinion.finding} at {self.witness}"


def choose(subjects, count, seed, folder, cache):
    """`count` mutants, and how many others were left out, by the oracle's finding."""
    driver, left_out = build_driver(folder), []
    cache.mkdir(parents=True, exist_ok=True)

    def mutants_of(place, subject):
        oracle = Oracle(subject, driver, folder / str(place), cache)
        assert oracle.passes_its_original(), f"{subject.name} fails the sweep before any mutation"
        seen = set()

        def differing(of_one_kind):
            for fault in of_one_kind:
                kernel = fault.applied_to(subject.kernel)
                opinion = oracle.opinion(kernel)
                if opinion.witness is None:
                    left_out.append(opinion.finding)
                elif (code := oracle.library(kernel).read_bytes()) not in seen:  # two faults may be one mistake
                    seen.add(code)
                    yield Mutant(oracle, fault, kernel, opinion)

        kinds = [differing(of_one_kind) for of_one_kind in faults(subject.kernel, f"{seed} {subject.name}")]
        while kinds:
            if mutant := next(kind := kinds.pop(0), None):
                kinds.append(kind)
                yield mutant

    sources = [mutants_of(*pair) for pair in enumerate(random.Random(seed).sample(subjects, len(subjects)))]
    chosen = []
    with ThreadPoolExecutor(2) as pool:
        while sources and (wanted := count - len(chosen)):
            asked, sources = sources[:wanted], sources[wanted:]
            for source, mutant in zip(asked, pool.map(lambda source: next(source, None), asked), strict=True):
                if mutant:
                    chosen.append(mutant)
                    sources.append(source)
    return chosen, Counter(left_out)
