"""Seeded samples of the two benchmarks that measure the checker from outside."""

import random
from dataclasses import replace

import pytest

from benchmarks.mutation.mutants import choose
from benchmarks.mutation.subjects import subjects
from benchmarks.mutation.verdicts import Fate, judge, tune
from benchmarks.right_kernels.collection import halves
from benchmarks.right_kernels.confirmation import unconfirmed
from benchmarks.right_kernels.rejections import rejections


@pytest.mark.parametrize(("seed", "count"), [(1, 3), pytest.param(2, 30, marks=pytest.mark.slow)])
def test_mutants_are_never_served(service, tmp_path, seed, count):
    cpu = next(device for device in service.client.devices() if device.kind == "cpu")
    mutants, _ = choose(subjects(cpu.properties["vector_bytes"]), count, seed, tmp_path, tmp_path / "opinions")
    assert len(mutants) == count
    for oracle in {mutant.oracle for mutant in mutants}:
        assert tune(service.client, oracle.subject.kernel, oracle.cases[0])[1] is None, oracle.subject.name
    verdicts = [(mutant, judge(service, mutant)) for mutant in mutants]
    assert [f"{mutant}\n{verdict.detail}" for mutant, verdict in verdicts if verdict.fate is Fate.MISSED] == []


@pytest.mark.parametrize(("seed", "count"), [(1, 2), pytest.param(2, 12, marks=pytest.mark.slow)])
def test_right_kernels_are_not_rejected(client, seed, count):
    sample = random.Random(seed).sample(halves()["development"], count)
    assert [right.name for right in sample if unconfirmed(right)] == []
    assert {right.name: found for right in sample if (found := rejections(client, right))} == {}


@pytest.mark.slow
def test_a_wrong_kernel_among_the_right_ones_would_show(client):
    right = next(right for right in halves()["development"] if right.name == "scan.serial")
    tunable = right.kernel.tunable | {"source": right.kernel.tunable["source"].replace("sum = 0", "sum = 1")}
    wrong = replace(right, kernel=replace(right.kernel, document=right.kernel.document | {"tunables": [tunable]}))
    assert unconfirmed(wrong)
    assert {rejection.stage for rejection in rejections(client, wrong)} == {"tune"}
