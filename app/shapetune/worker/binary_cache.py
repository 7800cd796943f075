"""Compiled code on disk, shared by shapes, versions and restarts. Only workers write here, never children."""

import hashlib
import json
import os
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cachetools import LRUCache

from shapetune.spec.recipe import Binary, Unit

_FORMAT = 1  # changes with whatever `compilers/` does to a unit
_BLOCK = 4096
_MEMORY_BYTES = 32 * 2**20


@dataclass(frozen=True)
class Failure:
    log: str
    timeout: float | None = None  # the seconds that the compiler was given, if it ran out of them


class BinaryCache:
    """A small record for each unit points at a file of code, which a batch of units shares. Not thread-safe."""

    def __init__(self, folder: Path, toolchain: str, max_bytes: int) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._toolchain = toolchain
        self._max_bytes = max_bytes
        self._unpruned = max_bytes
        self._code = LRUCache[str, bytes](_MEMORY_BYTES, len)

    def get(self, unit: Unit) -> Binary | Failure | None:
        path = self._record(unit)
        try:
            record = json.loads(path.read_bytes())
            os.utime(path)
            if "log" in record:
                return Failure(**record)
            os.utime(self._folder / record["digest"])
            return Binary(unit.language, record["digest"], tuple(record["symbols"]), self._read(record["digest"]))
        except (OSError, ValueError):  # absent, pruned or damaged: compile it again
            return None

    def put(self, unit: Unit, result: Binary | Failure) -> None:
        with suppress(OSError):  # a full disk costs the cache, not the tune
            if isinstance(result, Binary):
                if result.digest not in self._code or not (self._folder / result.digest).exists():
                    self._write(self._folder / result.digest, result.code)
                    self._remember(result.digest, result.code)
                record = {"digest": result.digest, "symbols": result.symbols}
            else:
                record = vars(result)
            self._write(self._record(unit), json.dumps(record).encode())

    def prune(self) -> None:
        """Drop what was used least recently. It looks only once a tenth of the limit has been written."""
        if self._unpruned < self._max_bytes / 10:
            return
        self._unpruned = 0
        files = []
        for entry in os.scandir(self._folder):
            with suppress(FileNotFoundError):
                files.append((entry.stat().st_mtime, max(entry.stat().st_size, _BLOCK), entry.path))
        room = 0.9 * self._max_bytes
        for _, size, path in sorted(files, reverse=True):
            room -= size
            if room < 0:
                Path(path).unlink(missing_ok=True)

    def _record(self, unit: Unit) -> Path:
        return self._folder / f"{hashlib.sha256(repr((_FORMAT, self._toolchain, unit)).encode()).hexdigest()}.json"

    def _read(self, digest: str) -> bytes:
        code = self._code.get(digest)
        if code is None:
            code = (self._folder / digest).read_bytes()
            if hashlib.sha256(code).hexdigest() != digest:
                raise ValueError("damaged")
            self._remember(digest, code)
        return code

    def _remember(self, digest: str, code: bytes) -> None:
        if len(code) <= _MEMORY_BYTES:
            self._code[digest] = code

    def _write(self, path: Path, data: bytes) -> None:
        with tempfile.NamedTemporaryFile(dir=self._folder, delete=False) as file:
            file.write(data)
        os.replace(file.name, path)
        self._unpruned += max(len(data), _BLOCK)
