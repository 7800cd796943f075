"""Compilers and candidates cannot reach the service's secrets, its database or the network."""

import os
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from importlib import resources
from pathlib import Path
from urllib.parse import quote

import pytest

import shapetune as st
from shapetune.devices.cpu import cc
from shapetune.server.sandbox.calls import RemoteCall
from shapetune.server.sandbox.children import ForkServer
from shapetune.server.sandbox.confinement import Policy, _around
from shapetune.server.sandbox.secret_files import secret_files
from shapetune.server.settings import Settings
from shapetune.server.worker.binary_cache import BinaryCache
from shapetune.server.worker.compile_pool import CompilePool
from shapetune.server.worker.compiler import Compiler
from shapetune.server.worker.runner import Program, Runner
from shapetune.spec.recipe import Binary, Call, Entry, Unit
from shapetune.tuning.outcome import Rejection
from tests.service_process import Service
from tests.sets import DOUBLE, N, X, Y, by_name, kernel, make_set, python, run, statuses

# Runs a command on a kernel that seems to have no Landlock, as an old one or gVisor does.
WITHOUT_LANDLOCK = (
    sys.executable,
    "-c",
    "import errno, os, sys, pyseccomp as s; f = s.SyscallFilter(s.ALLOW); f.add_rule(s.ERRNO(errno.ENOSYS), 444); "
    "f.load(); os.execv(sys.argv[1], sys.argv[1:])",
)
PRELUDE = """
import ctypes, fcntl, os, resource, socket, struct
def call(number, *args):
    words = [ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in (number, *args)]
    if ctypes.CDLL(None, use_errno=True).syscall(*words) < 0:
        raise OSError(ctypes.get_errno(), "refused")
"""


def require_confinement(service, device="cpu"):
    if not all(d.confined for d in service.client.devices() if d.kind == device):
        pytest.skip("this host cannot confine: it needs Landlock and libseccomp")
    return service


@pytest.fixture
def confined(service, device):
    (service.data / "secret.h").write_text("hunter2 hunter2")
    return require_confinement(service, device)


@pytest.fixture(scope="module")
def unconfined(tmp_path_factory, forks):
    """Shows that what a confined process fails at would otherwise succeed."""
    pytest.importorskip("pyseccomp", exc_type=RuntimeError)
    options = ("--devices=cpu", "--unconfined")
    with forks.in_use():
        running = Service(tmp_path_factory.mktemp("unconfined"), *options, prefix=WITHOUT_LANDLOCK)
    with running:
        assert not running.client.devices()[0].confined
        (running.data / "secret.h").write_text("hunter2 hunter2")
        yield running


