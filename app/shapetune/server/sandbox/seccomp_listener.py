"""The seccomp listener, which allows or refuses each new process or thread of a child before it starts.

RLIMIT_NPROC would not do: it counts all of a user's processes, and does not bind root. Nor would the count that is
made every 50 ms: thousands of threads can start in that time, and use up the host's process ids.
"""

import errno
import fcntl
import os
import struct
from collections.abc import Callable
from contextlib import suppress
from typing import Literal

from shapetune.server.sandbox import usage
from shapetune.server.sandbox.syscalls import CLONE_THREAD, Filters

Task = Literal["process", "thread"]
# From linux/seccomp.h.
_NOTIFICATION, _RESPONSE = struct.Struct("QI4xi12xQQ32x"), struct.Struct("QqiI")
_RECEIVE, _SEND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_CONTINUE = _SAME_CORE = 1
_HANDLER_FLAGS, _SA_RESTART = struct.Struct("L"), 0x10000000


class SeccompListener:
    def __init__(self, descriptor: int, group: int, filters: Filters) -> None:
        self.descriptor = descriptor
        self._group = group
        self._clone, self._pin, self._handle = map(filters.number, ("clone", "sched_setaffinity", "rt_sigaction"))
        with suppress(OSError):  # before Linux 6.6
            fcntl.ioctl(descriptor, _SET_FLAGS, _SAME_CORE)

    def answer(self, may_start: Callable[[Task], bool]) -> None:
        """Deal with the call that is waiting."""
        try:
            notification = fcntl.ioctl(self.descriptor, _RECEIVE, bytes(_NOTIFICATION.size))
        except OSError:  # it was interrupted
            return
        number, caller, call, first, second = _NOTIFICATION.unpack(notification)
        if call == self._pin:  # a filter cannot tell the group's own threads from the worker's
            allowed = usage.group_of(first & 0x7FFFFFFF) == self._group
        elif call == self._handle:
            allowed = True
            _restart_after(caller, handler=second)
        else:
            allowed = may_start("thread" if call == self._clone and first & CLONE_THREAD else "process")
        error, flags = (0, _CONTINUE) if allowed else (-errno.EPERM, 0)
        with suppress(OSError):
            fcntl.ioctl(self.descriptor, _SEND, _RESPONSE.pack(number, 0, error, flags))

    def close(self) -> None:
        os.close(self.descriptor)


def _restart_after(caller: int, handler: int) -> None:
    """Add SA_RESTART to the SIGCHLD handler that is being set. Without it, a fork that waits here fails when an
    earlier child ends, which no program expects: dash gives up on a pipeline with "Cannot fork"."""
    address = handler + struct.calcsize("P")
    with suppress(OSError, OverflowError, struct.error), open(f"/proc/{caller}/mem", "r+b", buffering=0) as memory:
        (flags,) = _HANDLER_FLAGS.unpack(os.pread(memory.fileno(), _HANDLER_FLAGS.size, address))
        os.pwrite(memory.fileno(), _HANDLER_FLAGS.pack(flags | _SA_RESTART), address)
