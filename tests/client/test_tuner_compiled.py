"""`Tuner.execute` inside a function that `torch.compile` compiles."""

import subprocess
import sys
from importlib.util import find_spec

import pytest

# The tuner is made, and is warm, before PyTorch is imported.
PROGRAM = """
import sys
import numpy as np, shapetune as st

traced = []

def twice(x):
    traced.append("torch" in sys.modules and sys.modules["torch"].compiler.is_compiling())
    return x * 2

tuner, doubling = st.Tuner(), st.TunableSet("doubling", len, [twice, lambda x: twice(x)], reference=twice)
tuner.execute(doubling, np.ones(3))
assert "torch" not in sys.modules
import torch

graphs = []

def backend(graph, inputs):
    graphs.append([getattr(node.target, "__name__", node.target) for node in graph.graph.nodes if "call" in node.op])
    return graph.forward

layer = torch.compile(lambda x: tuner.execute(doubling, x.sin()).cos(), backend=backend, dynamic=True)
for length in (5, 5, 40, 41):
    x = torch.randn(length)
    torch.testing.assert_close(layer(x), (2 * x.sin()).cos())
    torch.compiler.reset() if length == 40 else None
assert not any(traced) and tuner.result(doubling, 41).checked == "reference"
print(graphs)
"""


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("torch"), reason="it needs PyTorch")
def test_neither_the_tuner_nor_a_candidate_is_traced():
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM], text=True)
    assert printed.strip() == str([["sin"], ["cos"]] * 2)
