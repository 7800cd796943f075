"""Triton kernels under `torch.compile`: which configs reach the graph, and that the graph computes the right values."""

import pytest

import shapetune as st
from shapetune.client import recording
from tests.client import test_triton as kernels
from tests.client.test_takeover import LAST, install, kinds  # noqa: F401
from tests.client.test_triton import blocks, ones, tl, torch, triton

pytestmark = [*kernels.pytestmark, pytest.mark.slow]  # importing Dynamo takes seconds


def jitted(function):
    """PyTorch puts only a `JITFunction` in a graph, and with no GPU only the interpreter can run one."""
    kernel, runnable = triton.JITFunction(function), triton.jit(function)

    def run(*args, **kwargs):
        LAST["block"] = kwargs.get("BLOCK")
        LAST["launches"] = LAST.get("launches", 0) + (not kwargs["warmup"])
        return runnable.run(*args, **kwargs)

    kernel.run = run
    return kernel


@jitted
def double(x, y, n, BLOCK: tl.constexpr, EVEN: tl.constexpr = False):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, 2 * tl.load(x + at, at < n), at < n)


def smallest_wins(call, quantiles):
    call()
    return [float(LAST["block"])] * 3


def tuned(*sizes, function=double, decorator=None, **options):
    decorator = decorator or st.triton.autotune
    options = {"tuner": st.Tuner()} | options if decorator is st.triton.autotune else options
    return decorator(blocks(*sizes), key=["n"], do_bench=smallest_wins, **options)(function)


def program_of(kernel, programs=None):
    def program(x):
        y, n = torch.zeros_like(x), len(x)
        kernel[lambda meta: (programs or (n + meta["BLOCK"] - 1) // meta["BLOCK"],)](x + 1, y, n)
        return y

    return program


class Graphs(list):
    """A backend that keeps each graph and the `blocks` of each kernel in it, and runs it as it is."""

    def __init__(self):
        self.blocks = []

    def __call__(self, graph, inputs):
        from torch._higher_order_ops.triton_kernel_wrap import kernel_side_table

        self.append(graph)
        nodes = (node for node in graph.graph.nodes if "kernel_idx" in node.kwargs)
        found = (kernel_side_table.get_kernel(node.kwargs["kernel_idx"]) for node in nodes)
        self.blocks += [[config.kwargs["BLOCK"] for config in kernel.configs] for kernel in found]
        return graph


@pytest.fixture
def graphs(monkeypatch):
    monkeypatch.setattr("torch.utils._triton.has_triton", lambda: True)
    torch.compiler.reset()
    return Graphs()


def check(program, graphs, x, **options):
    assert torch.equal(torch.compile(program, backend=graphs, fullgraph=True, **options)(x), 2 * x + 2)


@pytest.mark.parametrize("is_taken_over", [False, True])
def test_the_graph_gets_the_winner_that_another_process_stored(graphs, install, is_taken_over):  # noqa: F811
    program_of(tuned(64, 16, 32), programs=2)(ones(64))  # which the smallest block does not cover
    if is_taken_over:
        install()
    LAST["launches"] = 0
    check(program_of(tuned(64, 16, 32, decorator=is_taken_over and triton.autotune), programs=2), graphs, ones(64))
    assert (graphs.blocks, LAST["launches"]) == ([[32]], 1)


def test_an_autotuner_that_is_not_taken_over_is_left_alone(graphs):
    program_of(tuned(64, 32))(ones(64))
    check(program_of(tuned(64, 32, decorator=triton.autotune)), graphs, ones(64))
    assert graphs.blocks == [[64, 32]]


def test_a_miss_is_tuned_and_checked_on_stand_ins_and_leaves_no_trace(graphs):
    before = torch.get_rng_state()
    check(program_of(tuned(64, 16, 32), programs=2), graphs, ones(64))
    assert graphs.blocks == [[32]] and torch.equal(torch.get_rng_state(), before)
    program_of(tuned(64, 16, 32, tuner=st.Tuner(on_miss="fail")), programs=2)(ones(64))


def test_a_tune_on_stand_ins_does_not_spare_a_plain_call_its_check(graphs):
    program = program_of(tuned(64, 128, 256))
    check(program, graphs, ones(300))
    LAST["launches"] = 0
    program(ones(300))
    assert LAST["launches"] > 1


def test_a_symbolic_size_adds_no_guards_but_those_of_pruning_and_heuristics(graphs):
    prune = {
        "early_config_prune": lambda configs, named, **_: [c for c in configs if 4 * c.kwargs["BLOCK"] >= named["n"]]
    }
    function = triton.heuristics({"EVEN": lambda named: named["BLOCK"] > 16})(double)
    program = program_of(tuned(128, 64, 32, 16, function=function, prune_configs_by=prune), programs=4)
    for n in (40, 50, 64, 200):
        check(program, graphs, ones(n), dynamic=True)
    assert graphs.blocks == [[16], [64]]


def test_a_lock_alone_serves_a_graph_and_a_miss_can_be_made_to_fail(graphs, monkeypatch, tmp_path):
    program_of(tuned(128, 32))(ones(64))
    st.export_lock(tmp_path / "winners.lock")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "elsewhere"))
    program = program_of(tuned(128, 32, tuner=st.Tuner(lock=tmp_path / "winners.lock", on_miss="fail")))
    check(program, graphs, ones(64))
    assert graphs.blocks == [[32]]
    with pytest.raises(Exception, match="double has no result"):
        check(program, graphs, ones(64).half())


