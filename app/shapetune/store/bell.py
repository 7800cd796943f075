"""Doorbells between the processes that share a data folder, so that they need not wait for their next poll.

A ring carries nothing: whoever hears it looks in the database.
"""

import errno
import os
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Literal

Listener = Literal["api", "worker"]


class Bell:
    """Readable, for `select`, once it has been rung."""

    def __init__(self, data: Path, listener: Listener) -> None:
        folder = data / "bells" / listener
        folder.mkdir(parents=True, exist_ok=True)
        self._path = folder / uuid.uuid4().hex
        # Named only once it has a reader, or a ring in between would take it for a dead one.
        unnamed = folder.parent / self._path.name
        os.mkfifo(unnamed, 0o600)
        self._descriptor = os.open(unnamed, os.O_RDWR | os.O_NONBLOCK)
        unnamed.rename(self._path)

    def fileno(self) -> int:
        return self._descriptor

    def ring(self) -> None:
        with suppress(BlockingIOError):
            os.write(self._descriptor, b".")

    def silence(self) -> None:
        with suppress(BlockingIOError):
            os.read(self._descriptor, 65536)

    def close(self) -> None:
        self._path.unlink(missing_ok=True)
        os.close(self._descriptor)


def ring(data: Path, listener: Listener) -> None:
    with suppress(FileNotFoundError):
        for entry in os.scandir(data / "bells" / listener):
            try:
                with open(os.open(entry.path, os.O_WRONLY | os.O_NONBLOCK), "wb", buffering=0) as pipe:
                    pipe.write(b".")
            except OSError as error:
                if error.errno == errno.ENXIO:  # its process is gone
                    Path(entry.path).unlink(missing_ok=True)
