"""The seccomp filters: what a confined process may not call, and what it must ask its fork server for.

The binding is small and little maintained, so nothing else imports it.
"""

import ctypes
import errno
import fcntl
import os
import signal
import socket
import struct
from collections.abc import Iterator
from typing import Any

from shapetune.memory_files import memory_file

CLONE_THREAD = 0x10000
_CLONE_ELSEWHERE = (0x8000, 0x20000, *(1 << bit for bit in range(25, 31)))  # another parent, or new namespaces
_DENIED = """
    accept accept4 io_uring_setup io_uring_enter io_uring_register
    ptrace process_vm_readv process_vm_writev pidfd_open pidfd_getfd pidfd_send_signal tkill
    setsid setpgid unshare setns mount umount2 pivot_root chroot bpf perf_event_open userfaultfd syslog
    chmod fchmodat chown lchown fchown fchownat truncate utime utimes futimesat utimensat fchmod
    setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr open_by_handle_at memfd_secret
    shmget shmat shmctl msgget msgsnd msgrcv msgctl semget semop semtimedop semctl mq_open mq_unlink
    keyctl add_key request_key setpriority ioprio_set inotify_add_watch fanotify_init
""".split()
# A filter cannot see the flags of the first two, and libseccomp may not know what came after Linux 6.4, such as
# setxattrat. Libraries take ENOSYS for an older kernel, and do without.
_ABSENT = ("clone3", "openat2", *range(451, 512))
_SIGNALS = ("kill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo")
_ON_A_PROCESS = ("prlimit64", "sched_setscheduler", "sched_setparam", "sched_setattr")
_F_SETOWN_EX, _FIOSETOWN, _SIOCSPGRP = 15, 0x8901, 0x8902
_PR_SET_NO_NEW_PRIVS = 38
_SET_MODE_FILTER, _NEW_LISTENER = 1, 8
_INSTRUCTION_BYTES = 8
_INT = 0xFFFFFFFF  # the kernel ignores the upper half of an int's register, so a filter must too
_OWN_PID = 0x7E1F7E1F  # stands in for it until the filter is loaded

_Rule = tuple[Any, ...]  # a call's name or number, then conditions on its arguments


class Filters:
    """Compiled once, since that takes longer than the rest of a child's start."""

    def __init__(self, gpu: bool) -> None:
        import pyseccomp

        self._seccomp = seccomp = pyseccomp
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._load_call = self.number("seccomp")
        errors = {
            errno.EPERM: [*self._forbidden(), *self._sockets(gpu)],
            errno.ENOSYS: [(call,) for call in _ABSENT],
            # It claims disk space faster than it can be watched. The C library then writes zeros instead.
            errno.EOPNOTSUPP: [("fallocate",)],
            # The CUDA driver looks for an MPS daemon, and is known to go on when it finds none.
            errno.ENOENT: [("connect",)] if gpu else [],
        }
        self._denials = self._compile({seccomp.ERRNO(code): rules for code, rules in errors.items()})
        notified = [("clone",), ("fork",), ("vfork",), ("sched_setaffinity", seccomp.Arg(0, seccomp.NE, 0))]
        notified += [("rt_sigaction", self._bits(0, _INT, signal.SIGCHLD), seccomp.Arg(1, seccomp.NE, 0))]
        self._notifications: bytes | None
        try:
            self._notifications = self._compile({seccomp.NOTIFY: notified})
        except OSError:  # libseccomp before 2.5
            self._notifications = None

    def number(self, name: str) -> int:
        """Negative if this machine has no such call."""
        return int(self._seccomp.resolve_syscall(self._seccomp.Arch.NATIVE, name))

    def load_notifications(self) -> int | None:
        """The descriptor that they arrive on. A process can have only one, and some hosts have taken it."""
        try:
            return self._load(self._notifications, _NEW_LISTENER) if self._notifications else None
        except OSError:
            return None

    def load_denials(self) -> None:
        self._load(self._denials.replace(struct.pack("I", _OWN_PID), struct.pack("I", os.getpid())), 0)

    def _forbidden(self) -> Iterator[_Rule]:
        seccomp, bits = self._seccomp, self._bits
        yield from ((name,) for name in _DENIED)
        yield from ((name, seccomp.Arg(0, seccomp.NE, _OWN_PID)) for name in _SIGNALS)
        yield from ((name, seccomp.Arg(0, seccomp.NE, 0)) for name in _ON_A_PROCESS)
        yield from (("clone", bits(0, flag, flag)) for flag in _CLONE_ELSEWHERE)
        # A descriptor's owner is sent signals, and a lease stalls whoever else opens the file.
        yield from (("fcntl", bits(1, _INT, command)) for command in (fcntl.F_SETOWN, _F_SETOWN_EX, fcntl.F_SETLEASE))
        yield from (("ioctl", bits(1, _INT, request)) for request in (_FIOSETOWN, _SIOCSPGRP))
        # File systems' own requests set attributes and reserve space.
        yield from (("ioctl", bits(1, 0xFF00, ord(family) << 8)) for family in "fX")
        # Before Linux 6.2, Landlock lets a file be emptied by an open that does not ask to write.
        for name, flags in (("open", 1), ("openat", 2)):
            for mode in (os.O_RDONLY, os.O_ACCMODE):
                yield name, bits(flags, os.O_ACCMODE | os.O_TRUNC, mode | os.O_TRUNC)

    def _sockets(self, gpu: bool) -> Iterator[_Rule]:
        if not gpu:
            yield from [("socket",), ("connect",)]
        # The CUDA driver opens Unix sockets. Without connect, only a datagram could reach anyone.
        for name in ("socket", "socketpair") if gpu else ("socketpair",):
            yield name, self._seccomp.Arg(0, self._seccomp.NE, socket.AF_UNIX)
            yield from ((name, self._bits(1, 0xF, kind)) for kind in (socket.SOCK_DGRAM, socket.SOCK_RAW))

    def _bits(self, argument: int, mask: int, value: int) -> Any:
        return self._seccomp.Arg(argument, self._seccomp.MASKED_EQ, mask, value)

    def _compile(self, actions: dict[int, list[_Rule]]) -> bytes:
        program = self._seccomp.SyscallFilter(self._seccomp.ALLOW)
        for action, rules in actions.items():
            for call, *conditions in rules:
                if isinstance(call, int) or self.number(call) >= 0:
                    program.add_rule(action, call, *conditions)
        with open(memory_file("filter"), "w+b", buffering=0) as file:
            program.export_bpf(file)
            file.seek(0)
            return file.read()

    def _load(self, program: bytes, flags: int) -> int:
        code = ctypes.create_string_buffer(program)
        header = struct.pack("HP", len(program) // _INSTRUCTION_BYTES, ctypes.addressof(code))
        self._libc.prctl(*map(ctypes.c_long, (_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)))
        result: int = self._libc.syscall(*map(ctypes.c_long, (self._load_call, _SET_MODE_FILTER, flags)), header)
        if result < 0:
            raise OSError(ctypes.get_errno(), "the kernel refused a seccomp filter")
        return result
