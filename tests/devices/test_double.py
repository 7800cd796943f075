"""The test double is held against the real CuPy and the real cuda.h, and does what its docstring says."""

import inspect
import json
import os
import re
import subprocess
import sys
from importlib import metadata
from types import SimpleNamespace

import pytest

from shapetune.devices import discovery
from shapetune.devices.cuda import driver
from shapetune.devices.cuda.errors import _ALLOCATION_FAILED, as_memory_error
from tests.devices.double import cupy, libcuda
from tests.gpu import gpus
from tests.sets import ROOT

# Compiled functions have no signature, but their docstrings start with one.
DESCRIBE_THE_REAL_ONES = """
import functools, inspect, json, re, sys, cupy
def parameters(path):
    found = functools.reduce(getattr, path.split("."), cupy)
    if not callable(found):
        return found if isinstance(found, int) else None
    declared = re.match(r"\\s*[\\w.]+\\((.*?)\\)( ->.*)?$", (found.__doc__ or "").strip().partition("\\n")[0])
    if declared:
        names = [part.partition("=")[0].partition(":")[0].split()[-1] for part in declared[1].split(",") if part]
    else:
        names = list(inspect.signature(found).parameters)
    return [name for name in names if name not in ("self", "cls", "*")]
from cupy_backends.cuda.api import driver, runtime
errors = [cupy.cuda.memory.OutOfMemoryError.__mro__, runtime.CUDARuntimeError.__mro__, driver.CUDADriverError.__mro__]
print(json.dumps([{path: parameters(path) for path in sys.argv[1:]}, [[kind.__name__ for kind in e] for e in errors]]))
"""


def defined(space, prefix=""):
    """The dotted name of everything public that the double defines."""
    for name, value in vars(space).items():
        value = getattr(space, name)
        is_ours = getattr(value, "__module__", None) == "cupy" or isinstance(value, int)
        if name.startswith("_") or (space is cupy and name in EXPORTED_ELSEWHERE):
            continue
        if isinstance(value, SimpleNamespace):
            yield from defined(value, f"{prefix}{name}.") if name != "random" else ()
        elif is_ours:
            yield prefix + name, value
            yield from defined(value, f"{prefix}{name}.") if isinstance(value, type) else ()


EXPORTED_ELSEWHERE = {*vars(cupy.cuda), *vars(cupy.cuda.runtime), *vars(cupy.cuda.memory)}


@pytest.mark.slow
def test_its_names_and_signatures_are_the_real_cupys():
    if not any(found.name.startswith("cupy") for found in metadata.distributions()):
        pytest.skip("needs the CuPy wheel")
    ours = dict(defined(cupy))
    done = subprocess.run([sys.executable, "-c", DESCRIBE_THE_REAL_ONES, *ours], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    real, (out_of_memory, *others) = json.loads(done.stdout)
    assert len(real) > 30
    for path, value in ours.items():
        if callable(value):
            names = [name for name in inspect.signature(value).parameters if name != "self"]
            assert names == real[path][: len(names)], path
        elif isinstance(value, int):
            assert value == real[path], path
    assert "MemoryError" in out_of_memory
    assert all("RuntimeError" in bases and bases[0] in _ALLOCATION_FAILED for bases in others)


def test_the_prototypes_that_we_call_the_driver_with_are_those_of_its_header():
    pytest.importorskip("cuda.pathfinder")
    assert {name: libcuda.prototype(name) for name in driver.PROTOTYPES} == driver.PROTOTYPES
    # Where the header renames a function, the plain name is an older one. Only for events' times will that do.
    renamed = set(re.findall(r"#define (cu\w+) +(?:\w+\()?\1_v\d", libcuda.header()))
    assert renamed & driver.PROTOTYPES.keys() <= {"cuEventElapsedTime"}
    assert {name.removesuffix("_v2") for name in driver.PROTOTYPES if name.endswith("_v2")} <= renamed | {
        "cuDeviceGetUuid"
    }


def test_the_shipped_source_knows_nothing_of_it():
    sources = [path for path in (ROOT / "app").rglob("*.py") if re.search(r"\btests\b\.", path.read_text())]
    assert sources == []


def test_a_test_that_is_not_about_cuda_does_not_see_it():
    assert sys.modules.get("cupy") is not cupy
    assert discovery.has_driver() or not gpus()
    assert driver.CDLL.__module__ == "ctypes"


def test_a_full_device_is_a_memory_error(double):
    kept = cupy.empty(1000, "uint8")
    assert driver.free_memory(0) == double.memory_bytes - kept.nbytes
    double.taken_bytes = double.memory_bytes - 1500
    assert driver.free_memory(0) == 500
    with pytest.raises(MemoryError):
        cupy.empty(501, "uint8")


def test_a_failed_open_says_why_and_can_be_tried_again(double):
    double.failed_opens, double.only_in = 2, os.getpid()
    with pytest.raises(driver.DriverError, match="busy or unavailable"):
        driver.context(0)
    double.open_status = 2
    with pytest.raises(MemoryError, match="out of memory"):
        driver.context(0)
    assert driver.context(0)


def test_cupys_other_ways_of_running_out_of_memory_are_memory_errors_too(double):
    double.only_in = os.getpid()
    for status, kind in [(2, MemoryError), (46, RuntimeError)]:
        double.failed_opens, double.open_status = 1, status
        with pytest.raises(RuntimeError) as raised:
            cupy.empty(1)
        assert isinstance(as_memory_error(raised.value), kind)
