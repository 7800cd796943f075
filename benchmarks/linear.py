"""A decoder's linear layer, `matmul(x, W.T)`, beside PyTorch's `F.linear`. Both are whole calls on tensors."""

import os
import tempfile
import timeit
from functools import partial

import torch

from benchmarks import harness

INPUTS, OUTPUTS = 576, 1536


def microseconds(calls, device):
    """The best of many short runs of each. Each has a turn of several runs, since a library's threads spin a while."""
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None

    def run(call):
        for _ in range(20):
            call()
        wait()

    turns = [[min(timeit.repeat(partial(run, call), number=1, repeat=10)) for call in calls] for _ in range(5)]
    return [min(times) / 20 * 1e6 for times in zip(*turns, strict=True)]


def compare(client, device, dtype):
    matmul, weight = client.kernel("matmul"), torch.randn(OUTPUTS, INPUTS, dtype=dtype, device=device)
    for rows in (1, 4, 16):
        x = torch.randn(1, rows, INPUTS, dtype=dtype, device=device)
        winner = client.tune("matmul", a=x, b=weight.T, device=device).winner
        linear = partial(torch.nn.functional.linear, x, weight)
        torch.testing.assert_close(matmul(x, weight.T), linear(), rtol=2e-2, atol=1e-2)
        ours, theirs = microseconds([lambda x=x: matmul(x, weight.T), linear], device)
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        (alone,) = microseconds([linear], device)
        torch.set_num_threads(threads)
        times = (f"{time:,.0f} µs" for time in (ours, theirs, alone))
        harness.row(str(dtype).removeprefix("torch."), rows, f"`{winner.name}`", *times, f"{theirs / ours:.2f}x")


if __name__ == "__main__":
    device = harness.parser(__doc__).parse_args().device
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"XDG_CACHE_HOME": folder, "XDG_DATA_HOME": folder}
        with harness.fresh_service(device) as service:
            title = f"Rows by {INPUTS} by {OUTPUTS}: {harness.describe(service.client)}"
            harness.heading(title, "Dtype", "Rows", "Winner", "Ours", "`F.linear`", "On one thread", "Faster")
            for dtype in (torch.float32, torch.bfloat16):
                compare(service.client, device, dtype)
