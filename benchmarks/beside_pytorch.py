"""The built-in sets beside PyTorch's own operations, as whole calls on tensors, with both free to use all cores.

`matmul(x, W.T)` is a decoder's linear layer, and its peer is `F.linear`.
"""

import os
import tempfile
import time
import timeit
from functools import partial
from statistics import geometric_mean

import torch
from torch.nn import functional

from benchmarks import harness

ROWS = [(256, 1024), (1024, 1024), (2048, 2048), (32, 50257), (2049, 255), (20_000, 17)]
PRODUCTS = [(rows, 576, 1536) for rows in (1, 4, 16)]


def linear(kernel, random, m, k, n):
    x, weight = random(1, m, k), random(n, k)
    return {"a": x, "b": weight.T}, lambda: kernel(x, weight.T), partial(functional.linear, x, weight)


def softmax(kernel, random, m, n):
    x = random(m, n)
    return {"x": x}, partial(kernel, x), partial(torch.softmax, x, -1)


def rmsnorm(kernel, random, m, n):
    x, weight = random(m, n), random(n)
    return {"x": x}, partial(kernel, x, weight), partial(functional.rms_norm, x, (n,), weight, 1e-6)


CASES = {"matmul": (linear, PRODUCTS), "softmax": (softmax, ROWS), "rmsnorm": (rmsnorm, ROWS)}


def microseconds(calls, device):
    """The best of many short runs of each. A pause between their turns lets a library's threads stop spinning."""

    def run(call):
        for _ in range(5):
            call()
        if device == "cuda":
            torch.cuda.synchronize()

    def turn(call):
        time.sleep(0.03)
        return min(timeit.repeat(partial(run, call), number=1, repeat=6)) / 5 * 1e6

    return [min(times) for times in zip(*([turn(call) for call in calls] for _ in range(4)), strict=True)]


def compare(client, name, device, dtype):
    (make, shapes), random = CASES[name], partial(torch.randn, dtype=getattr(torch, dtype), device=device)
    harness.heading(f"{name}, {dtype}", "Shape", "Winner", "Ours", "PyTorch", "Faster")
    ratios = []
    for shape in shapes:
        arrays, *calls = make(client.kernel(name), random, *shape)
        time.sleep(0.1)
        winner = client.tune(name, arrays, device=device).winner
        torch.testing.assert_close(*(call() for call in calls), rtol=2e-2, atol=1e-2)
        ours, theirs = microseconds(calls, device)
        ratios.append(theirs / ours)
        cells = (f"`{winner.name}`", f"{ours:,.0f} µs", f"{theirs:,.0f} µs", f"{ratios[-1]:.2f}x")
        harness.row("x".join(map(str, shape)), *cells)
    print(f"\nMean {geometric_mean(ratios):.2f}x, least {min(ratios):.2f}x")


if __name__ == "__main__":
    parser = harness.parser(__doc__)
    parser.add_argument("names", nargs="*", default=list(CASES), help=f"Any of {', '.join(CASES)}")
    parser.add_argument("--dtype", default="float32")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"XDG_CACHE_HOME": folder, "XDG_DATA_HOME": folder}
        with harness.fresh_service(options.device) as service:
            print(harness.describe(service.client))
            for name in options.names:
                compare(service.client, name, options.device, options.dtype)
