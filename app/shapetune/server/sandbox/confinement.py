"""Confinement without privileges: Landlock for files, seccomp for the rest. A denied call returns an error.

The Landlock binding is small and little maintained, so nothing else imports it.
"""

import ctypes
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shapetune.server.sandbox.syscalls import Filters

_SYSTEM = ("/usr", "/lib", "/lib64", "/bin", "/nix/store", "/etc/ld.so.cache", "/etc/alternatives")
_FACTS = ("/proc/cpuinfo", "/proc/meminfo", "/sys/devices/system", "/dev/urandom", "/dev/zero")
_GPU_FACTS = ("/proc/driver", "/proc/devices", "/proc/modules", "/proc/filesystems", "/proc/sys/vm", "/sys")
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

        self.filters = Filters(policy.gpu)
        self._landlock = py_landlock
        self._gpu = policy.gpu
        libraries = os.environ.get("LD_LIBRARY_PATH", "").split(":")
        code = [*_SYSTEM, sys.prefix, sys.base_prefix, *sys.path, *libraries, str(Path(__file__).parents[2])]
        roots = [*code, *map(str, policy.readable), *_FACTS, *(_GPU_FACTS if policy.gpu else ())]
        hidden = [path.resolve() for path in policy.hidden]
        self._readable = set(_around((Path(r).resolve() for r in roots if os.path.isabs(r)), hidden))
        nodes = [*Path("/dev").glob("nvidia*"), Path("/dev/dxg")] if policy.gpu else []
        self._devices = [Path("/dev/null"), *nodes]

    def apply(self, scratch: Path) -> None:
        self._limit_files(scratch)
        self.filters.load_denials()
        # Root keeps its files without these, but not its power over the machine.
        header, nothing = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)()
        if ctypes.CDLL(None, use_errno=True).capset(header, nothing):
            raise OSError(ctypes.get_errno(), "capset failed")

    def _limit_files(self, scratch: Path) -> None:
        access = self._landlock.AccessFs
        read, write = (access.READ_FILE | access.EXECUTE, access.READ_FILE | access.WRITE_FILE | access.TRUNCATE)
        rules = self._landlock.Landlock(strict=False)

        def allow(path: Path, rights: Any) -> None:
            if os.path.exists(path):
                rules.add_path_rule(path, access=rights | access.READ_DIR if path.is_dir() else rights)

        for path in self._readable:
            allow(path, read)
        for path in self._devices:
            allow(path, write | access.IOCTL_DEV)
        allow(Path("/proc/self"), read)
        if self._gpu:
            allow(Path("/proc/self/task"), write)  # the driver fails to start if it cannot name its threads
        rules.allow_read_write(scratch).add_path_rule(scratch, access=access.EXECUTE | access.REFER).apply()


def _around(roots: Iterable[Path], hidden: list[Path]) -> Iterator[Path]:
    """Landlock cannot take a part back out of a folder, so one that holds a secret is allowed piecemeal."""
    for root in roots:
        if root in hidden:
            continue
        if any(path.is_relative_to(root) for path in hidden):
            with suppress(OSError):
                yield from _around((child for child in root.iterdir() if not child.is_symlink()), hidden)
        else:
            yield root
