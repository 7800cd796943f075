"""Files that many processes share: one that appears whole or not at all, and a cache folder of bounded size."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

_BLOCK = 4096


@contextmanager
def atomic_write(path: Path, mode: int = 0o600, replace: bool = True) -> Iterator[Path]:
    """An empty draft to fill, which becomes `path` if the block ends well, so that no reader sees a part of it.

    The umask applies to `mode`. Without `replace`, a file that is there by then stays: that is a `FileExistsError`.
    """
    draft = path.parent / f".shapetune-{os.urandom(8).hex()}"
    draft.touch(mode, exist_ok=False)
    try:
        yield draft
        if replace:
            os.replace(draft, path)
        else:
            os.link(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def write_whole(path: Path, data: bytes, mode: int = 0o600) -> None:
    """An `atomic_write` of bytes, with exactly this `mode`."""
    with atomic_write(path) as draft:
        draft.write_bytes(data)
        draft.chmod(mode)


class CacheFolder:
    """What is absent, damaged or cannot be written is a miss: a full disk costs the cache, and nothing else."""

    def __init__(self, path: Path, max_bytes: int) -> None:
        self._path = path
        self._max_bytes = max_bytes
        self._unpruned = max_bytes

    def record(self, name: str) -> Any:
        with suppress(ValueError):
            return json.loads(self._read(_record_file(name)))
        return None

    def put_record(self, name: str, value: object) -> None:
        self._write(_record_file(name), json.dumps(value).encode())

    def drop_record(self, name: str) -> None:
        with suppress(OSError):
            (self._path / _record_file(name)).unlink()

    def code(self, digest: str) -> bytes | None:
        data = self._read(digest) if digest.isalnum() else b""
        return data if hashlib.sha256(data).hexdigest() == digest else None

    def put_code(self, digest: str, code: bytes) -> None:
        self._write(digest, code)

    def prune(self) -> None:
        """Drop what was used least recently. It looks only once a tenth of the limit has been written."""
        if self._unpruned < self._max_bytes / 10:
            return
        self._unpruned = 0
        files = []
        with suppress(OSError):
            for entry in os.scandir(self._path):
                with suppress(FileNotFoundError):
                    files.append((entry.stat().st_mtime, max(entry.stat().st_size, _BLOCK), entry.path))
            room = 0.9 * self._max_bytes
            for _, size, path in sorted(files, reverse=True):
                room -= size
                if room < 0:
                    Path(path).unlink(missing_ok=True)

    def _read(self, name: str) -> bytes:
        data = b""
        with suppress(OSError), open(f"{self._path}/{name}", "rb") as file:
            data = file.read()
            os.utime(file.name)
        return data

    def _write(self, name: str, data: bytes) -> None:
        with suppress(OSError):
            self._path.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_whole(self._path / name, data)
            self._unpruned += max(len(data), _BLOCK)


def _record_file(name: str) -> str:
    return f"{hashlib.sha256(name.encode(errors='replace')).hexdigest()}.json"
