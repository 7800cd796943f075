"""The SDK and the command as clients of a remote service, in a process that lacks what only Linux has."""

import json
import subprocess
import sys
import uuid

import pytest

from tests.service_process import TOKEN, clean_environment
from tests.sets import kernel, make_set, python

# What Windows or macOS lacks, and the server extra. Python's own modules that ask `sys.platform` go first.
WITHOUT_LINUX = """
import asyncio, ctypes, getpass, mmap, os, pathlib, random, signal, socket, subprocess, sys, uuid
import concurrent.futures.thread
sys.modules.update(dict.fromkeys("fcntl resource pwd grp termios psutil sqlalchemy pydantic_settings".split()))
for module, names in {
    os: "sched_getaffinity register_at_fork fork getuid geteuid fchmod sysconf O_NOFOLLOW",
    socket: "AF_UNIX SO_PEERCRED",
    signal: "SIGPIPE SIGKILL",
    mmap: "MAP_PRIVATE",
}.items():
    for name in names.split():
        delattr(module, name)
for name in ("LOGNAME", "USER", "LNAME", "USERNAME"):
    os.environ.pop(name, None)

def hiding_proc(function):
    def call(path, *args, **kwargs):
        if str(path).startswith(("/proc/", "/sys/")):
            raise FileNotFoundError(2, "No such file or directory", str(path))
        return function(path, *args, **kwargs)
    return call

pathlib.Path.stat, pathlib.Path.open = hiding_proc(pathlib.Path.stat), hiding_proc(pathlib.Path.open)
"""
SDK = """
import json
from concurrent.futures import ThreadPoolExecutor
import numpy as np
import shapetune as st
from shapetune.client import turns

client = st.Client()
name = client.register("set.json").name
job = client.tune(name, x=st.Shape([100]), device="cpu")
assert client.winner(name, job.key, device="cpu").name == job.winner.name
assert client.sweep(name, grid={"N": [8, 16]}, device="cpu").counts == {"done": 2}

def twice(x): return 2 * x
def thrice(x): return 3 * x

functions, tuner = st.TunableSet(sys.argv[1], lambda x: len(x), [thrice, twice], reference=twice), st.Tuner(client)
assert (tuner.execute(functions, np.ones(10)) == 2).all()
assert tuner.result(functions, 10).winner.name == "twice"
assert any(entry.name == sys.argv[1] for entry in client.sets())
st.export_lock("winners.lock")
os.environ["XDG_CACHE_HOME"] += "-empty"
assert (st.Tuner(lock="winners.lock", on_miss="fail").execute(functions, np.ones(10)) == 2).all()

def is_free():
    with turns.taking("cpu") as free:
        return free

with ThreadPoolExecutor(1) as other:
    with turns.taking("cpu") as free:
        assert free and not other.submit(is_free).result()
    assert other.submit(is_free).result()
"""
COMMANDS = """
from shapetune.cli.main import main

for line in sys.argv[1:]:
    sys.argv[1:] = line.split()
    main()
"""


@pytest.fixture
def run(service, tmp_path):
    env = clean_environment(tmp_path, SHAPETUNE_URL=service.url, SHAPETUNE_TOKEN=TOKEN, TMPDIR=tmp_path)

    def run(script, *arguments):
        command = [sys.executable, "-c", WITHOUT_LINUX + script, *arguments]
        return subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)

    return run


def test_the_sdk_tunes_looks_up_sweeps_and_runs_a_tuner(run, tmp_path):
    (tmp_path / "set.json").write_text(json.dumps(make_set(kernel("loop"))))
    done = run(SDK, uuid.uuid4().hex)
    assert (done.returncode, done.stderr) == (0, "")


def test_the_command_is_a_client_and_says_that_a_service_needs_linux(run, tmp_path):
    document = make_set(python("def f(x): return x + x", "added"))
    (tmp_path / "set.json").write_text(json.dumps(document))
    name, cpu = document["name"], "--device=cpu"
    lines = ["check set.json", f"tune set.json {cpu} x=100", f"sweep {name} N=8,16 {cpu}", f"winners {name} {cpu}"]
    done = run(COMMANDS, *lines, f"export winners.csv --set={name} {cpu}", "serve")
    assert done.stderr.endswith("shapetune: this command runs only on Linux\n"), done.stderr
    for words in ("is valid", "Winner: added", "Done: 2 done", "\nN=100 ", "3 in all"):
        assert words in done.stdout, done.stdout
