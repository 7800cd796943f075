"""Confinement without privileges: Landlock for files, seccomp for the rest. A denied call returns an error.

Both bindings are small and little maintained, so nothing else imports them.
"""

import ctypes
import errno
import os
import socket
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_SYSTEM = ("/usr", "/lib", "/lib64", "/bin", "/nix/store", "/etc/ld.so.cache", "/etc/alternatives")
_FACTS = ("/proc/cpuinfo", "/proc/meminfo", "/sys/devices/system", "/dev/urandom", "/dev/zero")
_GPU_FACTS = ("/proc/driver", "/proc/devices", "/proc/modules", "/proc/sys/vm", "/sys")
_DENIED = """
    connect accept accept4 io_uring_setup io_uring_enter io_uring_register
    ptrace process_vm_readv process_vm_writev pidfd_open pidfd_getfd pidfd_send_signal tkill
    setsid setpgid unshare setns mount umount2 pivot_root chroot bpf perf_event_open userfaultfd
    chmod fchmodat fchmodat2 chown lchown fchown fchownat truncate utime utimes futimesat utimensat fchmod
    setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr open_by_handle_at
    shmget shmat shmctl msgget msgsnd msgrcv msgctl semget semop semtimedop semctl mq_open mq_unlink
    keyctl add_key request_key setpriority ioprio_set inotify_add_watch fanotify_init
""".split()
_SIGNALS = ("kill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo")
_ON_A_PROCESS = ("prlimit64", "sched_setscheduler", "sched_setparam", "sched_setattr")
_CAPABILITY_VERSION = 0x20080522


@dataclass(frozen=True)
class Policy:
    hidden: tuple[Path, ...]  # stay out of reach even inside a readable folder
    readable: tuple[Path, ...] = ()  # besides the system's and Python's own folders
    gpu: bool = False


class Sandbox:
    """Prepared once, then applied in each fresh child, before it has threads."""

    def __init__(self, policy: Policy) -> None:
        import py_landlock
        import pyseccomp

        self._landlock, self._seccomp = py_landlock, pyseccomp
        self._gpu = policy.gpu
        libraries = os.environ.get("LD_LIBRARY_PATH", "").split(":")
        code = [*_SYSTEM, sys.prefix, sys.base_prefix, *sys.path, *libraries, str(Path(__file__).parents[1])]
        roots = [*code, *map(str, policy.readable), *_FACTS, *(_GPU_FACTS if policy.gpu else ())]
        hidden = [path.resolve() for path in policy.hidden]
        self._readable = set(_around((Path(r).resolve() for r in roots if os.path.isabs(r)), hidden))
        nodes = [*Path("/dev").glob("nvidia*"), Path("/dev/dxg")] if policy.gpu else []
        self._devices = [path for path in [Path("/dev/null"), *nodes] if path.exists()]

    def apply(self, scratch: Path) -> None:
        self._limit_files(scratch)
        self._limit_calls()
        # Root keeps its files without these, but not its power over the machine.
        header, nothing = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)()
        if ctypes.CDLL(None, use_errno=True).capset(header, nothing):
            raise OSError(ctypes.get_errno(), "capset failed")

    def _limit_files(self, scratch: Path) -> None:
        access = self._landlock.AccessFs
        read, write = (access.READ_FILE | access.EXECUTE, access.READ_FILE | access.WRITE_FILE | access.TRUNCATE)
        rules = self._landlock.Landlock(strict=False)

        def allow(path: Path, rights: Any) -> None:
            if path.exists():
                rules.add_path_rule(path, access=rights | access.READ_DIR if path.is_dir() else rights)

        for path in self._readable:
            allow(path, read)
        for path in self._devices:
            allow(path, write | access.IOCTL_DEV)
        allow(Path("/proc/self"), read)
        if self._gpu:
            allow(Path("/proc/self/task"), write)  # the driver fails to start if it cannot name its threads
        rules.allow_read_write(scratch).add_path_rule(scratch, access=access.EXECUTE | access.REFER).apply()

    def _limit_calls(self) -> None:
        seccomp = self._seccomp
        rules = seccomp.SyscallFilter(seccomp.ALLOW)

        def deny(name: str, *conditions: Any) -> None:
            if seccomp.resolve_syscall(seccomp.Arch.NATIVE, name) >= 0:
                rules.add_rule(seccomp.ERRNO(errno.EPERM), name, *conditions)

        for name in _DENIED:
            deny(name)
        for name in _SIGNALS:
            deny(name, seccomp.Arg(0, seccomp.NE, os.getpid()))
        for name in _ON_A_PROCESS:
            deny(name, seccomp.Arg(0, seccomp.NE, 0))
        # The CUDA driver opens a Unix socket. Without connect, only a datagram could reach anyone.
        deny("socket", *([seccomp.Arg(0, seccomp.NE, socket.AF_UNIX)] if self._gpu else []))
        for name in ("socket", "socketpair") if self._gpu else ("socketpair",):
            for kind in (socket.SOCK_DGRAM, socket.SOCK_RAW):
                deny(name, seccomp.Arg(1, seccomp.MASKED_EQ, 0xF, kind))
        rules.load()


def _around(roots: Iterable[Path], hidden: list[Path]) -> Iterator[Path]:
    """Landlock cannot take a part back out of a folder, so one that holds a secret is allowed piecemeal."""
    for root in roots:
        if root in hidden:
            continue
        if any(path.is_relative_to(root) for path in hidden):
            yield from _around((child for child in root.iterdir() if not child.is_symlink()), hidden)
        else:
            yield root
