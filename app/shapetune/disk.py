"""A folder of cached files, bounded in size, that many processes may share."""

import hashlib
import json
import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

_BLOCK = 4096


def write_whole(path: Path, data: bytes, mode: int = 0o600) -> None:
    """Readers see the old file or the new one, never a part."""
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
        try:
            os.fchmod(draft.fileno(), mode)
            draft.write(data)
            draft.flush()
            os.replace(draft.name, path)
        except OSError:
            os.unlink(draft.name)
            raise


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
            os.utime(file.fileno())
        return data

    def _write(self, name: str, data: bytes) -> None:
        with suppress(OSError):
            self._path.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_whole(self._path / name, data)
            self._unpruned += max(len(data), _BLOCK)


def _record_file(name: str) -> str:
    return f"{hashlib.sha256(name.encode(errors='replace')).hexdigest()}.json"
