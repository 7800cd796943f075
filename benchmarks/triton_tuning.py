"""A cold tune on a GPU, beside `triton.autotune`: each in a new process with empty caches.

Before the clock starts, both have compiled and run one trivial kernel, which pays for Triton's own start.
The two winners are then timed at length, in turn, by Triton's `do_bench`.
"""

import json
import os
import subprocess
import sys
import tempfile
from statistics import median

from benchmarks import harness

SIZES = (4096, 3072)


def _tune(name, side):
    import torch
    import triton

    import shapetune.triton
    from benchmarks.triton_kernels import KERNELS, softmax

    function, configs, key, make_call = KERNELS[name]
    tiny = torch.ones(1, 16, device="cuda")
    softmax[(1,)](tiny, tiny, 1, 16, WIDTH=16, ROWS=1)
    kernel = (shapetune.triton if side == "ours" else triton).autotune(configs, key)(function)
    results = []
    for size in SIZES:
        grid, args, kwargs = make_call(size, "cuda")
        torch.cuda.synchronize()
        seconds, _ = harness.timed(lambda: (kernel[grid](*args, **kwargs), torch.cuda.synchronize()))  # noqa: B023
        results.append((seconds, configs.index(kernel.best_config)))
    assert side != "ours" or [result.checked for result in kernel.results.values()] == ["agreement"] * len(SIZES)
    return results


def _slowdown(name, size, ours, theirs):
    import triton.testing

    from benchmarks.triton_kernels import KERNELS

    function, configs, _, make_call = KERNELS[name]
    grid, args, kwargs = make_call(size, "cuda")

    def time(index):
        settings = configs[index].all_kwargs()
        return triton.testing.do_bench(lambda: function[grid](*args, **kwargs, **settings), return_mode="median")

    return "the same config" if ours == theirs else f"{median(time(ours) / time(theirs) for _ in range(7)) - 1:+.1%}"


def main():
    harness.heading("Triton", "Kernel", "Shape", "Ours", "triton.autotune", "Sooner", "Our winner's time")
    for name in ("matmul", "softmax"):
        sides = []
        for side in ("ours", "theirs"):
            with tempfile.TemporaryDirectory() as folder:
                places = dict.fromkeys(("TRITON_CACHE_DIR", "XDG_CACHE_HOME", "XDG_DATA_HOME"), folder)
                output = subprocess.check_output(
                    [sys.executable, "-m", __spec__.name, name, side], env=os.environ | places
                )
            sides.append(json.loads(output.splitlines()[-1]))
        for size, label, (a, ours), (b, theirs) in zip(SIZES, ("first", "second"), *sides, strict=True):
            harness.row(name, label, f"{a:.2f} s", f"{b:.2f} s", f"{b / a:.1f}x", _slowdown(name, size, ours, theirs))


if __name__ == "__main__":
    print(json.dumps(_tune(*sys.argv[1:]))) if sys.argv[1:] else main()
