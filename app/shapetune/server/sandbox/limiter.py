"""The limits on one child and on all that it starts, which is one process group."""

import fcntl
import os
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

from shapetune.server.sandbox import usage
from shapetune.server.sandbox.seccomp_listener import SeccompListener, Task

_CORES = os.cpu_count() or 1
MAX_PROCESSES = 64 + 2 * _CORES
MAX_THREADS = 1024 + 16 * _CORES  # each numerical library keeps a pool or two as large as the machine
MAX_DISK_BYTES = 2**30
MEMORY_BYTES = 4 * 2**30  # until the worker says otherwise
_LOG_TAIL = 1500
_SETTLING_SECONDS = 0.02
_DISK_PAUSE = 50  # times as long as the last look took, since it takes a core from whatever is being timed
_LONGEST_DISK_PAUSE = 0.5


class ResourceLimiter:
    """Kills the group when it passes a limit. With no listener, its processes are counted only now and then."""

    def __init__(self, pid: int, home: Path, seccomp_listener: SeccompListener | None) -> None:
        self.seccomp_listener = seccomp_listener
        self.memory_limit = MEMORY_BYTES
        self._pid, self._home = pid, home
        self._kill_pipe = _kill_pipe(pid)
        self._violation: str | None = None
        self._has_forked = seccomp_listener is None
        self._allowance = {"process": 0, "thread": 0}  # how many more may start before they are counted again
        self._ticks_at_last_look: list[tuple[int, int]] = []
        self._next_look = 0.0

    def may_start(self, task: Task) -> bool:
        self._has_forked |= task == "process"
        if self._allowance[task] <= 0:
            self._count()
        self._allowance[task] -= 1
        self._enforce_counts()
        return not self._violation

    def inspect(self) -> None:
        processes = self._count()
        self._enforce_counts()
        if any(process.pid == self._pid and process.ended for process in processes):
            self.signal(signal.SIGKILL)  # or what it started would keep its connection open
        elif not self._violation:
            self._enforce_memory(processes)
            self._enforce_disk(processes)

    def signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._pid, number)

    def end(self) -> tuple[int, str | None, str]:
        """Kill the group. Returns the child's exit code, the limit that it passed, and the last that it printed."""
        os.kill(self._pid, signal.SIGKILL)  # unconfined, it may have left its group
        self.signal(signal.SIGKILL)
        code = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        with suppress(ChildProcessError):
            while True:
                os.waitpid(-self._pid, 0)
        for descriptor in self._kill_pipe:
            os.close(descriptor)
        if self.seccomp_listener:
            self.seccomp_listener.close()
        tail = b""
        with suppress(OSError), (self._home / "log").open("rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - _LOG_TAIL))
            tail = log.read(_LOG_TAIL)
        remove_folder(self._home)
        return code, self._violation, tail.decode(errors="replace").strip()

    def _count(self) -> list[usage.Process]:
        found = filter(None, map(usage.process, usage.members(self._pid) if self._has_forked else [self._pid]))
        processes = [process for process in found if not self._reaped(process)]
        threads = sum(process.threads for process in processes)
        self._allowance = {"process": MAX_PROCESSES - len(processes), "thread": MAX_THREADS - threads}
        return processes

    def _reaped(self, process: usage.Process) -> bool:
        """Orphans are the fork server's. The child itself is left until the end, so that its number stays taken."""
        with suppress(ChildProcessError):
            return process.ended and process.pid != self._pid and os.waitpid(process.pid, os.WNOHANG)[0] > 0
        return False

    def _enforce_counts(self) -> None:
        if self._allowance["process"] < 0:
            self._kill(f"it had over {MAX_PROCESSES} processes")
        elif self._allowance["thread"] < 0:
            self._kill(f"it had over {MAX_THREADS} threads")

    def _enforce_memory(self, processes: list[usage.Process]) -> None:
        total = sum(process.resident_bytes for process in processes)
        if total > self.memory_limit and len(processes) > 1:
            time.sleep(_SETTLING_SECONDS)  # between vfork and exec, a process shows all its parent's memory
            total = sum(map(usage.own_bytes, processes))
        if total > self.memory_limit:
            self._kill(f"it used over {self.memory_limit / 2**30:.1f} GiB of memory")

    def _enforce_disk(self, processes: list[usage.Process]) -> None:
        ticks, started = [(process.pid, process.cpu_ticks) for process in processes], time.monotonic()
        if started < self._next_look or (ticks == self._ticks_at_last_look and not self._has_forked):
            return
        try:
            if any(total > MAX_DISK_BYTES for total in accumulate(usage.file_sizes(self._home, processes))):
                self._kill(f"it kept over {MAX_DISK_BYTES / 2**30:.1f} GiB of files")
        except OSError as error:
            self._kill(f"it kept files that cannot be measured: {error.strerror}")
        self._ticks_at_last_look = ticks
        self._next_look = started + min(_DISK_PAUSE * (time.monotonic() - started), _LONGEST_DISK_PAUSE)

    def _kill(self, violation: str) -> None:
        self._violation = self._violation or violation
        self.signal(signal.SIGKILL)


def remove_folder(folder: Path | str) -> None:
    with suppress(RecursionError):
        shutil.rmtree(folder, ignore_errors=True)
    if os.path.lexists(folder):  # it nests too deep for Python, or has folders that are closed to their owner
        for command in (["chmod", "-R", "u+rwx"], ["rm", "-rf"]):
            with suppress(OSError):
                subprocess.run([*command, "--", folder], stderr=subprocess.DEVNULL)


def _kill_pipe(group: int) -> tuple[int, int]:
    """A pipe that has the kernel kill `group` when either end closes, as both do however this process dies."""
    ends = os.pipe()
    for end in ends:
        with suppress(OSError):  # gVisor and the like
            fcntl.fcntl(end, fcntl.F_SETOWN, -group)
            fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)
    return ends
