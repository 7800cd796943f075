"""A test double of CuPy and the CUDA driver. It executes our CUDA code with no GPU, and says nothing of speed.

NVRTC still compiles every kernel. The same source is then built for the emulator in `tests/kernels/host/`, and rides
behind the cubin. Device memory is NumPy's. Time is scripted: a launch takes 2 µs, and a cycle for each basic block
that the emulator runs, shared among the threads. A call of `xp` takes 2 µs, and time for each byte.

With no GPU, `tests/gpu.py` gives it to every test marked `cuda`, and to the processes that such a test starts. A test
that asks for the `double` fixture gets it even beside a GPU. The fixture's value is the `Settings`, which all those
processes share at once, confined runners too, and which are reset after each test:

    @pytest.mark.cuda
    def test_something(double, client):
        double.taken_bytes = double.memory_bytes  # a full device: other programs hold this much of each GPU
        double.failed_allocations = 1  # the next allocation fails, ...
        double.failed_allocation_bytes = 10**6  # ... or the next of at least this size
        double.failed_opens = 3  # the next three attempts to open a GPU fail, ...
        double.open_status = 2  # ... as out of memory; by default as busy or unavailable
        double.launches_until_sticky = 5  # the fifth launch from now kills its process's context for good
        double.failed_loads = 1  # the next cubin does not load
        double.other_process_share = 0.5  # another process has half of the GPU's time
        double.megahertz = 900  # the clock is throttled
        double.tick_nanoseconds = 1024  # coarse events, for timers that have not yet measured their tick
        double.devices = 4  # set it before `start_service(devices="cuda")`; `client`'s service has one GPU
        double.only_in = os.getpid()  # the failures above, and `opens`, are for this process and not for workers
        assert double.opens[0] == 0  # how many times GPU 0 has been opened, by any process, during this test

An idle worker keeps a runner open and another standing by, so an open fails only once those are gone, as after a crash.
A Python candidate or reference can inject a fault at its own moment: `from tests.devices.double import settings`, then
`settings().failed_allocations = 1`. A kernel that runs `sets.CRASH` leaves a sticky error as well.

A capture is made as in CuPy: `with cupy.cuda.Stream(non_blocking=True) as stream`, `stream.begin_capture()`, the
calls, and `stream.end_capture().launch()`. Work is recorded and not run, waiting breaks the capture, `matmul` is
refused as cuBLAS is, and memory that is freed is overwritten, as by its next user.

It has no PyTorch, no cache, no concurrency and no `RawKernel`, and does not run PTX: the timer's kernels are scripted,
and a Triton kernel runs in Triton's interpreter.
"""

import ctypes
import importlib
import mmap
import os
import sys
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path

ROOT = Path(__file__).parents[3]
folder = None  # on PYTHONPATH, which is how children find the double, and which confined ones may read
_DEFAULTS = {
    "devices": 1,
    "memory_bytes": 2**30,
    "taken_bytes": 0,
    "failed_allocations": 0,
    "failed_allocation_bytes": 0,
    "failed_opens": 0,
    "open_status": 46,
    "launches_until_sticky": 0,
    "failed_loads": 0,
    "only_in": 0,
    "megahertz": 2000,
    "tick_nanoseconds": 32,
    "driver_version": 13000,
}


class Settings(ctypes.Structure):
    __slots__ = ()  # so that a misspelt setting is an error
    _fields_ = (
        *((name, ctypes.c_int64) for name in _DEFAULTS),
        ("other_process_share", ctypes.c_double),
        ("opens", ctypes.c_int64 * 8),
    )

    def reset(self):
        for name, value in (_DEFAULTS | {"other_process_share": 0, "opens": (0,) * 8}).items():
            setattr(self, name, value)

    def apply_here(self):
        return self.only_in in (0, os.getpid())

    def take(self, name):
        """Count down. True if there was something left."""
        left = getattr(self, name) if self.apply_here() else 0
        if left > 0:
            setattr(self, name, left - 1)
        return left > 0


@cache
def settings():
    """Mapped before a runner is forked and confined, so that it can still write."""
    with open(folder / "settings", "r+b") as file:
        return Settings.from_buffer(mmap.mmap(file.fileno(), 0))


def create(empty_folder):
    global folder
    folder = empty_folder
    (folder / "settings").write_bytes(bytes(Settings()))
    settings().reset()
    (folder / "sitecustomize.py").write_text(
        f"import sys\nsys.path.append({str(ROOT)!r})\nimport {__name__}\n{__name__}.enter_child({str(folder)!r})\n"
    )
    (folder / "cupy.py").write_text(f"import sys\nfrom {__name__} import cupy\nsys.modules['cupy'] = cupy\n")
    _part("cubins").precompile_header()


def enter(monkeypatch):
    """For this process and those that it starts, until `monkeypatch` is undone and `leave` is called."""
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")])))
    monkeypatch.setitem(sys.modules, "cupy", _part("cupy"))
    for name, (attribute, replace) in _REPLACEMENTS.items():
        module = importlib.import_module(name)
        monkeypatch.setattr(module, attribute, replace(getattr(module, attribute)))
    if cuda := sys.modules.get("shapetune.devices.cuda.device"):
        monkeypatch.setattr(cuda, "cupy", _part("cupy"))
        monkeypatch.setattr(cuda.CudaDevice, "xp", _part("cupy"))
    _forget_the_driver()


def leave():
    settings().reset()
    _part("machine").restart()
    _forget_the_driver()


def enter_child(path):
    global folder
    folder = Path(path)
    settings()
    sys.meta_path.insert(0, _Replacer)


def _part(name):
    return importlib.import_module(f"{__name__}.{name}")


_REPLACEMENTS = {
    "shapetune.devices.cuda.driver": ("CDLL", lambda real: lambda name: _part("libcuda").Library()),
    "shapetune.devices.discovery": ("has_driver", lambda real: lambda: True),
    "shapetune.devices.cuda.nvrtc": ("compile_unit", lambda real: _part("cubins").with_host_code(real)),
}
_IN_CHILDREN = _REPLACEMENTS | {
    "shapetune.devices.triton.compiler": (
        "compile_unit",
        lambda real: _part("triton_cubins").with_description(real, _part("cubins").carrying),
    ),
}


class _Replacer:
    """Makes each replacement as its module is imported."""

    @staticmethod
    def find_spec(name, path, target=None):
        if name not in _IN_CHILDREN:
            return None
        spec = PathFinder.find_spec(name, path)
        execute, (attribute, replace) = spec.loader.exec_module, _IN_CHILDREN[name]

        def execute_and_replace(module):
            execute(module)
            setattr(module, attribute, replace(getattr(module, attribute)))

        spec.loader.exec_module = execute_and_replace
        return spec


def _forget_the_driver():
    for name in (
        "devices.cuda.driver",
        "devices.identity",
        "devices.cuda.launcher",
        "devices.cuda.timer",
        "client.arrays",
    ):
        for attribute, value in vars(importlib.import_module(f"shapetune.{name}")).items():
            if hasattr(value, "cache_clear") and attribute not in ("cpu_hardware", "numpy_dtype"):
                value.cache_clear()
