"""Threads that a library leaves spinning after a call, in case another call follows.

OpenBLAS's spin for about 100 ms, and those of LLVM's OpenMP for 200 ms. They take the cores from the next candidate, if
it has threads of its own. A worker shortens this by environment variables, but a caller's libraries are already loaded.
"""

import os
import threading
import time
from contextlib import suppress
from pathlib import Path

_LONGEST_SPIN = 0.25
_POLL_SECONDS = 1e-3
_THREADS = Path("/proc/self/task")


class OtherThreads:
    """This process's threads, besides the caller. Only Linux tells what they are doing."""

    def __init__(self) -> None:
        self._ignored: set[str] = set()

    @staticmethod
    def cpu_seconds() -> float:
        return time.process_time() - time.thread_time()

    def outnumber_the_cores(self) -> bool:
        """One library has a thread for each core at most, counting the caller. So this takes two."""
        running = self._running()
        return bool(running) and len(running) >= len(os.sched_getaffinity(0))

    def wait(self) -> None:
        """Until they sleep. Those that never do are the program's own, and are not waited for again."""
        deadline = time.monotonic() + _LONGEST_SPIN
        while self._running():
            if time.monotonic() > deadline:
                self.ignore()
            time.sleep(_POLL_SECONDS)

    def ignore(self) -> None:
        """Those that are running now count no more."""
        self._ignored |= self._running()

    def _running(self) -> set[str]:
        running = set()
        with suppress(OSError):
            for thread in set(os.listdir(_THREADS)) - self._ignored - {str(threading.get_native_id())}:
                with suppress(OSError):  # it has ended
                    if (_THREADS / thread / "stat").read_bytes().rpartition(b") ")[2].startswith(b"R"):
                        running.add(thread)
        return running
