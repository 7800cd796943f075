"""Compilers and candidates cannot reach the service's secrets, its database or the network."""

import socket
import sys

import pytest

import shapetune as st
from shapetune.worker.sandbox import _around
from tests.sets import DOUBLE, by_name, kernel, make_set, python, run, statuses

# Runs a command on a kernel that seems to have no Landlock, as an old one or gVisor does.
WITHOUT_LANDLOCK = (
    sys.executable,
    "-c",
    "import errno, os, sys, pyseccomp as s; f = s.SyscallFilter(s.ALLOW); f.add_rule(s.ERRNO(errno.ENOSYS), 444); "
    "f.load(); os.execv(sys.argv[1], sys.argv[1:])",
)


@pytest.fixture
def confined(service, device):
    if not all(d.confined for d in service.client.devices() if d.kind == device):
        pytest.skip("this host cannot confine: it needs Landlock and libseccomp")
    (service.data / "secret.h").write_text("hunter2 hunter2")
    return service


def test_a_candidate_is_denied_and_told_so(confined, device, tmp_path):
    victim = tmp_path / "victim"
    victim.write_text("mine")
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as unix:
        unix.bind(path := f"\0shapetune-test-{tcp.getsockname()[1]}")
        unix.listen()
        attempts = {
            "secret": f"open({str(confined.data / 'secret.h')!r})",
            "database": f"open({str(confined.data / 'shapetune.db')!r})",
            "cache": f"open({str(confined.data / 'binaries/x')!r}, 'w')",
            "write": f"open({str(victim)!r}, 'w')",
            "chmod": f"os.chmod({str(victim)!r}, 0o777)",
            "remove": f"os.remove({str(victim)!r})",
            "environ": f"open('/proc/{confined.process.pid}/environ').read()",
            "tcp": f"socket.create_connection({tcp.getsockname()!r})",
            "udp": "socket.socket(type=socket.SOCK_DGRAM)",
            "unix": f"socket.socket(socket.AF_UNIX).connect({path!r})",
            "signal": f"os.kill({confined.process.pid}, 0)",
            "session": "os.setpgid(0, os.getpgid(os.getppid()))",
        }
        tunables = [python(f"import os, socket\ndef f(x):\n    {code}", name) for name, code in attempts.items()]
        job = run(confined.client, make_set(*tunables), device)
    assert {c.name: c.detail.partition(":")[0] for c in job.candidates} == dict.fromkeys(attempts, "PermissionError")
    assert victim.read_text() == "mine"


def test_a_candidate_inherits_no_secret_and_has_a_folder_of_its_own(confined, device):
    source = """
import os, tempfile
def f(x):
    assert not {"DUMMY_SECRET", "SHAPETUNE_TOKEN"} & set(os.environ)
    assert b"hunter2" not in open("/proc/self/environ", "rb").read()
    tempfile.TemporaryFile().close()
    return 2 * x
"""
    assert run(confined.client, make_set(python(source, "k")), device).status == "done"


def test_a_compiler_cannot_read_a_secret(confined, device):
    secret = confined.data / "secret.h"
    tunables = [kernel("include", DOUBLE, device, before=f'#include "{secret}"')]
    tunables += [kernel("incbin", before=f'__asm__(".incbin \\"{secret}\\"");')] * (device == "cpu")
    job = run(confined.client, make_set(*tunables), device)
    assert set(statuses(job).values()) == {"compile_error"}
    assert "secret.h" in by_name(job)["include"].detail
    assert "hunter2" not in job.model_dump_json()


def test_two_sets_never_share_a_process(client, device):
    reveal = python("import os\ndef f(x): raise ValueError(os.getpid())", "k")
    pids = {by_name(run(client, make_set(reveal), device))["k"].detail for _ in range(3)}
    assert len(pids) == 3


def test_a_secret_inside_a_readable_folder_is_carved_out(tmp_path):
    for name in ("lib/code", "lib/var/data", "lib/var/other"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "lib/link").symlink_to(tmp_path / "lib/var/data")
    allowed = set(_around([tmp_path / "lib"], [tmp_path / "lib/var/data"]))
    assert allowed == {tmp_path / "lib/code", tmp_path / "lib/var/other"}


def test_a_host_that_cannot_confine_runs_built_in_sets_only_unless_told(start_service):
    pytest.importorskip("pyseccomp", exc_type=RuntimeError)
    service = start_service(prefix=WITHOUT_LANDLOCK, unconfined=False)
    assert service.client.tune("matmul", a=st.Shape((8, 8)), b=st.Shape((8, 8))).winner
    with pytest.raises(st.Unauthorized, match=r"cannot confine code \(.*Landlock.*--unconfined"):
        run(service.client, make_set(kernel("k")))

    willing = start_service(prefix=WITHOUT_LANDLOCK, folder="willing")
    assert not willing.client.devices()[0].confined
    assert run(willing.client, make_set(kernel("k"))).status == "done"
