"""Ordinary CUDA compiles from the wheels of the extras alone."""

import sys
import threading
from contextlib import closing
from importlib import metadata
from pathlib import Path

import pytest

from shapetune.devices.cuda import headers as cuda_headers
from shapetune.devices.cuda import nvrtc
from shapetune.devices.sources import CompileError
from shapetune.server.sandbox.calls import RemoteCall
from shapetune.server.sandbox.children import ForkServer
from shapetune.server.sandbox.confinement import Policy
from shapetune.server.worker.binary_cache import BinaryCache
from shapetune.server.worker.compile_pool import CompilePool
from shapetune.server.worker.compiler import Compiler
from shapetune.spec.recipe import Entry, Unit
from shapetune.tuning.outcome import Rejection

KERNELS = Path(__file__).with_name("kernels")
STANDARD = Path(cuda_headers.__file__).with_name("include")
TOOLKITS = tuple({path.resolve() for path in Path("/usr/local").glob("cuda*")})
# CUB and WMMA use these names themselves.
PARAMS = (("BLOCK_THREADS", "128"), ("ITEMS_PER_THREAD", "4"), ("m", "16"))


def unit_of(source, **fields):
    return Unit("cuda", source, (Entry("f", ()),), **fields)


def sample(name):
    return unit_of((KERNELS / f"{name}.cu").read_text(), macros=PARAMS, types=(("T", "float32"),))


def test_nvrtc_and_every_header_come_from_wheels():
    major = nvrtc.release()[0]
    suffix, crt = ("-cu12", "nvcc") if major == 12 else ("", "crt")
    for part, wheel in {"cudart": "runtime", "cccl": "cccl", "crt": crt}.items():
        root = metadata.distribution(f"nvidia-cuda-{wheel}{suffix}").locate_file("nvidia")
        assert cuda_headers.nvidia_folders(major)[part].is_relative_to(root)
    root = metadata.distribution(f"nvidia-cuda-nvrtc{suffix}").locate_file("nvidia").resolve()
    loaded = {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines() if "libnvrtc" in line}
    assert {Path(file).is_relative_to(root) for file in loaded} == {True}


def test_each_nvrtc_gets_its_own_headers_where_both_are_installed(tmp_path, monkeypatch):
    twelve = [
        "cuda_runtime/include/cuda_runtime.h",
        "cuda_cccl/include/cuda/std/version",
        "cuda_nvcc/include/crt/mma.h",
    ]
    thirteen = ["cu13/include/cuda_runtime.h", "cu13/include/cccl/cuda/std/version", "cu13/include/crt/mma.h"]
    for file in (tmp_path / "nvidia" / name for name in twelve + thirteen):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    for major, files in ((12, twelve), (13, thirteen)):
        folders = cuda_headers.nvidia_folders.__wrapped__(major).values()
        assert all((tmp_path / "nvidia" / file).is_relative_to(to) for file, to in zip(files, folders, strict=True))


@pytest.fixture(scope="module")
def confined(tmp_path_factory):
    """A worker's compile pool, which cannot read any toolkit that this machine has."""
    secret = tmp_path_factory.mktemp("hidden") / "secret.h"
    secret.touch()
    with closing(ForkServer(Compiler, "cuda")) as fork_server:
        folders = fork_server.spawn(None).call(RemoteCall.to(Compiler.toolchain, "cuda"), timeout=60).folders
        policy = Policy((secret.parent, *TOOLKITS), tuple(map(Path, folders)))
        with closing(CompilePool(fork_server, policy, BinaryCache(secret.parent, "", 2**24), 80, timeout=150)) as pool:

            def build(unit):
                return pool.get(unit, threading.Event())

            try:
                build(unit_of(f'#include "{secret}"\n__global__ void f() {{}}'))
            except Rejection as rejection:
                if "secret.h" in rejection.detail:
                    yield build
                    return
            pytest.skip("this machine cannot confine a compiler")


@pytest.mark.parametrize(
    "name", ["c_library", "wmma", *(pytest.param(n, marks=pytest.mark.slow) for n in ("cpp_library", "groups", "cub"))]
)
def test_a_confined_worker_compiles_it_with_no_toolkit(confined, name):
    (used,) = confined(sample(name)).resources
    assert used.registers > 0


def test_the_confined_worker_really_has_no_toolkit(confined):
    headers = [path for folder in TOOLKITS if (path := folder / "include/math_constants.h").is_file()]
    if not headers:
        pytest.skip("this machine has no CUDA toolkit to hide")
    with pytest.raises(Rejection, match="cannot open source file"):
        confined(unit_of(f'#include "{headers[0]}"\n__global__ void f() {{}}'))


def test_the_samples_include_every_standard_header():
    text = "".join(path.read_text() for path in KERNELS.glob("*.cu"))
    names = [str(path.relative_to(STANDARD)) for path in STANDARD.rglob("*") if path.is_file()]
    assert len(names) > 20
    assert [name for name in names if f"#include <{name}>" not in text] == []


def test_wmma_makes_tensor_core_instructions():
    assert "wmma.mma.sync" in nvrtc.compile_with_ptx(sample("wmma"), "sm_90a")[1]


def test_a_sets_own_header_comes_first_and_sees_its_params():
    source = '#include <stdint.h>\n#include <math.h>\nstatic_assert(own == K, "");\n__global__ void f() {}'
    assert nvrtc.compile_unit(
        unit_of(source, headers=(("stdint.h", "enum { own = K };"),), macros=(("K", "3"),)), "sm_80"
    )


def test_a_missing_header_and_a_later_error_are_told_at_their_own_lines():
    for line, words in (("#include <vector>", 'cannot open source file "vector"'), ("nonsense x;", "nonsense")):
        with pytest.raises(CompileError, match=rf"^source\(2\): .*{words}"):
            nvrtc.compile_unit(unit_of(f"#include <math.h>\n{line}\n__global__ void f() {{}}", macros=PARAMS), "sm_80")


@pytest.mark.parametrize(
    ("before", "value"), [("#ifndef K\n#define K 9\n#endif", 3), ("#undef K\n#define K 9", 9), ("#define K 9", 9)]
)
def test_an_include_leaves_a_param_as_the_source_had_it(before, value):
    source = f"{before}\n#include <cmath>\n#include <math.h>\nstatic_assert(K == {value});\n__global__ void f() {{}}"
    assert nvrtc.compile_unit(unit_of(source, macros=(("K", "3"),)), "sm_80").resources
