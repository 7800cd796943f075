"""A fork server that starts `python -m shapetune...` with its imports already done.

Importing takes nine tenths of the time that a command or a service needs to start. A forked process is a real child of
whoever asked for it, with the arguments, environment, folder and descriptors that it would otherwise have had.
"""

import atexit
import ctypes
import fcntl
import gc
import importlib
import inspect
import os
import pickle
import pkgutil
import runpy
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

_LEAF = "shapetune.server.sandbox.fork_server"  # which starts none of the others
_MODULES = ("shapetune", "shapetune.server.worker", _LEAF)
_PRELOADED = ("alembic.command", "ml_dtypes", "numpy.random", "shapetune.server.app", "shapetune.devices.cpu.device")
_READ_AT_START = ("PYTHONPATH", "LD_LIBRARY_PATH")
_LONGEST_COMMAND = 4096
_PR_SET_CHILD_SUBREAPER = 36
_execute_child = subprocess.Popen._execute_child


class ForkServer:
    """A server that is a child of this process. With no `connection` to one, it is launched when first needed."""

    def __init__(self, connection=None):
        self._connection, self._process, self._environment = connection, None, dict(os.environ)
        self._lock, self._owner = threading.Lock(), os.getpid()

    def close(self):
        if self._process:
            self._connection.close()
            self._process.kill()
            self._process.wait()

    def in_use(self):
        """A patch, under which `subprocess` forks what it can."""

        def execute_child(popen, *args):
            call = inspect.signature(_execute_child).bind(popen, *args).arguments
            if pid := self._can_start(call) and self._start(call):
                popen.pid, popen._child_created = pid, True
                popen._close_pipe_fds(
                    *(call[pipe + end] for pipe in ("p2c", "c2p", "err") for end in ("read", "write"))
                )
            else:
                _execute_child(popen, *args)

        return mock.patch.object(subprocess.Popen, "_execute_child", execute_child)

    def _can_start(self, call):
        words = [] if isinstance(call["args"], str) else [word for word in call["args"] if word != "-P"]
        words = words[3:] if words[:2] == [sys.executable, "-c"] else words
        environment = call["env"] or os.environ
        return (
            os.getpid() == self._owner
            and words[:3] in ([sys.executable, "-m", module] for module in _MODULES)
            and all(environment.get(name) == self._environment.get(name) for name in _READ_AT_START)
        )

    def _start(self, call):
        """The new process's id, or None if a test has killed the server."""
        pipes = enumerate((call["p2cread"], call["c2pwrite"], call["errwrite"]))
        descriptors = {number: number if pipe == -1 else pipe for number, pipe in pipes}
        descriptors |= {number: number for number in call["pass_fds"]}
        command, environment = list(map(str, call["args"])), dict(call["env"] or os.environ)
        request = (command, environment, os.path.abspath(call["cwd"] or "."), call["start_new_session"], [*descriptors])
        with self._lock, _adopting_orphans(), suppress(OSError, ValueError):
            if not self._connection:
                self._launch()
            socket.send_fds(self._connection, [pickle.dumps(request)], descriptors.values())
            return int(self._connection.recv(32))
        return None

    def _launch(self):
        self._connection, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        # The last argument is room for the command lines of the processes that are forked.
        command = [sys.executable, "-P", __file__, str(theirs.fileno()), " " * _LONGEST_COMMAND]
        # As a worker sets it for its runners. OpenBLAS reads it when it is loaded.
        environment = self._environment | {"OPENBLAS_THREAD_TIMEOUT": "18"}
        with theirs:
            self._process = subprocess.Popen(
                command, env=environment, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()]
            )


@contextmanager
def _adopting_orphans():
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)
    try:
        yield
    finally:
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 0)


def _preload():
    gc.disable()
    for package in ("shapetune.cli", "shapetune.server.sandbox", "shapetune.server.worker"):
        for module in pkgutil.iter_modules(importlib.import_module(package).__path__, f"{package}."):
            if not module.name.endswith("__main__"):
                importlib.import_module(module.name)
    for module in _PRELOADED:
        importlib.import_module(module)
    importlib.import_module("shapetune.kernels").builtin_sets()
    gc.freeze()
    gc.enable()


def _serve(connection):
    """Returns a command, and only in the process that is to run it."""
    while True:
        message, descriptors, _, _ = socket.recv_fds(connection, 2**18, 16)
        if not message:
            os._exit(0)
        reader, writer = os.pipe()
        # Forked twice, so that it is left an orphan for the process that asked to adopt.
        if (middle := os.fork()) == 0:
            if (pid := os.fork()) == 0:
                connection.detach()
                return _enter(*pickle.loads(message), descriptors)
            os.write(writer, b"%d" % pid)
            os._exit(0)
        os.waitpid(middle, 0)
        connection.send(os.read(reader, 32))
        for descriptor in (reader, writer, *descriptors):
            os.close(descriptor)


def _enter(command, environment, folder, new_session, numbers, descriptors):
    copies = [fcntl.fcntl(descriptor, fcntl.F_DUPFD, max(numbers) + 1) for descriptor in descriptors]
    for copy, number in zip(copies, numbers, strict=True):
        os.dup2(copy, number)
    for number in {*map(int, os.listdir("/proc/self/fd"))} - {*numbers}:
        with suppress(OSError):  # the listing's own
            os.close(number)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    tempfile.tempdir = None
    if new_session:
        os.setsid()
    return command


def _show_command_line(command):
    start, end = map(int, Path("/proc/self/stat").read_text().rpartition(")")[2].split()[45:47])
    ctypes.memmove(start, b"\0".join(map(os.fsencode, command)).ljust(end - start, b"\0"), end - start - 1)


def _run(module, arguments):
    sys.argv = [module, *arguments]
    if module == _LEAF:
        del sys.modules[module]  # runpy warns of a module that is imported already
    sys.stdin, sys.stdout = (open(number, mode, closefd=False) for number, mode in enumerate("rw"))  # noqa: SIM115
    code = 0
    try:
        runpy.run_module(module, run_name="__main__", alter_sys=True)
    except SystemExit as ending:
        if isinstance(code := ending.code or 0, str):
            print(code, file=sys.stderr)
            code = 1
    # An interpreter's ending, but for freeing each module's objects.
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(code)


def main():
    connection = socket.socket(fileno=int(sys.argv[1]))
    _preload()
    while True:
        command = _serve(connection)
        if command[1] == "-c":  # a prefix that prepares the process, and then executes the rest of the command
            with mock.patch("os.execv"):
                exec(command[2], {})
            command = command[3:]
        module, *arguments = command[command.index("-m") + 1 :]
        if module == _LEAF:
            break
        # Only a descendant can be adopted, so the process gets a server of its own for those that it starts.
        ours, connection = socket.socketpair(type=socket.SOCK_SEQPACKET)
        if os.fork():
            connection.close()
            ForkServer(ours).in_use().start()
            break
        ours.close()
        for number in range(3):
            os.dup2(os.open(os.devnull, os.O_RDWR), number)
    _show_command_line(command)
    _run(module, arguments)


if __name__ == "__main__":
    main()