@pytest.fixture
def trespasses(tmp_path_factory):
    """Lines of Python, aimed at a service's folder and at files, listeners and a process that are made here."""
    folder = tmp_path_factory.mktemp("bait")
    with ExitStack() as stack:
        tcp = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        addresses = {"tcp": tcp.getsockname()}
        for name, family, kind, address in [
            ("udp", socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
            ("unix", socket.AF_UNIX, socket.SOCK_STREAM, str(folder / "stream")),
            ("abstract", socket.AF_UNIX, socket.SOCK_STREAM, f"\0shapetune-test-{tcp.getsockname()[1]}"),
            ("datagram", socket.AF_UNIX, socket.SOCK_DGRAM, str(folder / "datagram")),
        ]:
            listener = stack.enter_context(socket.socket(family, kind))
            listener.bind(address)
            if kind == socket.SOCK_STREAM:
                listener.listen()
            addresses[name] = listener.getsockname()
        # With no capabilities, or the kernel would guard it from root's children by itself.
        powerless = ["setpriv", "--bounding-set=-all"] if os.geteuid() == 0 else []
        bystander = stack.enter_context(subprocess.Popen([*powerless, "cat"], stdin=subprocess.PIPE))
        pid, file, spare = bystander.pid, str(folder / "file"), str(folder / "spare")
        for path in (file, spare):
            with open(path, "w") as bait:
                bait.write("mine")

        yield lambda data: {
            "secret": f"open({str(data / 'secret.h')!r})",
            "database": f"open({str(data / 'shapetune.db')!r})",
            "list": f"os.listdir({str(data)!r})",
            "proc-root": f"open('/proc/self/root' + {str(data / 'secret.h')!r})",
            "symlink": f"os.symlink({str(data / 'secret.h')!r}, 'soft'); open('soft')",
            "link": f"os.link({str(data / 'secret.h')!r}, 'hard')",
            "cache": f"open({str(data / 'binaries/x')!r}, 'w')",
            "cached-binary": f"open({str(next((data / 'binaries').iterdir()))!r}, 'a')",
            "other-children": "os.listdir('../..')",
            "write": f"open({file!r}, 'w')",
            "empty": f"os.open({file!r}, os.O_ACCMODE | os.O_TRUNC)",
            "chmod": f"os.chmod({file!r}, 0o700)",
            "fchmodat2": f"call(452, -100, {file.encode()!r}, 0o700, 0)",
            "setxattrat": f"call(463, -100, {file.encode()!r}, 0, b'user.x', bytes(16), 16)",
            "remove": f"os.remove({spare!r})",
            "attributes": "fcntl.ioctl(open('own', 'w'), 0x80086601, bytes(8))",
            "lease": "fcntl.fcntl(open('leased', 'w'), fcntl.F_SETLEASE, fcntl.F_WRLCK)",
            "reserve": "ctypes.CDLL(None).fallocate(2, 1, 0, 4096) and os.stat('')",
            "environ": f"open('/proc/{pid}/environ').read()",
            "arguments": f"open('/proc/{pid}/cmdline').read()",
            "descriptors": f"os.readlink('/proc/{pid}/fd/0')",
            "tcp": f"socket.create_connection({addresses['tcp']!r})",
            "udp": f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', {addresses['udp']!r})",
            "unix": f"socket.socket(socket.AF_UNIX).connect({addresses['unix']!r})",
            "abstract": f"socket.socket(socket.AF_UNIX).connect({addresses['abstract']!r})",
            "datagram": f"socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', {addresses['datagram']!r})",
            "signal": f"os.kill({pid}, 0)",
            "signal-by-io": f"fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, {pid})",
            "signal-by-socket": f"fcntl.ioctl(socket.socketpair()[0], 0x8901, struct.pack('i', {pid}))",
            "pin": f"os.sched_setaffinity({pid}, os.sched_getaffinity(0))",
            "limit": f"resource.prlimit({pid}, resource.RLIMIT_CORE, (0, 0))",
            "group": "os.setpgid(0, 0)",
        }


def allowed(service, lines, device="cpu"):
    """The names of the lines that a candidate gets through. The others must end in an error from the system."""
    source = PRELUDE + "def f(x):\n    try:\n        {}\n    except OSError:\n        exit('no')\n    exit('yes')"
    tunables = [python(source.replace("{}", line), name) for name, line in lines.items()]
    answers = {c.name: c.detail.split()[1] for c in run(service.client, make_set(*tunables), device).candidates}
    assert set(answers.values()) <= {"yes", "no"}, answers
    return {name for name, answer in answers.items() if answer == "yes"}


def test_a_candidate_is_denied_and_told_so(confined, device, trespasses):
    assert not allowed(confined, trespasses(confined.data), device)


def test_each_trespass_succeeds_without_confinement(unconfined, trespasses):
    lines = trespasses(unconfined.data)
    # These need a recent kernel, or a file system that has the feature.
    assert lines.keys() - allowed(unconfined, lines) <= {"fchmodat2", "setxattrat", "attributes", "reserve"}


@pytest.mark.parametrize("reader", ["reference", "generator"])
def test_references_and_generators_are_confined_too(confined, unconfined, device, reader):
    def detail(service, device):
        reveal = f"def f(x): raise ValueError(open({str(service.data / 'secret.h')!r}).read())"
        generated = X | {"init": {"kind": "generator", "source": reveal.replace("(x)", "()"), "entry": "f"}}
        fields = {"reference": reveal} if reader == "reference" else {"args": [generated, Y, N]}
        return run(service.client, make_set(kernel("k", DOUBLE, device), **fields), device).detail

    assert "PermissionError" in detail(confined, device)
    assert "hunter2" in detail(unconfined, "cpu")


def test_a_candidate_inherits_no_secret_and_has_a_folder_of_its_own(confined, device):
    source = """
import os, tempfile
def f(x):
    assert not {"DUMMY_SECRET", "SHAPETUNE_TOKEN"} & set(os.environ)
    assert b"hunter2" not in open("/proc/self/environ", "rb").read()
    assert not any('.db' in os.path.realpath(f'/proc/self/fd/{fd}') for fd in os.listdir('/proc/self/fd'))
    tempfile.TemporaryFile().close()
    return 2 * x
"""
    assert run(confined.client, make_set(python(source, "k")), device).status == "done"


def test_a_compiler_cannot_read_a_secret(confined, unconfined, device):
    def job(service, device):
        secret = service.data / "secret.h"
        tunables = [kernel("include", DOUBLE, device, before=f'#include "{secret}"')]
        tunables += [kernel("incbin", before=f'__asm__(".incbin \\"{secret}\\"");')] * (device == "cpu")
        return run(service.client, make_set(*tunables), device)

    denied, leaked = job(confined, device), job(unconfined, "cpu")
    assert set(statuses(denied).values()) == {"compile_error"}
    assert "secret.h" in by_name(denied)["include"].detail
    assert "hunter2" not in denied.model_dump_json()
    assert "hunter2" in by_name(leaked)["include"].detail
    assert statuses(leaked)["incbin"] == "measured"


def test_nvrtc_cannot_read_a_secret(service, tmp_path):
    """Through the worker's own compile pool, which needs no GPU."""
    pytest.importorskip("cuda.bindings")
    require_confinement(service)
    (tmp_path / "secret.h").write_text("hunter2 hunter2")
    honest = Unit("cuda", "#include <cuda_fp16.h>\n__global__ void f() {}", (Entry("f", ()),))
    nosy = replace(honest, source=f'#include "{tmp_path}/secret.h"')
    with closing(ForkServer(Compiler, "cuda")) as fork_server:
        folders = fork_server.spawn(None).call(RemoteCall.to(Compiler.toolchain, "cuda"), timeout=60).folders
        for policy in (Policy((tmp_path,), tuple(map(Path, folders))), None):
            cache = BinaryCache(tmp_path / "binaries", repr(policy), 2**20)
            with closing(CompilePool(fork_server, policy, cache, 80, timeout=60)) as pool:
                assert pool.get(honest, threading.Event()).code
                with pytest.raises(Rejection, match=r"secret\.h") as rejection:
                    pool.get(nosy, threading.Event())
            assert ("hunter2" in rejection.value.detail) == (policy is None)


def test_the_gpu_policy_allows_what_the_driver_is_known_to_need_and_no_trespass(service, trespasses):
    require_confinement(service)
    (service.data / "secret.h").touch()
    driver = {
        "name-a-thread": "open(f'/proc/self/task/{os.getpid()}/comm', 'w').write('cuda')",
        "memfd": "os.memfd_create('x')",
        "listen": "s = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET); s.bind(''); s.listen()",
        "find-no-daemon": "assert socket.socket(socket.AF_UNIX).connect_ex('absent') == 2",
        "facts": "[open(f'/proc/{name}').read() for name in ('devices', 'sys/vm/mmap_min_addr', 'self/maps')]",
    }
    support = Unit("c", resources.files("shapetune.devices.cpu").joinpath("support.c").read_text(), ())
    passed = set()
    with closing(ForkServer(Runner, "cpu")) as fork_server:
        child = fork_server.spawn(Policy((service.data,), gpu=True))
        child.call(RemoteCall.to(Runner.open, cc.compile_units([support])[0], None), timeout=60)
        for name, line in (driver | trespasses(service.data)).items():
            with suppress(Rejection):
                module = Binary.of("python", f"{PRELUDE}{line}\nf = print".encode(), ["f"])
                child.call(RemoteCall.to(Runner.load, Program(name, module, Call(()))), timeout=60)
                passed.add(name)
        assert child.alive
    assert passed == driver.keys()


@pytest.mark.slow
def test_secrets_inside_a_readable_folder_stay_hidden(start_service, service, tmp_path):
    require_confinement(service)
    for name in ("neighbour", "pgpass", "tmp/file"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    own = start_service(
        f"--database=sqlite:///{tmp_path}/store.db",
        PYTHONPATH=os.pathsep.join([*filter(None, [os.environ.get("PYTHONPATH")]), str(tmp_path)]),
        PGPASSFILE=tmp_path / "pgpass",
        TMPDIR=tmp_path / "tmp",
    )
    (own.data / "secret").touch()
    names = ["neighbour", "store.db", "store.db-wal", "own/data/secret", "pgpass", "tmp/file"]
    assert all((tmp_path / name).exists() for name in names)
    assert allowed(own, {Path(name).name: f"open('{tmp_path / name}')" for name in names}) == {"neighbour"}


def test_the_files_that_a_database_address_names_are_secret(tmp_path):
    settings = Settings(database=f"postgresql://host/name?passfile={quote(str(tmp_path))}/a%20b&sslkey=key&user=me")
    assert {tmp_path / "a b", Path.cwd() / "key", Path.home() / ".pgpass"} <= set(secret_files(settings))


def test_two_sets_never_share_a_process(client, device):
    reveal = python("import os\ndef f(x): raise ValueError(os.getpid())", "k")
    pids = {by_name(run(client, make_set(reveal), device))["k"].detail for _ in range(3)}
    assert len(pids) == 3


def test_a_set_is_not_served_what_another_compiled(client):
    """A library holds a whole batch, whose other members the first set chose."""
    tunable = kernel("k", before="// in two sets")
    assert [run(client, make_set(tunable)).timings.compiled for _ in range(2)] == [1, 1]


def test_a_secret_inside_a_readable_folder_is_carved_out(tmp_path):
    for name in ("lib/code", "lib/var/data", "lib/var/other"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "lib/link").symlink_to(tmp_path / "lib/var/data")
    allowed = set(_around([tmp_path / "lib"], [tmp_path / "lib/var/data"]))
    assert allowed == {tmp_path / "lib/code", tmp_path / "lib/var/other"}


def test_a_host_that_cannot_confine_runs_built_in_sets_only_unless_told(start_service, unconfined):
    service = start_service(prefix=WITHOUT_LANDLOCK, unconfined=False)
    assert service.client.tune("matmul", a=st.Shape((8, 8)), b=st.Shape((8, 8))).winner
    with pytest.raises(st.Unauthorized, match=r"cannot confine code \(.*Landlock.*--unconfined"):
        run(service.client, make_set(kernel("k")))
    assert run(unconfined.client, make_set(kernel("k"))).status == "done"
