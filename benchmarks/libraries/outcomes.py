"""How far each kernel got, and why it got no further."""

import re
from dataclasses import dataclass

import torch

from shapetune.spec.kernel_set import KernelSet

STEPS = ("Recorded", "Tuned on a worker", "Ran from the lock", "Same results")
# As shares of a tensor's largest value. Configs add in different orders. Other dtypes must match exactly.
_TOLERANCES = {torch.float32: 1e-5, torch.float16: 2e-3}


@dataclass(frozen=True)
class Evidence:
    """The last three are what program.py saved in each of its runs."""

    kernels: dict  # what baseline.py wrote
    results: list  # each recorded call, with its published result or None
    failures: dict
    stopped: list  # the cases that did not run to their end with SHAPETUNE_ON_MISS=fail
    missed: set  # the kernels in those cases that the lock did not answer
    baseline: dict
    recorded: dict
    locked: dict


@dataclass(frozen=True)
class Outcome:
    """It passed the first `steps` of STEPS, at every one of its keys and in every case that calls it."""

    steps: int
    reason: str
    keys: int
    rejected: int


def outcome_of(name, evidence):
    kernel, bare_name = evidence.kernels[name], name.rpartition(".")[2]
    results = [(call, result) for call, result in evidence.results if _is_of(call, bare_name, kernel)]
    rejected = sum(candidate.status.failed for _, result in results if result for candidate in result.candidates)
    steps, reason = next(_obstacles(bare_name, kernel["cases"], results, evidence), (len(STEPS), ""))
    return Outcome(steps, reason, len(results), rejected)


def _is_of(call, name, kernel):
    """A recording has only the last part of a kernel's name, which two libraries may share."""
    arguments = set(re.findall(r"(?:^| )(\w+)=", call.signature))
    return call.set == name and arguments <= set(kernel["arguments"])


def _obstacles(name, cases, results, evidence):
    """In the order of STEPS: the step, and what went wrong in it."""
    for case in cases:
        if trouble := evidence.recorded["errors"].get(case) or _difference(case, evidence.recorded, evidence.baseline):
            yield 0, f"{case}, while recording: {trouble}"
    if not results:
        yield 0, "it is not in the recording"
    yield from ((0, call.reason) for call, _ in results if call.reason)
    for call, result in results:
        if not result:
            yield (
                1,
                evidence.failures.get(KernelSet.parse(call.document).version)
                or "no result was published: see sweep.log",
            )
    if name in evidence.missed and not set(cases).isdisjoint(evidence.stopped):
        yield 2, "the lock did not answer it: see locked.log"
    yield from ((2, f"{case}: {error}") for case in cases if (error := evidence.locked["errors"].get(case)))
    for case in cases:
        if difference := _difference(case, evidence.locked, evidence.baseline):
            yield 3, f"{case}: {difference}"


def _difference(case, run, baseline):
    for index, (got, expected) in enumerate(zip(run["outputs"][case], baseline["outputs"][case], strict=True)):
        if (got.shape, got.dtype) != (expected.shape, expected.dtype):
            return f"output {index} has another shape or dtype"
        error, largest = (got.double() - expected.double()).abs().max(), expected.double().abs().max()
        if not error <= _TOLERANCES.get(expected.dtype, 0) * largest:
            return f"output {index} is off by {error:.3g}, where its largest value is {largest:.3g}"
    return None
