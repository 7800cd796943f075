"""The process that children are forked from, and that holds them to their limits. `children.py` talks to it.

It has done the slow imports, and has never seen a secret or a set, so a clean child takes milliseconds.
When the worker or the fork server goes, however it goes, every child goes too.
"""

import ctypes
import importlib
import os
import pickle
import resource
import select
import signal
import socket
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from shapetune.server.sandbox import channel, cupy_caches
from shapetune.server.sandbox.confinement import Policy, Sandbox
from shapetune.server.sandbox.limiter import ResourceLimiter, remove_folder
from shapetune.server.sandbox.seccomp_listener import SeccompListener

MESSAGE_BYTES = 65536
_SCRATCH = "scratch"
_INSPECTION_SECONDS = 0.05
_MAX_FILE_BYTES = 2**29
_MAX_OPEN_FILES = 2**15  # one for each loaded library
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


class _ForkServer:
    def __init__(self, worker: socket.socket, root: Path, handler: str, preload: list[str]) -> None:
        module, _, name = handler.partition(":")
        self._worker, self._root = worker, root
        os.chdir(root)  # CuPy makes its cache folder as it is imported
        self._cupy_caches = cupy_caches.CuPyCaches(root)
        self._scratches: dict[int, Path] = {}
        self._handler = getattr(importlib.import_module(module), name)
        self._handler.preload(*preload)
        self._sandboxes: dict[Policy, Sandbox] = {}
        self._limiters: dict[int, ResourceLimiter] = {}
        self._seccomp_listeners: dict[int, Callable[[], None]] = {}
        self._waiting = select.poll()
        self._waiting.register(worker, select.POLLIN)
        self._libc = ctypes.CDLL(None)
        self._libc.prctl(_PR_SET_CHILD_SUBREAPER, 1)  # a container may have no init to reap a child's orphans

    def serve(self) -> None:
        """Until the worker hangs up."""
        due = 0.0
        while True:
            if (now := time.monotonic()) >= due:
                for limiter in self._limiters.values():
                    limiter.inspect()
                due = (now := time.monotonic()) + _INSPECTION_SECONDS
            ready = dict(self._waiting.poll(1000 * (due - now) if self._limiters else None))
            has_request = ready.pop(self._worker.fileno(), 0)
            for descriptor, events in ready.items():
                if events & select.POLLIN:
                    self._seccomp_listeners[descriptor]()
                elif events & select.POLLHUP:
                    self._forget_seccomp_listener(descriptor)
            if has_request and not self._handle_request():
                return

    def spawn(self, connection: int, policy: Policy | None) -> int:
        try:
            if policy and policy not in self._sandboxes:
                self._sandboxes[policy] = Sandbox(policy)
            sandbox = self._sandboxes[policy] if policy else None
            home = Path(tempfile.mkdtemp(dir=self._root))
            (home / _SCRATCH / cupy_caches.FOLDER).mkdir(parents=True)
            ours, theirs = socket.socketpair()
            with ours:
                with theirs:
                    if (pid := os.fork()) == 0:
                        self._run_child(connection, theirs, home, sandbox)
                listeners = socket.recv_fds(ours, 1, 1)[1]
        finally:
            os.close(connection)
        seccomp_listener = SeccompListener(listeners[0], pid, sandbox.filters) if sandbox and listeners else None
        self._limiters[pid] = ResourceLimiter(pid, home, seccomp_listener)
        self._scratches[pid] = home / _SCRATCH
        if seccomp_listener:
            self._seccomp_listeners[seccomp_listener.descriptor] = partial(
                seccomp_listener.answer, self._limiters[pid].may_start
            )
            self._waiting.register(seccomp_listener.descriptor, select.POLLIN)
        return pid

    def limit_memory(self, pid: int, limit: int) -> None:
        self._limiters[pid].memory_limit = limit

    def lend_cupy_cache(self, child_and_version: tuple[int, str]) -> None:
        pid, version = child_and_version
        self._cupy_caches.lend(version, self._scratches[pid])

    def signal(self, pid: int, number: int) -> None:
        self._limiters[pid].signal(number)

    def end(self, pid: int) -> tuple[int, str | None, str]:
        limiter = self._limiters.pop(pid)
        if limiter.seccomp_listener:
            self._forget_seccomp_listener(limiter.seccomp_listener.descriptor)
        with self._cupy_caches.taking_back(self._scratches.pop(pid)):
            return limiter.end()

    def close(self) -> None:
        for pid in list(self._limiters):
            self.end(pid)
        remove_folder(self._root)

    def _handle_request(self) -> bool:
        message, descriptors, _, _ = socket.recv_fds(self._worker, MESSAGE_BYTES, 1)
        if not message:
            return False
        method, arguments, wants_reply = pickle.loads(message)
        reply: Any
        try:
            reply = getattr(self, method)(*descriptors, *arguments)
        except Exception as error:
            reply = error if channel.is_for_want_of_space(error) else RuntimeError(f"{type(error).__name__}: {error}")
        if wants_reply:
            self._worker.send(pickle.dumps(reply))
        return True

    def _forget_seccomp_listener(self, descriptor: int) -> None:
        if self._seccomp_listeners.pop(descriptor, None):
            self._waiting.unregister(descriptor)

    def _run_child(self, connection: int, fork_server: socket.socket, home: Path, sandbox: Sandbox | None) -> NoReturn:
        try:
            os.setpgid(0, 0)
            self._libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            listener = sandbox.filters.load_notifications() if sandbox else None
            socket.send_fds(fork_server, [b"."], [] if listener is None else [listener])
            os.dup2(os.open(home / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
            os.dup2(connection, 3)
            os.set_inheritable(3, False)
            os.closerange(4, resource.getrlimit(resource.RLIMIT_NOFILE)[0])
            scratch = home / _SCRATCH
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
    most_files = min(resource.getrlimit(resource.RLIMIT_NOFILE)[1], _MAX_OPEN_FILES)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with suppress(ValueError):  # the limit is lower already
        resource.setrlimit(resource.RLIMIT_FSIZE, (_MAX_FILE_BYTES, _MAX_FILE_BYTES))
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def main() -> None:
    fork_server = _ForkServer(socket.socket(fileno=int(sys.argv[1])), Path(sys.argv[2]), sys.argv[3], sys.argv[4:])
    try:
        with suppress(ConnectionError):
            fork_server.serve()
    finally:
        fork_server.close()


if __name__ == "__main__":
    main()
