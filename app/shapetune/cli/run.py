"""`run`: a program with its Triton autotuners taken over, and a summary of what became of their keys."""

import ctypes
import os
import resource
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import click

from shapetune.cli.failure import BAD_INPUT, Failure, note
from shapetune.triton import run_log
from shapetune.triton.takeover import for_children

if TYPE_CHECKING:
    from shapetune.client.recording import RecordedCall

_CANNOT_EXECUTE, _NOT_FOUND = 126, 127  # as in a shell
_PASSED_ON = {getattr(signal, f"SIG{name}") for name in "HUP INT QUIT TERM USR1 USR2 ALRM WINCH".split()}
_PR_SET_PDEATHSIG = 1
_SI_KERNEL = 0x80
_MOST_REJECTIONS_SHOWN = 5  # for each kernel
_MOST_CHARACTERS = 300


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--record",
    metavar="FILE",
    envvar="SHAPETUNE_RECORD",
    help="Tune nothing, and add the calls to FILE, for `sweep --recorded`.",
)
@click.option("--indices", is_flag=True, help="Let the recording hold the contents of integer tensors.")
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
def run(record: str | None, indices: bool, command: tuple[str, ...]) -> None:
    """Run a program, with every Triton autotuner in it and in its child processes going through shapetune.

    The exit code is the program's. A summary goes to standard error.

    \b
    shapetune run -- python serve.py
    shapetune run --record calls -- torchrun --nproc-per-node 8 train.py
    """
    environment = dict(os.environ) | for_children(os.environ)
    recording = None if record is None else _writable(record)
    if recording:
        environment["SHAPETUNE_RECORD"] = str(recording)
    elif indices:
        raise click.UsageError("--indices goes with --record")
    if indices:
        environment["SHAPETUNE_RECORD_INDICES"] = "1"
    with tempfile.TemporaryDirectory(prefix="shapetune-run-", ignore_cleanup_errors=True) as folder:
        path = Path(folder, "log").absolute()
        code = _wait_for(command, environment | {run_log.VARIABLE: str(path)})
        happened = run_log.read(path)
    with suppress(OSError):  # whoever read standard error has gone, and the exit code still counts
        for line in [*_summary(happened), *(_recording_summary(recording) if recording else ())]:
            note(line)
    _end_as(code)


def _writable(name: str) -> Path:
    """Found out before the program starts, and absolute since that may change its folder."""
    path = Path(name).expanduser().absolute()
    try:
        with open(path, "ab") as file:
            is_empty = not file.tell()
    except OSError as error:
        raise Failure(f"cannot record to {path}: {error.strerror or error}", BAD_INPUT) from None
    if not is_empty:  # it may be some other file
        _recorded_calls(path)
    return path


def _recorded_calls(path: Path) -> "list[RecordedCall]":
    from shapetune.client import errors, recording  # slow to import

    try:
        return recording.read(path)
    except errors.InvalidRequest as error:
        raise Failure(str(error), BAD_INPUT) from None


def _wait_for(command: Sequence[str], environment: dict[str, str]) -> int:
    """Its return code. It has our open files, and gets our signals. Those stay blocked here, to the end."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it is ignored, a child leaves no exit code
    awaited = {*_PASSED_ON, signal.SIGCHLD}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    try:
        child = subprocess.Popen(command, env=environment, close_fds=False, preexec_fn=partial(_in_child, mask))
    except OSError as error:
        code = _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_EXECUTE
        raise Failure(f"cannot run {command[0]}: {error.strerror}", code) from None
    while child.poll() is None:
        sent = signal.sigwaitinfo(awaited)
        # The terminal's Ctrl-C goes to the whole process group, as does what the program sends to its own group.
        # But a hang-up goes to the session's leader alone.
        is_shared = sent.si_pid == child.pid or (sent.si_code == _SI_KERNEL and sent.si_signo != signal.SIGHUP)
        if sent.si_signo in _PASSED_ON and not is_shared:
            child.send_signal(sent.si_signo)
    return child.returncode


def _in_child(mask: Iterable[int]) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # the one signal that cannot be passed on
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _end_as(code: int) -> NoReturn:
    """By the program's signal, if one ended it: a shell's loop stops at Ctrl-C only then."""
    if code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # ours would overwrite the program's
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-code])
        signal.raise_signal(-code)
    sys.exit(code if code >= 0 else 128 - code)  # a container's first process survives its own signals


def _summary(happened: list[run_log.RunEvent]) -> Iterator[str]:
    counts = Counter(event.kind for event in happened)
    kernels = {event.kernel for event in happened if event.kernel}
    rejections = {(event.kernel, event.config): event.reason for event in reversed(happened) if event.config}
    yield (
        f"{_count(counts['hit'], 'hit')}, {_count(counts['tuned'], 'tune')}, "
        f"{_count(len(rejections), 'rejected config')}, {_count(counts['untuned'], 'key')} run untuned"
        + (f", {counts['sent']:,} sent to workers" if counts["sent"] else "")
    )
    for kernel in sorted(kernels):
        its = [event for event in happened if event.kernel == kernel]
        rejected = list(dict.fromkeys(event.config for event in its if event.config))
        for config in rejected[:_MOST_REJECTIONS_SHOWN]:
            yield f"{kernel}: rejected {config}: {_brief(rejections[kernel, config])}"
        if rest := len(rejected[_MOST_REJECTIONS_SHOWN:]):
            yield f"{kernel}: rejected {_count(rest, 'more config')}"
        for kind in ("untuned", "unchecked"):
            if reason := next((event.reason for event in its if event.kind == kind and event.reason), None):
                yield f"{kernel}: ran {kind}: {_brief(reason)}"
    problems = ("left out",) if kernels else ("left out", "no triton")
    yield from dict.fromkeys(event.reason for event in happened if event.kind in problems)


def _recording_summary(path: Path) -> Iterator[str]:
    try:
        calls = _recorded_calls(path)
    except Failure as error:
        yield str(error)
        return
    stuck = Counter((call.set, _brief(call.reason)) for call in calls if call.reason)
    yield f"{_count(len(calls), 'call')} recorded in {path}, of which {stuck.total()} cannot be replayed"
    for (name, reason), count in sorted(stuck.items()):
        yield f"{name}: {_count(count, 'call')} cannot be replayed: {reason}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _brief(reason: str) -> str:
    """On one line. A compiler's message quotes the source first, and gives the cause last."""
    text, half = " ".join(reason.split()), _MOST_CHARACTERS // 2
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:half]} ... {text[-half:]}"
