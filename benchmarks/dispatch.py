"""What a warm call costs before the winner runs, beside `triton.autotune`; and what importing costs.

The winners are replaced by a function that does nothing, and the cost of calling that directly is taken off.
"""

import compileall
import os
import subprocess
import sys
import tempfile
import timeit
from functools import partial
from statistics import median
from types import SimpleNamespace
from unittest import mock

import numpy as np

import shapetune as st
from benchmarks import harness

METHODS = ("run", "__getitem__", "_bench")


def nothing(*args, **kwargs):
    pass


def microseconds(calls, number=20_000, count=15):
    """The best of many short runs of each, taken in turn."""
    rounds = [[timeit.timeit(call, number=number) / number * 1e6 for call in calls] for _ in range(count)]
    return map(min, zip(*rounds, strict=True))


def dispatch(client):
    import triton

    from benchmarks.triton_kernels import KERNELS

    function, configs, key, make_call = KERNELS["matmul"]
    grid, args, _ = make_call(16, "cpu")
    theirs = triton.autotune(configs[:2], key, do_bench=lambda call, quantiles: [1, 1, 1])(function)
    ours = st.triton.autotune(configs[:2], key)(function)
    # `install` changes Triton's own class, so the peer keeps its methods in a class of its own.
    theirs.__class__ = type("Peer", (type(theirs),), {name: getattr(type(theirs), name) for name in METHODS})
    with mock.patch.dict(os.environ):  # the interpreters whose imports are timed are left alone
        st.triton.install()
    taken_over, by_keyword = (triton.autotune(configs[:2], key)(function) for _ in range(2))
    keywords = dict(zip(function.arg_names, args, strict=False))
    by_keyword[grid](**keywords)
    for kernel in (theirs, ours, taken_over, by_keyword):
        kernel[grid](*args)
        kernel.fn = SimpleNamespace(run=nothing)
    settings, (a, b, *_) = configs[0].all_kwargs(), args
    tuner, products = st.Tuner(), st.TunableSet("product", lambda a, b: (a.shape, b.shape, a.dtype), [nothing])
    tuner.execute(products, a, b)

    matmul, x = client.kernel("matmul"), np.ones((8, 8), np.float32)
    matmul(x, x)
    matmul._launches = dict.fromkeys(matmul._launches, nothing)

    launch, named_launch, call, peer, named_peer, decorated, installed, named, functions, kernels = microseconds(
        [
            lambda: nothing(*args, grid=grid, warmup=False, **settings),
            lambda: nothing(**keywords, grid=grid, warmup=False, **settings),
            lambda: nothing(a, b),
            lambda: theirs[grid](*args),
            lambda: theirs[grid](**keywords),
            lambda: ours[grid](*args),
            lambda: taken_over[grid](*args),
            lambda: by_keyword[grid](**keywords),
            lambda: tuner.execute(products, a, b),
            lambda: matmul(x, x),
        ],
        number=2000,
        count=150,
    )
    harness.heading(f"Warm dispatch, Triton {triton.__version__}", "Call", "Ours", "triton.autotune", "Faster")
    for label, cost, their_cost in [
        ("shapetune.triton.autotune", decorated - launch, peer - launch),
        ("triton.autotune, taken over", installed - launch, peer - launch),
        ("The same, called with keywords", named - named_launch, named_peer - named_launch),
        ("Tuner.execute", functions - call, peer - launch),
        ("client.kernel", kernels - call, peer - launch),
    ]:
        harness.row(label, f"{cost:.2f} µs", f"{their_cost:.2f} µs", f"{their_cost / cost:.1f}x")


def whole_calls(client):
    harness.heading("client.kernel('matmul'), whole calls", "Size", "Winner", "Its own time", "The call", "a @ b")
    for size in (16, 96, 700):
        matmul, a = client.kernel("matmul"), np.ones((size, size), np.float32)
        winner = client.tune("matmul", a=a, b=a).winner
        times = microseconds([partial(matmul, a, a), partial(np.matmul, a, a)], number=max(2, 10**6 // size**2))
        harness.row(size, winner.tunable, *(f"{time:,.1f} µs" for time in (winner.time_us, *times)))


def imports():
    compileall.compile_dir(st.__path__[0], quiet=1)  # as installing it would
    statements = ["import httpx, pydantic, numpy", "import shapetune", "from shapetune import Client, Tuner"]

    def seconds(statement):
        code = f"import time; start = time.perf_counter(); {statement}; print(time.perf_counter() - start)"
        return float(subprocess.check_output([sys.executable, "-c", code]))

    times = [median(column) for column in zip(*([seconds(s) for s in statements] for _ in range(11)), strict=True)]
    harness.heading("Importing", "Statement", "Time", "Ratio")
    for statement, time in zip(statements, times, strict=True):
        harness.row(f"`{statement}`", f"{time * 1e3:.0f} ms", f"{time / times[0]:.2f}x")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"TRITON_INTERPRET": "1", "XDG_CACHE_HOME": folder, "XDG_DATA_HOME": folder}
        with harness.fresh_service("cpu") as service:
            dispatch(service.client)
            whole_calls(service.client)
        imports()
