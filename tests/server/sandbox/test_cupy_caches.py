"""What CuPy compiles outlives a runner, and reaches only runners of the same version."""

from contextlib import closing
from importlib import resources
from importlib.util import find_spec

import pytest

from shapetune.devices.cpu import cc
from shapetune.server.sandbox import cupy_caches
from shapetune.server.sandbox.calls import RemoteCall
from shapetune.server.sandbox.children import ForkServer
from shapetune.server.sandbox.confinement import Policy
from shapetune.server.worker.runner import Program, Runner
from shapetune.spec.recipe import Binary, Call, Unit

PRELUDE = "import os, pathlib\ncache = pathlib.Path(os.environ['CUPY_CACHE_DIR'])\nf = print\n"
SUPPORT = Unit("c", resources.files("shapetune.devices.cpu").joinpath("support.c").read_text(), ())


def runners(kind, tmp_path):
    """A function that runs some code in a new confined runner. It opens the CPU, since only its files matter."""
    (support,) = cc.compile_units([SUPPORT])

    def run(version, code):
        child = fork_server.spawn(Policy((tmp_path,), gpu=True))
        child.call(RemoteCall.to(Runner.open, support, None), timeout=60)
        child.use_cupy_cache(version)
        program = Program("", Binary.of("python", (PRELUDE + code).encode(), ["f"]), Call(()))
        child.call(RemoteCall.to(Runner.load, program), timeout=60)
        child.end()

    with closing(ForkServer(Runner, kind)) as fork_server:
        yield run


@pytest.fixture
def run(tmp_path):
    yield from runners("cpu", tmp_path)


@pytest.fixture
def run_with_cupy(tmp_path):
    if not find_spec("cupy"):
        pytest.skip("needs the CuPy wheel")
    yield from runners("cuda", tmp_path)


def test_a_version_gets_its_own_files_back_unless_they_are_too_large_or_too_old(run):
    empty, write = "assert not list(cache.iterdir())\n", "(cache / 'kernel').write_text('code')\n"
    found = "assert (cache / 'kernel').read_text() == 'code'\n"
    run("one", empty + write)
    run("two", empty)
    run("one", found)
    run("one", found + f"(cache / 'large').write_bytes(b'x' * {cupy_caches.MOST_BYTES})")
    run("one", empty + write)
    for other in range(cupy_caches.MOST_VERSIONS):
        run(str(other), write)
    run("one", empty)


def test_only_a_folder_is_handed_on(run, tmp_path):
    (target := tmp_path / "file").touch(0o400)
    for replacement in ("cache.write_text('')", f"cache.symlink_to({str(tmp_path)!r})", ""):
        run("one", f"assert cache.is_dir() and not cache.is_symlink()\ncache.rmdir()\n{replacement}")
    run("one", "assert cache.is_dir()")
    assert target.stat().st_mode & 0o777 == 0o400


@pytest.mark.slow
def test_the_real_cupy_saves_to_that_folder_under_confinement(run_with_cupy):
    backend = "from cupy.cuda.compiler import _kernel_cache_backend as backend\n"
    run_with_cupy("one", backend + "backend.save('k.cubin', b'code', '')")
    run_with_cupy("two", backend + "assert backend.load('k.cubin') is None")
    run_with_cupy("one", backend + "assert backend.load('k.cubin') == b'code'")
