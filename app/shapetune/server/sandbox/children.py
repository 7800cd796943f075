"""The worker's handle on its child processes."""

import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from typing import Any, TypeVar

from shapetune.locks import Cancelled
from shapetune.server.sandbox import channel, cupy_caches
from shapetune.server.sandbox.calls import MalformedReply, RemoteCall, RemoteError, storable
from shapetune.server.sandbox.confinement import Policy
from shapetune.server.sandbox.fork_server import MESSAGE_BYTES
from shapetune.server.sandbox.limiter import MEMORY_BYTES, remove_folder
from shapetune.tuning.outcome import Rejection, Status

R = TypeVar("R")
_PASSED_ON = (
    *("PATH", "LD_LIBRARY_PATH", "PYTHONPATH", "CC", "CXX", "OMP_NUM_THREADS"),
    *("CUDA_HOME", "CUDA_PATH", "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"),
    *("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "OPENBLAS_NUM_THREADS"),
)
_ENVIRONMENT = {
    "LC_ALL": "C.UTF-8",
    "CUPY_CACHE_DIR": cupy_caches.FOLDER,
    "CUDA_CACHE_DISABLE": "1",
    # By default these libraries' threads spin long after a call, right through the next candidate's sample.
    "OPENBLAS_THREAD_TIMEOUT": "18",
    "GOMP_SPINCOUNT": "5000",
    "KMP_BLOCKTIME": "1",  # LLVM's and Intel's OpenMP, in milliseconds
}
_POLL_SECONDS = 0.05
_LONGEST_GAP_SECONDS = 0.25  # any more between two polls, and the host was frozen, which is no fault of the child's


class Fatal(Rejection):
    """A fault that took the child with it. `killed_by` is the signal that ended it, unless it had passed a limit."""

    def __init__(self, status: Status, detail: str, killed_by: int | None = None) -> None:
        super().__init__(status, detail)
        self.killed_by = killed_by


class _Died(RuntimeError):
    pass


class ForkServer:
    """Makes children that serve `handler`'s methods. `space_errors` counts their calls that failed on a full disk."""

    def __init__(self, handler: type, *preload: str) -> None:
        self.space_errors = 0
        self._arguments = [f"{handler.__module__}:{handler.__name__}", *preload]
        self._lock = threading.Lock()
        self._start()

    def spawn(self, policy: Policy | None) -> "Child":
        with self._lock:
            try:
                return self._spawn(policy)
            except _Died:
                self._stop()
                self._start()
                return self._spawn(policy)

    def end(self, pid: int) -> tuple[int, str | None, str]:
        with self._lock, suppress(RuntimeError, OSError):
            code, violation, log = self._request("end", pid)
            return code, violation, log
        return -signal.SIGKILL, None, ""  # it went with its fork server

    def lend_cupy_cache(self, pid: int, version: str) -> None:
        with self._lock, suppress(RuntimeError, OSError):
            self._request("lend_cupy_cache", (pid, version))

    def tell(self, method: str, *args: object) -> None:
        """With no reply to wait for, this need not queue behind another thread's request."""
        with suppress(OSError):
            self._socket.send(pickle.dumps((method, args, False)))

    def close(self) -> None:
        with self._lock:
            self._stop()

    def _spawn(self, policy: Policy | None) -> "Child":
        ours, theirs = socket.socketpair()
        with theirs:
            return Child(self, self._request("spawn", policy, theirs.fileno()), ours)

    def _start(self) -> None:
        self._root = tempfile.mkdtemp(prefix="shapetune-")
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        command = [sys.executable, "-P", "-m", "shapetune.server.sandbox.fork_server", str(theirs.fileno()), self._root]
        # Code for a GPU is never interpreted, or its times would be a CPU's.
        passed_on = (*_PASSED_ON, *(() if "cuda" in self._arguments else ("TRITON_INTERPRET",)))
        with theirs:
            self._process = subprocess.Popen(
                command + self._arguments,
                env={name: os.environ[name] for name in passed_on if name in os.environ} | _ENVIRONMENT,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    def _stop(self) -> None:
        self._socket.close()
        self._process.wait()
        remove_folder(self._root)

    def _request(self, method: str, argument: object, *descriptors: int) -> Any:
        message = b""
        with suppress(OSError):
            socket.send_fds(self._socket, [pickle.dumps((method, (argument,), True))], descriptors)
            message = self._socket.recv(MESSAGE_BYTES)
        reply = pickle.loads(message) if message else _Died("the fork server died")
        if isinstance(reply, Exception):
            raise reply
        return reply


class Child:
    """A child process, which serves one call at a time."""

    def __init__(self, fork_server: ForkServer, pid: int, connection: socket.socket) -> None:
        self.alive = True
        self._fork_server = fork_server
        self._pid = pid
        self._connection = connection
        connection.settimeout(_POLL_SECONDS)
        self._serial = 0
        self._memory_limit = MEMORY_BYTES
        self._paused = False

    @property
    def memory_limit(self) -> int:
        """In bytes, for it and all that it starts."""
        return self._memory_limit

    @memory_limit.setter
    def memory_limit(self, limit: int) -> None:
        self._memory_limit = limit
        self._fork_server.tell("limit_memory", self._pid, limit)

    def call(self, call: RemoteCall[R], timeout: float, cancel: threading.Event | None = None) -> R:
        """Raises `Rejection` if the method did, and `Fatal` if the child is gone with it."""
        self._serial += 1
        waited, watched_at = 0.0, time.monotonic()

        def watch() -> None:
            nonlocal waited, watched_at
            now = time.monotonic()
            waited, watched_at = waited + min(now - watched_at, _LONGEST_GAP_SECONDS), now
            if cancel and cancel.is_set():
                raise Cancelled
            if waited > timeout:
                raise Fatal(Status.TIMEOUT, f"it did not finish within {timeout:.3g} s")

        if self._paused:
            self._paused = False
            self._fork_server.tell("signal", self._pid, signal.SIGCONT)
        try:
            channel.send(self._connection, pickle.dumps((self._serial, call.method, call.args, call.kwargs)), watch)
            payload = channel.receive(self._connection, call.most_reply_bytes, watch)
            reply = call.read_reply(payload, self._serial)
            if isinstance(reply, RemoteError):
                self._fork_server.space_errors += reply.no_space
                raise (Fatal if reply.fatal else Rejection)(reply.status, reply.detail)
            return reply
        except (Fatal, Cancelled):
            self.end()
            raise
        except (MalformedReply, channel.TooLong):
            self.end()
            raise Fatal(Status.RUNTIME_ERROR, "its process sent the worker a malformed reply") from None
        except (EOFError, OSError):
            raise self.end() from None

    def use_cupy_cache(self, version: str) -> None:
        """Share what CuPy compiles with this version's other children. Call it before any set's code runs."""
        self._fork_server.lend_cupy_cache(self._pid, version)

    def pause(self) -> None:
        """Until its next call, so that threads which a kernel left running take no core from other tunes."""
        self._paused = True
        self._fork_server.tell("signal", self._pid, signal.SIGSTOP)

    def end(self) -> Fatal:
        """Kill it if it still runs, and say how it ended."""
        if not self.alive:
            return Fatal(Status.RUNTIME_ERROR, "it had ended already")
        self.alive = False
        code, violation, log = self._fork_server.end(self._pid)
        self._connection.close()
        cause = f"it exited with code {code}" if code >= 0 else f"it crashed: {_signal_name(-code)}"
        detail = storable(f"{violation or cause}\n{log}".strip())
        return Fatal(Status.RUNTIME_ERROR, detail, killed_by=-code if code < 0 and not violation else None)


def _signal_name(number: int) -> str:
    with suppress(ValueError):
        return f"{signal.Signals(number).name} ({signal.strsignal(number)})"
    return f"signal {number}"
