"""`shapetune run`, around real programs."""

import os
import pty
import signal
import subprocess
import sys
import venv
from importlib.util import find_spec

import psutil
import pytest

from tests.gpu import gpus
from tests.service_process import eventually

RUN = ["env", sys.executable, "-m", "shapetune", "run"]
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
NOTHING = "shapetune: 0 hits, 0 tunes, 0 rejected configs, 0 keys run untuned\n"
needs_triton = pytest.mark.skipif(not (find_spec("torch") and find_spec("triton")), reason="needs PyTorch and Triton")


def run(*words, **options):
    return subprocess.run([*RUN, *map(str, words)], capture_output=True, text=True, **options)


def test_input_output_and_the_exit_code_pass_through_and_nothing_heavy_is_imported():
    code = "import sys; print(input(), sys.argv[1:], {'triton', 'torch', 'numpy'} & set(sys.modules)); sys.exit(7)"
    done = run(sys.executable, "-c", code, "--record", "--", input="hello\n")
    assert (done.returncode, done.stdout, done.stderr) == (7, "hello ['--record', '--'] set()\n", NOTHING)


def test_the_users_own_sitecustomize_still_runs(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("print('mine', flush=True); NAME = 'mine too'")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    code = "import sitecustomize, sys; print(sitecustomize.NAME, 'shapetune.triton' in sys.modules)"
    assert run("--", sys.executable, "-c", code).stdout.splitlines()[-2:] == ["mine", "mine too True"]


WAITS = """
import signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGUSR1])
print("ready", flush=True)
while True:
    print(signal.Signals(signal.sigwaitinfo([signal.SIGINT, signal.SIGUSR1]).si_signo).name, flush=True)
"""


def test_signals_reach_the_program_once_and_the_one_that_ends_it_ends_the_command():
    terminal, its_end = pty.openpty()
    command = ["setsid", "--ctty", *RUN, "--", sys.executable, "-c", WAITS]
    with subprocess.Popen(command, **PIPES | {"stdin": its_end}) as process:
        assert process.stdout.readline() == "ready\n"
        process.send_signal(signal.SIGSTOP)  # so that a second Ctrl-C could not merge with the first
        os.write(terminal, b"\x03")
        assert process.stdout.readline() == "SIGINT\n"
        process.send_signal(signal.SIGCONT)
        for each in (signal.SIGUSR1, signal.SIGINT):
            process.send_signal(each)
            assert process.stdout.readline() == f"{each.name}\n"
        process.terminate()
        assert (*process.communicate(), process.returncode) == ("", NOTHING, -signal.SIGTERM)
    os.close(terminal)
    os.close(its_end)


def test_the_program_does_not_outlive_a_killed_command():
    with subprocess.Popen([*RUN, "--", sys.executable, "-c", WAITS], **PIPES) as process:
        process.stdout.readline()
        (program,) = psutil.Process(process.pid).children()
        process.kill()
        assert process.stdout.read() == ""
        eventually(lambda: not program.is_running() or program.status() == psutil.STATUS_ZOMBIE)


@pytest.mark.parametrize(
    ("words", "code", "said"),
    [
        (["--", "no-such-program"], 127, "cannot run no-such-program"),
        (["--indices", "true"], 2, "--indices goes with --record"),
        (["--record", "no/folder", "true"], 2, "cannot record to"),
        (["--record", "settings.json", "true"], 2, "line 1 is not a recorded call"),
    ],
)
def test_mistakes_are_named_before_anything_runs(tmp_path, words, code, said):
    (tmp_path / "settings.json").write_text("{}")
    done = run(*words, cwd=tmp_path)
    assert done.returncode == code and said in done.stderr and "Traceback" not in done.stderr


def test_a_python_with_no_shapetune_is_named_and_runs(tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    only_ours = 'PYTHONPATH="${PYTHONPATH%%:*}" exec "$0" -c "print(1)"'
    done = run("--", "sh", "-c", only_ours, tmp_path / "bare/bin/python")
    assert (done.returncode, done.stdout) == (0, "1\n")
    assert f"{tmp_path}/bare/bin/python cannot import shapetune" in done.stderr


PROGRAM = f"""
import os, signal, sys
os.environ["TRITON_INTERPRET"] = "{int(not gpus())}"
import torch, triton, triton.language as tl

@triton.autotune([triton.Config(dict(BLOCK=size)) for size in (48, 32, 64, 16)], key=["n"])
@triton.jit
def double(x, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + at, 2 * tl.load(x + at, at < n), at < n)

def launch():
    double[(2,)](x := torch.ones(64, device="{"cuda" if gpus() else "cpu"}"), 64)
    assert (x == 2).all()

os.chdir("/")
if "RANK" in os.environ:
    launch()
elif os.fork():
    assert os.wait()[1] == 0
    launch()
    os.kill(os.getpid(), signal.SIGKILL)
else:
    launch()
    os._exit(0)
"""


@pytest.mark.slow
@needs_triton
def test_the_summary_counts_processes_that_end_abruptly_and_those_of_torchrun(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    done = run("--", sys.executable, "program.py", cwd=tmp_path)
    assert done.returncode == -signal.SIGKILL
    assert "1 hit, 1 tune, 2 rejected configs, 0 keys run untuned" in done.stderr
    assert "double: rejected BLOCK=16,num_warps=4,num_ctas=1,num_stages=3: x[" in done.stderr
    assert "power of 2" in done.stderr

    torchrun = ["-m", "torch.distributed.run", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    done = run(
        "--", sys.executable, *torchrun, "--local-addr=127.0.0.1", "--nproc-per-node=2", "program.py", cwd=tmp_path
    )
    assert done.returncode == 0 and "2 hits, 0 tunes" in done.stderr


@pytest.mark.slow
@needs_triton
def test_a_recording_tunes_nothing_and_is_summed_up(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    said = run("--record", "calls", "--", sys.executable, "program.py", cwd=tmp_path).stderr
    assert "0 hits, 0 tunes, 0 rejected configs, 2 keys run untuned" in said
    assert f"1 call recorded in {tmp_path}/calls" in said


def test_calls_that_cannot_be_replayed_are_named_by_kernel(tmp_path):
    line = '{"kind": "triton", "set": "gather", "version": "v", "device": "d", "key": "%s", "reason": "it has indices"}'
    writes = f"""[ "$SHAPETUNE_RECORD_INDICES" = 1 ] && cd / && printf '{line}\\n' 1 2 2 >> "$SHAPETUNE_RECORD" """
    said = run("--record", "calls", "--indices", "--", "sh", "-c", writes, cwd=tmp_path).stderr.splitlines()
    assert said[1:] == [
        f"shapetune: 2 calls recorded in {tmp_path}/calls, of which 2 cannot be replayed",
        "shapetune: gather: 2 calls cannot be replayed: it has indices",
    ]
