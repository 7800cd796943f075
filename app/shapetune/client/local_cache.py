"""The local cache: answers that outlast the process, on disk and in lock files."""

import copy
import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from shapetune import local
from shapetune.client import errors
from shapetune.client.single_flight import OnMiss
from shapetune.disk import CacheFolder
from shapetune.formats.lock_file import Lock, read_lock
from shapetune.protocol.lock_records import LockPart, Record, digests_in
from shapetune.spec.errors import SpecError

if TYPE_CHECKING:
    from shapetune.client.http import Client

StrPath = str | os.PathLike[str]
_CACHE_BYTES = 2**29
_MOST_EXPORTED = 200_000
_used = Lock()
# How to reach the service that each set's winners came from, even once its client is closed.
used_services: dict[LockPart, Callable[[], "Client"]] = {}
log = logging.getLogger("shapetune")


def used() -> Lock:
    """Every answer that this process has used, with the code that it has loaded."""
    if len(_used.records) >= _MOST_EXPORTED:
        raise errors.InvalidRequest(f"this process has used more than the {_MOST_EXPORTED} answers that a lock holds")
    return Lock(dict(_used.records), dict(_used.binaries))


class LocalCache:
    """What a lock file holds is final. The disk cache is for when the service cannot be asked."""

    def __init__(self, lock: StrPath | None, connect: Callable[[], "Client"] | None = None) -> None:
        self.is_lock_only, self._connect = False, connect
        self._disk = CacheFolder(local.cache_folder(), _CACHE_BYTES)
        self._lock_file = lock = lock or os.environ.get("SHAPETUNE_LOCK")
        self._warned_of: set[str] = set()
        try:
            self._lock = read_lock(Path(lock)) if lock else Lock()
        except SpecError as error:
            raise errors.InvalidRequest(str(error)) from None

    def under(self, on_miss: OnMiss | None) -> "LocalCache":
        """As a caller with this `on_miss` sees it. A lock is the only source of winners, so that all runs and ranks
        choose alike, unless the caller has asked for misses to be tuned."""
        if not self._lock_file or (on_miss or os.environ.get("SHAPETUNE_ON_MISS")) in ("wait", "fallback"):
            return self
        view = copy.copy(self)
        view.is_lock_only = True
        return view

    def warn_of_a_miss(self, name: str, key: str, instead: str = "runs untuned") -> None:
        """Once for each set."""
        if name not in self._warned_of:
            self._warned_of.add(name)
            log.warning(
                "%s has no winner for %s at %s on this hardware, so that call %s. Write the lock again, "
                "or set SHAPETUNE_ON_MISS=wait to tune what it lacks.",
                *(self._lock_file, name, key, instead),
            )

    def note_use_of(self, part: LockPart) -> None:
        if self._connect and not self.is_lock_only:
            used_services[part] = self._connect

    def locked(self, name: str) -> Record | None:
        try:
            record = self._lock.checked(name)
        except SpecError as error:
            raise errors.InvalidRequest(str(error)) from None
        for digest in digests_in(record or {}) & self._lock.binaries.keys():
            _used.binaries[digest] = self._lock.binaries[digest]
        return _use(name, record)

    def locks_the_set(self, name: str, version: str) -> bool:
        """For any hardware."""
        start = f"set {name} {version} "
        return any(record.startswith(start) for record in self._lock.records)

    def locks_the_code(self, digest: str) -> bool:
        return digest in self._lock.binaries

    def cached(self, name: str, source: str = "") -> Record | None:
        """`source` tells services apart, for a record whose name does not fix its contents."""
        return _use(name, self._disk.record(source + name))

    def keep(self, name: str, record: Record | None, source: str = "") -> None:
        """None removes it."""
        if record is None:
            _used.records.pop(name, None)
            self._disk.drop_record(source + name)
        elif self._disk.record(source + name) != _use(name, record):
            self._disk.put_record(source + name, record)
            self._disk.prune()

    def code(self, digest: str) -> bytes | None:
        if code := self._lock.binaries.get(digest) or self._disk.code(digest):
            _used.binaries[digest] = code
        return code

    def keep_code(self, digest: str, code: bytes) -> None:
        _used.binaries[digest] = code
        self._disk.put_code(digest, code)


def _use(name: str, record: Record | None) -> Record | None:
    if record and len(_used.records) < _MOST_EXPORTED:
        _used.records[name] = record
    return record
