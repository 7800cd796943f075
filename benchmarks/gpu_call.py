"""What a warm `client.kernel` call costs the host on a GPU, beside a bare launch of the same kernel.

A bare launch allocates the output and calls the driver with arguments that are ready. The difference is shapetune's.

With `--python-only` no GPU is used, and nothing is launched. The same code then runs on PyTorch's CPU tensors, with a C
function that does nothing in place of the driver's. That measures our own Python, and says nothing of a GPU.
"""

import ctypes
import time
import timeit
from functools import partial
from importlib import import_module
from types import SimpleNamespace
from unittest import mock

from benchmarks import harness
from shapetune.client import arrays
from shapetune.client.kernels import direct
from shapetune.client.kernels.kernel import Kernel
from shapetune.devices.cpu import cc
from shapetune.devices.cpu import launcher as cpu_launcher
from shapetune.devices.cuda import driver, launcher
from shapetune.spec.recipe import Array, Entry, Scalar, Step, Unit
from tests.sets import N, X, Y, kernel, make_set

SIZE = 1024
BODY = "int i = threadIdx.x; if (i < n) y[i] = x[i] + z[i];"
SIGNATURE = "float *x, float *z, float *y, int n"


def microseconds(calls, between=lambda: None, clock=time.perf_counter):
    """The best of many runs of each, taken in turn. A run is too short to fill the GPU's queue."""
    rounds = [[timeit.timeit(call, between, clock, number=200) / 200 * 1e6 for call in calls] for _ in range(300)]
    return map(min, zip(*rounds, strict=True))


def compare(label, add, x, z, allocate, launch, **options):
    def allocate_and_launch():
        allocate()
        launch()

    y = add(x, z)
    calls = [lambda: add(x, z), allocate_and_launch, lambda: add(x, z, y=y), lambda: launch()]
    new, bare_new, given, bare_given = microseconds(calls, **options)
    for output, ours, bare in [("allocated", new, bare_new), ("given", given, bare_given)]:
        harness.row(label, output, *(f"{figure:.2f}" for figure in (ours, bare, ours - bare)))


def heading(title):
    harness.heading(title, "Arrays", "Output", "`client.kernel`, µs", "Bare, µs", "Difference, µs")


def on_a_gpu(client):
    from shapetune.devices.cuda import nvrtc

    tunable = kernel("add", BODY, "cuda", SIGNATURE, block=[SIZE])
    document = make_set(tunable, args=[X, X | {"name": "z"}, Y, N], reference="def f(x, z): return x + z")
    add = client.kernel(client.register(document).name)
    unit = Unit("cuda", tunable["source"], (Entry("f", (None, None, None, "int32")),))
    binary = nvrtc.compile_unit(unit, nvrtc.architecture(driver.describe(0)[2]["compute_capability"]))
    heading(f"A warm call with two inputs: {harness.describe(client)}")
    for name in ("cupy", "torch"):
        try:
            xp = import_module(name)
        except ImportError:
            print(f"{name} is not installed")
            continue
        options = {"dtype": xp.float32} | ({"device": "cuda"} if name == "torch" else {})
        x, z, y = (xp.ones(SIZE, **options) for _ in range(3))
        library = arrays.library_of(x)
        with driver.using(0):
            function = driver.module_function(launcher.load(binary, 0), binary.symbols[0])
            values = [*(ctypes.c_uint64(library.address(array)) for array in (x, z, y)), ctypes.c_int(SIZE)]
            parameters = (ctypes.c_void_p * 4)(*map(ctypes.addressof, values))
            config = (ctypes.c_uint * 14)(1, 1, 1, SIZE, 1, 1)
            launch = partial(driver.unchecked("cuLaunchKernelEx"), config, ctypes.c_void_p(function), parameters, None)
            driver.check(launch(), "the bare launch")
            allocate = library.accessors(0).allocator((SIZE,), "float32")
            compare(name, add, x, z, allocate, launch, between=partial(driver.call, "cuCtxSynchronize"))


def python_only():
    import torch

    class OnTheCpu(arrays.TorchArrays):
        def _device(self, ordinal):
            return torch.device("cpu")

        def _stream_getter(self):
            return abs  # a C function, as PyTorch's is

    class Bound(Kernel):
        def _prepare(self, args, kwargs, signature):
            positions = {name: position for position, name in enumerate(["x", "z", *kwargs])}
            self._launches[signature] = direct.compiled_on_a_gpu(call, layout, positions, 64, library, 0, None)
            return self._launches[signature]

    source = "int nothing(void *config, void *function, void *parameters, void *extra) { return 0; }"
    nothing = cpu_launcher.load(
        cc.compile_units([Unit("c", f'__attribute__((visibility("default"))) {source}', ())])[0]
    )
    step = Step(("x", "z", "y", Scalar("n", "int32", SIZE)), (1,), (SIZE,))
    call = SimpleNamespace(bind=lambda names: launcher._bind_step(1, step, names, 0))
    layout = [Array(name, (SIZE,), "float32", role) for name, role in {"x": "in", "z": "in", "y": "out"}.items()]
    library, x, z = OnTheCpu(), torch.ones(SIZE), torch.ones(SIZE)
    arrays.library_of(x)
    launch = partial(nothing["nothing"], ctypes.byref(ctypes.c_int()), ctypes.c_void_p(1), (ctypes.c_int * 1)(), None)
    heading(
        "Our Python alone, in CPU time, for a warm call with two inputs. No GPU was used, and nothing was launched."
    )
    with mock.patch.object(driver, "unchecked", lambda name: nothing["nothing"]):
        allocate = library.accessors(0).allocator((SIZE,), "float32")
        compare(
            "torch, on the CPU", Bound(None, "wait", None, checks=False), x, z, allocate, launch, clock=time.thread_time
        )


def main():
    with harness.fresh_service("cuda") as service:
        on_a_gpu(service.client)


if __name__ == "__main__":
    options = harness.parser(__doc__, device=False)
    options.add_argument("--python-only", action="store_true")
    python_only() if options.parse_args().python_only else main()