def test_a_compiled_call_is_recorded_under_its_eager_key_and_runs_one_config(graphs, monkeypatch, tmp_path):
    def record(name, run):
        monkeypatch.setenv("SHAPETUNE_RECORD", str(tmp_path / name))
        run(program_of(st.triton.autotune(blocks(64, 32), key=["n"], tuner=st.Tuner())(double)))
        return recording.read(tmp_path / name)

    (compiled,) = record("compiled", lambda program: check(program, graphs, ones(100), dynamic=True))
    (eager,) = record("eager", lambda program: program(ones(100)))
    assert (compiled.subject, compiled.signature) == (eager.subject, eager.signature)
    assert [config["grid"][0] for config in compiled.document["tunables"][0]["configs"]] == ["2", "4"]
    assert graphs.blocks == [[64]]


def test_with_integer_tensors_a_miss_is_named_and_left_to_pytorch(graphs, caplog):
    program, x = program_of(tuned(64, 32)), ones(64).long()
    check(program, graphs, x)  # this backend launches as usual, which tunes
    assert "torch.compile chooses among all of its configs: it takes a tensor of integers" in caplog.text
    torch.compiler.reset()
    check(program, graphs, x)
    assert graphs.blocks == [[64, 32], [32]]


def test_inductors_cache_key_follows_the_winner(graphs):
    from torch._inductor.codecache import FxGraphHashDetails

    kernel, keys = tuned(64, 32), []
    for config in (*kernel.configs, kernel.configs[0]):
        kernel.cache[32, "torch.float32", "torch.float32"] = config
        torch.compiler.reset()
        check(program_of(kernel), graphs, ones(32))
        keys.append(FxGraphHashDetails(graphs[-1], [], {}, []).user_defined_triton_source)
    assert graphs.blocks == [[64], [32], [64]] and keys[0] == keys[2] != keys[1]


IN_AN_OP = st.triton.autotune(blocks(64, 16, 32), key=["n"], do_bench=smallest_wins)(double)


def test_a_triton_op_gets_the_winner_and_stays_out_of_the_cache_that_would_not_notice_another(graphs, install):  # noqa: F811
    from torch._functorch._aot_autograd.autograd_cache import BypassAOTAutogradCache
    from torch._functorch.aot_autograd import aot_function

    @torch.library.triton_op("shapetune_tests::double", mutates_args=())
    def op(x: torch.Tensor) -> torch.Tensor:
        y = torch.zeros_like(x)
        torch.library.wrap_triton(IN_AN_OP)[(2,)](x, y, x.numel())
        return y

    log = install()
    assert aot_function(lambda x: op(x), graphs, dynamic=True)(ones(64)).tolist() == [2] * 64
    assert (graphs.blocks, kinds(log)) == ([[32]], ["tuned"])
    with pytest.raises(BypassAOTAutogradCache):
        torch._library.triton.get_triton_kernels_for_op("shapetune_tests::double")


@pytest.mark.parametrize("has_triton", [False, True])
def test_a_kernel_that_cannot_be_in_a_graph_is_launched_as_usual_and_not_traced(graphs, monkeypatch, has_triton):
    monkeypatch.setattr("torch.utils._triton.has_triton", lambda: has_triton)
    kernel = tuned(64, 32, pre_hook=lambda named, reset_only=False: None)

    def program(x):
        kernel[(2,)](x + 1, y := torch.zeros_like(x), 64)
        kernel.run(y, x, 64, grid=(2,), warmup=False)
        return x - 1

    for _ in range(2):
        assert torch.compile(program, backend=graphs)(ones(64)).tolist() == [7] * 64
    assert kernel.best_config.kwargs == {"BLOCK": 32}
    assert not any("shapetune/" in (node.stack_trace or "") for graph in graphs for node in graph.graph.nodes)
