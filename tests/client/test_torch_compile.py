"""`client.kernel` as a PyTorch custom operator."""

import os
import subprocess
import sys

import numpy as np
import pytest

import shapetune as st
from tests.service_process import TOKEN
from tests.sets import N, X, Y, make_set, python

torch = pytest.importorskip("torch")
KEY = {"N": "anchor(N, min=64)"}


class Graphs(list):
    """A backend that keeps what it is given, and compiles it as `aot_eager` does."""

    def __call__(self, graph, inputs):
        self.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    @property
    def operator(self):
        (found,) = {node.target for node in self[-1].graph.nodes if str(node.target).startswith("shapetune.")}
        return found.default


@pytest.fixture
def graphs():
    torch.compiler.reset()
    return Graphs()


def kernel_of(client, source, args, key=KEY):
    return client.kernel(make_set(python(source, "k"), args=args, reference="k", key=key))


@pytest.fixture
def step(client):
    """It has an `inout`, two outputs of other sizes and dtypes, a float and an integer."""
    args = [
        X | {"role": "inout"},
        {"name": "twice", "shape": ["2 * n + extra"], "dtype": "float32", "role": "out"},
        {"name": "total", "shape": [], "dtype": "float64", "role": "out"},
        {"name": "alpha", "dtype": "float32", "value": 0.5},
        {"name": "extra", "dtype": "int32", "value": 1},
        N,
    ]
    source = "def f(x, twice, total, alpha):\n x += alpha\n twice[:] = xp.resize(x, len(twice))\n total[...] = x.sum()"
    return kernel_of(client, source, args)


def test_one_graph_serves_every_length_and_value_of_an_integer(step, graphs):
    def layer(x, extra):
        same, twice, total = step(x, 0.25, extra=extra)
        return same * 2, twice[1:] + twice.shape[0], total

    compiled = torch.compile(layer, backend=graphs, fullgraph=True, dynamic=True)
    for length, extra in [(5, 2), (9, 3), (33, 7)]:
        ours, theirs = (x := torch.randn(length)), x.clone()
        torch.testing.assert_close(compiled(ours, extra), layer(theirs, extra))
        torch.testing.assert_close(ours, theirs)
    assert len(graphs) == 1
    torch.library.opcheck(graphs.operator, (torch.randn(7), 0.25, 3))


def test_a_given_output_is_written_through_a_view_and_returned(client, graphs):
    double = kernel_of(client, "def f(x): return 2 * x", [X, Y])

    def layer(x, cache):
        double(x + 1, y=cache[:, 1]).add_(1)
        return cache.sum()

    x, cache = torch.randn(6), torch.zeros(6, 3)
    total = torch.compile(layer, backend=graphs, fullgraph=True)(x, cache)
    torch.testing.assert_close(cache, torch.stack([0 * x, 2 * x + 3, 0 * x], 1))
    torch.testing.assert_close(total, cache.sum())
    torch.library.opcheck(graphs.operator, (x, torch.zeros(6)))


@pytest.mark.slow
def test_sizes_that_are_solved_for_or_given_as_a_shape_stay_dynamic(client, graphs):
    args = [X | {"shape": ["N + 1"]}, Y | {"shape": ["N", "C"]}]
    spread = kernel_of(client, "def f(x, y): y[:] = xp.diff(x)[:, None]", args)
    steps = kernel_of(client, "def f(x): return xp.diff(x)", [args[0], Y])

    def layer(x):
        return spread(x, y=st.Shape((len(x) - 1, 3))) + steps(x)[:, None]

    compiled = torch.compile(layer, backend=graphs, fullgraph=True, dynamic=True)
    for x in map(torch.randn, (5, 8, 21)):
        torch.testing.assert_close(compiled(x), 2 * x.diff()[:, None].expand(-1, 3))
    assert len(graphs) == 1


