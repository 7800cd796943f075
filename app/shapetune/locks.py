"""Locks that every shapetune process of this user on this host shares, whatever its data folder.

Containers and users share them by naming one folder in `SHAPETUNE_LOCKS`.
"""

import fcntl
import os
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from pathlib import Path


class Cancelled(Exception):
    """The job was cancelled, or the worker is stopping."""


def holding_device(serial: str, cancel: threading.Event | None = None) -> AbstractContextManager[None]:
    """One tune at a time on a physical device."""
    return _waiting(serial, fcntl.LOCK_EX, cancel)


def compiling(cancel: threading.Event | None = None) -> AbstractContextManager[None]:
    return _waiting("cores", fcntl.LOCK_SH, cancel)


def timing_on_the_cpu(cancel: threading.Event | None = None) -> AbstractContextManager[None]:
    """Keeps compilers out, and waits for those at work."""
    return _waiting("cores", fcntl.LOCK_EX, cancel)


def is_timing_on_the_cpu() -> bool:
    with attempt("cores", fcntl.LOCK_SH) as is_free:
        return not is_free


@contextmanager
def attempt(name: str, mode: int = fcntl.LOCK_EX) -> Iterator[bool]:
    """Whether the lock was free, and is now held."""
    path, flags = f"{_folder()}/{name}", os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW
    try:
        descriptor = os.open(path, flags, 0o644)
    except FileNotFoundError:
        _folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = os.open(path, flags, 0o644)
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
        held = True
    except BlockingIOError:
        held = False
    try:
        yield held
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing is not enough if this process has forked meanwhile
        os.close(descriptor)


@cache
def _folder() -> Path:
    return Path(os.environ.get("SHAPETUNE_LOCKS") or Path(tempfile.gettempdir(), f"shapetune-locks-{os.getuid()}"))


@contextmanager
def _waiting(name: str, mode: int, cancel: threading.Event | None) -> Iterator[None]:
    while not (cancel and cancel.is_set()):
        with attempt(name, mode) as held:
            if held:
                yield
                return
        time.sleep(0.002)
    raise Cancelled
