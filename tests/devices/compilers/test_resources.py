"""The compiler's report, and the launches that it rules out."""

import pytest

from shapetune.devices.cuda import nvrtc
from shapetune.devices.cuda.limits import why_unlaunchable
from shapetune.devices.sources import CompileError
from shapetune.server.worker.binary_cache import BinaryCache
from shapetune.spec.recipe import Binary, Call, Entry, Resources, Step, Unit
from tests.sets import GPU

SOURCE = """
__global__ void hungry(float *x, int n) {
    float kept[96];
    for (int i = 0; i < 96; i++) kept[i] = x[i];
    for (int round = 0; round < n; round++)
        for (int i = 0; i < 96; i++) kept[i] = kept[i] * kept[(i + 1) % 96] + 1;
    for (int i = 0; i < 96; i++) x[i] = kept[i];
}
template <int SIZE> __global__ void __launch_bounds__(96) staged(float *x, int n) {
    __shared__ float stage[SIZE];
    stage[threadIdx.x] = x[0];
    __syncthreads();
    x[1] = stage[n];
}"""


def compiled(*entries, arch="sm_90a", flags=()):
    return nvrtc.compile_unit(Unit("cuda", SOURCE, tuple(Entry(name, ()) for name in entries), flags=flags), arch)


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a"])
def test_each_entry_has_its_own_report(arch):
    small, hungry, large = compiled("staged<100>", "hungry", "staged<1000>", arch=arch).resources
    assert [(used.shared_bytes, used.max_threads) for used in (small, hungry, large)] == [
        (400, 96),
        (0, None),
        (4000, 96),
    ]
    assert small.registers < 96 < hungry.registers
    assert hungry.spill_store_bytes == hungry.stack_bytes == 0


def test_spills_are_reported_beside_a_sets_own_assembler_options():
    (used,) = compiled("hungry", flags=("--maxrregcount=32", "--ptxas-options=-O2")).resources
    assert used.registers <= 32
    assert min(used.spill_store_bytes, used.spill_load_bytes, used.stack_bytes) > 0


def test_an_error_is_not_buried_in_the_report():
    with pytest.raises(CompileError, match="too much shared data") as error:
        compiled("hungry", "staged<100000>", arch="sm_80")
    assert "registers" not in str(error.value)


@pytest.mark.parametrize(
    ("used", "launch", "words"),
    [
        ({"registers": 64}, {"block": (32, 32)}, None),
        ({"registers": 65}, {"block": (32, 32)}, "1024 threads of 65 registers"),
        ({"registers": 168}, {"block": (384,)}, None),
        ({"registers": 168}, {"block": (385,)}, "take 86016"),
        ({}, {"block": (64, 32)}, "2048 threads"),
        ({}, {"block": (1, 1, 65)}, "block (1, 1, 65)"),
        ({}, {"grid": (2**31 - 1, 65535)}, None),
        ({}, {"grid": (1, 65536)}, "grid (1, 65536)"),
        ({"max_threads": 96}, {"block": (128,)}, "__launch_bounds__ allow 96"),
        ({"shared_bytes": 448}, {"shared": 232_000}, None),
        ({"shared_bytes": 449}, {"shared": 232_000}, "232449 bytes of shared memory"),
    ],
)
def test_a_launch_is_ruled_out_only_past_a_limit(used, launch, words):
    modest = Resources(16, 0, 0, 0, 0, None)
    binary = Binary.of("cuda", b"", ["first", "second"], [modest, Resources(**vars(modest) | used)])
    call = Call((Step((), (1,), (1,)), Step((), **{"grid": (1,), "block": (1,)} | launch)))
    reason = why_unlaunchable(binary, call, GPU)
    assert reason is None if words is None else words in reason


def test_the_cache_keeps_the_report(tmp_path):
    unit, binary = Unit("cuda", SOURCE, ()), compiled("staged<100>")
    BinaryCache(tmp_path, "toolchain", 2**20).put(unit, binary)
    assert BinaryCache(tmp_path, "toolchain", 2**20).get(unit).resources == binary.resources != ()
