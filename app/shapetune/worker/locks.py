"""Locks that every shapetune process of this user on this host shares, whatever its data folder."""

import fcntl
import os
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from pathlib import Path

from shapetune.worker.children import Cancelled


def holding_device(serial: str, cancel: threading.Event | None = None) -> AbstractContextManager[None]:
    """One tune at a time on a physical device."""
    return _locked(serial, fcntl.LOCK_EX, cancel)


def compiling(cancel: threading.Event | None = None) -> AbstractContextManager[None]:
    return _locked("cores", fcntl.LOCK_SH, cancel)


def timing_on_the_cpu(cancel: threading.Event | None = None) -> AbstractContextManager[None]:
    """Keeps compilers out, and waits for those at work."""
    return _locked("cores", fcntl.LOCK_EX, cancel)


@cache
def _folder() -> Path:
    return Path(tempfile.gettempdir(), f"shapetune-locks-{os.getuid()}")


@contextmanager
def _locked(name: str, mode: int, cancel: threading.Event | None) -> Iterator[None]:
    path, flags = f"{_folder()}/{name}", os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW
    try:
        descriptor = os.open(path, flags, 0o600)
    except FileNotFoundError:
        _folder().mkdir(mode=0o700, exist_ok=True)
        descriptor = os.open(path, flags, 0o600)
    try:
        while not _try_lock(descriptor, mode):
            if cancel and cancel.is_set():
                raise Cancelled
            time.sleep(0.002)
        yield
    finally:
        os.close(descriptor)


def _try_lock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
