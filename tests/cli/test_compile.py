import json

import pytest

from shapetune.server.worker.dry_run import MAX_COMPILED, DryRun
from shapetune.spec.files import read_set
from shapetune.spec.kernel_set import KernelSet
from shapetune.spec.properties import typical_gpu
from tests.kernels.catalogue import SETS
from tests.sets import DOUBLE, EXAMPLES, kernel, make_set

STAGED = "__shared__ float s[256]; s[threadIdx.x] = x[0]; __syncthreads(); y[0] = s[n];"


def chosen(kernel_set, arch="sm_90", **given):
    dry_run = DryRun(kernel_set, typical_gpu(arch), given)
    return {candidate.name: problem.values for candidate, problem in dry_run.chosen}


def test_it_shows_what_each_candidate_uses_and_what_cannot_launch(shapetune, tmp_path):
    staged = kernel("k", STAGED, "cuda", block=[256], shared="KB * 1024", params={"KB": [0, 98, 99]})
    broken = kernel("broken", "nonsense;", "cuda")
    (tmp_path / "set.json").write_text(json.dumps(make_set(staged, broken, kernel("for_the_cpu"))))
    done = shapetune("compile", "set.json", "--arch", "sm_86")
    rows = {line.split()[0]: line for line in done.stdout.splitlines()}
    assert rows["candidate"].split()[3:8] == ["threads", "registers", "shared", "stack", "spills"]
    assert rows["k[KB=98]"].split()[3:] == [str(99 * 1024), "0", "0/0", "compiled"]
    assert "cannot_launch: it needs 102400 bytes of shared memory" in rows["k[KB=99]"]
    assert 'identifier "nonsense" is undefined' in rows["broken"]
    assert "for_the_cpu" not in rows
    assert (done.returncode, done.stderr.splitlines()[-1]) == (1, "shapetune: 1 of 4 candidates did not compile")


def test_a_built_in_set_compiles_with_no_service_and_reports_as_json(shapetune):
    done = shapetune("compile", "sum", "x=3x100000", "--arch=sm_90", "--dtype=bfloat16", "--json")
    report = json.loads(done.stdout)
    assert (done.returncode, report["arch"], report["dims"]) == (0, "sm_90a", {"M": 3, "N": 100000})
    assert {(c["status"], c["dtypes"]["T"], c["optimization_factor"]) for c in report["candidates"]} == {
        ("compiled", "bfloat16", 2)
    }
    first, second = report["candidates"][-1]["launches"]
    assert (first["entry"], second["entry"]) == ("sum_rows<float>", "add_parts")
    assert first["resources"]["registers"] > second["resources"]["registers"] > 0


def test_a_registered_set_comes_from_the_service(connected, client):
    name = client.register(make_set(kernel("k", DOUBLE, "cuda"))).name
    assert connected("compile", name).stdout.endswith("1 compiled.\n")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["sum", "--arch=sm_9"], "--arch: unknown architecture 'sm_9'"),
        (["sum", "--dtype=int8"], "sum requires T in"),
        (["sum", "--dtype=float64"], "rules out every cuda candidate"),
        (["sum", "z=4"], "unknown argument 'z'"),
    ],
)
def test_a_mistake_is_told_in_one_line(shapetune, arguments, words):
    done = shapetune("compile", *arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert words in done.stderr


def test_what_is_left_open_rules_no_candidate_out():
    tile, small = "tensor_cores[BM=64,BN=64,BK=32,STAGES=3]", "in_registers[VEC=2,ITEMS=1,PACK=False]"
    assert chosen(SETS["matmul"])[tile]["T"] == "float16"
    assert tile not in chosen(SETS["matmul"], T="float32") | chosen(SETS["matmul"], "sm_75")
    assert small in chosen(SETS["softmax"], M=9999)
    assert small not in chosen(SETS["softmax"], N=9999)
    convolution = KernelSet.parse(read_set(EXAMPLES / "convolution/convolution.toml"))
    assert {(values["H"], values["F"]) for values in chosen(convolution).values()} == {(1024, 8)}


def test_a_space_of_billions_is_sampled_and_a_small_tunable_beside_it_is_not():
    params = {f"P{index}": list(range(10)) for index in range(10)}
    huge = kernel("huge", DOUBLE, "cuda", params=params, requires=["P0 + P1 == 3"])
    kernel_set = KernelSet.parse(make_set(huge, kernel("small", DOUBLE, "cuda", params={"Q": [1, 2]})))
    dry_run = DryRun(kernel_set, typical_gpu("sm_80"), {})
    *sampled, one, two = (candidate for candidate, _ in dry_run.chosen)
    assert (dry_run.is_sample, dry_run.total, len(dry_run.chosen)) == (True, 10**10 + 2, MAX_COMPILED)
    assert (one.name, two.name) == ("small[Q=1]", "small[Q=2]")
    assert {(c.params["P0"], c.params["P1"]) for c in sampled} == {(0, 3), (1, 2), (2, 1), (3, 0)}
