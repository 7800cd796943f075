"""Kernel Tuner on one workload, in a process of its own with empty compiler caches.

Its clock covers `tune_kernel` alone. Imports, the CUDA context, the inputs and the reference's answer are all
ready before, though shapetune pays for the last two inside its own time. It compiles the same source with
the same optimisation, as C rather than its slower default of C++, compares outputs on the device, and searches by
brute force with its default of 7 runs.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.workloads import Workload
from shapetune.spec.problem.resolve import resolve
from shapetune.spec.recipe import Array

# Its C back end takes the time from the function. The comment stops it from wrapping the C in C++.
_STOPWATCH = """
#include <time.h>  // extern "C"
float timed({parameters}) {{
    struct timespec start, stop;
    __typeof__(&{entry}) volatile kernel = {entry};
    clock_gettime(CLOCK_MONOTONIC, &start);
    kernel({arguments});
    clock_gettime(CLOCK_MONOTONIC, &stop);
    return (stop.tv_sec - start.tv_sec) * 1e3 + (stop.tv_nsec - start.tv_nsec) / 1e6;
}}
"""


def run(workload, shape_count):
    """[(seconds, the winner's name)], for the workload's first shapes."""
    with tempfile.TemporaryDirectory() as folder:
        caches = {"CUPY_CACHE_DIR": f"{folder}/cupy", "CUDA_CACHE_PATH": f"{folder}/cuda"}
        command = [sys.executable, "-m", __name__, workload.name, workload.device, str(shape_count), folder]
        output = subprocess.run(command, env=os.environ | caches, stdout=subprocess.PIPE, check=True).stdout
    return json.loads(output.splitlines()[-1])


def _arguments_and_answer(problem, xp):
    rng = xp.random.default_rng(0)
    values = {
        arg.name: 2 * rng.random(arg.shape, np.float32) - 1 if isinstance(arg, Array) else np.int32(arg.value)
        for arg in problem.layout.args
    }
    (output,) = (array.name for array in problem.layout.arrays if array.is_output)
    namespace = {"xp": xp}
    exec(problem.reference.kernel.source, namespace)
    function, scratch = namespace["f"], values | {output: values[output].copy()}
    returned = function(*(scratch[name] for name in function.__code__.co_varnames[: function.__code__.co_argcount]))
    expected = xp.ascontiguousarray(scratch[output] if returned is None else returned)
    return list(values.values()), list(values).index(output), expected


def _name_of(tunable, params):
    return f"{tunable.name}[{','.join(f'{name}={params[name]}' for name in tunable.params)}]"


def prepared(workload, shapes):
    """`tune_kernel` with all its arguments. It writes into the current folder."""
    import kernel_tuner

    problem = workload.problem(shapes)
    (tunable,) = problem.kernel_set.spec.tunables
    xp = __import__("cupy") if workload.device == "cuda" else np
    arguments, output, expected = _arguments_and_answer(problem, xp)

    if workload.device == "cuda":
        candidates = problem.kernel_set.candidates
        grids = {name: resolve(candidates[name], problem)[1].steps[0].grid for name in problem.plan.names}
        head = (tunable.entry, tunable.source, lambda params: grids[_name_of(tunable, params)])
        options = {"lang": "cupy", "grid_div_x": [], "grid_div_y": []}
    else:
        args = problem.layout.args
        parameters = ", ".join(f"{'float *' if isinstance(arg, Array) else 'int '}{arg.name}" for arg in args)
        stopwatch = _STOPWATCH.format(
            entry=tunable.entry, parameters=parameters, arguments=", ".join(arg.name for arg in args)
        )
        Path("kernel.c").write_text(tunable.source + stopwatch)
        head = ("timed", "kernel.c", 1)
        options = {"lang": "C", "compiler": "gcc", "compiler_options": ["-O3", "-march=native", "-pipe"]}

    options |= {"restrictions": [condition.text for condition in tunable.requires] or None}
    atol = 1e-3 * float(expected.std())
    assert xp.allclose(xp.zeros_like(expected) + expected, expected, atol=atol)  # compiles CuPy's kernels for it
    # Its own comparison would bring every output to the host. `answer` then only says which one to pass.
    answer = [np.zeros(1) if index == output else None for index in range(len(arguments))]
    options |= {"answer": answer, "verify": lambda _, got, atol: bool(xp.allclose(got[output], expected, atol=atol))}
    options |= {"atol": atol, "quiet": True}
    return partial(kernel_tuner.tune_kernel, *head, arguments, dict(tunable.params), **options)


def _tune(workload, shapes):
    problem, tune_kernel = workload.problem(shapes), prepared(workload, shapes)
    started = time.perf_counter()
    results, _ = tune_kernel()
    seconds = time.perf_counter() - started
    assert len(results) == len(problem.plan.names)
    return seconds, _name_of(problem.kernel_set.spec.tunables[0], min(results, key=lambda result: result["time"]))


if __name__ == "__main__":
    name, device, count, folder = sys.argv[1:]
    chosen = Workload(name, device)
    _ = chosen.document
    warnings.simplefilter("ignore", UserWarning)  # it expects thread blocks in C too
    os.chdir(folder)
    print(json.dumps([_tune(chosen, shapes) for shapes in chosen.shapes[: int(count)]]))
