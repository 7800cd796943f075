"""What a process group holds, as /proc and its folder tell it.

This does not use psutil, which can be misled by the process that it looks at: it takes the number of threads from the
first match in /proc/PID/status, where the process's own choice of name comes first.
"""

import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

_PAGE = os.sysconf("SC_PAGE_SIZE")
_LEAST_FILE_BYTES = 2**15  # so that a limit on bytes also limits inodes, and the time that counting takes
_GONE = (FileNotFoundError, ProcessLookupError, NotADirectoryError)


@dataclass(frozen=True)
class Process:
    pid: int
    folder: str  # in /proc
    threads: int
    cpu_ticks: int
    resident_bytes: int
    ended: bool


def process(pid: int) -> Process | None:
    with suppress(OSError, IndexError):
        folder = f"/proc/{pid}"
        fields = _status(folder)
        threads, ticks, ended = int(fields[17]), int(fields[11]) + int(fields[12]), fields[0] == b"Z"
        if ended and threads > 1:  # only its first thread has, and the memory shows under the others
            folder, ended = f"{folder}/task/{os.listdir(f'{folder}/task')[-1]}", False
            with suppress(*_GONE):
                fields = _status(folder)
        return Process(pid, folder, threads, ticks, int(fields[21]) * _PAGE, ended)
    return None


def members(group: int) -> list[int]:
    return [pid for pid in map(int, filter(str.isdigit, os.listdir("/proc"))) if group_of(pid) == group]


def group_of(thread: int) -> int | None:
    try:
        return os.getpgid(thread)
    except OSError:
        return None


def own_bytes(of: Process) -> int:
    """Its memory, with what it shares divided among the sharers. Slow."""
    with suppress(OSError, IndexError):
        return 1024 * int(Path(of.folder, "smaps_rollup").read_bytes().partition(b"\nPss:")[2].split()[0])
    now = process(of.pid)
    return now.resident_bytes if now else 0


def file_sizes(home: Path, processes: Sequence[Process]) -> Iterator[int]:
    """Of all in `home`, and of open files that have no name. Raises `OSError` if some are out of sight."""
    seen = set()
    for found in chain(_named(home), *map(_nameless, processes)):
        if found.st_nlink or (found.st_dev, found.st_ino) not in seen:  # processes share what they inherit
            seen.add((found.st_dev, found.st_ino))
            yield max(512 * found.st_blocks, _LEAST_FILE_BYTES)


def _status(folder: str) -> list[bytes]:
    with open(f"{folder}/stat", "rb", buffering=0) as file:
        return file.read(2048).rpartition(b")")[2].split()


def _named(home: Path) -> Iterator[os.stat_result]:
    folders = [str(home)]
    while folders:
        with suppress(*_GONE), os.scandir(folders.pop()) as entries:
            for entry in entries:
                with suppress(*_GONE):
                    found = entry.stat(follow_symlinks=False)
                    folders += [entry.path] if stat.S_ISDIR(found.st_mode) else []
                    yield found


def _nameless(of: Process) -> Iterator[os.stat_result]:
    # The folder of a process that is ending passes to root.
    with suppress(*_GONE, PermissionError), os.scandir(f"{of.folder}/fd") as entries:
        for entry in entries:
            with suppress(*_GONE):
                if stat.S_ISREG((found := entry.stat()).st_mode) and not found.st_nlink:
                    yield found
