"""Taking turns on a device with the host's other tunes, since two that time side by side spoil each other."""

import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

_HAS_FLOCK = find_spec("fcntl") is not None
if _HAS_FLOCK:
    from shapetune import locks

_turn = threading.local()


@contextmanager
def taking(serial: str) -> Iterator[bool]:
    """Whether the device was free. A candidate may itself need a tune, which goes on within its turn."""
    if getattr(_turn, "held", None):
        yield True
        return
    # A GPU is shared with its workers too. On the CPU they have a timer that sees through a neighbour.
    name = f"in-process-{serial}" if serial == "cpu" else serial
    with ExitStack() as stack:
        is_free = _take(stack, name)
        _turn.held = stack, name
        try:
            yield is_free
        finally:
            _turn.held = None


@contextmanager
def yielding() -> Iterator[None]:
    """While this thread waits for a worker, which may need the very device that it is tuning on."""
    held = getattr(_turn, "held", None)
    if held:
        held[0].close()
    try:
        yield
    finally:
        if held:
            _take(*held)


def _take(stack: ExitStack, name: str) -> bool:
    with suppress(OSError):  # no folder for locks is no reason not to tune
        return stack.enter_context(locks.attempt(name) if _HAS_FLOCK else _attempt_without_flock(name))
    return True


@contextmanager
def _attempt_without_flock(name: str) -> Iterator[bool]:
    """`locks.attempt` for Windows, where no worker runs. SQLite locks a file on any system, and a crash frees it."""
    import sqlite3

    with ExitStack() as stack:
        is_free = True
        try:
            file = Path(tempfile.gettempdir(), f"shapetune-{name}.lock")
            stack.enter_context(closing(sqlite3.connect(file, timeout=0))).execute("BEGIN IMMEDIATE")
        except sqlite3.Error as error:
            is_free = error.sqlite_errorcode != sqlite3.SQLITE_BUSY
        yield is_free
