"""Compile a recording's Triton calls for a GPU, as a worker would, with none of their libraries and no GPU.

    python -m benchmarks.libraries.compiling CALLS

It takes the first config of each kernel that compiles, and holds the launch's arguments against the cubin's own list.
"""

import sys
import tempfile
import threading
from contextlib import closing
from pathlib import Path

from shapetune.client import recording
from shapetune.server.sandbox.children import ForkServer
from shapetune.server.sandbox.confinement import Policy
from shapetune.server.worker.binary_cache import BinaryCache
from shapetune.server.worker.compile_pool import CompilePool
from shapetune.server.worker.compiler import Compiler
from shapetune.server.worker.programs import launchable
from shapetune.spec.dtypes import DTYPES
from shapetune.spec.kernel_set import KernelSet
from shapetune.spec.problem.resolve import resolve
from shapetune.spec.problem.shapes import bind_named
from shapetune.spec.properties import typical_gpu
from shapetune.spec.recipe import Scalar
from shapetune.tuning.outcome import Rejection
from tests.devices.double.triton_cubins import parameter_sizes

GPU = typical_gpu("sm_90")


def why_not(document, pool):
    problem, reason = bind_named(KernelSet.parse(document), GPU, {}), None
    for candidate in problem.kernel_set.candidates.values():
        unit, call = resolve(candidate, problem)
        try:
            binary, call = launchable(unit, pool.get(unit, threading.Event()), call, problem.layout)
        except Rejection as rejection:
            reason = reason or " ".join(rejection.detail.split())[:300]
            continue
        passed = [DTYPES[arg.dtype].size if isinstance(arg, Scalar) else 8 for arg in call.steps[0].args]
        return None if passed == parameter_sizes(binary.code) else "its launch does not have the cubin's parameters"
    return reason


def main(path):
    calls = {(call.set, call.version): call for call in recording.read(Path(path)) if call.document}
    with tempfile.TemporaryDirectory() as folder, closing(ForkServer(Compiler, "cuda")) as server:
        cache = BinaryCache(Path(folder), "", 2**31)
        with closing(CompilePool(server, Policy(()), cache, GPU.compute_capability, 120)) as pool:
            reasons = [(call.set, why_not(call.document, pool)) for call in calls.values()]
    for name, reason in reasons:
        if reason:
            print(f"{name}: {reason}")
    print(f"{sum(not reason for _, reason in reasons)} of {len(reasons)} compile for sm_90")


if __name__ == "__main__":
    main(*sys.argv[1:])
