"""The local cache: answers that outlast the process, on disk and in lock files."""

import base64
import hashlib
import json
import os
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from shapetune import local
from shapetune.client import errors
from shapetune.disk import CacheFolder, write_whole
from shapetune.protocol import messages
from shapetune.spec.errors import invalid
from shapetune.spec.properties import Properties

StrPath = str | os.PathLike[str]
_CACHE_BYTES = 2**29
_MOST_EXPORTED = 200_000


class _LockFile(BaseModel, defer_build=True):
    format: Literal[1]
    records: dict[str, dict[str, Any]]
    binaries: dict[str, str]


class _LockedRanking(BaseModel, defer_build=True):
    ranking: list[messages.Winner]


class _LockedSet(BaseModel, defer_build=True):
    version: str
    document: dict[str, Any]
    device: str | None
    properties: Properties


# By the first word of a record's name.
_FORMS: dict[str, type[BaseModel]] = {
    "set": _LockedSet,
    "winners": _LockedRanking,
    "functions": messages.Published,
    "checks": messages.Checks,
}
_used_records: dict[str, Any] = {}
_used_code: dict[str, bytes] = {}


def export_lock(path: StrPath) -> None:
    """Write every answer that this process has used, with its code, to a file that needs no service."""
    if len(_used_records) >= _MOST_EXPORTED:
        raise errors.InvalidRequest(f"this process has used more than the {_MOST_EXPORTED} answers that a lock holds")
    binaries = {digest: base64.b64encode(code).decode() for digest, code in sorted(_used_code.items())}
    lock = _LockFile(format=1, records=dict(sorted(_used_records.items())), binaries=binaries)
    write_whole(Path(path), lock.model_dump_json(indent=1).encode() + b"\n", mode=0o644)


class LocalCache:
    """What a lock file holds is final. The disk cache is for when the service cannot be asked."""

    def __init__(self, lock: StrPath | None) -> None:
        self._disk = CacheFolder(local.cache_folder(), _CACHE_BYTES)
        self._lock_file = lock = lock or os.environ.get("SHAPETUNE_LOCK")
        self._lock = _read_lock(Path(lock)) if lock else _LockFile(format=1, records={}, binaries={})

    def locked(self, name: str) -> dict[str, Any] | None:
        """Each record is checked as it is used, so that a large lock opens quickly."""
        if (record := self._lock.records.get(name)) is not None:
            try:
                _FORMS[name.partition(" ")[0]].model_validate(record)
            except ValidationError as error:
                problem = f"{name[:300]}: {invalid(error.errors())}"
                raise errors.InvalidRequest(f"cannot use the lock file {self._lock_file}: {problem}") from None
        return _used(name, record)

    def cached(self, name: str, source: str = "") -> dict[str, Any] | None:
        """`source` tells services apart, for a record whose name does not fix its contents."""
        return _used(name, self._disk.record(source + name))

    def keep(self, name: str, record: dict[str, Any] | None, source: str = "") -> None:
        """None removes it."""
        if record is None:
            _used_records.pop(name, None)
            self._disk.drop_record(source + name)
        elif self._disk.record(source + name) != _used(name, record):
            self._disk.put_record(source + name, record)
            self._disk.prune()

    def code(self, digest: str) -> bytes | None:
        encoded = self._lock.binaries.get(digest)
        if code := base64.b64decode(encoded) if encoded else self._disk.code(digest):
            _used_code[digest] = code
        return code

    def keep_code(self, digest: str, code: bytes) -> None:
        _used_code[digest] = code
        self._disk.put_code(digest, code)


def _used(name: str, record: dict[str, Any] | None) -> dict[str, Any] | None:
    if record and len(_used_records) < _MOST_EXPORTED:
        _used_records[name] = record
    return record


def _read_lock(path: Path) -> _LockFile:
    try:
        lock = _LockFile.model_validate(json.loads(path.read_text(encoding="utf-8-sig")))
        for digest, encoded in lock.binaries.items():
            if hashlib.sha256(base64.b64decode(encoded)).hexdigest() != digest:
                raise ValueError(f"the binary {digest} does not match its digest")
    except (OSError, ValueError, RecursionError) as error:
        problem = invalid(error.errors()) if isinstance(error, ValidationError) else error
        raise errors.InvalidRequest(f"cannot use the lock file {path}: {problem}") from None
    return lock
