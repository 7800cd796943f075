"""The process that children are forked from. `children.py` starts it and talks to it.

It has done the slow imports, and has never seen a secret or a set, so a clean child takes milliseconds.
When the worker goes, however it goes, the nursery ends every child.
"""

import ctypes
import importlib
import os
import pickle
import resource
import shutil
import signal
import socket
import sys
import tempfile
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from shapetune.worker import channel
from shapetune.worker.sandbox import Policy, Sandbox

MESSAGE_BYTES = 65536
_LOG_TAIL = 1500
_MAX_FILE_BYTES = 2**29
_PR_SET_PDEATHSIG = 1


class _Nursery:
    def __init__(self, root: Path, handler: str, preload: list[str]) -> None:
        module, _, name = handler.partition(":")
        self._root = root
        self._handler = getattr(importlib.import_module(module), name)
        self._handler.preload(*preload)
        self._sandboxes: dict[Policy, Sandbox] = {}
        self._homes: dict[int, Path] = {}

    def spawn(self, connection: int, policy: Policy | None) -> int:
        try:
            if policy and policy not in self._sandboxes:
                self._sandboxes[policy] = Sandbox(policy)
            home = Path(tempfile.mkdtemp(dir=self._root))
            pid = os.fork()
            if pid == 0:
                self._live(connection, home, self._sandboxes[policy] if policy else None)
        finally:
            os.close(connection)
        self._homes[pid] = home
        return pid

    def end(self, pid: int) -> tuple[int, str]:
        """Kill a child and all that it started. Returns its exit code and the end of what it printed."""
        home = self._homes.pop(pid)
        for kill in (os.kill, os.killpg):
            with suppress(ProcessLookupError):
                kill(pid, signal.SIGKILL)
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        tail = b""
        with suppress(OSError), (home / "log").open("rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - _LOG_TAIL))
            tail = log.read()
        shutil.rmtree(home, ignore_errors=True)
        return code, tail.decode(errors="replace").strip()

    def close(self) -> None:
        for pid in list(self._homes):
            self.end(pid)
        shutil.rmtree(self._root, ignore_errors=True)

    def _live(self, connection: int, home: Path, sandbox: Sandbox | None) -> NoReturn:
        try:
            os.setpgid(0, 0)
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            os.dup2(os.open(home / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
            os.dup2(connection, 3)
            os.set_inheritable(3, False)
            os.closerange(4, resource.getrlimit(resource.RLIMIT_NOFILE)[0])
            scratch = home / "scratch"
            scratch.mkdir()
            os.chdir(scratch)
            os.environ["HOME"] = os.environ["TMPDIR"] = tempfile.tempdir = str(scratch)
            _limit_resources()
            if sandbox:
                sandbox.apply(scratch)
            channel.serve(socket.socket(fileno=3), self._handler())
        except BaseException as error:
            sys.stderr.writelines(traceback.format_exception_only(error))
            sys.stderr.flush()
        finally:
            os._exit(1)


def _limit_resources() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # one for each loaded library
    with suppress(ValueError):  # the limit is lower already
        resource.setrlimit(resource.RLIMIT_FSIZE, (_MAX_FILE_BYTES, _MAX_FILE_BYTES))
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def main() -> None:
    worker = socket.socket(fileno=int(sys.argv[1]))
    nursery = _Nursery(Path(sys.argv[2]), sys.argv[3], sys.argv[4:])
    try:
        while True:
            message, descriptors, _, _ = socket.recv_fds(worker, MESSAGE_BYTES, 1)
            if not message:
                return
            method, argument = pickle.loads(message)
            reply: Any
            try:
                reply = getattr(nursery, method)(*descriptors, argument)
            except Exception as error:
                reply = RuntimeError(f"{type(error).__name__}: {error}")
            worker.send(pickle.dumps(reply))
    except ConnectionError:
        pass
    finally:
        nursery.close()


if __name__ == "__main__":
    main()