def test_leading_dimensions_stay_dynamic_beside_a_transposed_weight(client, graphs):
    matmul, weight = client.kernel("matmul"), torch.randn(50, 33)
    compiled = torch.compile(lambda x: matmul(x, weight.T).flatten(1), backend=graphs, fullgraph=True, dynamic=True)
    for x in (torch.randn(2, 3, 33), torch.randn(2, 4, 33), torch.randn(4, 2, 33)):
        torch.testing.assert_close(compiled(x), (x @ weight.T).flatten(1), atol=1e-4, rtol=1e-4)
    assert len(graphs) == 1


def test_each_kernel_keeps_its_own_code_in_a_shared_function(client, graphs):
    kernels = {factor: kernel_of(client, f"def f(x): return {factor} * x", [X, Y]) for factor in (2, 3)}
    compiled, x = torch.compile(lambda kernel, x: kernel(x), backend=graphs, fullgraph=True), torch.ones(4)
    assert [compiled(kernels[factor], x)[0] for factor in (2, 3, 2)] == [2, 3, 2]
    assert torch.compile(kernels[3], backend=graphs, fullgraph=True)(x)[0] == 3


@pytest.mark.slow
def test_an_expression_is_an_operator_too(client, graphs):
    axpy, x = client.kernel(st.elementwise("a * x + y", scalars="a")), torch.randn(100)
    compiled = torch.compile(lambda x: axpy(2.5, x, y=x.sin()), backend=graphs, fullgraph=True)
    torch.testing.assert_close(compiled(x), 2.5 * x + x.sin())


@pytest.mark.slow
def test_a_compiled_kernel_never_drops_a_gradient(client, graphs):
    double, weight = kernel_of(client, "def f(x): return 2 * x", [X, Y]), torch.ones(4, requires_grad=True)
    compiled = torch.compile(lambda x: (double(x) * weight).sum(), backend=graphs)
    compiled(torch.ones(4)).backward()
    assert weight.grad.tolist() == [2] * 4
    with torch.no_grad():
        assert compiled(weight) == 8
    for call in (graphs.operator, compiled):
        with pytest.raises(st.InvalidRequest, match="no gradient"):
            call(weight)
    torch.compiler.reset()
    with pytest.raises(Exception, match="no gradient"):
        torch.compile(lambda x: double(x), backend=graphs, fullgraph=True)(weight)


def test_numpy_arrays_and_bad_calls_in_a_compiled_function(client, graphs):
    double = kernel_of(client, "def f(x): return 2 * x", [X, Y])
    assert torch.compile(lambda x: double(x + 1), backend=graphs)(np.ones(3, "float32")).tolist() == [4] * 3
    with pytest.raises(Exception, match="N is 4 here but 3"):
        torch.compile(lambda x: double(x, y=torch.ones(4)), backend=graphs, fullgraph=True)(torch.ones(3))


@pytest.mark.slow
def test_an_exported_program_keeps_the_call(client):
    double = kernel_of(client, "def f(x): return 2 * x", [X, Y])

    class Layer(torch.nn.Module):
        def forward(self, x):
            return double(x) + 1

    program = torch.export.export(Layer(), (torch.ones(4),), dynamic_shapes=[{0: torch.export.Dim("length")}])
    assert program.module()(torch.ones(7)).tolist() == [3] * 7


@pytest.mark.slow
def test_torch_is_imported_only_by_the_program_and_may_come_after_the_kernel(service):
    code = """
import sys, numpy as np, shapetune as st
softmax = st.Client().kernel("softmax")
softmax(np.ones((64, 128), "float32"))
assert "torch" not in sys.modules
import torch
x = torch.randn(64, 128)
torch.testing.assert_close(torch.compile(lambda x: softmax(x), backend="eager", fullgraph=True)(x), x.softmax(-1))"""
    environment = os.environ | {"SHAPETUNE_URL": service.url, "SHAPETUNE_TOKEN": TOKEN}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
